"""The learned stages before the method: a projection, then a scaling."""

from dataclasses import dataclass

import numpy as np

from agecli.config import PipelineConfig
from agecli.errors import AgecliError
from agecli.learning.mfa import compute_mfa_components
from agecli.learning.pca import Moments, compute_principal_components, fix_signs, needs_moments
from agecli.registry import EXTRACTORS
from agecli.runtime.rows import Matrix, iter_row_chunks

CHUNK_ROW_COUNT = 1024
MEMORY_BUDGET_BYTES = 2.8e9
MFA_INPUT_DIMS = 600


@dataclass
class Projection:
    """A linear projection of x, or of its square root.

    Attributes
    ----------
    sqrt_transform : bool
    mean : ndarray of shape (d,) or None
    components : ndarray of shape (d, k) or None
        None keeps the columns as they are.
    """

    sqrt_transform: bool
    mean: np.ndarray | None = None
    components: np.ndarray | None = None

    def transform(self, matrix: Matrix, rows: np.ndarray | None = None) -> np.ndarray:
        """Return a new float32 array `(m, k)` for the ascending `rows`; all rows by default."""
        rows = np.arange(matrix.shape[0]) if rows is None else rows
        feature_count = matrix.shape[1] if self.components is None else self.components.shape[1]
        out = np.empty((len(rows), feature_count), np.float32)
        for index, chunk in enumerate(
            iter_row_chunks(matrix, rows, CHUNK_ROW_COUNT, self.sqrt_transform)
        ):
            if self.components is not None and self.mean is not None:
                chunk = np.subtract(chunk, self.mean, out=chunk) @ self.components
            out[index * CHUNK_ROW_COUNT : (index + 1) * CHUNK_ROW_COUNT] = chunk
        return out


@dataclass
class Scaling:
    """The `mean` `(k,)` to subtract from each column, and the `scale` `(k,)` to divide by."""

    mean: np.ndarray
    scale: np.ndarray

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Scale `features` `(n, k)` in place, since they may occupy most of the memory."""
        features -= self.mean
        features /= self.scale
        return features


def uses_sqrt_transform(config: PipelineConfig) -> bool:
    """Return whether square roots of the features are taken before the reduction."""
    extractor_class = EXTRACTORS.load(config.extractor)
    return config.sqrt_transform and extractor_class.supports_sqrt_transform(config)


def can_share_moments(row_count: int, feature_count: int, config: PipelineConfig) -> bool:
    """Return whether folds gain from one shared `Moments`."""
    return config.reduce != "none" and needs_moments(row_count, feature_count)


def get_max_concurrent_fits(row_count: int, feature_count: int, config: PipelineConfig) -> int:
    """Return how many pipelines can be fitted concurrently within the memory budget."""
    output_count = feature_count if config.reduce == "none" else min(config.dims, feature_count)
    float_count = row_count * (output_count + 400) + 3 * feature_count * min(
        row_count, feature_count
    )
    return max(int(MEMORY_BUDGET_BYTES // (4 * float_count)), 1)


def fit_projection(
    matrix: Matrix,
    rows: np.ndarray,
    ages: np.ndarray,
    config: PipelineConfig,
    moments: Moments | None = None,
) -> Projection:
    """Fit the reduction of `config` on `rows` only; `ages` has an entry for every matrix row."""
    sqrt_transform = uses_sqrt_transform(config)
    if config.reduce == "none":
        return Projection(sqrt_transform)
    component_count = config.dims if config.reduce == "pca" else max(config.dims, MFA_INPUT_DIMS)
    mean, components = compute_principal_components(
        matrix, rows, sqrt_transform, component_count, moments
    )
    if not components.shape[1]:
        raise AgecliError("features must vary, but every training row is the same")
    if config.reduce == "mfa":
        if len(rows) > config.graph_rows:
            rows = np.sort(
                np.random.default_rng(config.seed).choice(rows, config.graph_rows, False)
            )
        reduced = Projection(sqrt_transform, mean, components).transform(matrix, rows)
        mfa_components = compute_mfa_components(
            reduced, ages[rows], config.k1, config.k2, config.gap, config.ridge
        )
        components = fix_signs(components @ mfa_components[:, : config.dims].astype(np.float32))
    return Projection(sqrt_transform, mean, components)


def fit_scaling(matrix: Matrix, rows: np.ndarray, normalization: str) -> Scaling:
    """Fit zero mean, and unit variance in each column ("zscore") or on average ("center")."""
    mean = sum(
        chunk.sum(0, dtype=np.float64)
        for chunk in iter_row_chunks(matrix, rows, CHUNK_ROW_COUNT, False)
    ) / len(rows)
    squares = sum(
        np.square(chunk - mean).sum(0)
        for chunk in iter_row_chunks(matrix, rows, CHUNK_ROW_COUNT, False)
    )
    variance = np.asarray(squares) / len(rows)
    if normalization == "center":
        variance[:] = variance.mean()
    is_constant = variance <= np.square(1e-7 * mean)  # no more than float32's rounding
    scale = np.where(is_constant, np.maximum(np.abs(mean), 1), np.sqrt(variance))
    return Scaling(np.asarray(mean, np.float32), scale.astype(np.float32))
