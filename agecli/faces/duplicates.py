"""Near-duplicate detection: re-encoded, resized and mirrored copies of one image.

A signature has 128 bits: the signs of 64 left-right symmetric and 64 antisymmetric components of
the aligned face. Mirroring keeps the first 64 bits and inverts the rest. Files store signatures,
so their definition, `signature.npy` included, is part of the file format.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from agecli import bundled

PROJECTION_PATH = bundled.DIRECTORY / "signature.npy"
SIGNATURE_BYTES = 16
MAX_DISTANCE = 20  # Hamming distance; unrelated faces are at 61 on average
THUMBNAIL_SIZE = 22
MIN_CONTRAST = 0.1  # RMS gray levels after the high-pass filter; a flatter crop has no signature
HASH_TABLE_COUNT = 48
KEY_BITS_PER_WORD = 10
MAX_BUCKET_CANDIDATES = 32  # bounds the work on thousands of similar images, such as video frames
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
_INDEX_BITS = np.uint64(26)


def compute_signatures(crops: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """Compute the near-duplicate signature of each aligned crop.

    Parameters
    ----------
    crops : ndarray of uint8, shape (n, 144, 144, 3)
        Aligned RGB crops, or a sequence of them.

    Returns
    -------
    ndarray of uint8, shape (n, 16)
        A row of zeros, which matches nothing, for a crop of uniform brightness.
    """
    return hash_thumbnails(create_thumbnails(crops))


def create_thumbnails(crops: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """Return the inner face of each aligned crop in gray, with shape `(n, 22, 22)`."""
    import cv2

    size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    thumbnails = np.empty((len(crops), *size), np.uint8)
    for crop, thumbnail in zip(crops, thumbnails, strict=True):
        gray = cv2.cvtColor(crop[40:128, 28:116], cv2.COLOR_RGB2GRAY)
        cv2.resize(gray, size, thumbnail, interpolation=cv2.INTER_AREA)
    return thumbnails


def hash_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Return the signatures `(n, 16)` of thumbnails `(n, 22, 22)`."""
    bits = decompose_thumbnails(thumbnails) @ _load_projection() > 0
    return np.hstack(list(np.packbits(bits, axis=2)))


def decompose_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    """Return the symmetric and antisymmetric parts of thumbnails, with shape `(2, n, 242)`.

    Local contrast is normalized first, so that glasses or a shadow do not dominate.
    """
    detail = thumbnails - _blur(thumbnails, std=1.5)
    energy = _blur(detail**2, std=2.0)
    mean_energy = energy.mean((1, 2), keepdims=True)
    detail *= (mean_energy > MIN_CONTRAST**2) / np.sqrt(energy + 0.1 * mean_energy + 1e-3)
    half = THUMBNAIL_SIZE // 2
    left, right = detail[:, :, :half], detail[:, :, : half - 1 : -1]
    return np.array([left + right, left - right]).reshape(2, -1, THUMBNAIL_SIZE * half)


def compute_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Hamming distances `(n,)` of two `(n, 16)` arrays, mirrored where that is less."""
    return _count_differences(_to_words(first) ^ _to_words(second))


def cluster_signatures(signatures: np.ndarray) -> np.ndarray:
    """Group the near-duplicates within one set, in time close to linear.

    Parameters
    ----------
    signatures : ndarray of uint8, shape (n, 16)

    Returns
    -------
    ndarray of int, shape (n,)
        A cluster index for each row. The partition does not depend on the order of the rows.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    unique, inverse = np.unique(np.ascontiguousarray(signatures).view("V16"), return_inverse=True)
    words, clusters = unique.view(np.uint64).reshape(-1, 2).T.copy(), np.arange(len(unique))
    for rows, columns in _iter_matches(words, words):
        edges = clusters[rows], clusters[columns]
        if (edges[0] != edges[1]).any():
            graph = coo_array((np.ones(len(rows), bool), edges), shape=(len(unique),) * 2)
            clusters = connected_components(graph, directed=False)[1][clusters]
    clusters = clusters[inverse.ravel()].astype(int)
    return np.where(signatures.any(1), clusters, len(unique) + np.arange(len(signatures)))


def match_signatures(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Find the rows of one set that have a near-duplicate in another, in time close to linear.

    Parameters
    ----------
    queries : ndarray of uint8, shape (n, 16)
    references : ndarray of uint8, shape (m, 16)

    Returns
    -------
    ndarray of bool, shape (n,)
    """
    has_match = np.zeros(len(queries), bool)
    for rows, _ in _iter_matches(_to_words(queries), _to_words(references[references.any(1)])):
        has_match[rows] = True
    return has_match & queries.any(1)


def _iter_matches(
    queries: np.ndarray, references: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices of matching pairs in each hash table (bit-sampling LSH)."""
    if not (queries.size and references.size):
        return
    is_self_search = queries is references
    for mask in _get_key_masks():
        reference_keys, reference_order = _sort_by_key(references, mask)
        if is_self_search:
            keys, order = reference_keys, reference_order
            positions = np.arange(1, len(keys) + 1)
        else:
            keys, order = _sort_by_key(queries, mask)
            positions = np.searchsorted(reference_keys, keys)
        reference_keys = np.append(reference_keys, ~np.uint64(0))  # a sentinel that no key equals
        candidates = []
        for _ in range(MAX_BUCKET_CANDIDATES):
            active = np.flatnonzero(reference_keys[positions] == keys)
            keys, order, positions = keys[active], order[active], positions[active]
            candidates.append((order, reference_order[positions]))
            if not len(active):
                break
            positions += 1
        rows, columns = np.hstack(candidates)
        distances = _count_differences(queries.take(rows, 1) ^ references.take(columns, 1))
        yield rows[distances <= MAX_DISTANCE], columns[distances <= MAX_DISTANCE]


def _sort_by_key(words: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of the bits in `mask`, and the row index of each."""
    antisymmetric = words[1] & mask[1]
    antisymmetric = np.minimum(antisymmetric, antisymmetric ^ mask[1])  # the same when mirrored
    hashes = _mix_bits(words[0] & mask[0], 0) ^ _mix_bits(antisymmetric, 1)
    # Sorting hashes with the index in their low bits is several times faster than `argsort`.
    packed = hashes >> _INDEX_BITS << _INDEX_BITS | np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    return packed >> _INDEX_BITS, (packed & ~(~np.uint64(0) << _INDEX_BITS)).view(np.int64)


def _mix_bits(values: np.ndarray, word_index: int) -> np.ndarray:
    return (values ^ values >> np.uint64(32)) * _HASH_MULTIPLIERS[word_index]


def _count_differences(differences: np.ndarray) -> np.ndarray:
    symmetric, antisymmetric = np.bitwise_count(differences)
    return symmetric + np.minimum(antisymmetric, 64 - antisymmetric)


def _to_words(signatures: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(signatures).view(np.uint64).T.copy()


@cache
def _get_key_masks() -> np.ndarray:
    """Return the sampled bits `(tables, 2)`. Earlier bits flip less often, and are preferred."""
    rng = np.random.default_rng(0)
    priorities = rng.exponential(size=(HASH_TABLE_COUNT, 2, 64)) * np.linspace(1, 4, 64)
    is_sampled = priorities.argsort(2).argsort(2) < KEY_BITS_PER_WORD
    return np.packbits(is_sampled, axis=2).view(np.uint64)[:, :, 0]


@cache
def _load_projection() -> np.ndarray:
    return np.load(PROJECTION_PATH).astype(float)


@cache
def _get_blur_matrix(std: float) -> np.ndarray:
    offsets = np.subtract.outer(*[np.arange(THUMBNAIL_SIZE)] * 2)
    weights = np.exp(-0.5 * (offsets / std) ** 2)
    return weights / weights.sum(1, keepdims=True)


def _blur(images: np.ndarray, std: float) -> np.ndarray:
    return _get_blur_matrix(std) @ images @ _get_blur_matrix(std).T
