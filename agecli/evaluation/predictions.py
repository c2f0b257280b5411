"""The predictions of one fit, and those of one variant over a whole experiment."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from agecli.limits import MAX_AGE


@dataclass
class FitOutput:
    """What one fitted pipeline predicted for `n` held-out rows, before calibration.

    Attributes
    ----------
    ages : ndarray of shape (n,)
    distributions : ndarray of shape (n, bin_count)
        Gaussians around `ages` if the method predicts only an age.
    age_bins : ndarray of shape (bin_count,)
    has_distributions : bool
        Whether the method itself predicted `distributions`.
    active_fractions : ndarray of shape (n,)
        The fraction of active hidden units; NaN if the method has none.
    """

    ages: np.ndarray
    distributions: np.ndarray
    age_bins: np.ndarray
    has_distributions: bool
    active_fractions: np.ndarray
    fit_seconds: float
    best_params: dict[str, Any]
    messages: list[str]


@dataclass
class Predictions:
    """The results of one variant: a method, a setting, a model or a table of predictions.

    Attributes
    ----------
    display_name : str
        The name in LaTeX tables and figures.
    shape : tuple of int
        `(repeat_count, row_count)`.
    columns : dict of str to ndarray of that shape
        `age`, and where they apply `low`, `high`, `p_over`, `decision`, `active` and the
        distribution metrics. NaN where a row has no prediction.
    examples : dict of int to ndarray of shape (MAX_AGE + 1,)
        The distributions of a few rows, by row index.
    missing_count : int
        The number of test rows for which the variant has no prediction.
    """

    display_name: str
    shape: tuple[int, int]
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    examples: dict[int, np.ndarray] = field(default_factory=dict)
    missing_count: int = 0
    fit_seconds: list[float] = field(default_factory=list)
    best_params: list[dict[str, Any]] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)

    @classmethod
    def from_ages(cls, display_name: str, ages: np.ndarray, repeat_count: int) -> Self:
        """Return the predictions of a system that gives the same `ages` `(n,)` in each repeat."""
        shape = (repeat_count, len(ages))
        return cls(display_name, shape, {"age": np.broadcast_to(ages, shape)})

    def set_rows(self, repeat: int | slice, rows: np.ndarray, **columns: np.ndarray) -> None:
        """Store `columns`, each of shape `(len(rows),)`, at the row indices `rows`."""
        for name, values in columns.items():
            if name not in self.columns:
                self.columns[name] = np.full(self.shape, np.nan)
            self.columns[name][repeat, rows] = values

    def add_examples(
        self,
        example_rows: np.ndarray,
        rows: np.ndarray,
        distributions: np.ndarray,
        age_bins: np.ndarray,
    ) -> None:
        """Keep the `distributions` `(len(rows), bin_count)` of the `rows` in `example_rows`."""
        for index in np.flatnonzero(np.isin(rows, example_rows)):
            example = np.bincount(age_bins.astype(int), distributions[index], MAX_AGE + 1)
            self.examples.setdefault(int(rows[index]), example)
