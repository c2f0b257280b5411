"""Marginal Fisher analysis (Yan et al., TPAMI 2007) of rows that PCA has already reduced."""

import numpy as np

GRAPH_FEATURE_COUNT = 64  # neighbors are searched for among the leading principal components
CHUNK_ROW_COUNT = 256


def compute_mfa_components(
    features: np.ndarray, ages: np.ndarray, k1: int, k2: int, gap: float, ridge: float
) -> np.ndarray:
    """Return the projection that maximizes penalty scatter relative to intrinsic scatter.

    Parameters
    ----------
    features : ndarray of shape (n, d)
    ages : ndarray of shape (n,)
    k1 : int
        The intrinsic graph joins each row to its `k1` nearest of the same whole age.
    k2 : int
        The penalty graph joins it to its `k2` nearest whose age differs by more than `gap`.
    gap : float
    ridge : float
        Added to the intrinsic scatter's diagonal, as a multiple of its mean.

    Returns
    -------
    ndarray of shape (d, d)
        Components as columns, in descending order of that ratio.
    """
    order = np.argsort(np.rint(ages), kind="stable")
    features, classes = features[order], np.rint(ages[order])
    gap = min(gap, (classes[-1] - classes[0]) / 4)  # a narrow range of ages must still have pairs
    intrinsic_pairs, penalty_pairs = find_neighbor_pairs(
        features[:, :GRAPH_FEATURE_COUNT], classes, k1, k2, gap
    )
    intrinsic, penalty = (
        compute_scatter(features, intrinsic_pairs),
        compute_scatter(features, penalty_pairs),
    )

    # Without the ridge, directions in which the training rows barely vary would dominate.
    mean_variance = (np.trace(intrinsic) or np.trace(penalty) or 1.0) / len(intrinsic)
    intrinsic[np.diag_indices_from(intrinsic)] += max(ridge, 1e-9) * mean_variance
    whitening = np.linalg.inv(np.linalg.cholesky(intrinsic))
    _, vectors = np.linalg.eigh(whitening @ penalty @ whitening.T)
    return whitening.T @ vectors[:, ::-1]


def find_neighbor_pairs(
    features: np.ndarray, classes: np.ndarray, k1: int, k2: int, gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intrinsic and the penalty graph's edges `(2, m)`, for rows sorted by class."""
    features = np.ascontiguousarray(features)
    half_norms = 0.5 * np.square(features).sum(1)
    intrinsic_pairs, penalty_pairs = [], []
    for age in np.unique(classes):
        class_start, class_end = np.searchsorted(classes, [age - 0.5, age + 0.5])
        gap_bounds = (
            np.searchsorted(classes, age - gap),
            np.searchsorted(classes, age + gap, "right"),
        )
        for start in range(class_start, class_end, CHUNK_ROW_COUNT):
            rows = np.arange(start, min(start + CHUNK_ROW_COUNT, class_end))
            distances = features[rows] @ features.T
            np.subtract(half_norms, distances, out=distances)
            distances[np.arange(len(rows)), rows] = np.inf
            intrinsic_pairs.append(
                _find_nearest(
                    rows,
                    distances[:, class_start:class_end],
                    min(k1, class_end - class_start - 1),
                    class_start,
                )
            )
            distances[:, gap_bounds[0] : gap_bounds[1]] = np.inf
            penalty_pairs.append(
                _find_nearest(
                    rows, distances, min(k2, len(features) - gap_bounds[1] + gap_bounds[0]), 0
                )
            )
    return np.hstack(intrinsic_pairs), np.hstack(penalty_pairs)


def _find_nearest(
    rows: np.ndarray, distances: np.ndarray, neighbor_count: int, offset: int
) -> np.ndarray:
    columns = np.argpartition(distances, max(neighbor_count - 1, 0), axis=1)[:, :neighbor_count]
    return np.array([rows.repeat(neighbor_count), columns.ravel() + offset])


def compute_scatter(features: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return Xᵀ L X `(d, d)`: the mean of (x_i - x_j)(x_i - x_j)ᵀ over the symmetric graph."""
    from scipy.sparse import csr_array

    adjacency = csr_array((np.ones(pairs.shape[1], np.float32), tuple(pairs)), (len(features),) * 2)
    adjacency = adjacency.maximum(adjacency.T)
    laplacian_product = adjacency.sum(1)[:, None] * features - adjacency @ features
    scatter = (features.T @ laplacian_product).astype(np.float64)
    return (scatter + scatter.T) / max(adjacency.nnz, 1)
