"""Fitting any number of methods on the same folds, in parallel and with checkpoints."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from agecli.config import PipelineConfig
from agecli.evaluation.calibration_plan import CalibrationBlock
from agecli.evaluation.folds import FoldAssignment
from agecli.evaluation.predictions import FitOutput
from agecli.learning.fitting import requires_tuning
from agecli.learning.pca import Moments
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet
from agecli.learning.reduction import (
    can_share_moments,
    get_max_concurrent_fits,
    uses_sqrt_transform,
)
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.store.artifact import Artifact
from agecli.store.checkpoints import FoldCheckpoints

logger = logging.getLogger(__name__)

SEED_MODULUS = 2**32


@dataclass(frozen=True)
class FitTask:
    """One fit of every variant: for the fold `index`, or for the calibration block `index`."""

    repeat: int
    index: int
    is_calibration: bool = False

    @property
    def key(self) -> str:
        return f"{self.repeat}-{'block' if self.is_calibration else 'fold'}-{self.index}"


@dataclass
class FoldContext:
    """What every fit needs. It is sent to each cluster worker once.

    Attributes
    ----------
    features_path, test_features_path : Path
        The same file, unless another dataset is scored.
    labels : Labels
    assignments : list of FoldAssignment
        One per repeat.
    calibration_blocks : list of list of CalibrationBlock
        Those of each repeat; empty lists if no intervals are computed.
    test_folds : ndarray of shape (repeat_count, test_row_count)
        The fold of each scored row, else -1.
    configs : list of PipelineConfig
        They differ only in the settings of the method.
    moments : Moments or None
        Of all candidate rows; a fit subtracts those of its held-out rows.
    """

    features_path: Path
    test_features_path: Path
    labels: Labels
    assignments: list[FoldAssignment]
    calibration_blocks: list[list[CalibrationBlock]]
    test_folds: np.ndarray
    configs: list[PipelineConfig]
    moments: Moments | None = None

    def list_tasks(self) -> list[FitTask]:
        """Return all fits, with each repeat's calibration blocks before its folds."""
        tasks = []
        for repeat, folds in enumerate(self.test_folds):
            block_count = len(self.calibration_blocks[repeat])
            tasks += [FitTask(repeat, index, True) for index in range(block_count)]
            tasks += [FitTask(repeat, fold) for fold in np.unique(folds[folds >= 0]).tolist()]
        return tasks

    def get_rows(self, task: FitTask) -> tuple[np.ndarray, np.ndarray]:
        """Return the ascending rows that `task` trains on, and those that it predicts."""
        if task.is_calibration:
            block = self.calibration_blocks[task.repeat][task.index]
            return block.training_rows, block.held_out_rows
        training_rows = self.assignments[task.repeat].get_training_rows(task.index)
        return training_rows, np.flatnonzero(self.test_folds[task.repeat] == task.index)


def iter_fit_outputs(
    context: FoldContext, checkpoints: FoldCheckpoints, executor: ParallelExecutor
) -> Iterator[tuple[FitTask, list[FitOutput]]]:
    """Yield each of `context.list_tasks()` in order, with the output of each variant."""
    tasks, config = context.list_tasks(), context.configs[0]
    pending_tasks = [task for task in tasks if task.key not in checkpoints]
    if len(pending_tasks) < len(tasks):
        fold_tasks = {task for task in tasks if not task.is_calibration}
        finished_count = len(fold_tasks.difference(pending_tasks))
        logger.info(f"Resuming: {finished_count} of {len(fold_tasks)} folds were finished")

    assignment = context.assignments[0]
    with Artifact(context.features_path) as file:
        matrix = file.open_dataset("features")
        shape = (len(assignment.get_training_rows(0)), matrix.shape[1])
        if pending_tasks and assignment.fold_count > 2 and can_share_moments(*shape, config):
            logger.info("Summing the covariance that the folds share")
            with executor.limit_blas_threads():
                moments = Moments.from_matrix(
                    matrix, assignment.candidate_rows, uses_sqrt_transform(config)
                )
            context = replace(context, moments=moments)

    max_concurrency = get_max_concurrent_fits(*shape, config)
    results = executor.map(_run_task, context, pending_tasks, max_concurrency)
    results = track_progress(results, [1] * len(pending_tasks), "Fitting", "fits")
    finished_tasks = set(tasks).difference(pending_tasks)
    for task in tasks:
        outputs = checkpoints.load(task.key) if task in finished_tasks else None
        if outputs is None:
            outputs = next(results)
            checkpoints.save(task.key, outputs)
        yield task, outputs
    next(results, None)  # closes the progress bar and the thread pool


def _run_task(context: FoldContext, task: FitTask) -> list[FitOutput]:
    training_rows, test_rows = context.get_rows(task)
    configs = [replace(c, seed=(c.seed + task.repeat) % SEED_MODULUS) for c in context.configs]
    test_path = context.features_path if task.is_calibration else context.test_features_path
    with Artifact(context.features_path) as file, Artifact(test_path) as test_file:
        matrix, moments = file.open_dataset("features"), None
        if context.moments:
            held_out_rows = np.setdiff1d(context.assignments[0].candidate_rows, training_rows)
            moments = context.moments.subtract_rows(
                matrix, held_out_rows, uses_sqrt_transform(configs[0])
            )
        training = PreprocessedTrainingSet.prepare(
            matrix, context.labels, training_rows, configs[0], moments
        )
        del moments
        features = training.preprocessor.transform(test_file.open_dataset("features"), test_rows)
        if any(requires_tuning(config.method, context.labels.is_ordinal) for config in configs):
            _ = training.validation_split  # all methods share it, so it is timed for none
        return [_fit_and_predict(training, config, features) for config in configs]


def _fit_and_predict(
    training: PreprocessedTrainingSet, config: PipelineConfig, features: np.ndarray
) -> FitOutput:
    start_time = time.perf_counter()
    estimator = training.fit(config)
    fit_seconds = time.perf_counter() - start_time
    ages, distributions = estimator.predict_age(features)
    has_distributions = distributions is not None
    if distributions is None:
        distributions = estimator.predict_distribution(features)[1]
    return FitOutput(
        ages,
        distributions,
        estimator.age_bins,
        has_distributions,
        estimator.method.compute_active_fraction(estimator.parameters, features, distributions),
        fit_seconds,
        estimator.best_params,
        estimator.get_messages(),
    )
