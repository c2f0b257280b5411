"""Descriptions of artifacts and work directories."""

import os
from pathlib import Path
from typing import Any

from agecli.config import is_precomputed
from agecli.errors import AgecliError
from agecli.evaluation.scores import get_primary_metric
from agecli.reporting.breakdowns import tabulate_conflicting_duplicates
from agecli.store.artifact import Artifact
from agecli.store.work_directory import ARTIFACT_TYPES, WorkDirectory

_METHOD_SETTINGS = {"features": "extractor", "reduced": "reduce", "normalized": "normalize"}


def describe_directory(root: Path, list_errors: bool) -> dict[str, Any]:
    """Return the `workdir`, and under `files` the `describe_file` result of each artifact type.

    With `list_errors`, only the earliest artifact lists the input errors, which later ones repeat.
    """
    work_directory, files = WorkDirectory(root), dict[str, Any]()
    for artifact_type in ARTIFACT_TYPES:
        if os.path.lexists(path := work_directory.get_path(artifact_type)):
            try:
                files[artifact_type] = describe_file(path, list_errors and not files)
            except AgecliError as error:
                files[artifact_type] = {"path": str(path), "error": str(error)}
    if not files:
        command = work_directory.format_command("align")
        raise AgecliError(f"{root}: contains no artifacts; start with `{command}`")
    return {"workdir": str(root), "files": files}


def describe_file(path: Path, list_errors: bool) -> dict[str, Any]:
    """Return an artifact's header, datasets and staleness; with `list_errors`, its `faults` too."""
    with Artifact(path) as file:
        header, artifact_type = file.header, file.header.artifact_type
        description = {
            "path": str(path),
            "kind": artifact_type,
            "format_version": file.version,
            "summary": _summarize(file),
            "recipe": header.config,
            "fingerprint": header.fingerprint,
            "input": header.input_fingerprint,
            "details": header.metadata,
            "datasets": {name: shape for name, (shape, _) in file.list_datasets().items()},
            "out_of_date": None,
        }
        if list_errors and "skipped" in file:
            description["faults"] = _list_input_errors(file)
    if artifact_type in ARTIFACT_TYPES and path.name == f"{artifact_type}.h5":
        try:
            description["out_of_date"] = WorkDirectory(path.parent).get_stale_reason(artifact_type)
        except AgecliError as error:
            description["out_of_date"] = f"unknown: {error}"
    return description


def _list_input_errors(file: Artifact) -> list[str]:
    errors = file.read_errors()
    skipped = zip(errors.skipped.path, errors.reasons, strict=True)
    duplicates = tabulate_conflicting_duplicates(file.read_records()).rows
    return [
        *(f"{path}: {reason}" for path, reason in skipped),
        *(f"{paths}: identical files with ages {ages}" for paths, ages in duplicates),
        *errors.label_errors,
    ]


def _summarize(file: Artifact) -> str:
    header = file.header
    artifact_type, config, metadata = header.artifact_type, header.config, header.metadata
    if artifact_type == "model":
        ages = file.read_array("ages")
        pipeline = f"{config.get('method')} on {config.get('extractor')}"
        return f"{pipeline}, ages {ages[0]:g} to {ages[-1]:g}"
    if "scores" in metadata:
        return _summarize_scores(file)
    if artifact_type != "faces" and artifact_type not in _METHOD_SETTINGS:
        return f"an intermediate {artifact_type} file"
    records = file.read_records()
    counts = f"{len(records):,} faces, {records.is_labeled.sum():,} labeled"
    if artifact_type == "faces":
        return f"{counts}, {len(file.read_errors().skipped):,} skipped ({config['detector']})"
    column_count = file.open_dataset("features").shape[1]
    return f"{counts}, {column_count:,} columns ({config[_METHOD_SETTINGS[artifact_type]]})"


def _summarize_scores(file: Artifact) -> str:
    metadata = file.header.metadata
    scores = metadata["scores"]
    metric = get_primary_metric(next(iter(scores.values())))
    precision = 2 if metric == "mae" else 4
    values = ", ".join(f"{name} {score[metric]:.{precision}f}" for name, score in scores.items())
    summary = f"{metadata['protocol']}; {metric.upper()}: {values}"
    if file.version == 1 and not is_precomputed(file.header.config):
        summary += " (near-duplicate images were not kept in one fold; run it again)"
    return summary
