"""Reading of precomputed landmarks from a table or from `.pts` files."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from agecli.datasets import table_reader
from agecli.datasets.matching import match_paths
from agecli.datasets.parsing import parse_number
from agecli.datasets.scan import scan_source
from agecli.datasets.table_layout import find_role_columns, normalize_header
from agecli.datasets.table_reader import Row
from agecli.errors import AgecliError
from agecli.faces.geometry import (
    MIRRORED_ORDER,
    TEMPLATE,
    estimate_similarity_transform,
    transform_landmarks,
)

FGNET_LANDMARK_INDICES = [31, 36, 67, 48, 54]
MAX_RESIDUAL = 14  # mean distance from the template, in its pixels; the eyes are 44 apart
HEADERLESS_COLUMNS = list(range(11))


class LandmarkEntry(NamedTuple):
    """The landmarks `(k, 2)` of one image, or why they are invalid, and their location."""

    location: str
    name: str
    landmarks: np.ndarray | str


def read_landmarks(
    source: str, paths: Sequence[str], base_directories: Sequence[str], sheet: str | None = None
) -> list[np.ndarray | str]:
    """Read the five landmarks of each image.

    Parameters
    ----------
    source : str
        A table, a `.pts` file, or a directory of `.pts` files.
    paths : sequence of str
        The images.
    base_directories : sequence of str
        Directories that names in `source` may be relative to.
    sheet : str, optional
        The sheet, if `source` is a workbook.

    Returns
    -------
    list
        For each of `paths`, an array with shape `(5, 2)`, or the reason why there is none.
    """
    if os.path.isdir(source) or source.lower().endswith(".pts"):
        files = scan_source(source).landmark_files if os.path.isdir(source) else [source]
        entries = [
            LandmarkEntry(file, os.path.abspath(file)[: -len(".pts")], read_pts(file))
            for file in files
        ]
    else:
        entries = _read_table(source, sheet)
    results: dict[int, np.ndarray | str] = {}
    bases = [*base_directories, os.path.dirname(source)]
    matches = match_paths([entry.name for entry in entries], paths, bases)
    for (location, name, landmarks), indices in zip(entries, matches, strict=True):
        if len(indices) > 1:
            candidates = f"{paths[indices[0]]} or {paths[indices[1]]}"
            raise AgecliError(f"{location}: {name} could be {candidates}")
        if indices:
            result = landmarks if isinstance(landmarks, str) else _select_five_landmarks(landmarks)
            if isinstance(result, str):
                result = f"{location}: {result}"
            if indices[0] in results and not np.array_equal(results[indices[0]], result):
                result = f"{location}: disagrees with earlier landmarks for this image"
            results[indices[0]] = result
    if not results:
        example = f" (first name: {entries[0].name!r})" if entries else ""
        raise AgecliError(f"{source}: has landmarks for none of the images{example}")
    return [results.get(index, f"no landmarks in {source}") for index in range(len(paths))]


def read_pts(path: str | Path) -> np.ndarray:
    """Return the landmarks in a `.pts` file, with shape `(5, 2)` or `(68, 2)`."""
    match = re.search(rb"\{([^{}]*)\}", Path(path).read_bytes())
    try:
        landmarks = np.array(match[1].split() if match else [], float).reshape(-1, 2)
    except ValueError as error:
        raise AgecliError(f"{path}: its landmarks are not pairs of numbers") from error
    if len(landmarks) not in (5, 68):
        raise AgecliError(f"{path}: expected 5 or 68 landmarks in braces; got {len(landmarks)}")
    return landmarks


def _select_five_landmarks(landmarks: np.ndarray) -> np.ndarray | str:
    """Datasets order their landmarks differently: use the order that fits the template."""
    if len(landmarks) == 5:
        candidates = [landmarks, landmarks[MIRRORED_ORDER]]
    else:
        eyes = landmarks[36:42].mean(0), landmarks[42:48].mean(0)
        candidates = [
            landmarks[FGNET_LANDMARK_INDICES],
            np.array([*eyes, *landmarks[[30, 48, 54]]]),
        ]
    candidates = [c for c in candidates if np.isfinite(c).all() and 1 < np.ptp(c, 0).max() < 1e6]
    fitted = [
        transform_landmarks(c, estimate_similarity_transform(c, TEMPLATE)) for c in candidates
    ]
    residuals = [np.hypot(*(candidate - TEMPLATE).T).mean() for candidate in fitted]
    if candidates and min(residuals) < MAX_RESIDUAL:
        return candidates[np.argmin(residuals)]
    return "these landmarks do not have the shape of a face"


def _read_table(path: str, sheet: str | None) -> list[LandmarkEntry]:
    layout, rows = table_reader.read_rows(path, _recognize_layout, sheet=sheet)
    if layout is None:
        raise AgecliError(f"{path}: found no rows of a file name and x and y of five landmarks")
    header_row, columns = layout
    entries = []
    for row_number, cells in rows:
        if row_number <= header_row:
            continue
        name, *texts = (cells[index] if index < len(cells) else "" for index in columns)
        numbers, location = [parse_number(text) for text in texts], f"{path}, row {row_number}"
        if None not in numbers:
            entries.append(LandmarkEntry(location, name, np.array(numbers, float).reshape(5, 2)))
        elif next_columns := _find_columns(cells):  # a second header
            columns = next_columns
        else:
            cause = f"{texts[numbers.index(None)][:40]!r} is not a number"
            entries.append(LandmarkEntry(location, name, cause))
    return entries


def _recognize_layout(rows: list[Row]) -> tuple[int, list[int]] | None:
    """Return the number of the header row, and the columns as `_find_columns` does."""
    for (row_number, header), (_, next_row) in pairwise(rows):
        # CelebA's header has no cell above the file names.
        if columns := _find_columns([""] * (len(next_row) == len(header) + 1) + header):
            return row_number, columns
    has_row = any(
        len(cells) == 11 and None not in map(parse_number, cells[1:]) for _, cells in rows
    )
    return (0, HEADERLESS_COLUMNS) if has_row else None


def _find_columns(header: list[str]) -> list[int] | None:
    """Return the column indices of the file name, and then of x1, y1, x2, y2 and so on."""
    keys = [normalize_header(cell) for cell in header]
    x_columns, y_columns = (
        [
            index
            for index, key in enumerate(keys)
            if re.search(rf"^{axis}|{axis}\d?$", key) and key not in ("index", "sex", "year")
        ]
        for axis in "xy"
    )
    if not len(x_columns) == len(y_columns) == 5:
        return None
    if all(re.search(r"\d", keys[index]) for index in x_columns + y_columns):  # in any order
        x_columns.sort(key=keys.__getitem__)
        y_columns.sort(key=keys.__getitem__)
    name_column = next(iter(find_role_columns(header, {})["path"]), 0)
    return [name_column, *(i for pair in zip(x_columns, y_columns, strict=True) for i in pair)]
