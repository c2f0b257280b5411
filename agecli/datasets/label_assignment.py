"""Assignment of a label to every image, from file names and tables."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from agecli.datasets import filename_labels
from agecli.datasets.label_table import SECOND_HEADER_ERROR, Entry, LabelTable
from agecli.datasets.matching import match_paths
from agecli.datasets.parsing import MISSING_VALUES, is_same_number, parse_label
from agecli.datasets.records import Label
from agecli.datasets.table_layout import is_image_name
from agecli.errors import AgecliError
from agecli.runtime.messages import format_count


@dataclass
class LabelAssignment:
    """The label of each image, and a report of how it was found.

    Attributes
    ----------
    labels : list of Label
    messages : list of str
        Summaries for the user.
    errors : list of str
        One message for each invalid row or file name.
    sources : dict of int to (LabelTable, Entry)
        The table row of each image that has one, by image index.
    """

    labels: list[Label]
    messages: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    sources: dict[int, tuple[LabelTable, Entry]] = field(default_factory=dict)


def assign_filename_labels(
    paths: Sequence[str], relative_paths: Sequence[str], pattern: str | None, by_directory: bool
) -> LabelAssignment:
    """Read labels by `pattern`, else `by_directory`, else by a public dataset's convention."""
    compiled = filename_labels.compile_pattern(pattern) if pattern else None
    assignment, rule_counts = LabelAssignment([]), Counter[str]()
    for path, relative_path in zip(paths, relative_paths, strict=True):
        if compiled:
            match = filename_labels.parse_filename_pattern(compiled, relative_path)
        elif by_directory:
            match = filename_labels.parse_directory_age(relative_path)
        else:
            match = filename_labels.parse_dataset_filename(path)
        label, error = parse_label(match[1]) if match else (Label(), None)
        assignment.labels.append(label)
        if error:
            assignment.errors.append(f"{path}: {error}")
        elif match:
            rule_counts[match[0]] += 1
    if (pattern or by_directory) and not rule_counts:
        option = "--pattern" if pattern else "--labels folders"
        example = next(iter(assignment.errors), f"the first image is {relative_paths[0]}")
        raise AgecliError(f"{option} gives no image an age ({example})")
    for rule, count in rule_counts.items():
        assignment.messages.append(f"Recognized {rule}: {format_count(count, 'image')}")
    return assignment


def apply_table(
    assignment: LabelAssignment,
    table: LabelTable,
    index_by_path: dict[str, int],
    sources: Sequence[str],
) -> list[int]:
    """Override the labels of the images that `table` names, and return their indices.

    Parameters
    ----------
    assignment : LabelAssignment
        Modified in place.
    table : LabelTable
    index_by_path : dict of str to int
        The images that the table may name, and their indices in `assignment.labels`.
    sources : sequence of str
        Directories that the table's paths may be relative to, besides its own.
    """
    base_directories = [*filter(os.path.isdir, sources), os.path.dirname(table.path)]
    paths, indices = list(index_by_path), list(index_by_path.values())
    matches = match_paths([entry.name for entry in table.entries], paths, base_directories)
    entries_by_index: dict[int, list[Entry]] = defaultdict(list)
    unmatched = []
    for entry, candidates in zip(table.entries, matches, strict=True):
        if len(candidates) == 1:
            entries_by_index[indices[candidates[0]]].append(entry)
        elif candidates:
            cause = f"could be {paths[candidates[0]]} or {paths[candidates[1]]}; give its full path"
            assignment.errors.append(table.format_error(entry, cause))
        else:
            unmatched.append(entry)
    example = f"row {unmatched[0].row}, {unmatched[0].name!r}" if unmatched else ""
    if len(unmatched) == len(matches):
        raise AgecliError(f"{table.path}: no row names one of the images (first: {example})")
    if not entries_by_index:
        raise AgecliError(assignment.errors[-1])
    _check_unmatched_entries(table, unmatched)

    assignment.messages += [
        f"Recognized {table.path} as {table.description}",
        f"{format_count(len(unmatched), 'row')} had no image"
        + (f" (first: {example})" if unmatched else "")
        + f"; {format_count(len(paths) - len(entries_by_index), 'image')} had no row",
    ]
    apply_entries(assignment, table, entries_by_index)
    return list(entries_by_index)


def _check_unmatched_entries(table: LabelTable, unmatched: list[Entry]) -> None:
    """Reject a header between the rows: it names no image, and has a word for its age."""
    valid_rows = [entry.row for entry in table.entries if not entry.error]
    for entry in unmatched:
        is_word = entry.age_text.isalpha() and entry.age_text.lower() not in MISSING_VALUES
        is_followed = bool(valid_rows) and entry.row < valid_rows[-1]
        if is_word and is_followed and not is_image_name(entry.name):
            raise AgecliError(table.format_error(entry, SECOND_HEADER_ERROR))


def apply_entries(
    assignment: LabelAssignment, table: LabelTable, entries_by_index: dict[int, list[Entry]]
) -> None:
    """Override labels with the table rows that were matched to them."""
    override_count = 0
    for index, entries in entries_by_index.items():
        if index in assignment.sources:
            cause = f"{assignment.sources[index][0].path} also has a row for this image"
            raise AgecliError(table.format_error(entries[0], cause))
        assignment.sources[index] = table, entries[0]
        previous, label = assignment.labels[index], _merge_labels(table, entries, assignment.errors)
        if not (entries[0].age_text or entries[0].error):  # the table has no age column
            label.age, label.std = previous.age, previous.std
        override_count += abs(previous.age - label.age) >= 1
        label.subject = label.subject or previous.subject
        label.split = label.split or previous.split
        label.extra_columns = previous.extra_columns | label.extra_columns
        assignment.labels[index] = label
    if override_count:
        count = format_count(override_count, "age")
        assignment.messages.append(f"{table.path} overrides {count} from file names or features")


def _merge_labels(table: LabelTable, entries: list[Entry], errors: list[str]) -> Label:
    """Return the label of one image's rows, without an age if they disagree."""
    first = entries[0]
    errors += [table.format_error(entry, entry.error) for entry in entries if entry.error]
    for entry in entries[1:]:
        for role in ("age", "std", "subject", "split"):
            expected, value = getattr(first.label, role), getattr(entry.label, role)
            if not (
                expected == value if isinstance(value, str) else is_same_number(expected, value)
            ):
                cause = f"disagrees with row {first.row} on the {role} ({value} against {expected})"
                errors.append(table.format_error(entry, cause))
                return Label(subject=first.label.subject, extra_columns=first.label.extra_columns)
    return first.label
