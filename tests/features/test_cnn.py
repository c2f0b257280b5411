from pathlib import Path

import numpy as np
import pytest
import skimage.data
from helpers import invoke_cli, read_dataset
from PIL import Image

from agecli import AgePredictor, bundled
from agecli.store.artifact import Artifact
from agecli.store.model import open_model

ASTRONAUT = skimage.data.astronaut()


def test_a_model_on_the_network_carries_its_own_copy(pipeline_copy):
    invoke_cli("features cnn")
    invoke_cli("train")
    assert len(read_dataset("artifacts/model.h5", "extractor/network")) > 10**6
    run = invoke_cli("predict images/portrait-000000.jpg --json")
    assert "artifacts/model.h5" in run.err and run.lines[0]["age"] is not None


def test_each_extractor_has_its_own_defaults_and_overrides_persist(pipeline_copy):
    def get_trained_settings(*commands):
        for command in commands:
            invoke_cli(command)
        with Artifact(Path("artifacts/model.h5")) as model:
            config = model.header.config
        return [config[name] for name in ("reduce", "normalize", "noise", "hidden")]

    assert get_trained_settings("train -R 20") == ["mfa", "zscore", 0.4, 20]
    assert get_trained_settings("features cnn", "train") == ["pca", "center", 1.5, 20]
    assert get_trained_settings("train --reduce mfa", "train") == ["mfa", "center", 1.5, 20]
    assert get_trained_settings("train --preset default") == ["pca", "center", 1.5, 150]
    assert get_trained_settings("train --features bif") == ["mfa", "zscore", 0.4, 150]


def test_the_networks_training_faces_are_not_scored(empty_directory, data, yunet):
    images = sorted((data / "utkface").iterdir())[::40]
    invoke_cli("align", *images)
    for command in ("evaluate --features cnn --folds 2", "evaluate --model bundled"):
        run = invoke_cli(command, "--json")
        assert run.json["n"] < 0.3 * run.json["labelled"]
        assert "Left out" in run.err and "UTKFace" in run.err


def test_the_bundled_model_on_an_unseen_source(data, detector):
    images = sorted((data / "fgnet/images").iterdir())[::4]
    predictions = invoke_cli("predict --json --detector", detector, *images).lines
    scored = [(a, int(Path(a["path"]).name[4:6])) for a in predictions if a["age"] is not None]
    assert np.mean([abs(a["age"] - age) for a, age in scored]) < 4.0
    assert np.mean([a["low"] <= age <= a["high"] for a, age in scored]) > 0.8


def test_the_bundled_model_predicts_as_recorded():
    landmarks = [[203, 101], [247, 104], [224, 127], [202, 140], [245, 143]]
    (face,) = AgePredictor(detector=False).predict(ASTRONAUT, landmarks=[landmarks])
    assert (face.age, face.low, face.high) == pytest.approx((25.59, 16.0, 33.9), abs=0.25)
    assert face.probability_over(30) == pytest.approx(0.184, abs=0.01)
    assert open_model("bundled")[0].extractor.is_current
    assert bundled.MODEL.stat().st_size <= 8 * 10**6


def test_a_mirrored_crop_has_the_same_features():
    crop = ASTRONAUT[40:184, 152:296]
    features = open_model("bundled")[0].extractor.extract(np.array([crop, crop[:, ::-1]]))
    np.testing.assert_allclose(*features, atol=1e-5)


def test_features_are_continuous_where_the_brighter_half_changes():
    crop = ASTRONAUT[40:184, 152:296]
    gains = (
        0.75 + np.linspace(-0.25, 0.25, 81)[:, None, None, None] * np.linspace(-1, 1, 144)[:, None]
    )
    crops = (crop * gains).astype(np.uint8)
    left, right = crops[:, 8:136, 8:72].mean((1, 2, 3)), crops[:, 8:136, 72:136].mean((1, 2, 3))
    asymmetry = (right - left) / (right + left)
    assert asymmetry[0] < -0.03 and asymmetry[-1] > 0.03
    features = open_model("bundled")[0].extractor.extract(crops)
    steps = np.linalg.norm(np.diff(features, axis=0), axis=1)
    assert steps[np.abs(asymmetry[1:]) < 0.03].max() < 2 * np.median(steps)


def test_reencoded_copies_of_training_faces_are_not_scored(empty_directory, data, yunet):
    for path in sorted((data / "utkface").iterdir())[::200]:
        Image.open(path).resize((160, 160)).save(path.name, quality=80)
    invoke_cli("align .")
    run = invoke_cli("evaluate --model bundled --json")
    assert run.json["n"] < 0.35 * run.json["labelled"]
