"""Measures of a face's exposure, pose and framing that need no network."""

import numpy as np

from agecli.faces.geometry import TEMPLATE

# A grid over the face from the eyebrows to the mouth, in the aligned crop, as x + iy.
_FACE_GRID = (np.linspace(37.5, 105.5, 8) + 1j * np.linspace(44, 116, 8)[:, None]).ravel()
_AS_COMPLEX = np.array([1, 1j])


def compute_brightness(crops: np.ndarray) -> np.ndarray:
    """Return the highlight level (n,), 0 to 255, of the faces in RGB crops (n, 144, 144, 3).

    The 98th percentile of the brightest channel depends on exposure far more than on skin tone.
    """
    values = crops[:, 44:120:4, 36:108:4].max(3).reshape(len(crops), -1)
    rank = int(0.98 * values.shape[1])
    return np.partition(values, rank, axis=1)[:, rank]


def compute_nose_offset(landmarks: np.ndarray) -> np.ndarray:
    """Return the nose's distance (n,) from the midline of landmarks (n, 5, 2), a measure of yaw.

    The unit is the distance from the eyes to the mouth, which yaw does not change.
    """
    points = landmarks @ _AS_COMPLEX
    eyes, mouth = points[:, :2].mean(1), points[:, 3:].mean(1)
    midline = mouth - eyes
    return np.abs(((points[:, 2] - eyes) * midline.conj()).imag) / (np.abs(midline) ** 2 + 1e-9)


def compute_outside_fraction(landmarks: np.ndarray, image_sizes: np.ndarray) -> np.ndarray:
    """Return the fraction (n,) of each face outside its image; `image_sizes` is (n, 2): w, h."""
    points, template = landmarks @ _AS_COMPLEX, TEMPLATE @ _AS_COMPLEX
    centered = template - template.mean()
    scale = points @ centered.conj() / np.vdot(centered, centered)
    grid = scale[:, None] * (_FACE_GRID - template.mean()) + points.mean(1, keepdims=True)
    coordinates = np.stack([grid.real, grid.imag], 2) + 0.5
    return ((coordinates < 0) | (coordinates > image_sizes[:, None])).any(2).mean(1)
