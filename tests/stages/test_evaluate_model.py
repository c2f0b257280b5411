import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import import_rows, invoke_cli, make_age_features, read_dataset
from PIL import Image

import agecli


def test_a_model_is_not_scored_on_its_training_rows(pipeline_copy):
    assert "nothing to score" in invoke_cli("evaluate --model artifacts/model.h5", status=1).err


@pytest.mark.parametrize("method", ["sce-ldl", "kpls"])
def test_held_out_rows_score_as_in_a_split(empty_directory, method):
    features, ages = make_age_features(200)
    ages[150:] += 20
    import_rows(features, ages, split=["train"] * 150 + ["valid"] * 50)
    invoke_cli("evaluate --method", method)
    expected = read_dataset("artifacts/evaluation.h5", "predicted")
    invoke_cli("train --method", method)
    score = invoke_cli("evaluate --model artifacts/model.h5 --json").json
    actual = read_dataset("artifacts/evaluation.h5", "predicted")
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert score["n"] == 50
    assert score["median_mae"] == pytest.approx(np.abs(ages[150:] - np.median(ages[:150])).mean())
    assert (
        "--over must" in invoke_cli("evaluate --model artifacts/model.h5 --over 90", status=1).err
    )


@pytest.fixture
def overlapping_datasets(pipeline_copy):
    """Work directories `a` and `b`; return the paths in `b` that are new to `a` in every way.

    `b` also holds other images of `a`'s subjects, and re-encoded copies without a subject ID.
    """
    with open("images/labels.csv", newline="") as file:
        rows = [(row["path"], row["age"], row["subject"]) for row in csv.DictReader(file)]
    subjects = sorted({subject for *_, subject in rows})
    new_rows = [row for row in rows if row[2] in subjects[:10]]
    held_out_rows = [next(row for row in rows if row[2] == subject) for subject in subjects[10:20]]
    training_rows = [row for row in rows if row not in new_rows + held_out_rows]
    for name, selected in (("a", training_rows), ("b", new_rows + held_out_rows)):
        Path(f"{name}-images").mkdir()
        lines = ["path,age,subject"]
        for path, age, subject in selected:
            shutil.copy(Path("images", path), f"{name}-images")
            lines.append(f"{path},{age},{subject}@example.org")
        for path, age, _ in training_rows[-5:] if name == "b" else []:
            Image.open(Path("images", path)).save(f"b-images/copy-{path}.png")
            lines.append(f"copy-{path}.png,{age},NA")
        Path(f"{name}-images/labels.csv").write_text("\n".join(lines))
        invoke_cli(f"align {name}-images --workdir {name}")
    return {path for path, *_ in new_rows} & set(read_dataset("b/faces.h5", "path"))


def read_predictions(work_directory):
    with open(f"{work_directory}/predictions.csv", newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_another_dataset_is_scored_on_new_subjects_only(overlapping_datasets):
    invoke_cli("train --workdir a")
    run = invoke_cli("evaluate --model a/model.h5 --workdir b --json")
    by_model = read_predictions("b")
    assert set(by_model) == overlapping_datasets
    assert "5 images that the model was trained" in run.err and "of subjects" in run.err

    path, row = min(by_model.items())
    (face,) = agecli.AgePredictor("a/model.h5").predict(Path("b-images", path))
    assert (face.age, face.low) == pytest.approx(
        (float(row["sce-ldl"]), float(row["low"])), abs=0.5
    )

    files_before = sorted(Path("b").iterdir())
    score = invoke_cli("compare --methods sce-ldl --workdir a --test b --json").json["methods"]
    assert set(read_predictions("a/compare")) == overlapping_datasets
    assert sorted(Path("b").iterdir()) == files_before
    for key in ("mae", "median_mae", "bundled"):
        assert score["sce-ldl"][key] == pytest.approx(run.json[key], abs=0.01)


def test_gate_decisions_equal_those_of_predict(overlapping_datasets):
    invoke_cli("train --workdir a")
    datasets = [read_dataset(f"{name}/faces.h5", "age") for name in "ab"]
    threshold = max(
        range(15, 45), key=lambda t: min(((t - 5 <= a) & (a < t)).sum() for a in datasets)
    )
    gate = f"--model a/model.h5 --over {threshold} --max-false-accept 30%"
    score = invoke_cli(f"evaluate {gate} --workdir b --no-bundled --json").json
    rows = read_predictions("b")
    paths = [Path("b-images", path) for path in rows]
    expected = invoke_cli(f"predict {gate} --faces largest --json", *paths).lines
    decisions = np.array([row["decision"] for row in rows.values()])
    assert {"over", "under"} <= set(decisions)
    assert (decisions == [row["decision"] for row in expected]).mean() >= 0.9
    assert score["gate_unsure_rate"] == (decisions == "unsure").mean()
    ages = np.array([float(row["age"]) for row in rows.values()])
    is_just_under = (ages >= threshold - 5) & (ages < threshold)
    assert score["gate_false_accept_rate"] == (decisions[is_just_under] == "over").mean()
