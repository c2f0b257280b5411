"""The table of face boxes that `predict --boxes` reads."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from agecli.datasets.matching import match_paths
from agecli.datasets.parsing import MISSING_VALUES, parse_number
from agecli.datasets.table_layout import HEADERS, normalize_header
from agecli.datasets.table_reader import Row, read_rows
from agecli.errors import AgecliError
from agecli.runtime.messages import format_count

logger = logging.getLogger(__name__)

MAX_COORDINATE = 1e7  # pixels
_COLUMN_PATTERNS = {
    "x": "x|left|x1|xmin",
    "y": "y|top|y1|ymin",
    "width": "width|w",
    "height": "height|h",
    "right": "right|x2|xmax",
    "bottom": "bottom|y2|ymax",
}
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d?,\d{3}")


@dataclass
class BoxTable:
    """For each path as the table spells it: its first row number, and its boxes `(n, 4)`."""

    path: str
    row_numbers: dict[str, int]
    boxes: dict[str, np.ndarray]

    def resolve_paths(self) -> list[str]:
        """Return the table's paths, relative to its directory or else to the current one."""
        paths = []
        for name in self.boxes:
            candidates = [os.path.join(os.path.dirname(self.path), name), name]
            candidates += [candidate.replace("\\", "/") for candidate in candidates]
            paths.append(next(filter(os.path.exists, candidates), candidates[0]))
        return ["./-" if path == "-" else path for path in paths]


@dataclass
class _Layout:
    header_row: int
    header: list[str]
    path_column: int
    box_columns: list[int]
    has_corners: bool


def read_box_table(path: str, sheet: str | None = None) -> BoxTable:
    """Read a table with a path and `x, y, width, height`, or `x1, y1, x2, y2`, in pixels.

    Raises
    ------
    AgecliError
        If a column is missing or ambiguous, or a row is not a valid box.
    """
    layout, rows = read_rows(path, partial(_find_layout, path), sheet=sheet)
    if layout is None:
        raise AgecliError(
            f"{path}: needs a header with the columns path, x, y, width and height, "
            "or path, x1, y1, x2 and y2"
        )
    row_numbers: dict[str, int] = {}
    boxes = defaultdict(list)
    for number, cells in rows:
        is_comment = cells[0].startswith("#") and len(cells) <= max(layout.box_columns)
        if number <= layout.header_row or cells == layout.header or is_comment:
            continue
        if len(cells) > len(layout.header):
            raise AgecliError(
                f"{path}, row {number}: has {len(cells)} cells, and the header {len(layout.header)}"
            )
        cells = cells + [""] * (len(layout.header) - len(cells))
        name = cells[layout.path_column]
        if box := _parse_box(f"{path}, row {number}", cells, layout):
            if not name:
                raise AgecliError(f"{path}, row {number}: the path is empty")
            row_numbers.setdefault(name, number)
            boxes[name].append(box)
    arrays = {name: np.array(values) for name, values in boxes.items()}
    if not arrays:
        raise AgecliError(f"{path}: has no boxes")
    if all(array[:, 2:].max() <= 1 for array in arrays.values()):
        raise AgecliError(f"{path}: boxes must be in pixels, but no width or height is above 1")
    return BoxTable(path, row_numbers, arrays)


def _find_layout(path: str, leading_rows: list[Row]) -> _Layout | None:
    for number, header in leading_rows:
        keys = [normalize_header(cell) for cell in header]
        columns = {
            role: _find_columns(f"(b?box|face)?({pattern})(px|pixels)?", keys)
            for role, pattern in _COLUMN_PATTERNS.items()
        }
        columns["path"] = next(filter(None, (_find_columns(p, keys) for p in HEADERS["path"])), [])
        # Beside corners, `width` and `height` usually describe the image.
        has_corners = bool(columns["right"] and columns["bottom"])
        roles = ["path", "x", "y", *(["right", "bottom"] if has_corners else ["width", "height"])]
        if not all(columns[role] for role in roles):
            continue
        for role in roles:
            if len(columns[role]) > 1:
                names = " and ".join(repr(header[index]) for index in columns[role])
                raise AgecliError(f"{path}, row {number}: the columns {names} both give the {role}")
        path_column, *box_columns = (columns[role][0] for role in roles)
        return _Layout(number, header, path_column, box_columns, has_corners)
    return None


def _find_columns(pattern: str, keys: list[str]) -> list[int]:
    return [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)]


def _parse_box(location: str, cells: list[str], layout: _Layout) -> list[float] | None:
    """Return `[x, y, width, height]`, or None for the empty cells of an image without a face."""
    if all(cells[column].lower() in MISSING_VALUES for column in layout.box_columns):
        return None
    values = []
    for column in layout.box_columns:
        name, text = layout.header[column], cells[column]
        if _AMBIGUOUS_NUMBER.fullmatch(text):
            raise AgecliError(
                f"{location}: the comma in {name} {text!r} may separate thousands or decimals; "
                "write it without a comma"
            )
        value = parse_number(text.removesuffix("px"))
        if value is None or abs(value) >= MAX_COORDINATE:
            raise AgecliError(f"{location}: {name} must be a number of pixels, got {text[:40]!r}")
        values.append(value)
    x, y, width, height = values
    if layout.has_corners:
        width, height = width - x, height - y
    if width < 0 or height < 0:  # real annotations contain empty boxes, which get a row
        raise AgecliError(
            f"{location}: a box cannot have a negative width or height, got {width:g} x {height:g}"
        )
    return [x, y, width, height]


def match_boxes(
    table: BoxTable, paths: Sequence[str], directories: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the boxes `(n, 4)` of each of `paths` that `table` names.

    The table's paths may be relative to it, to the current directory, or to one of `directories`.
    """
    names = list(table.boxes)
    matches = match_paths(names, paths, [os.path.dirname(table.path), ".", *directories])
    boxes, unmatched = defaultdict(list), []
    for name, indices in zip(names, matches, strict=True):
        if len(indices) > 1:
            raise AgecliError(
                f"{table.path}, row {table.row_numbers[name]}: {name} matches both "
                f"{paths[indices[0]]} and {paths[indices[1]]}; write more of its path"
            )
        if indices:
            boxes[paths[indices[0]]].append(table.boxes[name])
        else:
            unmatched.append(name)
    if not boxes:
        raise AgecliError(
            f"{table.path}: none of its paths, such as {names[0]}, is among the inputs"
        )
    if unmatched:
        count = format_count(len(unmatched), "path")
        logger.warning(
            f"{table.path}: skipped {count} not among the inputs, such as {unmatched[0]}"
        )
    return {path: np.concatenate(arrays) for path, arrays in boxes.items()}
