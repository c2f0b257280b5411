"""The `features import` stage: a feature file and its labels in, `features.h5` out."""

import logging
import os
import shlex
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.feature_files import (
    ARRAY_SUFFIXES,
    FeatureFile,
    read_array_file,
    read_matrix_rows,
)
from agecli.datasets.feature_table import read_feature_table
from agecli.datasets.feature_validation import (
    normalize_distributions,
    validate_features,
)
from agecli.datasets.label_assignment import (
    LabelAssignment,
    apply_entries,
    apply_table,
)
from agecli.datasets.label_leaks import LabelLeakDetector
from agecli.datasets.label_table import LabelTable, read_label_table
from agecli.datasets.label_validation import check_assignment
from agecli.datasets.records import InputErrors, Label, Records, to_string_array
from agecli.datasets.row_keys import name_rows_by_shared_key
from agecli.datasets.snapshot import InputSnapshot
from agecli.datasets.table_layout import NO_COLUMN
from agecli.datasets.table_reader import is_workbook
from agecli.errors import AgecliError
from agecli.limits import MAX_FEATURE_COLUMNS
from agecli.runtime.hashing import compute_fingerprint, hash_bytes
from agecli.runtime.messages import format_count, log_truncated_list
from agecli.store.header import Header
from agecli.store.records import compute_label_fingerprint, serialize_records
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import ArtifactWriter, encode_json

logger = logging.getLogger(__name__)

CHUNK_ROW_COUNT = 1024


@dataclass
class ImportInputs:
    """The arguments of `features import`; `columns` maps roles to headers."""

    source: str
    labels: str | None = None
    key: str | None = None
    distributions: str | None = None
    sheet: str | None = None
    columns: dict[str, str] = field(default_factory=dict)

    def format_command(self) -> str:
        """Return the command line, without the program name."""
        options = {"labels": self.labels, "key": self.key, "distributions": self.distributions}
        options |= {"sheet": self.sheet} | {f"{k}-column": v for k, v in self.columns.items()}
        arguments = [word for k, value in options.items() if value for word in (f"--{k}", value)]
        return shlex.join(["features", "import", self.source, *arguments])


def import_features(work_directory: WorkDirectory, inputs: ImportInputs) -> dict[str, int]:
    """Write `features.h5`, and return the counts `rows`, `columns` and `processed`."""
    work_directory.read_header("features")  # fails early if the file is not agecli's
    faces_header = work_directory.read_header("faces")
    paths = dict.fromkeys(filter(None, [inputs.source, inputs.labels]))
    snapshots = [InputSnapshot.from_path(path, work_directory.root) for path in paths]
    file, table = _read_inputs(inputs)
    row_count, feature_count = file.matrix.shape
    if not 0 < feature_count <= MAX_FEATURE_COLUMNS:
        raise AgecliError(
            f"{inputs.source}: expected 1 to {MAX_FEATURE_COLUMNS:,} feature columns, the limit; "
            f"got {feature_count:,}"
        )
    names, assignment = _assign_labels(inputs, file, table)
    for message in assignment.messages:
        logger.info(message)
    log_truncated_list(assignment.errors, f"see `{work_directory.format_command('info --faults')}`")
    records = Records.from_labels(names, [""] * row_count, assignment.labels)
    if file.distributions is not None:
        records.target_distributions = normalize_distributions(inputs.source, file.distributions)

    columns = {"features": ((feature_count,), "float32")}
    hashes, leak_detector = [], LabelLeakDetector(records.age, feature_count)
    with ArtifactWriter(work_directory.get_path("features"), row_count, columns) as writer:
        for start in range(0, row_count, CHUNK_ROW_COUNT):
            chunk = read_matrix_rows(file.matrix, start, start + CHUNK_ROW_COUNT)
            chunk = validate_features(inputs.source, chunk, start)
            leak_detector.add_rows(chunk, start)
            hashes += [hash_bytes(row.tobytes()) for row in chunk]
            writer.append({"features": chunk})
        leak_detector.check_columns(inputs.source, file.column_names)
        records.hash[:] = hashes
        skipped, label_errors = Records.from_labels([], [], []), to_string_array(assignment.errors)
        arrays = serialize_records(records, InputErrors(skipped, to_string_array([]), label_errors))
        header = Header(
            "features",
            PipelineConfig(extractor="import").get_stage_settings("faces", "features"),
            compute_fingerprint(hashes),
            compute_label_fingerprint(arrays),
            faces_header.fingerprint if faces_header else "",
            {"command": inputs.format_command()},
        )
        for snapshot in snapshots:
            snapshot.add_hashes({})
        sources = encode_json([snapshot.to_json() for snapshot in snapshots])
        writer.finish(header, arrays | {"sources": sources})
    return {"rows": row_count, "columns": feature_count, "processed": row_count}


def _read_inputs(inputs: ImportInputs) -> tuple[FeatureFile, LabelTable | None]:
    """Return the feature file, and the label table if that is another file."""
    table = None
    if inputs.labels and not os.path.samefile(inputs.labels, inputs.source):
        table = read_label_table(
            inputs.labels,
            inputs.columns,
            by_position=True,
            requires_age=not inputs.distributions,
            sheet=inputs.sheet,
        )
    if inputs.source.lower().endswith(ARRAY_SUFFIXES):
        row_count = len(table.entries) if table else None
        file = read_array_file(
            inputs.source, inputs.key, inputs.distributions, inputs.columns, row_count
        )
    elif inputs.distributions:
        raise AgecliError(f"--distributions needs a .mat or .npz file; got {inputs.source}")
    else:
        label_columns = set(table.entries[0].label.extra_columns) if table else set()
        sheet = None if table and is_workbook(table.path) else inputs.sheet
        file = read_feature_table(inputs.source, inputs.columns, label_columns, sheet)
    return file, table


def _assign_labels(
    inputs: ImportInputs, file: FeatureFile, table: LabelTable | None
) -> tuple[list[str], LabelAssignment]:
    """Match rows by name if both files have names, and otherwise by position."""
    row_count, names = file.matrix.shape[0], []
    assignment = LabelAssignment([Label() for _ in range(row_count)])
    if file.labels:
        is_named = table and all(any(e.name for e in t.entries) for t in (file.labels, table))
        if table and not is_named and (key := name_rows_by_shared_key(file.labels, table)):
            assignment.messages.append(f"Matched the rows by {key!r}")
        names = [entry.name for entry in file.labels.entries]
        _apply_in_order(assignment, file.labels)
        if file.labels.description:
            assignment.messages.append(
                f"Not features in {inputs.source}: {file.labels.description}"
            )
    if any(names):
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise AgecliError(
                f"{inputs.source}: {count} rows are named {name!r}; make the names unique or, "
                "if they are subject IDs, name their column with --subject-column"
            )
    if table:
        assignment.errors, assignment.sources = [], {}
        if any(names) and any(entry.name for entry in table.entries):
            apply_table(assignment, table, {name: i for i, name in enumerate(names)}, [])
        elif len(table.entries) == row_count:
            names = names if any(names) else [entry.name for entry in table.entries]
            description = f"{table.description}, matched row by row"
            assignment.messages.append(f"Recognized {table.path} as {description}")
            _apply_in_order(assignment, table)
        else:
            raise AgecliError(
                f"{inputs.source} has {format_count(row_count, 'row')}, but {table.path} has "
                f"{len(table.entries):,}; they are matched in order, so write NA for an unknown age"
            )
    else:
        _check_own_labels(inputs, file)
    names = [name or f"row {i}" for i, name in enumerate(names or [""] * row_count, 1)]
    check_assignment(assignment, names, inputs.columns)
    return names, assignment


def _apply_in_order(assignment: LabelAssignment, table: LabelTable) -> None:
    apply_entries(assignment, table, {i: [entry] for i, entry in enumerate(table.entries)})


def _check_own_labels(inputs: ImportInputs, file: FeatureFile) -> None:
    description = file.labels.description if file.labels else ""
    for role, name in inputs.columns.items():
        if name != NO_COLUMN and f"{role} from " not in description:
            raise AgecliError(f"{inputs.source}: --{role}-column {name!r} is not in this file")
    entries = file.labels.entries if file.labels else []
    if file.distributions is None and all(np.isnan(entry.label.age) for entry in entries):
        raise AgecliError(
            f"{inputs.source}: found no ages; give --labels TABLE, name the file's own with "
            "--age-column NAME, or import label distributions with --distributions KEY"
        )
