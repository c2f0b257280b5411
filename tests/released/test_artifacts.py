"""Artifacts of format version 1, from 18 synthetic faces. Every later release must read them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import invoke_cli, make_portrait

from agecli.store.model import load_model
from agecli.store.work_directory import ARTIFACT_TYPES, WorkDirectory


@pytest.fixture
def work_directory(empty_directory):
    return WorkDirectory(shutil.copytree(Path(__file__).parent / "1", Path("artifacts")))


def test_every_artifact_opens_and_is_up_to_date(work_directory):
    files = invoke_cli("info --json").json["files"]
    assert {
        artifact_type: file["out_of_date"] for artifact_type, file in files.items()
    } == dict.fromkeys(ARTIFACT_TYPES)
    for artifact_type in ARTIFACT_TYPES.keys() - {"model"}:
        with work_directory.open(artifact_type) as file:
            records = file.read_records()
        assert len(records) == 18 and records.age[:4].tolist() == [53, 52, 52, 38]
        assert (records.path[1], records.subject[1]) == ("portrait-000001.jpg", "s0-p0")


@pytest.mark.parametrize(
    ("artifact_type", "name", "leading_values"),
    [
        ("faces", "landmarks", [80.28133, 88.41253]),
        ("features", "features", [0.06479734, 0.0430497, 0.0645375]),
        ("reduced", "features", [0.5389188, -1.476649, -1.9257237]),
        ("normalized", "features", [0.31836614, -1.1717649, -1.4519683]),
        ("evaluation", "predicted", [64.568498, 63.776372, 64.606298]),
        ("compare", "variants/bfgs-ldl", [61.861571, 61.627628]),
        ("sweep", "variants/R=4", [63.372831, 63.576179]),
    ],
)
def test_stored_values(work_directory, artifact_type, name, leading_values):
    with work_directory.open(artifact_type) as file:
        assert file.read_array(name).ravel()[: len(leading_values)] == pytest.approx(leading_values)


def test_model_predicts_recorded_ages(work_directory):
    model, _ = load_model(work_directory.get_path("model"))
    with work_directory.open("faces") as faces, work_directory.open("normalized") as normalized:
        features = model.extractor.extract(faces.read_array("images"))
        np.testing.assert_allclose(
            model.preprocessor.transform(features), normalized.read_array("features"), atol=1e-3
        )
    ages = model.predict(features, 0.9).ages
    assert ages[:3] == pytest.approx([54.6505, 54.5998, 54.6527], abs=1e-3)
    make_portrait().save("a.png")
    output = invoke_cli("predict a.png --json --model artifacts/model.h5")
    assert 30 <= output.json["age"] <= 76


def test_pipeline_continues_from_released_artifacts(work_directory):
    assert "Running" not in invoke_cli("train").err
    score = invoke_cli("evaluate --json").json
    assert (score["n"], score["folds"]) == (18, 3)
    assert score["mae"] == pytest.approx(16.75, abs=0.5)
