"""The predictions of an experiment, with all that is needed to score them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from agecli.datasets.records import InputErrors, Records
from agecli.evaluation.folds import select_test_rows
from agecli.evaluation.leakage import RowSelection
from agecli.evaluation.predictions import Predictions

EXAMPLE_COUNT = 8


@dataclass(frozen=True)
class ScoringOptions:
    """What to score besides the point estimate.

    Attributes
    ----------
    coverage : float or None
        The nominal coverage of the intervals; None skips calibration.
    threshold_age : float or None
        The age of `--over`.
    max_false_accept : float or None
        The rate of the age gate to score at `threshold_age`; only for a trained model.
    group_columns : tuple of str
        The label columns of `--by`.
    includes_bundled : bool
        Whether to score the bundled model on the same rows.
    """

    coverage: float | None = 0.9
    threshold_age: float | None = None
    max_false_accept: float | None = None
    group_columns: tuple[str, ...] = ()
    includes_bundled: bool = True


@dataclass
class ExperimentResults:
    """The predictions of every variant for the same rows. The first variant is the reference.

    Attributes
    ----------
    records, input_errors : Records, InputErrors
        The test data.
    groups : ndarray of shape (row_count,)
        The independent units of confidence intervals and tests.
    folds : ndarray of shape (repeat_count, row_count)
        Each row's test fold, or -1.
    selection : RowSelection
    labeled_count : int
        The images that could have been scored, including those without a detected face.
    protocol, description : str
        One line each on the folds and on the pipeline.
    baseline : Predictions or None
        The median age, or the mean distribution, of each fold's training rows; None if unknown.
    bundled_ages : ndarray of shape (row_count,) or None
        The bundled model's estimates; NaN for rows that it was trained on.
    """

    records: Records
    input_errors: InputErrors
    groups: np.ndarray
    folds: np.ndarray
    selection: RowSelection
    labeled_count: int
    protocol: str
    description: str
    options: ScoringOptions
    baseline: Predictions | None = None
    bundled_ages: np.ndarray | None = None
    variants: dict[str, Predictions] = field(default_factory=dict)

    @property
    def scored_rows(self) -> np.ndarray:
        return self.selection.rows

    @property
    def has_ages(self) -> bool:
        """False for general label distributions, whose labels have no order."""
        return self.records.target_distributions is None

    @cached_property
    def example_rows(self) -> np.ndarray:
        """The indices of a few scored rows, evenly spaced from youngest to oldest."""
        rows = self.scored_rows[np.argsort(self.records.age[self.scored_rows], kind="stable")]
        return np.unique(rows[(np.linspace(0.03, 0.97, EXAMPLE_COUNT) * len(rows)).astype(int)])


def count_labeled_images(records: Records, input_errors: InputErrors, split: str | None) -> int:
    """Return the number of labeled images in `split`, with or without a detected face."""
    return sum(int(select_test_rows(r, split).sum()) for r in (records, input_errors.skipped))
