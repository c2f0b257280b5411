"""BIF's Gabor filters (Guo, Mu, Fu and Huang, CVPR 2009), and their form in the DCT-I basis.

A filter is the sum of a part that is even in x and y and a part that is odd in both. With a
reflect-101 border each part is diagonal in the DCT-I basis, so filtering is exact: transform the
face once, multiply by the part's spectrum, and transform back with cosines (even) or sines (odd).
"""

from collections.abc import Sequence

import numpy as np

from agecli.features.bif import IMAGE_SIZE, ORIENTATION_COUNT
from agecli.runtime.simd import aligned_zeros

HALF_SIZE = IMAGE_SIZE // 2
PADDED_SIZE = 32  # HALF_SIZE, padded to whole vectors
GAMMA = 0.3
FILTER_SIZES = range(5, 37, 2)
SIGMAS = (2.0, 2.8, 3.6, 4.5, 5.4, 6.3, 7.3, 8.2, 9.2, 10.2, 11.3, 12.3, 13.4, 14.6, 15.8, 17.0)
WAVELENGTHS = (
    2.5, 3.5, 4.6, 5.6, 6.8, 7.9, 9.1, 10.3, 11.5, 12.7, 14.1, 15.4, 16.8, 18.2, 19.7, 21.2,
)  # fmt: skip

# Even frequencies first: they are symmetric about the middle, and odd ones antisymmetric.
_FREQUENCIES = np.r_[0:IMAGE_SIZE:2, 1:IMAGE_SIZE:2]


def create_gabor_filters(size: int, sigma: float, wavelength: float) -> np.ndarray:
    """Return filters of shape `(8, size, size)`, at angles k pi / 8, with y pointing down."""
    y, x = np.mgrid[:size, :size] - size // 2
    theta = (np.arange(ORIENTATION_COUNT) * np.pi / ORIENTATION_COUNT)[:, None, None]
    along, across = x * np.cos(theta) + y * np.sin(theta), y * np.cos(theta) - x * np.sin(theta)
    envelope = np.exp(-(along**2 + (GAMMA * across) ** 2) / (2 * sigma**2))
    return envelope * np.cos(2 * np.pi * along / wavelength)


def create_default_filters() -> list[np.ndarray]:
    """Return the filters of all 16 sizes, each with zero mean and unit norm."""
    filters = [
        create_gabor_filters(*parameters)
        for parameters in zip(FILTER_SIZES, SIGMAS, WAVELENGTHS, strict=True)
    ]
    filters = [f - f.mean((1, 2), keepdims=True) for f in filters]
    return [f / np.linalg.norm(f, axis=(1, 2), keepdims=True) for f in filters]


def _compute_phases(positions: np.ndarray) -> np.ndarray:
    return np.outer(_FREQUENCIES, positions) * np.pi / (IMAGE_SIZE - 1)


def create_forward_basis() -> np.ndarray:
    """Return F, `(60, 60)`, such that `F @ face @ F.T` holds the face's cosine coefficients."""
    weights = np.r_[0.5, np.ones(IMAGE_SIZE - 2), 0.5]
    return (
        np.cos(_compute_phases(np.arange(IMAGE_SIZE)))
        * np.outer(weights[_FREQUENCIES], weights)
        / (HALF_SIZE - 0.5)
    )


def create_inverse_bases() -> np.ndarray:
    """Return the inverse transforms for the first 30 pixels, `(2, 2, 32, 32)`.

    The axes are cosine or sine, even or odd frequencies, frequency, and pixel.
    """
    angles = _compute_phases(np.arange(HALF_SIZE)).reshape(2, HALF_SIZE, HALF_SIZE)
    return _pad_blocks(np.stack([np.cos(angles), np.sin(angles)]))


def split_by_parity(coefficients: np.ndarray) -> np.ndarray:
    """Split `(..., 60, 60)` into `(..., 4, 32, 32)`, by the parities of the two frequencies."""
    blocks = coefficients.reshape(-1, 2, HALF_SIZE, 2, HALF_SIZE).swapaxes(2, 3)
    return _pad_blocks(blocks.reshape(*coefficients.shape[:-2], 4, HALF_SIZE, HALF_SIZE))


def compute_spectra(filters: Sequence[np.ndarray]) -> np.ndarray:
    """Return the frequency responses of the filters' parts, `(16, 8, 4, 32, 32)`.

    The second axis holds the even parts of angles 0 to 4, then the odd parts of angles 1 to 3.
    Angles 5 to 7 mirror angles 3 to 1, and so are the differences of the same parts.
    """
    parts = []
    for bank in filters:
        angles = _compute_phases(np.arange(bank.shape[1]) - bank.shape[1] // 2)
        cosines, sines = np.cos(angles), np.sin(angles)
        parts.append([*(cosines @ bank[:5] @ cosines.T), *(sines @ bank[1:4] @ sines.T)])
    return split_by_parity(np.array(parts))


def _pad_blocks(blocks: np.ndarray) -> np.ndarray:
    padded = aligned_zeros(*blocks.shape[:-2], PADDED_SIZE, PADDED_SIZE)
    padded[..., :HALF_SIZE, :HALF_SIZE] = blocks
    return padded
