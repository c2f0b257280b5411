"""The arguments of `align`, and the images, labels and landmarks that they resolve to."""

import os
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from agecli.datasets.label_assignment import (
    LabelAssignment,
    apply_table,
    assign_filename_labels,
)
from agecli.datasets.label_table import read_label_table
from agecli.datasets.label_validation import check_assignment
from agecli.datasets.parsing import normalize_split_name
from agecli.datasets.scan import (
    ScanResult,
    format_scan_messages,
    get_relative_paths,
    list_distinct_images,
    scan_source,
)
from agecli.datasets.snapshot import InputSnapshot
from agecli.datasets.table_reader import is_workbook
from agecli.errors import AgecliError
from agecli.store.work_directory import WorkDirectory

DIRECTORY_LABELS = "folders"
DEFAULT_SOURCE = "images"


@dataclass
class AlignInputs:
    """The arguments of `align`.

    Attributes
    ----------
    sources : list of str
        Image files and directories.
    sets : list of list of str
        For each `--set`: the split's name, its directory, and optionally its table.
    labels : str or None
        A table, or "folders".
    pattern, landmarks, sheet : str or None
    columns : dict of str to str
        The `--ROLE-column` options, by role.
    aligned : bool
    """

    sources: list[str] = field(default_factory=list)
    sets: list[list[str]] = field(default_factory=list)
    labels: str | None = None
    pattern: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    landmarks: str | None = None
    aligned: bool = False
    sheet: str | None = None

    @property
    def table(self) -> str | None:
        """The path of the table that `labels` names."""
        return None if self.labels == DIRECTORY_LABELS else self.labels

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, `request` in the details of `faces.h5`."""
        return {
            "sources": self.sources,
            "sets": self.sets,
            "labels": self.labels,
            "pattern": self.pattern,
            "columns": self.columns,
            "landmarks": self.landmarks,
            "aligned": self.aligned,
            "sheet": self.sheet,
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> AlignInputs:
        """Invert `to_json`."""
        return cls(
            sources=value["sources"],
            sets=value["sets"],
            labels=value["labels"],
            pattern=value["pattern"],
            columns=value["columns"],
            landmarks=value["landmarks"],
            aligned=value["aligned"],
            sheet=value.get("sheet"),
        )

    def format_command(self) -> str:
        """Return the command line, without the program name."""
        arguments = [
            "align",
            *(self.sources if self.sources != [DEFAULT_SOURCE] or self.sets else []),
        ]
        for values in self.sets:
            arguments += ["--set", *values]
        options = {"labels": self.labels, "sheet": self.sheet, "pattern": self.pattern}
        options |= {"landmarks": self.landmarks}
        options |= {f"{role}-column": name for role, name in self.columns.items()}
        for name, value in options.items():
            arguments += [f"--{name}", value] if value else []
        return shlex.join(arguments + ["--aligned"] * self.aligned)

    def map_paths(self, convert: Callable[[str], str]) -> AlignInputs:
        """Return a copy with `convert` applied to every path."""
        return replace(
            self,
            sources=[convert(source) for source in self.sources],
            sets=[[split, *map(convert, paths)] for split, *paths in self.sets],
            labels=convert(self.table) if self.table else self.labels,
            landmarks=self.landmarks and convert(self.landmarks),
        )


@dataclass
class LoadedInputs:
    """The images to align. The labels, `relative_paths` and `landmarks` follow `paths`."""

    paths: list[str]
    relative_paths: list[str]
    assignment: LabelAssignment
    landmarks: list[np.ndarray | str] | None
    snapshots: list[InputSnapshot]


def load_inputs(inputs: AlignInputs, work_directory: Path) -> LoadedInputs:
    """Scan the sources, and read their labels and landmarks."""
    sources = [*inputs.sources, *(values[1] for values in inputs.sets)]
    scans = {source: scan_source(source) for source in sources}
    paths = list_distinct_images(list(scans.values()))
    if not paths:
        raise AgecliError(f"no images in {', '.join(sources)}")
    tables = [inputs.table, *(table for values in inputs.sets for table in values[2:])]
    input_paths = dict.fromkeys(filter(None, [*sources, *tables, inputs.landmarks]))
    snapshots = [
        InputSnapshot.from_path(path, work_directory, scans.get(path)) for path in input_paths
    ]

    relative_paths = get_relative_paths(sources, paths)
    by_directory = inputs.labels == DIRECTORY_LABELS
    assignment = assign_filename_labels(paths, relative_paths, inputs.pattern, by_directory)
    assignment.messages[:0] = format_scan_messages(list(scans.values()))
    _apply_tables(inputs, scans, paths, assignment)
    check_assignment(assignment, paths, inputs.columns)
    landmarks = None
    if inputs.landmarks:
        from agecli.datasets.landmark_files import read_landmarks

        sheet = None if any(map(is_workbook, tables)) else inputs.sheet
        landmarks = read_landmarks(inputs.landmarks, paths, sources, sheet)
    return LoadedInputs(paths, relative_paths, assignment, landmarks, snapshots)


def _apply_tables(
    inputs: AlignInputs, scans: dict[str, ScanResult], paths: list[str], assignment: LabelAssignment
) -> None:
    """Apply each table to the sources that it describes, and give each `--set` its split."""
    index_by_path: dict[str, int] = {}

    def get_indices(sources: list[str]) -> dict[str, int]:
        if not index_by_path:
            index_by_path.update((os.path.abspath(path), i) for i, path in enumerate(paths))
        images = list_distinct_images([scans[source] for source in sources])
        return {path: index_by_path[os.path.abspath(path)] for path in images}

    def apply(path: str, sources: list[str], split: str | None = None) -> list[int]:
        table = read_label_table(path, inputs.columns, sheet=inputs.sheet, preferred_sheet=split)
        return apply_table(assignment, table, get_indices(sources), sources)

    other_sources = [*inputs.sources, *(values[1] for values in inputs.sets if len(values) == 2)]
    if inputs.table:
        apply(inputs.table, other_sources)
    elif not inputs.labels and not inputs.pattern:
        for source in dict.fromkeys(other_sources):
            if len(tables := scans[source].tables) > 1:
                raise AgecliError(f"{' and '.join(tables)} both exist; choose one with --labels")
            for table in tables:
                apply(table, [source])

    set_counts = Counter(os.path.abspath(values[1]) for values in inputs.sets)
    split_by_index: dict[int, str] = {}
    for split, directory, *tables in inputs.sets:
        indices = apply(tables[0], [directory], split) if tables else []
        # If sets share a directory, each table lists its own images.
        if not tables or set_counts[os.path.abspath(directory)] == 1:
            indices = list(get_indices([directory]).values())
        for index in indices:
            if (other_split := split_by_index.setdefault(index, split)) != split:
                raise AgecliError(
                    f"{paths[index]} is in both --set {other_split} and --set {split}"
                )
            assignment.labels[index].split = normalize_split_name(split)


def load_stored_inputs(work_directory: WorkDirectory) -> AlignInputs | None:
    """Return the arguments of the last `align`, with current paths; None if a path is missing."""
    if not (header := work_directory.read_header("faces")):
        return None
    current_paths = {
        snapshot.original_path: snapshot.locate(work_directory.root)
        for snapshot in work_directory.read_snapshots("faces")
    }
    if None in current_paths.values():
        return None
    inputs = AlignInputs.from_json(header.metadata["request"])
    return inputs.map_paths(lambda path: str(current_paths[path]))


def resolve_sources(
    work_directory: WorkDirectory, inputs: AlignInputs, detector: str | None
) -> AlignInputs:
    """Default the sources to `images/`, the last `align`'s, or the table's directory."""
    if inputs.sources or inputs.sets:
        return inputs
    stored = load_stored_inputs(work_directory)
    if os.path.isdir(DEFAULT_SOURCE) and not (stored and stored.sources == [DEFAULT_SOURCE]):
        return replace(inputs, sources=[DEFAULT_SOURCE])
    if stored and inputs == AlignInputs():
        return replace(stored, aligned=False, landmarks=None) if detector else stored
    if stored and stored.sources:
        return replace(inputs, sources=stored.sources)
    if inputs.table:
        return replace(inputs, sources=[os.path.dirname(inputs.table) or "."])
    raise AgecliError(
        f"{DEFAULT_SOURCE}: no such directory; name your images (`agecli align DIRECTORY`), "
        "or generate some with `agecli sample`"
    )
