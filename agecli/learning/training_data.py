"""The input and the output of a method's fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from agecli.learning.distributions import create_gaussian_targets, get_target_std

Parameters = dict[str, np.ndarray]


@dataclass
class TrainingData:
    """The rows that a method is fitted on.

    Attributes
    ----------
    features : ndarray of float32, shape (n, d)
    ages : ndarray of shape (n,)
    age_bins : ndarray of shape (age_count,)
        The consecutive whole ages that `targets` spans.
    targets : ndarray of float32, shape (n, age_count)
        A label distribution for each row.
    seed : int
    is_ordinal : bool
        False for general label distributions, where `age_bins` holds the labels' indices and
        `ages` has no meaning.
    canonical_order : ndarray of shape (n,) or None
        An order of the rows that does not depend on the input's, for random choices of rows.
    """

    features: np.ndarray
    ages: np.ndarray
    age_bins: np.ndarray
    targets: np.ndarray
    seed: int = 0
    is_ordinal: bool = True
    canonical_order: np.ndarray | None = None

    def get_rows(self, positions: np.ndarray) -> np.ndarray:
        """Return the row indices at `positions` of the canonical order."""
        return positions if self.canonical_order is None else self.canonical_order[positions]

    @classmethod
    def from_ages(
        cls,
        features: np.ndarray,
        ages: np.ndarray,
        age_std: np.ndarray | None = None,
        sigma: float | str = "auto",
        seed: int = 0,
    ) -> Self:
        """Build Gaussian targets around `ages` `(n,)`, with the widths of `get_target_std`."""
        age_bins = np.arange(np.floor(ages.min()), np.ceil(ages.max()) + 1)
        targets = create_gaussian_targets(ages, get_target_std(ages, age_std, sigma), age_bins)
        return cls(np.ascontiguousarray(features, np.float32), ages, age_bins, targets, seed)

    @classmethod
    def from_distributions(
        cls, features: np.ndarray, distributions: np.ndarray, first_age: int | None, seed: int = 0
    ) -> Self:
        """Normalize `distributions` `(n, label_count)`; with no `first_age`, they are unordered."""
        targets = distributions / distributions.sum(1, keepdims=True)
        targets = np.ascontiguousarray(targets, np.float32)
        age_bins = (first_age or 0) + np.arange(targets.shape[1], dtype=float)
        features = np.ascontiguousarray(features, np.float32)
        return cls(features, targets @ age_bins, age_bins, targets, seed, first_age is not None)
