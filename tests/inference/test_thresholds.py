import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli

from agecli import AgecliError, AgePredictor, FacePrediction
from agecli.inference.thresholds import ThresholdModel
from agecli.learning.calibration import Calibration
from agecli.learning.distributions import create_gaussian_targets

AGE_BINS = np.arange(5.0, 71.0)


def simulate_outputs(rng, ages):
    """Overconfident distributions around estimates that are 2 years too old."""
    estimates = ages + rng.normal(2, 3, len(ages))
    return create_gaussian_targets(estimates, np.full(len(ages), 2.0), AGE_BINS)


@pytest.fixture(scope="module")
def thresholds():
    rng = np.random.default_rng(0)
    ages = rng.integers(5, 50, 9000).astype(float)
    return ThresholdModel(
        "m.h5", AGE_BINS, Calibration.fit(simulate_outputs(rng, ages), AGE_BINS, ages)
    )


def create_faces(thresholds, ages):
    outputs = simulate_outputs(np.random.default_rng(1), np.array(ages, float))
    return [
        FacePrediction(model="m.h5", age=row @ AGE_BINS, distribution=row, _thresholds=thresholds)
        for row in thresholds.calibration.apply_temperature(outputs)
    ]


@pytest.mark.parametrize(("threshold", "rate"), [(18, 0.02), (25, 0.1)])
def test_the_false_accept_rate_holds_on_new_faces(thresholds, threshold, rate):
    younger = create_faces(thresholds, np.repeat(np.arange(threshold - 5, threshold), 300))
    accepted = np.mean([face.decide(threshold, rate) == "over" for face in younger])
    assert accepted == pytest.approx(rate, rel=0.5)
    (older,), (child,) = (create_faces(thresholds, [age]) for age in (threshold + 15, 6))
    assert (older.decide(threshold, rate), child.decide(threshold, rate)) == ("over", "under")


@pytest.mark.parametrize(
    "changes",
    [
        {"quality_flags": ("dark",)},
        {"age": None, "distribution": None},
        {"range_limited": True, "age": 30},
        {"range_limited": True, "age": 60},
    ],
)
def test_a_doubtful_face_is_never_over(thresholds, changes):
    (face,) = create_faces(thresholds, [45])
    assert face.decide(18, 0.02) == "over"
    assert dataclasses.replace(face, **changes).decide(18, 0.02) == "unsure"


def test_unsupported_thresholds_and_rates_are_rejected(thresholds):
    (face,) = create_faces(thresholds, [45])
    for threshold in (3, 5, 71):
        with pytest.raises(AgecliError, match="above 5 and at most 70"):
            face.probability_over(threshold)
    with pytest.raises(AgecliError, match="m.h5.*held-out faces"):
        face.decide(18, 0.0001)
    for rate in (2, "2%", 0, float("nan")):
        with pytest.raises(AgecliError, match="max_false_accept"):
            face.decide(18, rate)


def test_the_command_gates_with_a_users_own_model(pipeline_copy):
    Path("empty.jpg").touch()
    command = "predict --model artifacts/model.h5 --json images empty.jpg --over 40"
    rows = invoke_cli(command, "--max-false-accept", "30%").lines
    assert {row["decision"] for row in rows} >= {"over", "under"}
    assert rows[-1]["decision"] == "unsure"
    assert all(row["p_over"] >= 0.5 for row in rows if row["decision"] == "over")
    (face,) = AgePredictor("artifacts/model.h5").predict(rows[0]["path"])
    assert face.to_dict(over=40, max_false_accept=0.3) == rows[0]
    rejected = invoke_cli(command, "--max-false-accept", "0.1%", status=1)
    assert "999 held-out faces" in rejected.err and not rejected.out


def test_a_narrow_model_says_where_it_is_cut_off(pipeline_copy):
    header, *lines = Path("images/labels.csv").read_text().splitlines()
    ages = {line.split(",")[0]: float(line.split(",")[1]) for line in lines}
    Path("young").mkdir()
    young = [line for line in lines if ages[line.split(",")[0]] <= 35]
    for line in young:
        Path("images", name := line.split(",")[0]).copy(Path("young", name))
    Path("young/labels.csv").write_text("\n".join([header, *young]))
    for command in ("align young", "features bif", "train"):
        invoke_cli(f"--workdir w {command}")
    command = "predict --model w/model.h5"
    rows = sorted(invoke_cli(f"{command} --json images").lines, key=lambda row: row["age"])
    assert all(row["range_limited"] for row in rows[-20:])
    assert not all(row["range_limited"] for row in rows)
    oldest = [row for row in rows if ages[Path(row["path"]).name] > 55]
    assert len(oldest) > 10 and all(row["range_limited"] for row in oldest)
    run = invoke_cli(command, rows[-1]["path"])
    assert "cut off by the model's age range" in run.out and "to 35" in run.err
    assert "at most 35" in invoke_cli(f"{command} --over 50", rows[-1]["path"], status=1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--over 18 --over 21", "18.0 and 21.0"),
        ("--max-false-accept 2%", "requires --over"),
        ("--over 18 --max-false-accept 2", "such as 2%"),
        ("--over 18 --max-false-accept 0.5", "such as 2%"),
        ("--over nan", "not a number"),
    ],
)
def test_ambiguous_gate_options_are_rejected(options, message):
    assert message in invoke_cli(f"predict a.jpg {options}", status=2).err
