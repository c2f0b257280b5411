"""`evaluate --model`: a trained model on the rows that are new to it."""

import os

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_groups
from agecli.datasets.records import Records
from agecli.errors import AgecliError
from agecli.evaluation.folds import check_labels, resolve_test_split, select_test_rows
from agecli.evaluation.leakage import RowSelection, exclude_training_overlap
from agecli.evaluation.predictions import Predictions
from agecli.evaluation.results import ExperimentResults, count_labeled_images
from agecli.evaluation.scores import Scores
from agecli.learning.fitting import load_method
from agecli.model import AgeModel
from agecli.runtime.messages import format_count
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.bundled_baseline import CACHE_NAME, predict_bundled_ages
from agecli.stages.experiment_options import ExperimentOptions
from agecli.stages.experiment_outputs import check_outputs, write_outputs
from agecli.stages.stored_model import StoredModel
from agecli.store.artifact import Artifact
from agecli.store.model import BUNDLED
from agecli.store.work_directory import WorkDirectory


def evaluate_model(
    work_directory: WorkDirectory,
    model_name: str,
    split: str | None,
    options: ExperimentOptions,
    executor: ParallelExecutor,
) -> tuple[ExperimentResults, Scores]:
    """Score a model on the images and subjects that it was not trained on, and write the outputs.

    Parameters
    ----------
    work_directory : WorkDirectory
    model_name : str
        A path, or "bundled".
    split : str or None
        The split to score; "" for the default one, and None for all labeled rows.
    options : ExperimentOptions
    executor : ParallelExecutor
    """
    stored = StoredModel(model_name, work_directory, options.scoring.coverage)
    model, config = stored.model, PipelineConfig.from_settings(stored.header.config)
    with Artifact(stored.input_path) as file:
        records, input_errors, input_header = file.read_records(), file.read_errors(), file.header
    if records.target_distributions is not None:
        raise AgecliError("--model requires ages, but these labels are general distributions")
    check_labels(records)
    check_outputs(work_directory, options, records, model.extractor.reads_images)
    threshold_age, gate = options.scoring.threshold_age, None
    if threshold_age is not None:
        model.check_threshold(threshold_age, "--over")
        if options.scoring.max_false_accept is not None:
            gate = (threshold_age, options.scoring.max_false_accept)
            stored.check_gate(*gate)

    split = None if split is None else resolve_test_split(records, split)
    groups, selection = compute_groups(records), RowSelection(select_test_rows(records, split))
    exclude_training_overlap(selection, stored.find_training_rows(records, groups), "the model")
    selection.messages += _list_limitations(model, model_name, records.select_rows(selection.rows))
    results = ExperimentResults(
        records=records,
        input_errors=input_errors,
        groups=groups,
        folds=np.zeros((1, len(records)), int),
        selection=selection,
        labeled_count=count_labeled_images(records, input_errors, split),
        protocol=f"the trained model {os.path.basename(model_name)}",
        description=config.describe(),
        options=options.scoring,
    )
    if model.median_age is not None:
        results.baseline = Predictions.from_ages("", np.full(len(records), model.median_age), 1)
    display_name = load_method(config.method).display_name
    variant = stored.predict_scored_rows(results, display_name, executor)
    if gate:
        decisions = stored.decide_rows(selection.rows, gate, executor)
        variant.set_rows(0, selection.rows, decision=decisions)
    results.variants[config.method] = variant
    if options.scoring.includes_bundled and model.extractor.reads_images and model_name != BUNDLED:
        cache_path = work_directory.root / CACHE_NAME
        results.bundled_ages = predict_bundled_ages(work_directory, results, cache_path, executor)

    settings = stored.header.config | input_header.config
    header = input_header.derive("evaluation", settings, made_from=input_header.artifact_type)
    return results, write_outputs(work_directory, results, header, options)


def _list_limitations(model: AgeModel, model_name: str, scored_records: Records) -> list[str]:
    messages, (min_age, max_age) = [], model.age_range
    if model.extractor.trained_on:
        messages.append(f"The network was trained on {model.extractor.trained_on}")
    if model.is_synthetic and not scored_records.synthetic:
        messages.append("The model was trained on synthetic faces")
    if model_name != BUNDLED and not (model.training_set.subjects and all(scored_records.subject)):
        messages.append(
            "The model or these labels lack subject IDs: if it was trained on other images of "
            "these subjects, the score is optimistic"
        )
    if count := int(((scored_records.age < min_age) | (scored_records.age > max_age)).sum()):
        messages.append(
            f"The model cannot predict the age of {format_count(count, 'image')}: "
            f"its range is {min_age:g} to {max_age:g}"
        )
    if model.median_age is None:
        messages.append("No median baseline: the model does not store its median training age")
    return messages
