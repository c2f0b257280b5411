"""Calibrating the outputs of an experiment's fits, and collecting them by variant."""

from collections.abc import Iterable

import numpy as np

from agecli.evaluation.predictions import FitOutput, Predictions
from agecli.evaluation.recording import (
    compute_calibrated_columns,
    compute_distribution_columns,
    record_age_distributions,
)
from agecli.evaluation.results import ExperimentResults
from agecli.learning.calibration import Calibration
from agecli.model import calibrate_estimates
from agecli.stages.cross_validation import FitTask, FoldContext

MAX_CALIBRATION_ROWS = 5000


def collect_predictions(
    results: ExperimentResults,
    context: FoldContext,
    variants: list[Predictions],
    fit_outputs: Iterable[tuple[FitTask, list[FitOutput]]],
) -> None:
    """Fill `variants`, one per entry of `context.configs`, from `fit_outputs` in task order."""
    calibrations: dict[int, list[Calibration]] = {}
    for task, outputs in fit_outputs:
        if task.is_calibration:
            calibrations |= _fit_calibrations(context, task, outputs)
            continue
        rows = np.flatnonzero(context.test_folds[task.repeat] == task.index)
        for index, (variant, output) in enumerate(zip(variants, outputs, strict=True)):
            calibration = calibrations[task.index][index] if calibrations else None
            columns = _compute_columns(results, rows, output, calibration)
            variant.set_rows(task.repeat, rows, active=output.active_fractions, **columns)
            variant.fit_seconds.append(output.fit_seconds)
            variant.best_params.append(output.best_params)
            variant.messages = list(dict.fromkeys(variant.messages + output.messages))
            if results.has_ages and output.has_distributions:
                distributions, sigma = output.distributions, context.configs[index].sigma
                record_age_distributions(
                    results, variant, task.repeat, rows, distributions, output.age_bins, sigma
                )


def predict_baseline(results: ExperimentResults, context: FoldContext) -> Predictions:
    """Predict the median age, or the mean distribution, of each fold's training rows."""
    baseline, labels = Predictions("", results.folds.shape), context.labels
    targets = results.records.target_distributions
    for task in context.list_tasks():
        if task.is_calibration:
            continue
        training_rows, rows = context.get_rows(task)
        if labels.distributions is None or targets is None:
            columns = {"age": np.full(len(rows), np.median(labels.ages[training_rows]))}
        else:
            mean = labels.distributions[training_rows].mean(0, dtype=float)
            columns = compute_distribution_columns(targets[rows], mean)
        baseline.set_rows(task.repeat, rows, **columns)
    return baseline


def _fit_calibrations(
    context: FoldContext, task: FitTask, outputs: list[FitOutput]
) -> dict[int, list[Calibration]]:
    """Return the calibration of each variant for each fold of the block `task.index`."""
    block = context.calibration_blocks[task.repeat][task.index]
    row_folds = context.assignments[task.repeat].folds[block.held_out_rows]
    calibrations: dict[int, list[Calibration]] = {}
    for folds in block.fold_sets:
        indices = np.flatnonzero(~np.isin(row_folds, folds))
        indices = indices[:: -(-len(indices) // MAX_CALIBRATION_ROWS)]
        ages = context.labels.ages[block.held_out_rows[indices]]
        fitted = [Calibration.fit(o.distributions[indices], o.age_bins, ages) for o in outputs]
        calibrations |= dict.fromkeys(folds.tolist(), fitted)
    return calibrations


def _compute_columns(
    results: ExperimentResults, rows: np.ndarray, output: FitOutput, calibration: Calibration | None
) -> dict[str, np.ndarray]:
    if (targets := results.records.target_distributions) is not None:
        return compute_distribution_columns(targets[rows], output.distributions)
    columns, options = {"age": output.ages}, results.options
    if calibration and options.coverage:
        estimates = calibrate_estimates(
            output.ages, output.distributions, output.age_bins, calibration, options.coverage
        )
        columns |= compute_calibrated_columns(
            estimates, calibration, output.age_bins, options.threshold_age
        )
    return columns
