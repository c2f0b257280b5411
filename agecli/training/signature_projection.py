"""Fit the projection of near-duplicate signatures.

Usage: python -m agecli.training.signature_projection REAL_FACES.h5 SYNTHETIC_FACES.h5

A new projection invalidates every stored signature, so it needs a new file format version.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from scipy.linalg import eigh, null_space

from agecli.faces.duplicates import (
    PROJECTION_PATH,
    SIGNATURE_BYTES,
    create_thumbnails,
    decompose_thumbnails,
)
from agecli.faces.geometry import CROP_SIZE, TEMPLATE
from agecli.store.artifact import Artifact

COMPONENT_COUNT = SIGNATURE_BYTES * 8 // 2
# Synthetic portraits span few dimensions. Counting those as noise keeps their signatures distinct.
SYNTHETIC_WEIGHT = 3.0


def simulate_copy(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `crop` with the alignment error, blur and JPEG noise of a re-encoded copy."""
    size = (CROP_SIZE, CROP_SIZE)
    matrix = cv2.getRotationMatrix2D(
        TEMPLATE.mean(0).tolist(), rng.normal(0, 1.2), rng.lognormal(0, 0.015)
    )
    matrix = matrix + np.column_stack([np.zeros((2, 2)), rng.normal(0, 0.8, 2)])
    warped = cv2.warpAffine(crop, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    side, quality = int(rng.integers(56, CROP_SIZE)), int(rng.integers(50, 95))
    resized = cv2.resize(warped, (side, side), interpolation=cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.resize(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), size)


def fit_projection(crops: Iterable[np.ndarray], synthetic_thumbnails: np.ndarray) -> np.ndarray:
    """Find the components that vary most between faces relative to between copies.

    Parameters
    ----------
    crops : iterable of ndarray, each of shape (144, 144, 3)
        Aligned real faces.
    synthetic_thumbnails : ndarray, shape (m, 22, 22)
        Thumbnails of aligned synthetic portraits.

    Returns
    -------
    ndarray of int8, shape (2, 242, 64)
        The symmetric and the antisymmetric components, the most stable first.
    """
    rng = np.random.default_rng(0)
    pairs = np.array([create_thumbnails([crop, simulate_copy(crop, rng)]) for crop in crops])
    parts = map(decompose_thumbnails, (pairs[:, 0], pairs[:, 1], synthetic_thumbnails))
    projection = []
    for originals, copies, synthetic in zip(*parts, strict=True):
        # Components orthogonal to the mean face need no bias, and their signs are balanced.
        basis = null_space(originals.mean(0, keepdims=True))
        signal, noise, synthetic_noise = (
            (rows @ basis).T @ (rows @ basis) / len(rows)
            for rows in (originals, originals - copies, synthetic)
        )
        noise += SYNTHETIC_WEIGHT * synthetic_noise + 1e-2 * np.eye(len(noise))
        components = basis @ eigh(signal, noise)[1][:, : -COMPONENT_COUNT - 1 : -1]
        projection.append(np.rint(127 * components / np.abs(components).max(0)))
    return np.array(projection, np.int8)


if __name__ == "__main__":
    real_path, synthetic_path = map(Path, sys.argv[1:])
    with Artifact(real_path, "faces") as real, Artifact(synthetic_path, "faces") as generated:
        thumbnails = create_thumbnails(generated.read_array("images"))
        np.save(PROJECTION_PATH, fit_projection(real.read_array("images"), thumbnails))
