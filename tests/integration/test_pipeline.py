import re
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    import_rows,
    invoke_cli,
    make_age_features,
    read_config,
    read_dataset,
    run_cli_subprocess,
)

from agecli import bundled
from agecli.errors import AgecliError
from agecli.store.model import load_model


def test_four_documented_commands_on_fgnet(empty_directory, data, detector):
    Path("images").symlink_to(data / "fgnet/images")
    run_cli_subprocess("align")
    run_cli_subprocess("features bif")
    train_output = run_cli_subprocess("train --lambda 0.005 -R 150")
    assert "Running `reduce`" in train_output.err and "30/30" in train_output.err
    summary = run_cli_subprocess("evaluate --folds 10").out
    assert read_config("artifacts/faces.h5")["detector"] == detector
    assert int(re.search(r"([\d,]+) of 1,002 labell?ed", summary)[1].replace(",", "")) > 972
    assert float(re.search(r"MAE ([\d.]+) ±", summary)[1]) < 5.2


def test_results_depend_on_seed_and_not_on_jobs(pipeline_copy):
    predictions = []
    for options in ("--jobs 1", "--jobs 3", "--seed 1"):
        invoke_cli(f"evaluate --folds 3 {options}")
        predictions.append(read_dataset("artifacts/evaluation.h5", "predicted"))
    np.testing.assert_allclose(predictions[0], predictions[1], atol=0.05)
    assert np.abs(predictions[0] - predictions[2]).mean() > 0.1


@pytest.mark.parametrize(
    ("command", "cause", "status"),
    [
        ("evaluate --folds 41", "there are 40", 1),
        ("evaluate --split", "`split` column", 1),
        ("evaluate --by nothing", "no such label", 1),
        ("evaluate --folds 1", "[2, 500]", 2),
        ("evaluate --folds 3 --split", "either", 2),
        ("train -R 999999", "not in the range", 2),
        ("train --lambda nan", "not a number", 2),
        ("train --optimizer sgd --rate 1e5", "diverged", 1),
        ("sample", "not empty", 1),
        ("align nowhere", "no such file", 1),
    ],
)
def test_invalid_request_names_cause(pipeline_copy, command, cause, status):
    assert cause in invoke_cli(command, status=status).err


def test_insufficient_data_names_cause(empty_directory):
    features, ages = make_age_features(600)
    import_rows(features[:5], ages[:5])
    assert "too few faces" in invoke_cli("train", status=1).err
    import_rows(features, ages * 0 + 30)
    assert "one age" in invoke_cli("evaluate", status=1).err
    import_rows(features, ages, subject=range(600))
    assert "600 folds" in invoke_cli("evaluate --folds subject", status=1).err
    features[4, 2] = np.nan
    np.save("x.npy", features)
    assert "row 5, column 3" in invoke_cli("features import x.npy --labels y.csv", status=1).err


def test_unreleased_bundled_network_is_rejected(empty_directory, monkeypatch):
    Path("networks.sha256").touch()
    monkeypatch.setattr(bundled, "RELEASED_NETWORKS", Path("networks.sha256"))
    with pytest.raises(AgecliError, match="released"):
        load_model(bundled.MODEL)
