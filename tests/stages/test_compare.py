from pathlib import Path

import numpy as np
import pytest
from helpers import import_rows, invoke_cli, make_age_features, read_dataset
from scipy import io, stats

from agecli import metrics

RIDGE = "sklearn.linear_model:Ridge(alpha=2,tol=0.001)"


@pytest.fixture
def ages(empty_directory):
    """Import 200 rows named `set/N.jpg`, of 50 subjects."""
    features, ages = make_age_features(200)
    paths = [f"set/{index}.jpg" for index in range(200)]
    import_rows(features, ages, path=paths, subject=np.arange(200) // 4)
    return ages


def write_predictions(values, header="path,age", name_format="{}.jpg"):
    rows = (f"{name_format.format(index)},{value}" for index, value in enumerate(values))
    Path("p.csv").write_text("\n".join([header, *rows]))


def test_compare_and_sweep_share_the_folds_of_evaluate(ages):
    methods = invoke_cli("compare --folds 3 --json --methods", f"kpls,{RIDGE},sce-ldl")
    methods = methods.json["methods"]
    assert list(methods) == ["sce-ldl", "kpls", RIDGE]
    assert methods["sce-ldl"]["mae"] == invoke_cli("evaluate --folds 3 --json").json["mae"]
    assert methods[RIDGE]["mae"] < 0.3 * methods[RIDGE]["median_mae"]
    assert methods["kpls"]["kl"] is None and methods["sce-ldl"]["kl"] > 0
    settings = invoke_cli("sweep -R 8,150 --lambda 0,0.05 --folds 3 --json").json["settings"]
    assert list(settings) == ["R=8", "R=150", "lambda=0.0", "lambda=0.05"]
    assert settings["R=150"]["mae"] == methods["sce-ldl"]["mae"]
    assert settings["lambda=0.05"]["active"] < settings["lambda=0.0"]["active"]
    for name in ("table.csv", "table.md", "report.html"):
        assert "kpls" in Path("artifacts/compare", name).read_text()
        assert "R=8" in Path("artifacts/sweep", name).read_text()


def test_differences_are_tested_by_subject_with_holm_correction(ages):
    noise = np.random.default_rng(0).normal(size=200)
    for name, scale in (("good", 0.5), ("bad", 15), ("similar", 3.2)):
        write_predictions(ages + scale * noise)
        Path("p.csv").rename(f"{name}.csv")
    options = [f"--predictions={name}={name}.csv" for name in ("good", "bad", "similar")]
    result = invoke_cli("compare --folds 3 --json --methods", RIDGE, *options).json
    reference_errors = np.abs(read_dataset("artifacts/compare.h5", "predicted") - ages)
    differences = (np.abs(3.2 * noise) - reference_errors).reshape(50, 4).mean(1)
    expected, scores = stats.ttest_1samp(differences, 0), result["methods"]
    assert scores["similar"]["p_holm"] == pytest.approx(expected.pvalue)
    assert scores["similar"]["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert scores["good"]["p_holm"] >= 2 * scores["good"]["p_value"]
    assert result["conclusions"][1:] == [
        f"Better than {RIDGE}: good.",
        f"Worse than {RIDGE}: bad.",
        f"Not distinguishable from {RIDGE}: similar.",
    ]


def test_rows_that_a_table_lacks_leave_every_score(ages):
    values = [-0.5, *(ages[1:150] + 2), *["NA"] * 10]
    write_predictions(values, "Image,Estimate", r"C:\data\set\{}.JPG")
    with open("p.csv", "a") as file:
        file.write("\nunknown.jpg,30")
    options = "--folds 3 --json --predictions other=p.csv --predictions-column estimate --methods"
    run = invoke_cli(f"compare {options}", RIDGE)
    own, other = run.json["methods"].values()
    assert (own["n"], own["missing"], other["n"], other["missing"]) == (150, 0, 150, 50)
    assert other["mae"] == pytest.approx((ages[0] + 0.5 + 149 * 2) / 150)
    assert "Left out 50 images without an age from other" in run.err and "unknown.jpg" in run.err
    invoke_cli("evaluate --folds 3 --method", RIDGE)
    errors = np.abs(read_dataset("artifacts/evaluation.h5", "predicted") - ages)
    assert own["mae"] == pytest.approx(errors[:150].mean())


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0.jpg,20\n0.jpg,30", "row 3 (0.jpg): two ages for one image"),
        ("0.jpg,20-30", "got '20-30'"),
        ("other.jpg,20", "no row gives an age"),
        (None, "every age equals the label"),
    ],
)
def test_invalid_prediction_tables_are_rejected(ages, rows, cause):
    write_predictions(ages)
    if rows:
        Path("p.csv").write_text(f"path,age\n{rows}")
    assert cause in invoke_cli("compare --predictions a=p.csv", status=1).err


def test_the_csv_of_predict_is_a_prediction_table(pipeline_copy):
    invoke_cli("predict images --model bundled --faces largest --output p.csv")
    command = "compare --methods bundled --predictions cli=p.csv --json"
    expected, actual = invoke_cli(command).json["methods"].values()
    assert actual["n"] > 100 and actual["mae"] == pytest.approx(expected["mae"], abs=0.1)
    assert "one named y2" in invoke_cli(command, "--predictions-column", "y2", status=1).err


def test_the_bundled_model_is_a_row(pipeline_copy):
    expected = invoke_cli("evaluate --model bundled --json").json
    scores = invoke_cli("compare --methods bundled,sce-ldl --folds 2 --json").json["methods"]
    for key in ("n", "mae", "coverage"):
        assert scores["bundled"][key] == pytest.approx(expected[key])
    assert scores["bundled"]["difference"] == pytest.approx(
        expected["mae"] - scores["sce-ldl"]["mae"]
    )


def test_a_test_directory_equals_a_split(empty_directory):
    features, ages = make_age_features(200)
    import_rows(features, ages, split=["train"] * 150 + ["test"] * 50)
    expected = invoke_cli("evaluate --json").json
    for name, rows in (("a", slice(150)), ("b", slice(140, None))):
        np.save(f"{name}.npy", features[rows])
        Path(f"{name}.csv").write_text("\n".join(["age", *map(str, ages[rows])]))
        invoke_cli(f"features import {name}.npy --labels {name}.csv --workdir {name}")
    actual = invoke_cli("evaluate --workdir a --test b --json").json
    assert (actual["n"], actual["labelled"]) == (50, 60)
    assert all(actual[key] == pytest.approx(expected[key]) for key in ("mae", "median_mae"))
    assert "nothing to score" in invoke_cli("evaluate --workdir a --test a", status=1).err


def test_general_distributions_get_six_metrics_beside_the_mean(empty_directory):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(150, 6))
    targets = np.exp(features @ rng.normal(0, 0.4, (6, 4)))
    targets /= targets.sum(1, keepdims=True)
    io.savemat("ldl.mat", {"features": features, "labels": targets})
    invoke_cli("features import ldl.mat --distributions labels")
    scores = invoke_cli("compare --folds 2 --json").json["methods"]
    assert "kpls" not in scores and scores["bfgs-ldl"]["mae"] is None
    folds = read_dataset("artifacts/compare.h5", "fold")
    means = np.array([targets[folds != fold].mean(0) for fold in (0, 1)])[folds]
    baseline = scores["bfgs-ldl"]["mean_distribution"]
    for name, metric in metrics.DISTRIBUTION_METRICS.items():
        assert baseline[name] == pytest.approx(metric(targets, means), abs=1e-5)
    assert scores["bfgs-ldl"]["kl"] < 0.1 * baseline["kl"]
    assert "Mean distribution" in Path("artifacts/compare/table.tex").read_text()
    assert "--over requires ages" in invoke_cli("evaluate --over 18", status=1).err
