"""The learned pipeline: projection, scaling and method, each fitted on training rows only."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from agecli.config import PipelineConfig
from agecli.errors import AgecliError
from agecli.learning.fitting import (
    FittedEstimator,
    check_label_support,
    compute_validation_losses,
    fit_estimator,
    load_method,
)
from agecli.learning.methods.base import EpochCallback, Hyperparameters
from agecli.learning.pca import Moments
from agecli.learning.reduction import (
    Projection,
    Scaling,
    fit_projection,
    fit_scaling,
    uses_sqrt_transform,
)
from agecli.learning.splits import (
    assign_group_folds,
    sample_groups,
    select_distinct_rows,
    split_validation_groups,
)
from agecli.learning.training_data import TrainingData
from agecli.runtime.rows import Matrix

VALIDATION_FRACTION = 0.2
MIN_VALIDATION_ROWS = 500  # for general label distributions, whose losses differ little
MAX_TUNING_ROWS = 15_000


@dataclass
class Labels:
    """The labels of every row of a feature matrix.

    Attributes
    ----------
    ages : ndarray of shape (n,)
    age_std : ndarray of shape (n,) or None
    groups : ndarray of int, shape (n,)
        Rows of one group stay on one side of every split.
    distributions : ndarray of shape (n, label_count) or None
        General label distributions, which replace the ages as targets.
    duplicate_groups : ndarray of int, shape (n,), or None
        Shared by the copies of one image.
    """

    ages: np.ndarray
    age_std: np.ndarray | None
    groups: np.ndarray
    distributions: np.ndarray | None = None
    duplicate_groups: np.ndarray | None = None

    @property
    def is_ordinal(self) -> bool:
        """Whether the targets are ages rather than distributions over unordered labels."""
        return self.distributions is None


@dataclass
class Preprocessor:
    """The fitted stages before the method."""

    projection: Projection
    scaling: Scaling

    def transform(self, matrix: Matrix, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the preprocessed `rows` (ascending; all by default) of `matrix`, `(m, k)`."""
        return self.scaling.transform(self.projection.transform(matrix, rows))


@dataclass
class ValidationSplit:
    """Most training rows with a preprocessor of their own, and the remaining rows.

    Hyperparameters that were selected on rows that MFA was fitted on would regularize too little.

    Attributes
    ----------
    training : PreprocessedTrainingSet
    rows : ndarray of shape (m,)
        The validation rows of the matrix.
    features : ndarray of shape (m, k)
        Their features, transformed by `training.preprocessor`.
    """

    training: PreprocessedTrainingSet
    rows: np.ndarray
    features: np.ndarray


@dataclass
class PreprocessedTrainingSet:
    """Training rows after the preprocessor, on which any number of methods can be fitted.

    Attributes
    ----------
    matrix : Matrix of shape (n, d)
    labels : Labels
    rows : ndarray of shape (m,)
        The training rows of `matrix`, ascending.
    config : PipelineConfig
    preprocessor : Preprocessor
    features : ndarray of shape (m, k)
    """

    matrix: Matrix
    labels: Labels
    rows: np.ndarray
    config: PipelineConfig
    preprocessor: Preprocessor
    features: np.ndarray
    _validation_split: ValidationSplit | None = field(default=None, repr=False)

    @classmethod
    def prepare(
        cls,
        matrix: Matrix,
        labels: Labels,
        rows: np.ndarray,
        config: PipelineConfig,
        moments: Moments | None = None,
    ) -> Self:
        """Fit the preprocessor on `rows`. Their `moments`, if given, are overwritten."""
        if config.reduce == "mfa" and not labels.is_ordinal:
            raise AgecliError(
                "--reduce must be pca or none for general label distributions, got mfa, "
                "which needs ages"
            )
        distinct_rows = select_distinct_rows(rows, labels.duplicate_groups, labels.ages)
        is_distinct = np.isin(rows, distinct_rows)
        if moments and not is_distinct.all():
            moments = moments.subtract_rows(matrix, rows[~is_distinct], uses_sqrt_transform(config))
        projection = fit_projection(matrix, distinct_rows, labels.ages, config, moments)
        reduced = projection.transform(matrix, rows)
        scaling = fit_scaling(reduced, np.flatnonzero(is_distinct), config.normalize)
        preprocessor = Preprocessor(projection, scaling)
        return cls(matrix, labels, rows, config, preprocessor, scaling.transform(reduced))

    def fit(
        self,
        config: PipelineConfig,
        epoch_callback: EpochCallback | None = None,
        hyperparameters: Hyperparameters | None = None,
    ) -> FittedEstimator:
        """Fit the method of `config`, after selecting its `hyperparameters` unless given."""
        check_label_support(config.method, self.labels.is_ordinal)
        if hyperparameters is None:
            hyperparameters = self._select_hyperparameters(config)
        data = self.create_training_data(config)
        return fit_estimator(data, config, hyperparameters, epoch_callback)

    def create_training_data(self, config: PipelineConfig) -> TrainingData:
        """Return the preprocessed features with their targets."""
        labels, rows = self.labels, self.rows
        if labels.distributions is not None:
            distributions = labels.distributions[rows]
            data = TrainingData.from_distributions(self.features, distributions, None, config.seed)
        else:
            ages, std = labels.ages[rows], None if labels.age_std is None else labels.age_std[rows]
            data = TrainingData.from_ages(self.features, ages, std, config.sigma, config.seed)
        # Groups are numbered by content. Within one, the targets break ties.
        data.canonical_order = np.lexsort((data.ages, labels.groups[rows]))
        return data

    @property
    def validation_split(self) -> ValidationSplit:
        """The split for tuning and calibration, computed once and shared by all methods."""
        if self._validation_split is None:
            groups, seed = self.labels.groups, self.config.seed
            rows = self.rows[sample_groups(groups[self.rows], MAX_TUNING_ROWS, seed)]
            is_validation = split_validation_groups(groups[rows], VALIDATION_FRACTION, seed)
            self._validation_split = self._create_split(rows, is_validation)
        return self._validation_split

    def _create_split(self, rows: np.ndarray, is_validation: np.ndarray) -> ValidationSplit:
        training = self.prepare(self.matrix, self.labels, rows[~is_validation], self.config)
        features = training.preprocessor.transform(self.matrix, rows[is_validation])
        return ValidationSplit(training, rows[is_validation], features)

    def _iter_tuning_splits(self) -> Iterator[ValidationSplit]:
        """Yield the validation split; for small label-distribution sets, several folds instead."""
        groups, fold_count = self.labels.groups[self.rows], round(1 / VALIDATION_FRACTION)
        split_count = min(math.ceil(MIN_VALIDATION_ROWS * fold_count / len(groups)), fold_count)
        if self.labels.is_ordinal or split_count == 1 or len(np.unique(groups)) < fold_count:
            yield self.validation_split
            return
        folds = assign_group_folds(groups, fold_count, self.config.seed)
        for fold in range(split_count):
            yield self._create_split(self.rows, folds == fold)

    def _select_hyperparameters(self, config: PipelineConfig) -> Hyperparameters:
        labels = self.labels
        if not load_method(config.method).get_param_grid(config, labels.is_ordinal):
            return {}
        targets = labels.ages if labels.distributions is None else labels.distributions
        losses = []
        for split in self._iter_tuning_splits():
            data = split.training.create_training_data(config)
            results = compute_validation_losses(data, config, split.features, targets[split.rows])
            losses.append([loss for _, loss in results])
        return results[int(np.mean(losses, axis=0).argmin())][0]
