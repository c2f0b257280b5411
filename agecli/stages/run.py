"""The pipeline from images to a trained model, as one operation."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from agecli.config import PipelineConfig, Settings, is_precomputed
from agecli.datasets.groups import compute_groups
from agecli.datasets.records import Records
from agecli.evaluation.folds import assign_folds
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.align import align_images
from agecli.stages.align_inputs import AlignInputs, load_stored_inputs, resolve_sources
from agecli.stages.train import check_trainable, train_model
from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)


def align_and_train(
    work_directory: WorkDirectory,
    inputs: AlignInputs,
    detector: str | None,
    options: Settings,
    resolve_config: Callable[[Settings], PipelineConfig],
    executor: ParallelExecutor,
) -> tuple[PipelineConfig, dict[str, Any]]:
    """Align the images if necessary, and train a model.

    If the labels cannot support the evaluation protocol, no artifact is replaced.

    Parameters
    ----------
    work_directory : WorkDirectory
    inputs : AlignInputs
        The images and labels; if empty, those that the work directory was built from.
    detector : str or None
    options : dict
        The settings that the user passed; None for the others.
    resolve_config : callable
        Combines options with the work directory's stored settings.
    executor : ParallelExecutor

    Returns
    -------
    config : PipelineConfig
    summary : dict
        The result of `train_model`.
    """
    features_header = work_directory.read_header("features")
    has_imported_features = features_header is not None and is_precomputed(features_header.config)
    align_inputs = _select_inputs(work_directory, inputs, detector, has_imported_features)
    if align_inputs and has_imported_features:
        options = options | {"extractor": options.get("extractor") or "bif"}
    config = resolve_config(options)
    check_trainable(config)
    check_records = partial(_check_protocol, config)
    if align_inputs:
        counts = align_images(work_directory, align_inputs, detector, executor, check_records)
        logger.info(f"Faces: {counts['found']:,} found, {counts['skipped']:,} skipped")
        config = resolve_config(options)  # the stored detector may have changed
    else:
        artifact_type = "features" if is_precomputed(config.to_settings()) else "faces"
        with work_directory.open(artifact_type) as file:
            check_records(file.read_records())
    return config, train_model(work_directory, config, executor)


def _select_inputs(
    work_directory: WorkDirectory,
    inputs: AlignInputs,
    detector: str | None,
    has_imported_features: bool,
) -> AlignInputs | None:
    """Return the inputs to align; None if the work directory's rows are up to date."""
    if inputs == AlignInputs() and not detector:
        if has_imported_features:
            return None
        if work_directory.read_header("faces"):
            if not work_directory.find_stale_artifact("faces"):
                return None
            if stored_inputs := load_stored_inputs(work_directory):
                return stored_inputs
    return resolve_sources(work_directory, inputs, detector)


def _check_protocol(config: PipelineConfig, records: Records) -> None:
    assign_folds(records, compute_groups(records), config)
    records.get_training_rows()
