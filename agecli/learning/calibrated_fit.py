"""Fitting a method, then calibrating it on rows that it was not fitted on."""

import math
from dataclasses import dataclass

import numpy as np

from agecli.config import PipelineConfig
from agecli.errors import AgecliError
from agecli.learning.calibration import Calibration
from agecli.learning.fitting import FittedEstimator
from agecli.learning.methods.base import EpochCallback
from agecli.learning.pipeline import PreprocessedTrainingSet
from agecli.learning.reduction import get_max_concurrent_fits
from agecli.learning.splits import assign_group_folds, sample_groups
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress

CALIBRATION_FOLD_COUNT = 5
TARGET_CALIBRATION_ROWS = 2000
# Bounds the cost of a refit. Fewer rows give a slightly worse fit, and so wider intervals.
MAX_REFIT_ROWS = 40_000


@dataclass
class HeldOutPredictions:
    """Predictions for rows that the predicting pipeline was not fitted on.

    Attributes
    ----------
    rows : ndarray of shape (m,)
    ages : ndarray of shape (m,)
    distributions : ndarray of shape (m, age_count)
        Uncalibrated, over the final estimator's `age_bins`.
    baseline_ages : ndarray of shape (m,)
        The median age of the rows that the predicting pipeline was fitted on.
    """

    rows: np.ndarray
    ages: np.ndarray
    distributions: np.ndarray
    baseline_ages: np.ndarray


@dataclass
class CalibratedFit:
    """An estimator, its calibration, and the predictions that the calibration was fitted on."""

    estimator: FittedEstimator
    calibration: Calibration
    held_out: HeldOutPredictions


def fit_calibrated(
    training: PreprocessedTrainingSet,
    config: PipelineConfig,
    *,
    calibration_rows: np.ndarray | None = None,
    cross_fit: bool = False,
    eligible: np.ndarray | None = None,
    executor: ParallelExecutor | None = None,
    epoch_callback: EpochCallback | None = None,
    estimator: FittedEstimator | None = None,
) -> CalibratedFit:
    """Fit the method of `config` on all training rows, and calibrate it on held-out predictions.

    By default these come from one more fit, on `training.validation_split`.

    Parameters
    ----------
    training : PreprocessedTrainingSet
    config : PipelineConfig
    calibration_rows : ndarray of shape (m,), optional
        Ascending rows outside `training.rows`, which the estimator itself predicts.
    cross_fit : bool, default False
        Refit the whole pipeline without each fifth of the groups in turn, until about
        `TARGET_CALIBRATION_ROWS` rows have been predicted.
    eligible : ndarray of bool, shape (n,), optional
        The rows of the matrix that may calibrate: those that the extractor was not trained on.
    executor : ParallelExecutor, optional
        Runs the refits of `cross_fit`.
    epoch_callback : callable, optional
        Called with the epoch and the loss of the final fit.
    estimator : FittedEstimator, optional
        The result of `training.fit(config)`, if the caller has it.

    Returns
    -------
    CalibratedFit

    Raises
    ------
    AgecliError
        If no row is eligible.
    """
    executor = executor or ParallelExecutor(1)
    if eligible is None:
        eligible = np.ones(len(training.labels.ages), bool)
    candidates = training.rows if calibration_rows is None else calibration_rows
    if not eligible[candidates].any():
        raise AgecliError(
            f"the network was trained on all {len(candidates):,} of these images, which leaves "
            "none to calibrate on; add others, or use `agecli predict --model bundled`"
        )
    estimator = estimator or training.fit(config, epoch_callback)
    age_bins = estimator.age_bins
    if calibration_rows is not None:
        held_out = _predict_rows(training, estimator, candidates[eligible[candidates]], age_bins)
    elif cross_fit or not eligible[training.validation_split.rows].any():
        held_out = _cross_predict(training, config, age_bins, eligible, executor)
    else:
        split = training.validation_split
        refit = split.training.fit(config, hyperparameters=estimator.best_params)
        mask = eligible[split.rows]
        rows, features = split.rows[mask], split.features[mask]
        held_out = _predict_rows(split.training, refit, rows, age_bins, features)
    true_ages = training.labels.ages[held_out.rows]
    calibration = Calibration.fit(held_out.distributions, age_bins, true_ages)
    return CalibratedFit(estimator, calibration, held_out)


def _predict_rows(
    training: PreprocessedTrainingSet,
    estimator: FittedEstimator,
    rows: np.ndarray,
    age_bins: np.ndarray,
    features: np.ndarray | None = None,
) -> HeldOutPredictions:
    if features is None:
        features = training.preprocessor.transform(training.matrix, rows)
    ages, distributions = estimator.predict_distribution(features)
    padding = int(estimator.age_bins[0] - age_bins[0]), int(age_bins[-1] - estimator.age_bins[-1])
    baseline_ages = np.full(len(rows), np.median(training.labels.ages[training.rows]))
    return HeldOutPredictions(rows, ages, np.pad(distributions, [(0, 0), padding]), baseline_ages)


def _cross_predict(
    training: PreprocessedTrainingSet,
    config: PipelineConfig,
    age_bins: np.ndarray,
    eligible: np.ndarray,
    executor: ParallelExecutor,
) -> HeldOutPredictions:
    matrix, rows, labels = training.matrix, training.rows, training.labels
    groups = labels.groups[rows]
    if len(np.unique(groups)) < 2:
        groups = np.arange(len(rows))
    fold_count = min(CALIBRATION_FOLD_COUNT, len(np.unique(groups)))
    folds, is_eligible = assign_group_folds(groups, fold_count, config.seed), eligible[rows]
    refit_count = math.ceil(TARGET_CALIBRATION_ROWS * fold_count / is_eligible.sum())
    test_folds = np.unique(folds[is_eligible]).tolist()[:refit_count]

    def predict_fold(_: None, fold: int) -> HeldOutPredictions:
        train_rows, test_rows = rows[folds != fold], rows[(folds == fold) & is_eligible]
        train_rows = train_rows[sample_groups(groups[folds != fold], MAX_REFIT_ROWS, config.seed)]
        subset = PreprocessedTrainingSet.prepare(matrix, labels, train_rows, training.config)
        return _predict_rows(subset, subset.fit(config), test_rows, age_bins)

    row_count = min(len(rows), MAX_REFIT_ROWS)
    max_concurrency = get_max_concurrent_fits(row_count, matrix.shape[1], config)
    results = executor.map(predict_fold, None, test_folds, max_concurrency)
    parts = list(track_progress(results, [1] * len(test_folds), "Calibrating", "folds"))
    return HeldOutPredictions(
        np.concatenate([part.rows for part in parts]),
        np.concatenate([part.ages for part in parts]),
        np.concatenate([part.distributions for part in parts]),
        np.concatenate([part.baseline_ages for part in parts]),
    )
