"""A fitted shift of a model's age distributions, which adapts it to another population.

Shifts apply on the scale `log(age + AGE_OFFSET)`, where errors have a similar size at every age.
"""

from dataclasses import dataclass

import numpy as np

from agecli.learning.distributions import compute_quantile

AGE_OFFSET = 10.0


@dataclass
class Correction:
    """The shift `gain(m) * (offset(m) + x·weights)` of a distribution whose median is m.

    Attributes
    ----------
    knots : ndarray of shape (knot_count,)
        Ascending ages, between which `offsets` and `gains` are interpolated on the log scale.
    offsets, gains : ndarray of shape (knot_count,)
    weights : ndarray of shape (k,)
        The coefficients of the preprocessed features x.
    """

    knots: np.ndarray
    offsets: np.ndarray
    gains: np.ndarray
    weights: np.ndarray

    def compute_shifts(self, features: np.ndarray, medians: np.ndarray) -> np.ndarray:
        """Return the shifts `(n,)` for `features` `(n, k)` and uncorrected `medians` `(n,)`."""
        positions, knots = to_log_age(medians), to_log_age(self.knots)
        shifts = np.interp(positions, knots, self.offsets) + features @ self.weights
        return np.interp(positions, knots, self.gains) * shifts

    def apply(
        self, features: np.ndarray, distributions: np.ndarray, age_bins: np.ndarray
    ) -> np.ndarray:
        """Return the corrected `distributions` `(n, age_count)`."""
        medians = compute_quantile(distributions, age_bins, 0.5)
        return shift_distributions(distributions, age_bins, self.compute_shifts(features, medians))


def to_log_age(ages: np.ndarray) -> np.ndarray:
    """Return `log(ages + AGE_OFFSET)`."""
    return np.log(ages + AGE_OFFSET)


def shift_ages(ages: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Add `shifts` to `ages` on the log scale."""
    return (ages + AGE_OFFSET) * np.exp(shifts) - AGE_OFFSET


def shift_distributions(
    distributions: np.ndarray, age_bins: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Move every quantile of each row by its shift; the end bins take what leaves the range."""
    edges = shift_ages(age_bins[:-1] + 0.5, -shifts[:, None])
    positions = (edges - age_bins[0] + 0.5).clip(0, len(age_bins) - 1e-9)
    bins, rows = positions.astype(int), np.arange(len(shifts))[:, None]
    cdf = distributions.cumsum(1, dtype=float)
    edge_cdf = cdf[rows, bins] - (bins + 1 - positions) * distributions[rows, bins]
    return np.diff(edge_cdf, prepend=0, append=cdf[:, -1:]).clip(0).astype(np.float32)
