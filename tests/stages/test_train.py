import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    import_rows,
    invoke_cli,
    make_age_features,
    read_config,
)

from agecli.registry import METHODS


def test_option_then_preset_then_stored_then_default(pipeline_copy):
    invoke_cli("features bif --pool max")
    invoke_cli("train -R 20 --dims 30")
    assert "Running" not in invoke_cli("train").err
    invoke_cli("evaluate --folds 2")
    config = read_config("artifacts/evaluation.h5")
    assert [config[name] for name in ("pool", "hidden", "dims", "epochs")] == ["max", 20, 30, 30]
    invoke_cli("train --preset paper-morph -R 9")
    config = read_config("artifacts/model.h5")
    assert [config[name] for name in ("pool", "hidden", "dims", "answer")] == [
        "std",
        9,
        200,
        "mode",
    ]
    assert invoke_cli("evaluate --json").json["protocol"].startswith("10 folds by")
    kept = invoke_cli("evaluate --json --preset paper-morph --folds 3 --no-random-folds")
    assert kept.json["protocol"].startswith("3 folds")
    assert invoke_cli("evaluate --folds 3 --json").json["protocol"].startswith("3 folds by")


@pytest.mark.parametrize("method", METHODS.built_ins)
def test_every_method_trains_and_predicts(pipeline_copy, method):
    invoke_cli("train --dims 10 --method", method)
    predictions = invoke_cli("predict images --json").lines
    true_ages = {
        row["path"]: float(row["age"])
        for row in csv.DictReader(Path("images/labels.csv").read_text().splitlines())
    }
    scored = [(a, true_ages[Path(a["path"]).name]) for a in predictions if a["age"] is not None]
    assert np.mean([abs(a["age"] - age) for a, age in scored]) < 9  # the median gives 18
    assert all(a["low"] <= a["age"] <= a["high"] for a, _ in scored)


def test_scores_do_not_depend_on_the_row_order(empty_directory):
    features, ages = make_age_features(150)
    subjects, scores = np.arange(150) // 2, []
    ages[1::2] += ages[::2] == ages[1::2]
    for order in (np.arange(150), np.random.default_rng(0).permutation(150)):
        import_rows(features[order], ages[order], subject=subjects[order])
        scores.append(invoke_cli("evaluate --folds 2 --reduce pca --json").json["mae"])
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
