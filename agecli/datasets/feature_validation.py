"""Validation of imported features and label distributions."""

import logging

import numpy as np

from agecli.errors import AgecliError
from agecli.limits import MAX_FEATURE_VALUE

logger = logging.getLogger(__name__)

SUM_TOLERANCE = 1e-3


def validate_features(source: str, chunk: np.ndarray, start: int) -> np.ndarray:
    """Return `chunk`, the rows of `source` from index `start`, as float32 if all are in range."""
    is_valid = np.abs(chunk.astype(float)) <= MAX_FEATURE_VALUE
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise AgecliError(
            f"{source}, row {start + row + 1}, column {column + 1}: features cannot be NaN, "
            f"infinite or beyond ±{MAX_FEATURE_VALUE:g}; got {chunk[row, column]}"
        )
    return np.ascontiguousarray(chunk, np.float32)


def normalize_distributions(source: str, values: np.ndarray) -> np.ndarray:
    """Return non-negative rows `(n, label_count)` as float32 distributions that sum to 1."""
    values = np.asarray(values, float)
    if values.shape[1] < 2:
        raise AgecliError(
            f"{source}: --distributions needs 2 or more labels; got {values.shape[1]}"
        )
    sums = values.sum(1, keepdims=True)
    is_valid = (values >= 0).all(1) & np.isfinite(sums[:, 0]) & (sums[:, 0] > 0)
    if not is_valid.all():
        raise AgecliError(
            f"{source}, row {is_valid.argmin() + 1}: a label distribution must be finite and "
            "non-negative, with a positive sum"
        )
    if rescaled_count := int((np.abs(sums - 1) > SUM_TOLERANCE).sum()):
        logger.info(f"Rescaled {rescaled_count:,} of {len(values):,} distributions to sum to 1")
    return (values / sums).astype(np.float32)
