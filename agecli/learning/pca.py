"""Principal components of streamed rows, from sums that folds can share."""

from dataclasses import dataclass

import numpy as np

from agecli.runtime.rows import Matrix, iter_row_chunks

CHUNK_ROW_COUNT = 4096
MAX_EXACT_SIZE = 1500  # larger eigenproblems are solved by subspace iteration
SUBSPACE_ITERATIONS, OVERSAMPLE_COUNT = 3, 40


@dataclass
class Moments:
    """Sums over rows, from which a covariance follows.

    Attributes
    ----------
    row_count : int
    shift : ndarray of shape (d,)
        An approximate mean, which limits rounding errors.
    sum : ndarray of shape (d,)
        The sum of `x - shift`.
    gram : ndarray of shape (d, d)
        The sum of its outer products.
    """

    row_count: int
    shift: np.ndarray
    sum: np.ndarray
    gram: np.ndarray

    @classmethod
    def from_matrix(
        cls, matrix: Matrix, rows: np.ndarray, sqrt_transform: bool, shift: np.ndarray | None = None
    ) -> Moments:
        """Sum the ascending `rows` of `matrix`, a chunk at a time."""
        if shift is None:
            shift = next(iter_row_chunks(matrix, rows, 256, sqrt_transform)).mean(0)
        total, gram = np.zeros(len(shift)), None
        for chunk in iter_row_chunks(matrix, rows, CHUNK_ROW_COUNT, sqrt_transform):
            chunk -= shift
            total += chunk.sum(0, dtype=np.float64)
            products = chunk.T @ chunk
            gram = products if gram is None else np.add(gram, products, out=gram)
        assert gram is not None
        return cls(len(rows), shift, total, gram)

    def subtract_rows(self, matrix: Matrix, rows: np.ndarray, sqrt_transform: bool) -> Moments:
        """Return the moments without `rows`, which costs only as much as summing `rows`."""
        subset = Moments.from_matrix(matrix, rows, sqrt_transform, self.shift)
        gram = np.subtract(self.gram, subset.gram, out=subset.gram)
        return Moments(self.row_count - subset.row_count, self.shift, self.sum - subset.sum, gram)


def needs_moments(row_count: int, feature_count: int) -> bool:
    """Return whether PCA uses the d x d covariance rather than the n x n inner products."""
    return row_count > min(feature_count, CHUNK_ROW_COUNT)


def compute_principal_components(
    matrix: Matrix,
    rows: np.ndarray,
    sqrt_transform: bool,
    component_count: int,
    moments: Moments | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean `(d,)` and at most `component_count` unit components `(d, k)` of `rows`.

    Components are in descending order of variance. `moments`, if given, are overwritten.
    """
    if not needs_moments(len(rows), matrix.shape[1]):
        centered = next(iter_row_chunks(matrix, rows, len(rows), sqrt_transform))
        mean = centered.mean(0, dtype=np.float64).astype(np.float32)
        centered -= mean
        values, vectors = _compute_top_eigenpairs(centered @ centered.T, component_count)
        return mean, centered.T @ (vectors / np.sqrt(values)).astype(np.float32)
    moments = moments or Moments.from_matrix(matrix, rows, sqrt_transform)
    offset, scatter = (moments.sum / moments.row_count).astype(np.float32), moments.gram
    for start in range(0, len(offset), 256):
        scatter[start : start + 256] -= np.outer(offset[start : start + 256] * len(rows), offset)
    return moments.shift + offset, _compute_top_eigenpairs(scatter, component_count)[1].astype(
        np.float32
    )


def _compute_top_eigenpairs(
    symmetric: np.ndarray, component_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest eigenvalues that exceed the rounding error, and their eigenvectors."""
    size = len(symmetric)
    if size <= max(MAX_EXACT_SIZE, 2 * component_count):
        values, vectors = np.linalg.eigh(symmetric.astype(np.float64))
    else:
        product = symmetric @ np.random.default_rng(0).standard_normal(
            (size, component_count + OVERSAMPLE_COUNT), "f"
        )
        for _ in range(SUBSPACE_ITERATIONS):
            basis = _orthonormalize(product)
            product = symmetric @ basis
        values, eigenvectors = np.linalg.eigh((basis.T @ product).astype(np.float64))
        vectors = basis @ eigenvectors.astype(np.float32)
    indices = np.flatnonzero(values > max(values[-1], 0) * 3e-7)[::-1][:component_count]
    return values[indices], fix_signs(vectors[:, indices])


def _orthonormalize(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis by Cholesky QR, several times faster than Householder QR."""
    vectors = vectors.astype(np.float64)
    gram = vectors.T @ vectors
    gram[np.diag_indices_from(gram)] += 1e-14 * np.trace(gram) + 1e-300
    return (vectors @ np.linalg.inv(np.linalg.cholesky(gram)).T).astype(np.float32)


def fix_signs(vectors: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive, so that results agree across machines."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(0), np.arange(vectors.shape[1])])
