"""Models of format versions 1 and 2 open and predict the values that their release recorded.

The fixtures were trained on 80 synthetic faces with `--dims 3 -R 8 --epochs 100` (`--dims 4` for
`cnn`). All but `detected.h5` used `align --aligned`, so their predictions depend on no detector.
Never regenerate them: they stand for files that users have stored.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import agecli

MODEL_DIRECTORY = Path(__file__).parent / "1" / "models"
EXPECTED = {
    path.parent / f"{name}.h5": predictions
    for path in sorted(Path(__file__).parent.glob("*/models/expected.json"))
    for name, predictions in json.loads(path.read_text()).items()
}
THRESHOLD_AGE = 35
# One unit in the last printed digit.
ROUNDING_TOLERANCES = {"age": 0.011, "low": 0.11, "high": 0.11, "p_over": 0.00011}
# The network's int8 kernels differ between instruction sets.
NETWORK_TOLERANCES = {"age": 0.5, "low": 1.0, "high": 1.0, "p_over": 0.02}
# Landmarks move by a fraction of a pixel between detector versions.
DETECTION_TOLERANCES = {"age": 2.0, "low": 4.0, "high": 4.0, "p_over": 0.05}


def assert_matches(prediction, expected, tolerances):
    actual = {key: prediction[key] for key in expected}
    assert actual == {key: pytest.approx(expected[key], abs=tolerances[key]) for key in expected}


@pytest.mark.parametrize(
    "path",
    [path for path in EXPECTED if path.stem != "detected"],
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)
def test_aligned_model_predicts_recorded_values(path):
    tolerances = NETWORK_TOLERANCES if path.stem == "cnn" else ROUNDING_TOLERANCES
    for image_name, expected in EXPECTED[path].items():
        (prediction,) = agecli.predict(
            MODEL_DIRECTORY / image_name,
            model=path,
            over=THRESHOLD_AGE,
            aligned=True,
        )
        assert_matches(prediction, expected, tolerances)


def test_command_predicts_recorded_values_for_detected_face():
    arguments = f"predict portrait.png --model detected.h5 --over {THRESHOLD_AGE} --json".split()
    process = subprocess.run(
        [sys.executable, "-m", "agecli", *arguments],
        cwd=MODEL_DIRECTORY,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    expected = EXPECTED[MODEL_DIRECTORY / "detected.h5"]["portrait.png"]
    assert_matches(json.loads(process.stdout), expected, DETECTION_TOLERANCES)
