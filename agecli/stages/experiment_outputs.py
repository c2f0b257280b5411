"""Writing an experiment's artifact, report, tables and figures."""

import contextlib
import os
import shlex

import numpy as np

from agecli.config import DETECTORS, is_precomputed
from agecli.datasets.records import Records
from agecli.errors import AgecliError
from agecli.evaluation.label_columns import categorize_rows
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.scores import Scores, compute_scores
from agecli.reporting.report import REPORT_FILES, ReportContext, build_report
from agecli.stages.experiment_options import ExperimentOptions
from agecli.store.artifact import Artifact
from agecli.store.header import Header
from agecli.store.records import serialize_records
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import write_artifact


def check_outputs(
    work_directory: WorkDirectory, options: ExperimentOptions, records: Records, has_faces: bool
) -> None:
    """Raise `AgecliError` before any long work if the results for `records` cannot be written."""
    if os.path.lexists(path := options.get_artifact_path(work_directory)):
        with Artifact(path, options.experiment_type):
            pass
    file_names = map(options.get_relative_path, REPORT_FILES)
    work_directory.get_output_directory().check_writable(file_names)
    for column in options.scoring.group_columns:
        categorize_rows(records, np.flatnonzero(records.is_labeled), column)
    if options.shows_thumbnails and not has_faces:
        raise AgecliError("--thumbnails requires the faces.h5 that these features came from")
    if options.scoring.threshold_age is not None and records.target_distributions is not None:
        raise AgecliError("--over requires ages, but these labels are general distributions")


def write_outputs(
    work_directory: WorkDirectory,
    results: ExperimentResults,
    header: Header,
    options: ExperimentOptions,
) -> Scores:
    """Score `results`, write every output file, and return the scores."""
    scores = compute_scores(results)
    is_imported = is_precomputed(header.config)
    commands = _list_input_commands(work_directory, is_imported)
    if header.metadata.get("made_from") != "faces":
        commands += _list_extractor_commands(work_directory, is_imported)
    face_directory = work_directory
    if options.test_directory:
        face_directory = WorkDirectory(options.test_directory)
        prefix = ["--workdir", str(options.test_directory)]
        commands += [prefix + words for words in _list_input_commands(face_directory, is_imported)]
    with contextlib.ExitStack() as stack:
        read_crop = None
        if options.shows_thumbnails:
            faces = stack.enter_context(face_directory.open("faces"))
            read_crop = faces.open_dataset("images").__getitem__
        context = ReportContext(
            options.experiment_type,
            options.title,
            [*commands, options.command],
            header.config,
            read_crop,
        )
        files = build_report(results, scores, context)

    header.metadata.update(
        scores=scores, protocol=results.protocol, command=shlex.join(options.command)
    )
    path = options.get_artifact_path(work_directory)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_artifact(path, header, _serialize_results(results, options.experiment_type))
    output_directory = work_directory.get_output_directory()
    for file_name in REPORT_FILES:
        relative_path = options.get_relative_path(file_name)
        if file_name in files:
            output_directory.write(relative_path, files[file_name])
        elif output_directory.is_managed(outdated_path := work_directory.root / relative_path):
            outdated_path.unlink()
    return scores


def _serialize_results(results: ExperimentResults, experiment_type: str) -> dict[str, np.ndarray]:
    """Return the datasets of the first repeat; `predictions.csv` has all repeats."""
    is_scored = results.selection.is_scored
    arrays = serialize_records(results.records, results.input_errors)
    arrays["fold"] = np.where(is_scored, results.folds[0], -1)
    if not results.has_ages:
        return arrays
    ages = {
        name.replace("/", "_"): np.where(is_scored, variant.columns["age"][0], np.nan)
        for name, variant in results.variants.items()
    }
    arrays["predicted"] = next(iter(ages.values()))
    if experiment_type != "evaluation":
        arrays |= {f"variants/{name}": values for name, values in ages.items()}
    return arrays


def _list_input_commands(work_directory: WorkDirectory, is_imported: bool) -> list[list[str]]:
    """Return the command that read the data; none if its artifact was deleted."""
    if not (header := work_directory.read_header("features" if is_imported else "faces")):
        return []
    detector = header.config["detector"]
    detector_arguments = ["--detector", detector] if detector in DETECTORS else []
    return [shlex.split(header.metadata["command"]) + detector_arguments]


def _list_extractor_commands(work_directory: WorkDirectory, is_imported: bool) -> list[list[str]]:
    """Return the command of an extractor that `--features` alone cannot recreate."""
    header = None if is_imported else work_directory.read_header("features")
    command = header.metadata.get("command") if header else None
    return [shlex.split(command)] if command else []
