"""The sheets of an .xlsx workbook, with vertically merged cells filled."""

import contextlib
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from agecli.errors import AgecliError

_MERGED_RANGE = re.compile(rb"mergeCell ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


def iter_sheets(
    path: str, max_bytes: int, sheet_name: str | None, preferred_name: str | None
) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and rows of the requested sheet, or else of every visible one."""
    with _translate_errors(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise AgecliError(f"{path}: unpacks to over the limit of {max_bytes // 10**6:,} MB")
        content = io.BytesIO(Path(path).read_bytes())
        sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
    name = (sheet_name or preferred_name or "").strip().casefold()
    selected = [sheet for sheet in sheets if sheet.title.strip().casefold() == name]
    if sheet_name and not selected:
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise AgecliError(f"{path}: --sheet must be one of {titles}; got {sheet_name!r}")
    for sheet in selected or [sheet for sheet in sheets if sheet.sheet_state == "visible"]:
        yield sheet.title, _iter_cells(path, sheet)


def _iter_cells(path: str, sheet: Any) -> Iterator[list[str]]:
    with _translate_errors(path):
        sheet.reset_dimensions()  # some programs write wrong ones
        ranges_by_row = defaultdict(list)
        with sheet._get_source() as xml:  # openpyxl's streaming mode does not expose merged cells
            for reference in _MERGED_RANGE.findall(xml.read()):
                column, first_row, _, last_row = range_boundaries(reference.decode())
                ranges_by_row[first_row].append((column - 1, last_row))
        merged: dict[int, tuple[int, str]] = {}  # the last row and the text, by column index
        for row_number, values in enumerate(sheet.values, 1):
            cells = ["" if value is None else str(value) for value in values]
            for index, last_row in ranges_by_row.get(row_number, ()):
                merged[index] = last_row, cells[index] if index < len(cells) else ""
            merged = {index: span for index, span in merged.items() if span[0] >= row_number}
            if any(cells):
                for index, (_, text) in merged.items():
                    cells += [""] * (index + 1 - len(cells))
                    cells[index] = text
            yield cells


@contextlib.contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except AgecliError:
        raise
    except Exception as error:  # openpyxl raises whatever its ZIP and XML readers do
        raise AgecliError(f"{path}: not a readable .xlsx workbook; save it as one") from error
