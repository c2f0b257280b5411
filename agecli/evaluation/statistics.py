"""Confidence intervals and tests for means over rows that are correlated within groups.

Variances are cluster-robust (Liang and Zeger, Biometrika 1986): the group, usually a subject, is
the independent unit. They take linear time and involve no random numbers.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE_LEVEL = 0.95
ROWS_PER_AGE_STRATUM = 20
MAX_AGE_STRATUM_COUNT = 50


@dataclass(frozen=True)
class Estimate:
    """A mean and its sampling variance, from `row_count` rows in `group_count` groups."""

    value: float
    variance: float
    row_count: int
    group_count: int

    def compute_interval(self, is_rate: bool = False) -> list[float] | None:
        """Return the 95% confidence interval; None for a mean over fewer than two groups.

        A mean gets Student's interval. A rate gets Wilson's at the effective sample size, which
        stays within [0, 1] and has a positive width when no event was observed.
        """
        if self.group_count < 2:
            return [0.0, 1.0] if is_rate else None
        t = float(stdtrit(self.group_count - 1, 0.5 + CONFIDENCE_LEVEL / 2))
        if not is_rate:
            return [self.value - t * self.variance**0.5, self.value + t * self.variance**0.5]
        rate = min(max(self.value, 0.0), 1.0)
        sample_size = float(self.group_count)
        if self.variance > 1e-15 and 0 < rate < 1:
            sample_size = min(rate * (1 - rate) / self.variance, self.row_count)
        center = rate + t**2 / (2 * sample_size)
        margin = t * (rate * (1 - rate) / sample_size + (t / (2 * sample_size)) ** 2) ** 0.5
        scale = 1 + t**2 / sample_size
        return [max((center - margin) / scale, 0.0), min((center + margin) / scale, 1.0)]

    def compute_p_value(self) -> float | None:
        """Return the two-sided p-value for a mean of zero, or None with fewer than two groups."""
        if self.group_count < 2:
            return None
        if self.variance == 0:
            return float(self.value == 0)
        return float(2 * stdtr(self.group_count - 1, -abs(self.value) / self.variance**0.5))


def estimate_mean(values: np.ndarray, groups: np.ndarray) -> Estimate | None:
    """Return the mean of the `values` that are not NaN, or None if all are.

    Parameters
    ----------
    values : ndarray of shape (n,)
    groups : ndarray of shape (n,)
        Non-negative group indices.
    """
    is_defined = ~np.isnan(values)
    values, groups = values[is_defined], groups[is_defined]
    if not len(values):
        return None
    mean = float(values.mean())
    return _create_estimate(mean, (values - mean) / len(values), groups, groups)


def estimate_age_adjusted_means(
    values: np.ndarray, groups: np.ndarray, categories: np.ndarray, ages: np.ndarray
) -> dict[int, Estimate]:
    """Return the mean that each category would have with the age distribution of all rows.

    The model is least squares with one effect per category and one per age stratum. Strata are age
    quantiles; those that hold a single category allow no comparison and are dropped.

    Parameters
    ----------
    values : ndarray of shape (n,)
        NaN where undefined.
    groups, categories : ndarray of shape (n,)
        Non-negative indices.
    ages : ndarray of shape (n,)

    Returns
    -------
    dict of int to Estimate
        Without the categories whose ages overlap too little with the others' to identify a mean.
    """
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        return {}
    strata = _assign_age_strata(ages[rows])
    counts = np.zeros((strata.max() + 1, categories.max() + 1))
    np.add.at(counts, (strata, categories[rows]), 1)
    is_shared = (counts > 0).sum(1) > 1
    counts[~is_shared] = 0
    rows, strata = rows[is_shared[strata]], strata[is_shared[strata]]
    values, groups, categories = values[rows], groups[rows], categories[rows]

    stratum_count, effect_count = len(counts), sum(counts.shape)
    columns = stratum_count + categories
    gram = np.block([[np.diag(counts.sum(1)), counts], [counts.T, np.diag(counts.sum(0))]])
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    effects = inverse @ sum(np.bincount(i, values, effect_count) for i in (strata, columns))
    residuals = values - effects[strata] - effects[columns]

    estimates = {}
    for category in np.unique(categories).tolist():
        contrast = np.bincount(strata, minlength=effect_count) / len(rows)
        contrast[stratum_count + category] = 1
        weights = inverse @ contrast
        if np.allclose(gram @ weights, contrast, atol=1e-6):
            influence = (weights[strata] + weights[columns]) * residuals
            estimates[category] = _create_estimate(
                float(contrast @ effects), influence, groups, groups[categories == category]
            )
    return estimates


def compute_fold_std(values: np.ndarray, folds: np.ndarray) -> float | None:
    """Return the standard deviation of the folds' means of `values` `(n,)`; None for one fold."""
    sizes = np.bincount(folds)
    means = np.bincount(folds, values)[sizes > 0] / sizes[sizes > 0]
    return float(means.std(ddof=1)) if len(means) > 1 else None


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` `(m,)` adjusted by Holm's step-down method, in the same order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _assign_age_strata(ages: np.ndarray) -> np.ndarray:
    stratum_count = min(max(len(ages) // ROWS_PER_AGE_STRATUM, 2), MAX_AGE_STRATUM_COUNT)
    edges = np.unique(np.quantile(ages, np.arange(1, stratum_count) / stratum_count))
    return np.searchsorted(edges, ages)


def _create_estimate(
    value: float, influence: np.ndarray, groups: np.ndarray, own_groups: np.ndarray
) -> Estimate:
    """Sum each row's `influence` on `value` within groups; `own_groups` give the sample size."""
    group_count = int(np.count_nonzero(np.bincount(own_groups)))
    correction = group_count / max(group_count - 1, 1)
    variance = correction * float(np.square(np.bincount(groups, influence)).sum())
    return Estimate(value, variance, len(own_groups), group_count)
