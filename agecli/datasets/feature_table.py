"""Reading of precomputed features from a table, whose label columns are never features."""

import contextlib
import re
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from agecli.datasets import table_reader
from agecli.datasets.feature_files import FeatureFile
from agecli.datasets.label_table import LabelTable, create_entry
from agecli.datasets.parsing import MISSING_VALUES, parse_number
from agecli.datasets.table_layout import (
    HEADERS,
    find_role_columns,
    get_column_name,
    is_image_name,
    normalize_header,
    select_role_columns,
)
from agecli.datasets.table_reader import Row
from agecli.errors import AgecliError
from agecli.limits import MAX_FEATURE_COLUMNS, MAX_TABLE_COLUMNS

MAX_TEXT_BYTES = 1_000_000_000
STATISTIC_HEADERS = {"mean", "std", "sd", "sigma"}  # more likely to be features than labels
LABEL_WORDS = {"age", "id", "uid", "uuid"}
_INDEX_HEADER = re.compile(r"|index|idx|row|unnamed\d+|level\d")
_NON_DATA_CELL = re.compile(r"#.*|```|(grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)
_LABEL_HEADER = re.compile(
    "|".join([*(pattern for patterns in HEADERS.values() for pattern in patterns), r"folds?(id)?"])
)


@dataclass
class _Layout:
    first_row: int
    header: list[str]  # empty strings if there is none
    sample_rows: list[list[str]]


def read_feature_table(
    path: str, overrides: dict[str, str], label_columns: Set[str], sheet: str | None
) -> FeatureFile:
    """Read a table with one row of numbers for each face.

    Parameters
    ----------
    path : str
    overrides : dict of str to str
        The header of each role's column, as for a label table.
    label_columns : set of str
        The other columns of the label table, which are not features here either.
    sheet : str or None
    """
    max_columns = MAX_FEATURE_COLUMNS + MAX_TABLE_COLUMNS
    layout, rows = table_reader.read_rows(
        path, _recognize_layout, max_columns, MAX_TEXT_BYTES, sheet
    )
    if layout is None:
        raise AgecliError(f"{path}: found no rows of numbers")
    header = layout.header
    columns, feature_indices = _assign_columns(path, layout, overrides, label_columns)
    header_cells, min_length = (
        [cell for cell in header if cell],
        max(feature_indices, default=0) + 1,
    )
    entries, vectors, index_values, decimal_marks = [], [], [], set[str]()
    has_index = any(header) and not header[0]
    for row_number, cells in rows:
        if row_number < layout.first_row or [cell for cell in cells if cell] == header_cells:
            continue
        if _NON_DATA_CELL.fullmatch(cells[0]) and not is_image_name(cells[0]):
            continue
        location = f"{path}, row {row_number}"
        if not min_length <= len(cells) <= len(header):
            raise AgecliError(f"{location}: {len(cells)} cells, where others have {len(header)}")
        cells += [""] * (len(header) - len(cells))
        entries.append(create_entry(row_number, {name: cells[i] for name, i in columns.items()}))
        index_values += cells[:1] if has_index else []
        vectors.append(_parse_numbers([cells[i] for i in feature_indices], location, decimal_marks))
    description = ", ".join(
        f"{name} from {header[index] or f'column {index + 1}'!r}" for name, index in columns.items()
    )
    return FeatureFile(
        np.array(vectors),
        LabelTable(path, description, entries, index_values) if columns or has_index else None,
        column_names=[header[index] for index in feature_indices],
    )


def _assign_columns(
    path: str, layout: _Layout, overrides: dict[str, str], label_columns: Set[str]
) -> tuple[dict[str, int], list[int]]:
    """Return the index of each label column by role or name, and the indices of the features."""
    header, keys = layout.header, [normalize_header(cell) for cell in layout.header]
    override_keys = set(map(normalize_header, overrides.values()))
    names = [
        "" if key in STATISTIC_HEADERS - override_keys else cell
        for cell, key in zip(header, keys, strict=True)
    ]
    candidates = find_role_columns(names, overrides)
    if len(candidates["age"]) > 1:  # a separate label table, or --age-column, decides
        candidates["age"] = []
    text_indices = [index for index in range(len(header)) if _is_text_column(layout, index)]
    if not candidates["path"] and "path" not in overrides:
        unused = [i for i in text_indices if not any(i in other for other in candidates.values())]
        paths = [i for i in unused if any(map(is_image_name, _get_samples(layout, i)))]
        candidates["path"] = (paths or [i for i in unused if not keys[i] or i == 0])[:1]
    columns = select_role_columns(path, header, candidates)
    feature_indices, role_indices = [], set(columns.values())
    for index, (cell, key) in enumerate(zip(header, keys, strict=True)):
        name = get_column_name(cell) or f"column_{index + 1}"
        is_label = _is_label_header(names[index]) or name in label_columns
        is_index = index < 2 and any(keys) and _INDEX_HEADER.fullmatch(key)
        if index in role_indices or is_index:
            continue
        if is_label or index in text_indices:
            columns[f"{name}_{index + 1}" if name in columns or name in HEADERS else name] = index
        else:
            feature_indices.append(index)
    return columns, feature_indices


def _is_label_header(header: str) -> bool:
    """Return whether `header` names a role, an ID (`sample_id`) or a form of age (`ageGroup`)."""
    if header and _LABEL_HEADER.fullmatch(normalize_header(header)):
        return True
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", header)}
    is_numbered = any(word.isdigit() for word in words)  # as the columns of an embedding are
    return bool(words & LABEL_WORDS) and not is_numbered


def _get_samples(layout: _Layout, index: int) -> list[str]:
    cells = (row[index] for row in layout.sample_rows if index < len(row))
    return [cell for cell in cells if cell.lower() not in MISSING_VALUES]


def _is_text_column(layout: _Layout, index: int) -> bool:
    """Return whether no sample is a number, not even a malformed one such as `1 200` or `5%`."""
    samples = _get_samples(layout, index)
    is_text = (re.search(r"[^\W\d_]", cell) and parse_number(cell) is None for cell in samples)
    return bool(samples) and all(is_text) and not re.fullmatch("[+-]?inf", samples[0].lower())


def _parse_numbers(texts: list[str], location: str, decimal_marks: set[str]) -> np.ndarray:
    """`decimal_marks` accumulates those seen: beside 0.5, the value 1,200 is ambiguous."""
    line = "".join(texts)
    decimal_marks.update(mark for mark in ".," if mark in line)
    if len(decimal_marks) > 1:
        raise AgecliError(f"{location}: numbers mix points and commas; remove thousands separators")
    with contextlib.suppress(ValueError):
        return np.array(texts, float)  # many times faster, if every number has Python's syntax
    values = [parse_number(text) for text in texts]
    if None in values:
        raise AgecliError(f"{location}: {texts[values.index(None)][:40]!r} is not a number")
    return np.array(values)


def _recognize_layout(rows: list[Row]) -> _Layout | None:
    """Find the first row of numbers, and the header above it if there is one."""
    start = next((index for index, row in enumerate(rows) if _is_data_row(row[1], index)), None)
    if start is None:
        return None
    samples = [cells for _, cells in rows[start:]]
    width = max(map(len, samples[:2]))
    # The header is the first row as wide as the data. A row of units may follow it.
    header_index = next(
        (i for i, (_, cells) in enumerate(rows[:start]) if len(cells) >= max(width - 1, 2)), None
    )
    if header_index is None:
        return _Layout(rows[start][0], [""] * width, samples)
    header = rows[header_index][1]
    first_row = next(
        row_number
        for row_number, cells in rows[header_index + 1 :]
        if any(is_image_name(cell) or parse_number(cell) is not None for cell in cells)
    )
    return _Layout(first_row, [""] * (width - len(header)) + header, samples)


def _is_data_row(cells: list[str], index: int) -> bool:
    numbers = [cell for cell in cells if parse_number(cell) is not None]
    # pandas names unnamed columns 0, 1, 2 and so on.
    is_header = index == 0 and len(numbers) > 2 and numbers == [*map(str, range(len(numbers)))]
    return len(cells) > 1 and len(numbers) > max(len(cells) - 5, 1) / 2 and not is_header
