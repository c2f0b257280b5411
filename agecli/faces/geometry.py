"""Similarity transforms between sets of landmarks, and warps that do not alias."""

import math

import cv2
import numpy as np

CROP_SIZE = 144
# Eye centers, nose tip and mouth corners in the stored crop, from left to right in the image.
TEMPLATE = np.array([[49.5, 60.0], [93.5, 60.0], [71.5, 85.0], [53.5, 106.0], [89.5, 106.0]])
MIRRORED_ORDER = [1, 0, 2, 4, 3]
_TO_COMPLEX = np.array([1, 1j])


def estimate_similarity_transform(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the least-squares rotation, scale and translation from `source` to `target`.

    With landmarks as complex numbers, this is the regression line `target = a * source + b`.

    Parameters
    ----------
    source, target : ndarray of shape (..., k, 2)
        Landmarks as x and y; leading dimensions are broadcast.

    Returns
    -------
    ndarray of shape (..., 2, 3)
    """
    z, w = source @ _TO_COMPLEX, target @ _TO_COMPLEX
    z_mean = z.sum(-1) / z.shape[-1]
    z -= z_mean[..., None]
    a = np.vecdot(z, w) / np.vecdot(z, z)
    b = w.sum(-1) / w.shape[-1] - a * z_mean
    matrix = np.empty((*a.shape, 2, 3))
    matrix[..., 0, 0] = matrix[..., 1, 1] = a.real
    matrix[..., 0, 1], matrix[..., 1, 0] = -a.imag, a.imag
    matrix[..., 0, 2], matrix[..., 1, 2] = b.real, b.imag
    return matrix


def get_scale(matrix: np.ndarray) -> float:
    """Return the scale factor of a similarity transform of shape `(2, 3)`."""
    return math.hypot(matrix[0, 0], matrix[1, 0])


def transform_landmarks(landmarks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply an affine transform `(2, 3)` to landmarks `(..., 2)`."""
    return landmarks @ matrix[:, :2].T + matrix[:, 2]


def rescale_landmarks(landmarks: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Return `landmarks` in a resized image; pixel centers are integers, as in OpenCV."""
    return (landmarks + 0.5) * scale - 0.5


def rescale_transform(matrix: np.ndarray, scale: float) -> np.ndarray:
    """Return the transform `(2, 3)` that equals `matrix` on a source resized by `scale`."""
    if scale == 1:
        return matrix
    (a, b, x), (c, d, y) = matrix.tolist()
    shift = 0.5 / scale - 0.5
    return np.array(
        [[a / scale, b / scale, x + (a + b) * shift], [c / scale, d / scale, y + (c + d) * shift]]
    )


def downsample_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to `size` (width, height), first by halvings, which are faster than area filtering."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[1::-1] == size else cv2.resize(image, size)


def warp_image(
    image: np.ndarray, matrix: np.ndarray, size: int, to_gray: bool = False
) -> np.ndarray:
    """Return `size` x `size` pixels through a similarity transform, with replicated borders.

    With `to_gray`, an RGB image is converted before it is filtered, which is faster.
    """
    scale = get_scale(matrix)
    if scale < 0.95 or to_gray:
        image, matrix = _crop_sampled_region(image, matrix, size, scale)
    if to_gray:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if scale < 0.95:
        image, matrix = _apply_low_pass(image, matrix, scale)
    return cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)


def _crop_sampled_region(
    image: np.ndarray, matrix: np.ndarray, size: int, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    (a, _, x), (b, _, y) = matrix.tolist()
    center = (complex(size - 1, size - 1) / 2 - complex(x, y)) / complex(a, b)
    radius = (size / 2 * (abs(a) + abs(b)) / scale + 4 * max(scale, 1)) / scale
    left = min(max(int(center.real - radius), 0), image.shape[1] - 1)
    top = min(max(int(center.imag - radius), 0), image.shape[0] - 1)
    right = max(int(center.real + radius) + 1, left + 1)
    bottom = max(int(center.imag + radius) + 1, top + 1)
    shift = complex(x, y) + complex(a, b) * complex(left, top)
    return image[top:bottom, left:right], np.array([[a, -b, shift.real], [b, a, shift.imag]])


def _apply_low_pass(
    image: np.ndarray, matrix: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Remove the detail that is finer than the output's pixels."""
    # The target blur has a standard deviation of half an output pixel; the source's is half a
    # source pixel.
    step, variance = 1, 0.25
    while scale * step < 0.4:
        image = cv2.pyrDown(image)
        step, variance = 2 * step, (variance + 1) / 4
    missing_variance = 0.25 / (scale * step) ** 2 - variance
    if missing_variance > 0.02:
        kernel_size = (3, 3) if missing_variance < 0.5 else (5, 5)
        image = cv2.GaussianBlur(image, kernel_size, math.sqrt(missing_variance))
    return image, matrix * [step, step, 1]
