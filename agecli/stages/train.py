"""`normalized.h5` in, `model.h5` out."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from agecli.config import PipelineConfig, is_import_path
from agecli.datasets.groups import compute_duplicate_groups, compute_groups
from agecli.datasets.training_rows import check_training_rows
from agecli.datasets.training_set import TrainingSet
from agecli.errors import AgecliError
from agecli.learning.calibrated_fit import fit_calibrated
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet
from agecli.learning.reduction import Projection
from agecli.model import AgeModel, find_extractor_images
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.dependencies import ensure_artifact
from agecli.store.extractor import read_extractor
from agecli.store.model import save_model
from agecli.store.preprocessor import read_preprocessor
from agecli.store.settings import record_overrides
from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)

MIN_USEFUL_GAIN = 0.02  # as a fraction of the baseline's MAE
MAX_PLAUSIBLE_GAIN = 0.2


def check_trainable(config: PipelineConfig) -> None:
    """Raise `AgecliError` if a model file cannot store what `config` would fit."""
    if is_import_path(config.method):
        raise AgecliError(
            f"--method must be a built-in or a plug-in to train a model, got {config.method!r}: a "
            "model file holds no import path; use it with `evaluate` or `compare`"
        )
    if config.has_distributions:
        raise AgecliError(
            "a model predicts ages, but these features were imported with --distributions; score "
            "methods on them with `agecli compare`, or import them with ages"
        )


def train_model(
    work_directory: WorkDirectory, config: PipelineConfig, executor: ParallelExecutor
) -> dict[str, Any]:
    """Fit and calibrate a model on the training rows, and return a summary for `--json`."""
    check_trainable(config)
    work_directory.read_header("model")  # fails early on a file that must not be replaced
    ensure_artifact(work_directory, "normalized", config, executor)
    with work_directory.open("features") as source, work_directory.open("normalized") as normalized:
        records, extractor = source.read_records(), read_extractor(source)
        rows = check_training_rows(records, records.get_training_rows())
        training = PreprocessedTrainingSet(
            source.open_dataset("features"),
            Labels(
                records.age,
                records.age_std,
                compute_groups(records),
                duplicate_groups=compute_duplicate_groups(records),
            ),
            rows,
            config,
            read_preprocessor(normalized),
            Projection(False).transform(normalized.open_dataset("features"), rows),
        )

        def log_epoch(epoch: int, loss: float) -> None:
            width = len(str(config.epochs))
            logger.info(f"epoch {epoch:>{width}}/{config.epochs}  loss {loss:.4f}")

        logger.info(f"Training on {len(rows):,} faces")
        with executor.limit_blas_threads():
            fit = fit_calibrated(
                training,
                config,
                cross_fit=True,
                eligible=~find_extractor_images(records, extractor),
                executor=ParallelExecutor(executor.jobs),
                epoch_callback=log_epoch,
            )
        header = normalized.header.derive("model", config.get_stage_settings("model", "protocol"))

    model = AgeModel(
        header.config["detector"],
        extractor,
        training.preprocessor,
        fit.estimator,
        fit.calibration,
        np.unique(records.truncated_hashes[rows]),
        TrainingSet.from_records(records.select_rows(rows), training.features),
    )
    true_ages = records.age[fit.held_out.rows]
    errors = np.abs(fit.held_out.ages - true_ages)
    baseline_errors = np.abs(fit.held_out.baseline_ages - true_ages)
    summary = {
        "rows": len(rows),
        "held_out": len(errors),
        "held_out_mae": float(errors.mean()),
        "median_mae": float(baseline_errors.mean()),
        "synthetic": model.is_synthetic,
        "age_range": list(model.age_range),
    }
    header = record_overrides(replace(header, metadata=summary), config)
    save_model(work_directory.get_path("model"), header, model)
    if _is_no_better_than_baseline(errors, baseline_errors):
        logger.warning("Warning: the model learned nothing useful: the median age does as well")
    for message in fit.estimator.get_messages():
        logger.info(message)
    if fit.estimator.best_params:
        logger.info(f"Hyperparameters selected on training rows: {fit.estimator.best_params}")
    return summary


def _is_no_better_than_baseline(errors: np.ndarray, baseline_errors: np.ndarray) -> bool:
    """Return whether there is no gain, on enough rows to rule out a substantial one."""
    gains = (baseline_errors - errors) / (baseline_errors.mean() or 1)
    upper_bound = gains.mean() + 2 * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() < MIN_USEFUL_GAIN and upper_bound < MAX_PLAUSIBLE_GAIN)
