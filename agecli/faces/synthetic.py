"""Synthetic portraits from a statistical face model: a mean for each age, plus modes of variation.

Every image in the model is a statistic of thousands of faces, so none shows a real subject.
"""

from functools import cache

import cv2
import numpy as np

from agecli import bundled
from agecli.faces.geometry import CROP_SIZE, TEMPLATE

IMAGES_PER_SUBJECT = 3
SIZE = (208, 240)
KNOT_AGES = np.array([1, 5, 11, 18, 28, 42, 58, 80])


def compute_age_weights(ages: np.ndarray) -> np.ndarray:
    """Return the linear interpolation weights `(n, 8)` of the mean faces for `ages`, `(n,)`."""
    return np.array([np.interp(ages, KNOT_AGES, unit) for unit in np.eye(len(KNOT_AGES))], "f").T


@cache
def _load_face_model() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    with np.load(bundled.SYNTHETIC_FACE_MODEL) as stored:
        means, modes = stored["means"].astype("f"), stored["modes"] * stored["scales"][:, None]
    y, x = np.mgrid[:CROP_SIZE, :CROP_SIZE]
    radius = np.hypot((x - 71.5) / 60, (y - 72) / 71)
    return means, modes.astype("f"), ((1 - radius) / 0.12).clip(0, 1).astype("f")


def generate_face(seed: int, index: int) -> tuple[np.ndarray, int]:
    """Return an RGB portrait `(240, 208, 3)` and its age.

    Each `IMAGES_PER_SUBJECT` consecutive values of `index` show one subject at different ages.
    """
    means, modes, head_mask = _load_face_model()
    subject_rng = np.random.default_rng([seed, 0, index // IMAGES_PER_SUBJECT])
    rng = np.random.default_rng([seed, 1, index])
    age = int(np.clip(subject_rng.uniform(0, 76) + rng.uniform(-6, 6), 1, KNOT_AGES[-1]))
    apparent_age = age * np.exp(subject_rng.normal(0, 0.08))
    coefficients = 0.65 * subject_rng.normal(size=len(modes)) + 0.4 * rng.normal(size=len(modes))
    face = (
        compute_age_weights(np.array([apparent_age]))[0] @ means + coefficients.astype("f") @ modes
    )
    face = face.reshape(CROP_SIZE, CROP_SIZE, 3)

    center = np.array(SIZE) / 2 + rng.uniform(-14, 14, 2)
    pose = cv2.getRotationMatrix2D(
        TEMPLATE.mean(0).tolist(), rng.normal(0, 7), rng.uniform(0.9, 1.3)
    )
    pose[:, 2] += center - TEMPLATE.mean(0)
    background = cv2.resize(
        rng.uniform(60, 220, 3).astype("f") + rng.normal(0, 22, (4, 4, 3)).astype("f"), SIZE
    )
    shoulders = (center + [0, 135]).astype(int).tolist()
    cv2.ellipse(background, shoulders, (105, 85), 0, 0, 360, rng.uniform(20, 200, 3).tolist(), -1)
    alpha = cv2.warpAffine(head_mask, pose, SIZE)
    image = cv2.blendLinear(cv2.warpAffine(face, pose, SIZE), background, alpha, 1 - alpha)
    illumination = cv2.resize(rng.uniform(0.75, 1.2, (2, 2)).astype("f"), SIZE)
    noise = 2 * rng.standard_normal(size=(SIZE[1], SIZE[0], 1), dtype=np.float32)
    image = image * illumination[..., None] + noise
    return image.clip(0, 255).astype(np.uint8), age
