import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import import_rows, invoke_cli, make_age_features, read_dataset
from PIL import Image, ImageOps

from agecli.stages import cross_validation
from agecli.stages.stored_model import StoredModel


def read_csv(path="artifacts/predictions.csv"):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def read_columns(*names, path="artifacts/predictions.csv"):
    return np.array([[float(row[name]) for name in names] for row in read_csv(path)]).T


def test_rows_are_aligned_and_the_score_follows_from_them(pipeline_copy):
    score = invoke_cli("evaluate --folds 3 --json").json
    names = ("faces", "features", "reduced", "normalized", "evaluation")
    *inputs, path = (f"artifacts/{name}.h5" for name in names)
    assert all(read_dataset(file, "path") == read_dataset(path, "path") for file in inputs)
    errors = np.abs(read_dataset(path, "predicted") - read_dataset(path, "age"))
    assert score["mae"] == pytest.approx(errors.mean()) and score["mae"] < 0.6 * score["median_mae"]
    assert score["cs"][5] == (errors <= 5).mean() and score["synthetic"]
    assert score["cs_whole"][0] == (errors < 0.5).mean() > score["cs"][0]
    assert (score["n"], score["labelled"], score["folds"]) == (len(errors), 120, 3)
    subject_folds = {(row["subject"], row["fold"]) for row in read_csv()}
    assert len(subject_folds) == len(set(read_dataset(path, "subject")))


def test_shuffled_ages_do_no_better_than_the_median(empty_directory):
    rng = np.random.default_rng(0)
    import_rows(rng.normal(size=(300, 500)), rng.integers(0, 70, 300))
    run = invoke_cli("evaluate --folds 5 --json")
    assert run.json["mae"] > 0.98 * run.json["median_mae"] and "learned nothing" in run.err
    assert "without subject IDs" in run.json["protocol"] and "No subject IDs" in run.err


@pytest.mark.parametrize("method", ["sce-ldl", "kpls"])
@pytest.mark.parametrize(("protocol", "fold_count"), [("--split", 4), ("--folds column:cv", 7)])
def test_no_label_reaches_its_own_estimate_or_interval(
    empty_directory, method, protocol, fold_count
):
    features, ages = make_age_features(280)
    folds = np.arange(280) % fold_count
    is_changed, outputs = folds == 0, []
    for labels in (ages, np.where(is_changed, 100 - ages, ages)):
        import_rows(features, labels, cv=folds, split=np.where(is_changed, "valid", "train"))
        invoke_cli(f"evaluate {protocol} --over 30 --epochs 5 --method {method}")
        columns = read_columns("fold", method, "low", "high", "p_over")
        outputs.append(columns[:, columns[0] == 0])
    assert outputs[0].shape == (5, is_changed.sum()) and np.array_equal(*outputs)


def test_a_fold_equals_a_fit_on_its_training_rows_alone(empty_directory):
    features, ages = make_age_features(400)
    import_rows(features, ages)
    invoke_cli("evaluate --folds 4")
    folds, expected = read_columns("fold", "sce-ldl")
    import_rows(features, ages, split=np.where(folds == 2, "test", "train"))
    assert invoke_cli("evaluate --split --json").json["mae_std"] is None
    np.testing.assert_allclose(read_columns("sce-ldl")[0], expected[folds == 2], atol=0.05)


def test_intervals_and_threshold_rates_follow_from_the_predictions(empty_directory):
    import_rows(*make_age_features(1500))
    score = invoke_cli("evaluate --over 21 --coverage 80% --epochs 5 --json").json
    ages, estimates, low, high, p_over = read_columns("age", "sce-ldl", "low", "high", "p_over")
    assert score["coverage"] == pytest.approx(((low <= ages) & (ages <= high)).mean(), abs=0.002)
    assert 0.75 < score["coverage"] < 0.87
    assert score["width"] == pytest.approx((high - low).mean(), abs=0.002)
    assert score["false_accept_rate"] == (estimates[ages < 21] >= 21).mean() > 0
    assert score["false_reject_rate"] == (estimates[ages >= 21] < 21).mean() > 0
    assert score["challenge_25"] == (estimates[ages == 17] >= 25).mean()
    assert score["sample_sizes"]["challenge_25"] == (ages == 17).sum()
    assert score["brier"] == pytest.approx(np.square(p_over - (ages >= 21)).mean(), abs=1e-5)
    curve = {row["cutoff"]: row for row in read_csv("artifacts/threshold.csv")}
    assert float(curve["25.0"]["false_reject_rate"]) == (estimates[ages >= 21] < 25).mean()
    assert float(curve["21.0"]["false_accept_rate"]) == pytest.approx(score["false_accept_rate"])


def test_group_scores_agree_in_every_output(empty_directory):
    features, ages = make_age_features(400)
    sites = np.where(np.arange(400) % 4, "north", "south")
    features[sites == "south", :2] += np.random.default_rng(0).normal(0, 0.6, (100, 2))
    import_rows(features, ages, site=sites)
    command = "evaluate --folds 3 --epochs 5 --by site --by age --over 30"
    groups = invoke_cli(command, "--json").json["by"]
    errors = np.abs(np.subtract(*read_columns("age", "sce-ldl")))
    north, south = groups["site"].values()
    assert south["mae"] == pytest.approx(errors[sites == "south"].mean(), abs=1e-3)
    south_low = south["age_adjusted"]["confidence_intervals"]["mae"][0]
    assert south_low > north["age_adjusted"]["confidence_intervals"]["mae"][1]
    assert groups["age"]["0-12"]["false_reject_rate"] is None
    assert [row["site"] for row in read_csv()] == sites.tolist()
    rows = {(row["group"], row["metric"]): row for row in read_csv("artifacts/groups.csv")}
    assert float(rows["south", "mae"]["adjusted_low"]) == south_low
    cell = f"{south['age_adjusted']['mae']:.2f} ({south_low:.2f} to"
    assert cell in invoke_cli(command).out and cell in Path("artifacts/report.html").read_text()


def test_repeats_fold_seeds_and_names(empty_directory):
    import_rows(*make_age_features(150))
    command = "evaluate --folds 3 --epochs 3 --json"
    repeated = invoke_cli(command, "--repeats", 2, "--name", "twice").json
    assert not Path("artifacts/report.html").exists()
    expected = [invoke_cli(command, "--seed", seed).json["mae"] for seed in (0, 1)]
    assert repeated["mae_by_repeat"] == pytest.approx(expected, abs=1e-3)
    assert repeated["mae"] == pytest.approx(np.mean(expected), abs=1e-3) and repeated["n"] == 150
    repeats, folds, estimates = read_columns(
        "repeat", "fold", "sce-ldl", path="artifacts/runs/twice/predictions.csv"
    )
    invoke_cli(command, "--seed", 1, "--fold-seed", 0)
    actual_folds, actual_estimates = read_columns("fold", "sce-ldl")
    assert np.array_equal(actual_folds, folds[repeats == 0])
    assert not np.array_equal(actual_folds, folds[repeats == 1])
    assert not np.array_equal(actual_estimates, estimates[repeats == 0])
    assert "--name must be" in invoke_cli("evaluate --name ../x", status=2).err


def test_near_duplicates_stay_in_one_fold(empty_directory, data, yunet):
    Path("copies").mkdir()
    rows = ["path,age"]
    for index, path in enumerate(sorted((data / "utkface").iterdir())[::600]):
        image = Image.open(path)
        image.save(f"copies/{index}-a.png")
        (ImageOps.mirror(image) if index % 2 else image).save(f"copies/{index}-b.jpg", quality=90)
        rows += [f"{index}-{suffix},{path.name.split('_')[0]}" for suffix in ("a.png", "b.jpg")]
    Path("copies/labels.csv").write_text("\n".join(rows))
    invoke_cli("align copies --workdir work")
    invoke_cli("evaluate --folds 5 --workdir work --no-bundled --no-intervals --epochs 2")
    rows = read_csv("work/predictions.csv")
    image_folds = {(row["path"].split("-")[0], row["fold"]) for row in rows}
    assert len(image_folds) == len(dict(image_folds))


def test_the_bundled_baseline_is_cached_and_equals_its_own_evaluation(pipeline_copy, monkeypatch):
    expected = invoke_cli("evaluate --model bundled --json").json
    monkeypatch.setattr(StoredModel, "__init__", lambda *_: pytest.fail("the model was loaded"))
    score = invoke_cli("evaluate --folds 2 --epochs 2 --json").json
    assert score["bundled"] == pytest.approx(
        {"n": expected["n"], "mae": expected["mae"], "own_mae": score["mae"]}, abs=1e-3
    )


def test_finished_folds_survive_an_interruption(empty_directory, monkeypatch):
    import_rows(*make_age_features())
    command, run_task = "sweep -R 5,9 --folds 4 --jobs 1 --json", cross_validation._run_task
    expected = invoke_cli(command).json["settings"]["R=9"]

    def fail_from_third_fold(context, task):
        return run_task(context, task) if task.is_calibration or task.index < 2 else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(cross_validation, "_run_task", fail_from_third_fold)
        invoke_cli(command)
    run = invoke_cli(command)
    actual = run.json["settings"]["R=9"]
    assert "2 of 4 folds" in run.err
    assert all(actual[key] == expected[key] for key in ("mae", "width", "kl", "active"))


def test_a_fold_with_copies_equals_the_model_that_train_fits(empty_directory):
    features, ages = make_age_features(120)
    rows = np.r_[:120, :60]
    import_rows(features[rows], ages[rows])
    invoke_cli("evaluate --folds 3 --no-intervals")
    folds, expected = read_columns("fold", "sce-ldl")
    import_rows(features[rows], ages[rows], split=np.where(folds == 0, "test", "train"))
    invoke_cli("train")
    invoke_cli("evaluate --model artifacts/model.h5")
    np.testing.assert_allclose(read_columns("sce-ldl")[0], expected[folds == 0], atol=0.05)
