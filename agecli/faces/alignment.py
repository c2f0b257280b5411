"""Aligned crops, which every extractor starts from."""

import numpy as np

from agecli.faces.face import Face, ImageSource
from agecli.faces.geometry import (
    CROP_SIZE,
    TEMPLATE,
    downsample_image,
    estimate_similarity_transform,
    get_scale,
    rescale_landmarks,
    rescale_transform,
    warp_image,
)

OVERSAMPLING = 1.5  # so that our low-pass filter, not the JPEG decoder's, sets a crop's sharpness


def resize_aligned_image(image: ImageSource) -> tuple[Face, np.ndarray]:
    """Resize an image that is already a crop to `(144, 144, 3)`; its face is the template's."""
    size = np.array(image.size)
    rgb, _ = image.get_pixels(OVERSAMPLING * CROP_SIZE / size.min())
    face = Face(rescale_landmarks(TEMPLATE, size / CROP_SIZE), np.nan)
    return face, downsample_image(rgb, (CROP_SIZE, CROP_SIZE))


def align_face(image: ImageSource, landmarks: np.ndarray) -> np.ndarray:
    """Return the upright RGB crop `(144, 144, 3)` of the face with `landmarks` `(5, 2)`."""
    matrix = estimate_similarity_transform(landmarks, TEMPLATE)
    rgb, scale = image.get_pixels(OVERSAMPLING * get_scale(matrix))
    return warp_image(rgb, rescale_transform(matrix, scale), CROP_SIZE)
