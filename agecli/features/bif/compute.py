"""The BIF features of gray faces."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from agecli.config import SETTINGS
from agecli.constraints import check_parameter
from agecli.errors import AgecliError
from agecli.features.bif import FEATURE_COUNT, IMAGE_SIZE, gabor, kernel

WINDOW = np.s_[42:122, 32:112]  # of the stored crop: brows to lips, more accurate than wider ones
BATCH_SIZE = 16

_FORWARD_BASIS = gabor.create_forward_basis().astype(np.float32)
_BASES = gabor.create_inverse_bases()
_TRANSPOSED_BASES = np.ascontiguousarray(_BASES.swapaxes(2, 3))


@cache
def _get_default_spectra() -> np.ndarray:
    return gabor.compute_spectra(gabor.create_default_filters())


def bif(
    images: np.ndarray,
    pool: str = "std",
    *,
    filters: Sequence[np.ndarray] | None = None,
    standardize: bool = True,
) -> np.ndarray:
    """Compute the biologically inspired features of gray faces.

    Parameters
    ----------
    images : array_like of shape (n, 60, 60)
    pool : {"std", "max"}
        The function that pools the filter responses in a cell.
    filters : sequence of 16 ndarray of shape (8, size, size), optional
        Replaces the default Gabor filters. Each filter is point-symmetric, and orientation
        `8 - k` is the mirror image of orientation `k`.
    standardize : bool
        Whether to first scale each face to zero mean and unit variance.

    Returns
    -------
    ndarray of shape (n, 7152)
        float32 features, ordered by orientation, band, row and column.

    References
    ----------
    Guo, Mu, Fu and Huang, "Human age estimation using bio-inspired features", CVPR 2009.
    """
    images = _validate_images(images)
    check_parameter("pool", pool, SETTINGS["pool"].constraint)  # type: ignore[arg-type]
    if filters is not None and len(filters) != len(gabor.FILTER_SIZES):
        raise AgecliError(f"filters must have {len(gabor.FILTER_SIZES)} sizes, got {len(filters)}")
    spectra = _get_default_spectra() if filters is None else gabor.compute_spectra(filters)
    features, buffers = np.empty((len(images), FEATURE_COUNT), np.float32), kernel.create_buffers()
    for start in range(0, len(images), BATCH_SIZE):
        faces = images[start : start + BATCH_SIZE].astype(np.float32)
        if not np.isfinite(faces).all():
            raise AgecliError("images must be finite, got NaN or infinite values")
        if standardize:
            faces -= faces.mean((1, 2), keepdims=True, dtype=np.float64).astype(np.float32)
            faces /= np.sqrt(np.square(faces).mean((1, 2), keepdims=True)) + 1e-12
        kernel.extract_features(
            gabor.split_by_parity(_FORWARD_BASIS @ faces @ _FORWARD_BASIS.T),
            spectra,
            _BASES,
            _TRANSPOSED_BASES,
            pool == "max" or None,
            buffers,
            features[start : start + BATCH_SIZE],
        )
    return features


def _validate_images(images: np.ndarray) -> np.ndarray:
    expected = f"images must be a numeric array of shape (n, {IMAGE_SIZE}, {IMAGE_SIZE})"
    try:
        images = np.asarray(images)
    except ValueError as error:
        raise AgecliError(f"{expected}, got images of different shapes") from error
    if images.shape[1:] != (IMAGE_SIZE, IMAGE_SIZE) or images.dtype.kind not in "buif":
        raise AgecliError(f"{expected}, got {images.dtype} of shape {images.shape}")
    return images


def crop_gray_faces(crops: np.ndarray, pre_aligned: bool = False) -> np.ndarray:
    """Return the gray faces `(n, 60, 60)` of RGB crops `(n, 144, 144, 3)`.

    With `pre_aligned`, the whole crop is the face.
    """
    faces = np.empty((len(crops), IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    for crop, face in zip(crops, faces, strict=True):
        gray = cv2.cvtColor(crop if pre_aligned else crop[WINDOW], cv2.COLOR_RGB2GRAY)
        cv2.resize(gray, (IMAGE_SIZE, IMAGE_SIZE), face, interpolation=cv2.INTER_AREA)
    return faces
