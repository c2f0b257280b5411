import io
from pathlib import Path

import numpy as np

from agecli.faces.geometry import TEMPLATE
from agecli.training.datasets import Sample
from agecli.training.synthetic_face_model import build_face_model


def test_mean_faces_follow_the_ages_of_a_small_dataset():
    rng = np.random.default_rng(0)
    samples = []
    for age in range(1, 91):
        rgb = (2 * age + rng.integers(0, 20, (144, 144, 3))).astype(np.uint8)
        samples.append(Sample(Path(), "UTKFace", "train", "", age, np.nan, rgb, TEMPLATE))
    model = np.load(io.BytesIO(build_face_model(samples)))
    assert (np.diff(model["means"].mean(1)) > 0).all()
    assert model["modes"].shape == (24, 144 * 144 * 3)
