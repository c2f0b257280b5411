"""`evaluate`, `compare` and `sweep`: `features.h5` in; an artifact and a report out."""

import contextlib
from dataclasses import replace

import numpy as np

from agecli import __version__
from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_duplicate_groups, compute_groups
from agecli.datasets.records import Records
from agecli.errors import AgecliError
from agecli.evaluation.calibration_plan import CalibrationBlock, plan_calibration
from agecli.evaluation.folds import (
    FoldAssignment,
    assign_folds,
    assign_training_only,
    check_labels,
    resolve_test_split,
    select_test_rows,
)
from agecli.evaluation.leakage import RowSelection, exclude_training_overlap, select_scored_rows
from agecli.evaluation.prediction_tables import read_predicted_ages
from agecli.evaluation.predictions import Predictions
from agecli.evaluation.results import ExperimentResults, count_labeled_images
from agecli.evaluation.scores import Scores
from agecli.learning.fitting import check_label_support, load_method
from agecli.learning.pipeline import Labels
from agecli.model import find_extractor_images
from agecli.runtime.hashing import compute_fingerprint
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.bundled_baseline import CACHE_NAME, TEST_CACHE_NAME, predict_bundled_ages
from agecli.stages.cross_validation import FoldContext, iter_fit_outputs
from agecli.stages.dependencies import ensure_artifact
from agecli.stages.experiment_options import ExperimentOptions
from agecli.stages.experiment_outputs import check_outputs, write_outputs
from agecli.stages.external_test_set import (
    find_training_overlap,
    open_test_set,
    prepare_test_features,
)
from agecli.stages.fold_predictions import collect_predictions, predict_baseline
from agecli.stages.stored_model import StoredModel
from agecli.store.artifact import Artifact
from agecli.store.checkpoints import FoldCheckpoints
from agecli.store.extractor import read_extractor
from agecli.store.model import BUNDLED
from agecli.store.work_directory import WorkDirectory


def run_experiment(
    work_directory: WorkDirectory,
    config: PipelineConfig,
    variants: dict[str, PipelineConfig],
    options: ExperimentOptions,
    executor: ParallelExecutor,
) -> tuple[ExperimentResults, Scores]:
    """Score `variants` on the same folds, fitting every learned stage inside each fold.

    Parameters
    ----------
    work_directory : WorkDirectory
    config : PipelineConfig
        The features, the preprocessing and the protocol.
    variants : dict of str to PipelineConfig
        By name. They differ from `config` only in the settings of the method.
    options : ExperimentOptions
    executor : ParallelExecutor
    """
    ensure_artifact(work_directory, "features", config, executor)
    test_directory = WorkDirectory(options.test_directory or work_directory.root)
    checkpoints = FoldCheckpoints(options.get_artifact_path(work_directory))
    with contextlib.ExitStack() as stack:
        features_file = test_file = stack.enter_context(work_directory.open("features"))
        if options.test_directory:
            test_file = stack.enter_context(open_test_set(test_directory, features_file))
        extractor, records = read_extractor(features_file), features_file.read_records()
        has_faces = extractor.reads_images and bool(test_directory.read_header("faces"))
        labels = Labels(
            records.age,
            records.age_std,
            compute_groups(records),
            records.target_distributions,
            duplicate_groups=compute_duplicate_groups(records),
        )
        for variant in variants.values():
            check_label_support(variant.method, labels.is_ordinal)
        assignments, results = _plan_folds(records, labels.groups, test_file, config, options)
        check_outputs(work_directory, options, results.records, has_faces)
        results.variants = _read_prediction_tables(results, options)

        test_features_path = prepare_test_features(
            test_file, features_file, checkpoints.get_path("test-features"), executor
        )
        if options.test_directory:
            overlap = find_training_overlap(
                results.records,
                results.groups,
                test_features_path,
                features_file,
                labels,
                assignments[0].candidate_rows,
                config,
            )
            exclude_training_overlap(results.selection, overlap, "the pipeline")
    is_pretrained = find_extractor_images(records, extractor)
    if extractor.trained_on:
        results.selection.messages.append(f"The network was trained on {extractor.trained_on}")
        is_excluded = is_pretrained
        if options.test_directory:
            is_excluded = find_extractor_images(results.records, extractor)
        results.selection.exclude_rows(is_excluded, "that the network was trained on")
    if BUNDLED in options.variant_names:
        _add_bundled_variant(test_directory, results, has_faces, executor)

    blocks: list[list[CalibrationBlock]] = [[] for _ in assignments]
    if variants and results.has_ages and options.scoring.coverage:
        blocks = plan_calibration(assignments, records, labels.groups, ~is_pretrained, config.seed)
        if not blocks[0]:
            results.selection.messages.append("Too few held-out rows to calibrate intervals")
    context = FoldContext(
        features_path=features_file.path.absolute(),
        test_features_path=test_features_path,
        labels=labels,
        assignments=assignments,
        calibration_blocks=blocks,
        test_folds=np.where(results.selection.is_scored, results.folds, -1),
        configs=list(variants.values()),
    )
    results.baseline = predict_baseline(results, context)
    if variants:
        checkpoints.fingerprint = compute_fingerprint(
            __version__,
            [file.header.fingerprint for file in (features_file, test_file)],
            [variant.to_settings() for variant in variants.values()],
            labels.groups,
            context.test_folds,
            *(assignment.folds for assignment in assignments),
        )
        fitted = {
            name: Predictions(_get_display_name(name, variant), results.folds.shape)
            for name, variant in variants.items()
        }
        fit_outputs = iter_fit_outputs(context, checkpoints, executor)
        collect_predictions(results, context, list(fitted.values()), fit_outputs)
        results.variants |= fitted
    results.variants = {name: results.variants[name] for name in options.variant_names or variants}
    if has_faces and options.scoring.includes_bundled and BUNDLED not in results.variants:
        cache_path = work_directory.root / (
            TEST_CACHE_NAME if options.test_directory else CACHE_NAME
        )
        results.bundled_ages = predict_bundled_ages(test_directory, results, cache_path, executor)

    source = features_file.header
    header = source.derive(options.experiment_type, config.to_settings() | source.config)
    scores = write_outputs(work_directory, results, header, options)
    checkpoints.discard()
    return results, scores


def _plan_folds(
    records: Records,
    groups: np.ndarray,
    test_file: Artifact,
    config: PipelineConfig,
    options: ExperimentOptions,
) -> tuple[list[FoldAssignment], ExperimentResults]:
    """Return the folds of each repeat, and results that have no predictions yet."""
    repeats = range(options.repeat_count)
    if options.test_directory:
        test_records = test_file.read_records()
        _check_test_labels(records, test_records)
        split = None if config.split is None else resolve_test_split(test_records, config.split)
        name = options.test_directory.resolve().name + (f", split {split}" if split else "")
        assignments = [assign_training_only(records, f"train -> {name}")] * len(repeats)
        test_groups = compute_groups(test_records)
        selection = RowSelection(select_test_rows(test_records, split))
        if records.target_distributions is None and not all(
            any(dataset.subject) for dataset in (records, test_records)
        ):
            selection.messages.append(
                "One of the datasets has no subject IDs: if they share subjects, the score is "
                "optimistic"
            )
        folds = np.zeros((len(repeats), len(test_records)), int)
    else:
        seed = config.seed if options.fold_seed is None else options.fold_seed
        assignments = [assign_folds(records, groups, config, seed + repeat) for repeat in repeats]
        test_records, test_groups, split = records, groups, assignments[0].split
        selection = select_scored_rows(records, groups, assignments[0], config)
        folds = np.array([assignment.folds for assignment in assignments])
    input_errors = test_file.read_errors()
    return assignments, ExperimentResults(
        records=test_records,
        input_errors=input_errors,
        groups=test_groups,
        folds=folds,
        selection=selection,
        labeled_count=count_labeled_images(test_records, input_errors, split),
        protocol=assignments[0].description + f", {len(repeats)} repeats" * (len(repeats) > 1),
        description=config.describe(),
        options=options.scoring,
    )


def _check_test_labels(records: Records, test_records: Records) -> None:
    check_labels(test_records)
    expected, actual = (
        "ages" if (d := r.target_distributions) is None else f"{d.shape[1]} label probabilities"
        for r in (records, test_records)
    )
    if actual != expected:
        raise AgecliError(f"--test must have {expected}, as the training data does, got {actual}")


def _read_prediction_tables(
    results: ExperimentResults, options: ExperimentOptions
) -> dict[str, Predictions]:
    """Read each table. Rows that one lacks leave every score, so that tests stay paired."""
    if options.prediction_tables and not results.has_ages:
        raise AgecliError("--predictions requires ages, but these labels are general distributions")
    variants, selection = {}, results.selection
    is_test_row = selection.is_scored
    for name, path in options.prediction_tables.items():
        ages, messages = read_predicted_ages(
            path, options.prediction_column, results.records, results.input_errors
        )
        variants[name] = replace(
            Predictions.from_ages(name, ages, options.repeat_count),
            missing_count=int((np.isnan(ages) & is_test_row).sum()),
            messages=messages,
        )
        selection.exclude_rows(np.isnan(ages), f"without an age from {name}, for every method")
    return variants


def _add_bundled_variant(
    test_directory: WorkDirectory,
    results: ExperimentResults,
    has_faces: bool,
    executor: ParallelExecutor,
) -> None:
    if not has_faces:
        raise AgecliError("--methods bundled requires faces.h5, but these features have no faces")
    stored = StoredModel(BUNDLED, test_directory, results.options.coverage)
    overlap = stored.find_training_rows(results.records, results.groups)
    exclude_training_overlap(results.selection, overlap, "the bundled model")
    results.variants[BUNDLED] = stored.predict_scored_rows(results, "Bundled model", executor)


def _get_display_name(name: str, config: PipelineConfig) -> str:
    if name == config.method:
        return load_method(name).display_name
    return name.replace("lambda", "λ")
