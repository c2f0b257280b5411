from pathlib import Path

import numpy as np
import pytest
from helpers import (
    invoke_cli,
    make_age_features,
    read_dataset,
)
from scipy.io import savemat
from scipy.sparse import csr_array, save_npz

from agecli.store.artifact import Artifact


@pytest.mark.parametrize("name", ["x.npz", "x.mat", "transposed.mat", "x.csv", "named.csv"])
def test_imported_features(empty_directory, name):
    x, ages = make_age_features(30, 4)
    np.savez("x.npz", anything=x, age=ages)
    savemat("x.mat", {"features": x, "labels": x[:, :3], "x": np.arange(70)})
    savemat("transposed.mat", {"fea": x.T})
    np.savetxt("x.csv", x, delimiter=",")
    lines = [f"f{i};{ages[i]};" + ";".join(map(str, x[i])).replace(".", ",") for i in range(30)]
    Path("named.csv").write_text("\n".join(["file;age;a;b;c;d", *lines]))
    rows = [f"f{i},{age}" for i, age in enumerate(ages)]
    Path("y.csv").write_text(
        "\n".join(["path,age", *(rows[::-1] if name == "named.csv" else rows)])
    )
    invoke_cli("features import --labels y.csv", name)
    assert np.array_equal(read_dataset("artifacts/features.h5", "features"), x)
    assert np.array_equal(read_dataset("artifacts/features.h5", "age"), ages)
    invoke_cli("train --preset paper-morph")
    assert "imported features" in invoke_cli("predict x.csv", status=1).err


FEATURES, AGES = make_age_features(30, 4)
NAMES = [f"{index}.jpg" for index in range(30)]
SHUFFLED = np.random.default_rng(0).permutation(30)


def write_table(path, columns, rows=range(30)):
    lines = [columns, *([values[row] for values in columns.values()] for row in rows)]
    Path(path).write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def get_feature_columns():
    return {f"f{index}": column for index, column in enumerate(FEATURES.T)}


def import_records(arguments, expected_features=FEATURES):
    invoke_cli(f"features import {arguments}")
    with Artifact(Path("artifacts/features.h5")) as file:
        assert np.array_equal(file.read_array("features"), expected_features)
        return file.read_records()


@pytest.mark.parametrize("labels", ["", "--labels x.csv"])
def test_label_columns_are_not_features(empty_directory, labels):
    subjects, folds = np.arange(30) // 2, np.arange(30) % 3
    label_columns = {"Alter": AGES, "Wer": subjects, "fold": folds, "note": ["text"] * 30}
    write_table("x.csv", get_feature_columns() | label_columns)
    records = import_records(f"x.csv {labels} --age-column Alter --subject-column Wer")
    assert np.array_equal(records.age, AGES)
    assert np.array_equal(records.subject.astype(int), subjects)
    assert np.array_equal(records.labels["fold"].astype(int), folds)


def test_columns_of_the_label_table_are_not_features(empty_directory):
    write_table("x.csv", get_feature_columns() | {"Birth Year": np.arange(30)})
    write_table("y.csv", {"name": np.arange(30) // 2, "age": AGES, "birth year": np.arange(30)})
    assert len(set(import_records("x.csv --labels y.csv").subject)) == 15


@pytest.mark.parametrize("column", [AGES, AGES / 100, 2020 - AGES, AGES + np.arange(30) % 2 / 2])
def test_a_feature_that_is_the_age_is_rejected(empty_directory, column):
    write_table("y.csv", {"age": AGES})
    write_table("x.csv", get_feature_columns() | {"target": column})
    np.save("x.npy", np.column_stack([FEATURES, column]))
    for name, expected in (("x.csv", "'target'"), ("x.npy", "5")):
        error = invoke_cli("features import --labels y.csv", name, status=1).err
        assert f"{name}: feature column {expected} equals the age" in error
    assert not Path("artifacts/features.h5").exists()


@pytest.mark.parametrize("name", ["index.csv", "last.csv", "x.npz", "chars.mat", "cells.mat"])
def test_named_rows_are_matched_by_name(empty_directory, name):
    write_table("y.csv", {"path": NAMES, "age": AGES}, SHUFFLED)
    write_table("index.csv", {"": range(30), "path": NAMES} | get_feature_columns())
    write_table("last.csv", get_feature_columns() | {"source": NAMES})
    np.savez("x.npz", features=FEATURES, paths=NAMES)
    savemat("chars.mat", {"X": FEATURES.T, "files": NAMES})
    savemat("cells.mat", {"X": FEATURES, "list": np.array(NAMES, object)})
    assert np.array_equal(import_records(f"{name} --labels y.csv").age, AGES)


def test_duplicate_and_pickled_names_are_rejected(empty_directory):
    write_table("y.csv", {"path": NAMES, "age": AGES})
    np.savez("twice.npz", features=FEATURES, paths=[*NAMES[:-1], "3.jpg"])
    np.savez("pickled.npz", features=FEATURES, paths=np.array(NAMES, object))
    for name, expected in (("twice.npz", "2 rows are named '3.jpg'"), ("pickled.npz", "dtype=str")):
        assert expected in invoke_cli("features import --labels y.csv", name, status=1).err


@pytest.mark.parametrize("name", ["x.mat", "x.npz"])
def test_sparse_matrices(empty_directory, name):
    features = FEATURES * (FEATURES > 0)
    write_table("y.csv", {"age": AGES})
    savemat("x.mat", {"features": csr_array(features)})
    save_npz("x.npz", csr_array(features))
    assert np.array_equal(import_records(f"{name} --labels y.csv", features).age, AGES)


def test_distributions_and_a_files_own_ages(empty_directory):
    counts = np.random.default_rng(0).integers(1, 9, (30, 5))
    savemat("x.mat", {"features": FEATURES, "labels": counts})
    savemat("aged.mat", {"features": FEATURES, "labels": counts, "age": AGES, "x": np.arange(5)})
    assert "--distributions" in invoke_cli("features import x.mat", status=1).err
    write_table("folds.csv", {"fold": np.arange(30) % 2})
    records = import_records("x.mat --distributions labels --labels folds.csv")
    assert np.allclose(records.target_distributions, counts / counts.sum(1, keepdims=True))
    assert records.is_labeled.all() and set(records.labels["fold"]) == {"0", "1"}
    records = import_records("aged.mat")
    assert np.array_equal(records.age, AGES) and records.target_distributions is None
    savemat("x.mat", {"features": FEATURES, "labels": counts - 2})
    error = invoke_cli("features import x.mat --distributions labels", status=1).err
    assert "non-negative" in error


def test_title_units_and_total_rows_are_not_data(empty_directory):
    write_table("x.csv", {"path": NAMES, "age": AGES} | get_feature_columns())
    header, *rows = Path("x.csv").read_text().splitlines()
    lines = ["My features", header, "name,years,mm,mm,mm,mm", *rows, "Total,900,1,2,3,4"]
    Path("x.csv").write_text("\n".join(lines))
    assert np.array_equal(import_records("x.csv").age, AGES)


STEMS, NUMBERS = [f"s{index}" for index in range(30)], np.arange(100, 130)


@pytest.mark.parametrize(
    ("feature_key", "table_key"),
    [
        ({"sample": STEMS}, {"sample": STEMS}),
        ({"sample_id": NUMBERS}, {"sample_id": NUMBERS}),
        ({"path": NAMES}, {"source": NAMES}),
        ({"f": STEMS}, {"path": [f"{stem}.jpg" for stem in STEMS]}),
    ],
)
def test_rows_are_matched_by_any_shared_key(empty_directory, feature_key, table_key):
    write_table("x.csv", get_feature_columns() | feature_key)
    np.savez("x.npz", features=FEATURES, **feature_key)
    write_table("y.csv", table_key | {"age": AGES}, SHUFFLED)
    for name in ("x.csv", "x.npz"):
        assert np.array_equal(import_records(f"{name} --labels y.csv").age, AGES)


@pytest.mark.parametrize("column", [{"subject": NUMBERS // 2}, {"age": AGES}, {"": NUMBERS}])
def test_a_reordered_column_prevents_matching_in_order(empty_directory, column):
    write_table("x.csv", column | get_feature_columns())
    write_table("y.csv", column | {"age": AGES}, SHUFFLED)
    assert "different order" in invoke_cli("features import x.csv --labels y.csv", status=1).err
    write_table("y.csv", column | {"age": AGES})
    assert np.array_equal(import_records("x.csv --labels y.csv").age, AGES)


def test_only_pickled_arrays_with_an_element_for_each_row_are_rejected(empty_directory):
    write_table("y.csv", {"age": AGES})
    np.savez("x.npz", features=FEATURES, metadata={"version": 1})
    assert np.array_equal(import_records("x.npz --labels y.csv").age, AGES)
    np.savez("x.npz", features=FEATURES, img_list=np.array(NAMES, object))
    assert "dtype=str" in invoke_cli("features import x.npz --labels y.csv", status=1).err


@pytest.mark.parametrize("column", [np.log(AGES), -(AGES // 10), AGES * 12 + SHUFFLED % 12])
def test_a_monotonic_function_of_the_age_is_rejected(empty_directory, column):
    write_table("y.csv", {"age": AGES})
    np.save("x.npy", np.column_stack([FEATURES, column]))
    assert "column 5" in invoke_cli("features import x.npy --labels y.csv", status=1).err


def test_a_sparse_column_is_not_taken_for_a_function_of_the_age(empty_directory):
    features = np.column_stack([FEATURES, AGES.max() == AGES])
    write_table("y.csv", {"age": AGES})
    np.save("x.npy", features)
    assert np.array_equal(import_records("x.npy --labels y.csv", features).age, AGES)


def test_headers_with_the_word_age_or_id_are_labels_unless_numbered(empty_directory):
    features = {f"age_net_{index}": column for index, column in enumerate(FEATURES.T)}
    write_table("y.csv", {"age": AGES})
    write_table("x.csv", features | {"sampleID": NUMBERS, "Guessed age": AGES + SHUFFLED % 5})
    assert set(import_records("x.csv --labels y.csv").labels) == {"sampleid", "guessed age"}
