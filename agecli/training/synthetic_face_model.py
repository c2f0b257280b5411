"""Fit the statistical face model behind `agecli sample`."""

import io
import logging

import numpy as np

from agecli.faces.geometry import (
    CROP_SIZE,
    TEMPLATE,
    estimate_similarity_transform,
    transform_landmarks,
    warp_image,
)
from agecli.faces.synthetic import compute_age_weights
from agecli.learning.pca import compute_principal_components
from agecli.training.datasets import Sample

logger = logging.getLogger(__name__)
COMPONENT_COUNT = 24
MAX_RESIDUAL = 3.0  # mean distance from the template, in pixels


def build_face_model(samples: list[Sample]) -> bytes:
    """Return the NumPy archive of mean faces by age and of principal components."""
    faces, ages = [], []
    for sample in samples:
        matrix = estimate_similarity_transform(sample.landmarks, TEMPLATE)
        residual = np.hypot(*(transform_landmarks(sample.landmarks, matrix) - TEMPLATE).T).mean()
        if sample.split == "train" and sample.source != "FG-NET" and residual < MAX_RESIDUAL:
            faces.append(warp_image(sample.rgb, matrix, CROP_SIZE).ravel())
            ages.append(sample.age)
    pixels, weights = np.array(faces, np.float32), compute_age_weights(np.array(ages))
    means = np.linalg.solve(weights.T @ weights, weights.T @ pixels)
    face_count = min(len(pixels), 4000)
    rows = np.sort(np.random.default_rng(0).choice(len(pixels), face_count, replace=False))
    residuals = pixels[rows] - weights[rows] @ means
    _, components = compute_principal_components(
        residuals, np.arange(len(residuals)), False, COMPONENT_COUNT
    )
    modes = (components * (residuals @ components).std(0)).T
    scales = np.abs(modes).max(1) / 31
    logger.info("%d faces, at least %.0f per mean", len(pixels), weights.sum(0).min())
    content = io.BytesIO()
    np.savez_compressed(
        content,
        means=means.clip(0, 255).round().astype(np.uint8),
        modes=(modes / scales[:, None]).round().astype(np.int8),
        scales=scales,
    )
    return content.getvalue()
