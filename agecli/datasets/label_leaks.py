"""Detection of an imported feature column that encodes the age."""

import numpy as np

from agecli.errors import AgecliError
from agecli.limits import MIN_TRAINING_ROWS

MIN_LEAK_CORRELATION = 0.99999
MIN_AGE_STD = 2  # years; among ages that vary less, any feature may be within a year of them
MAX_SAMPLE_ROW_COUNT = 500
# Below these, a column may be monotonic in the age by chance.
MIN_MONOTONIC_ROW_COUNT, MIN_MONOTONIC_AGE_COUNT = 30, 15
MAX_CONSTANT_FRACTION = 0.9


class LabelLeakDetector:
    """Finds a feature column that is the age, or a monotonic function of it such as an age group.

    Parameters
    ----------
    ages : ndarray, shape (n,)
        NaN where unknown.
    feature_count : int
    """

    def __init__(self, ages: np.ndarray, feature_count: int) -> None:
        self._ages, self._known_ages = ages, ages[~np.isnan(ages)]
        self._origin: np.ndarray | None = None  # a row, subtracted for numerical stability
        self._sums, self._squares, self._products, self._max_errors = np.zeros((4, feature_count))
        known_rows = np.flatnonzero(~np.isnan(ages))
        self._sample_rows = known_rows[:: len(known_rows) // MAX_SAMPLE_ROW_COUNT + 1]
        self._sample_chunks: list[np.ndarray] = []

    def add_rows(self, chunk: np.ndarray, start: int) -> None:
        """Accumulate the feature rows `(m, feature_count)` from index `start`."""
        rows = self._sample_rows - start
        self._sample_chunks.append(chunk[rows[(rows >= 0) & (rows < len(chunk))]])
        ages = self._ages[start : start + len(chunk)]
        values, ages = chunk[~np.isnan(ages)].astype(float), ages[~np.isnan(ages)]
        if not len(ages):
            return
        self._max_errors = np.maximum(self._max_errors, np.abs(values - ages[:, None]).max(0))
        if self._origin is None:
            self._origin = values[0].copy()
        values -= self._origin
        self._sums += values.sum(0)
        self._squares += np.einsum("ij,ij->j", values, values)
        self._products += (ages - self._known_ages.mean()) @ values

    def check_columns(self, source: str, column_names: list[str] | None) -> None:
        """Raise an error that names the first column that is the age."""
        count = len(self._known_ages)
        if count < MIN_TRAINING_ROWS or (age_std := self._known_ages.std()) < MIN_AGE_STD:
            return
        stds = np.sqrt(np.maximum(self._squares / count - (self._sums / count) ** 2, 0))
        is_linear = np.abs(self._products) / count > MIN_LEAK_CORRELATION * stds * age_std
        is_leak = (is_linear & (stds > 0)) | (self._max_errors < 1) | self._find_monotonic_columns()
        if is_leak.any():
            index = int(is_leak.argmax())
            name = column_names[index] if column_names else ""
            raise AgecliError(
                f"{source}: feature column {repr(name) if name else index + 1} equals the age or a "
                "monotonic function of it, so a model would be given its labels; remove the column"
                + (", or rename it to `age_copy`" if name else "")
            )

    def _find_monotonic_columns(self) -> np.ndarray:
        """Return whether each column of the sample never falls, or never rises, with the age."""
        ages, values = self._ages[self._sample_rows], np.vstack(self._sample_chunks)
        order = ages.argsort()
        starts = np.unique(ages[order], return_index=True)[1]
        if len(ages) < MIN_MONOTONIC_ROW_COUNT or len(starts) < MIN_MONOTONIC_AGE_COUNT:
            return np.zeros(values.shape[1], bool)
        lows, highs = (ufunc.reduceat(values[order], starts) for ufunc in (np.minimum, np.maximum))
        is_monotonic = (highs[:-1] <= lows[1:]).all(0) | (lows[:-1] >= highs[1:]).all(0)
        constant_fractions = (values == np.median(values, axis=0)).mean(0)  # high if sparse
        return is_monotonic & (constant_fractions <= MAX_CONSTANT_FRACTION)
