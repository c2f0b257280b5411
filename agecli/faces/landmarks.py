"""The bundled landmark network, which refines five landmarks and verifies that they are a face's.

Both detectors' proposals pass through it, so a model trained on one's faces suits the other's.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from agecli import bundled
from agecli.faces.face import ImageSource
from agecli.faces.geometry import (
    MIRRORED_ORDER,
    TEMPLATE,
    estimate_similarity_transform,
    get_scale,
    rescale_transform,
    warp_image,
)
from agecli.runtime.onnx_session import load_network

WINDOW = 48
WINDOW_TEMPLATE = (TEMPLATE - [71.5, 80.0]) * (17 / 44) + (WINDOW - 1) / 2
BATCH_SIZE = 32


def refine_landmarks(
    images: Sequence[ImageSource], landmarks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refine approximate landmarks, averaging over each face and its mirror image.

    Parameters
    ----------
    images : sequence of ImageSource, of length n
        The image of each face.
    landmarks : ndarray of shape (n, 5, 2)

    Returns
    -------
    landmarks : ndarray of shape (n, 5, 2)
    logits : ndarray of shape (n,)
        The log-odds that each is a face.
    """
    matrices = estimate_similarity_transform(landmarks, WINDOW_TEMPLATE)
    outputs = np.concatenate(
        [
            _run_network(images[start : start + BATCH_SIZE], matrices[start : start + BATCH_SIZE])
            for start in range(0, len(images), BATCH_SIZE)
        ],
        axis=1,
    )
    shifts, mirrored_shifts = outputs[..., 1:].reshape(2, -1, 5, 2)
    in_window = WINDOW_TEMPLATE + (shifts + mirrored_shifts[:, MIRRORED_ORDER] * [-1, 1]) / 2
    # The inverse of a similarity is its transpose over the squared scale.
    linear = matrices[..., :2]
    squared_scales = np.square(linear[:, :1]).sum(2, keepdims=True)
    refined = (in_window - matrices[:, None, :, 2]) @ linear / squared_scales
    return refined, outputs[..., 0].sum(0) / 2


def _run_network(images: Sequence[ImageSource], matrices: np.ndarray) -> np.ndarray:
    """Return the outputs `(2, n, 11)` for the windows and for their mirror images."""
    windows = []
    for image, matrix in zip(images, matrices, strict=True):
        rgb, scale = image.get_pixels(get_scale(matrix))
        windows.append(warp_image(rgb, rescale_transform(matrix, scale), WINDOW, to_gray=True))
    gray = np.array(windows)
    batch = np.concatenate([gray, gray[..., ::-1]], dtype=np.float32)
    return _load_network()(batch).reshape(2, len(windows), -1)


@cache
def _load_network() -> Callable[[np.ndarray], np.ndarray]:
    return load_network(bundled.LANDMARK_NETWORK.read_bytes())
