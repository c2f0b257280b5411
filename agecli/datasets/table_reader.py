"""The cells of a delimited text file or an .xlsx workbook."""

import csv
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from agecli.errors import AgecliError
from agecli.limits import MAX_TABLE_BYTES, MAX_TABLE_COLUMNS, MAX_TABLE_ROWS

type Row = tuple[int, list[str]]  # the row number that a spreadsheet shows, and the cells

LEADING_ROW_COUNT = 30  # the header is among these
DELIMITERS = "\t;,| "
PADDING = " \t\r\n\xa0\u200b\u202f\ufeff\u3000\x1a"
_NUMERIC_CELL = re.compile(r'[\s"]*[+-]?\d[\d.,e+-]*[\s"]*', re.IGNORECASE)


def read_text(path: str, max_bytes: int = MAX_TABLE_BYTES) -> str:
    """Return the text of a file in UTF-8, Windows-1252, or UTF-16 with a byte order mark."""
    from ftfy import guess_bytes

    _check_file(path, max_bytes)
    message = f"{path}: not text in a supported encoding; save it as CSV UTF-8 or .xlsx"
    try:
        text, _ = guess_bytes(Path(path).read_bytes())
    except UnicodeDecodeError as error:
        raise AgecliError(message) from error
    if "\0" in text:
        raise AgecliError(message)
    return text.removeprefix("\ufeff")


def is_workbook(path: str | None) -> bool:
    """Return whether `path` is a ZIP archive, as every .xlsx file is."""
    return path is not None and Path(path).is_file() and zipfile.is_zipfile(path)


def read_rows[Layout](
    path: str,
    recognize: Callable[[list[Row]], Layout | None],
    max_columns: int = MAX_TABLE_COLUMNS,
    max_bytes: int = MAX_TABLE_BYTES,
    sheet: str | None = None,
    preferred_sheet: str | None = None,
) -> tuple[Layout | None, Iterator[Row]]:
    """Find the table in a file, and iterate over its non-empty rows.

    Parameters
    ----------
    path : str
    recognize : callable
        Receives the leading rows of each sheet, or of the text split at each common delimiter, and
        returns their layout, or None if they are not the expected kind of table.
    max_columns, max_bytes : int
    sheet : str, optional
        The sheet of a workbook. It is required if `recognize` accepts several.
    preferred_sheet : str, optional
        The default of `sheet`, if the workbook has a sheet of this name.

    Returns
    -------
    layout : object or None
    rows : iterator of (int, list of str)
        Every row, the leading ones included, with stripped cells and no trailing empty ones.
    """
    _check_file(path, max_bytes)
    candidates: Iterable[tuple[str | None, Iterable[list[str]]]]
    if is_workbook(path):
        from agecli.datasets.workbook import iter_sheets

        candidates = iter_sheets(path, max_bytes, sheet, preferred_sheet)
    else:
        text = read_text(path, max_bytes)
        if text.count("\n") > MAX_TABLE_ROWS:
            raise AgecliError(f"{path}: more rows than the limit of {MAX_TABLE_ROWS:,}")
        candidates = ((None, _split_text(path, text, delimiter)) for delimiter in DELIMITERS)
    tables, errors = {}, dict[str | None, AgecliError]()
    for sheet_name, cells in candidates:
        rows = _strip_rows(path, cells, max_columns)
        try:
            leading_rows = list(islice(rows, LEADING_ROW_COUNT))
            layout = recognize(leading_rows)
        except AgecliError as error:  # the delimiter may be wrong
            errors[sheet_name] = errors.get(sheet_name, error)
            continue
        if layout is not None:
            if sheet_name is None:
                return layout, chain(leading_rows, rows)
            tables[sheet_name] = layout, chain(leading_rows, rows)
    if len(sheet_names := [*tables, *errors]) > 1:
        raise AgecliError(
            f"{path}: the sheets {', '.join(map(repr, sheet_names))} each contain a table; "
            "choose one with --sheet NAME"
        )
    if errors:
        raise next(iter(errors.values()))
    return next(iter(tables.values()), (None, iter([])))


def _check_file(path: str, max_bytes: int) -> None:
    if not Path(path).is_file():
        raise AgecliError(f"{path}: no such file")
    if Path(path).stat().st_size > max_bytes:
        raise AgecliError(f"{path}: larger than the limit of {max_bytes // 10**6:,} MB")


def _split_text(path: str, text: str, delimiter: str) -> Iterator[list[str]]:
    """Parse CSV, and reject an unclosed quotation mark, which merges the following rows."""
    lines = chain(io.StringIO(text, newline=""), ["\n"] * 2)  # rows for the last one to merge
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    row_number = line_number = 0
    try:
        for row_number, cells in enumerate(reader, 1):  # noqa: B007
            if reader.line_num > line_number + 1 and _contains_rows(cells, delimiter):
                row_number -= 1
                break
            line_number = reader.line_num
            yield cells
        else:
            return
    except csv.Error:  # the field size limit
        pass
    raise AgecliError(f"{path}, row {row_number + 1}: a quotation mark is never closed")


def _contains_rows(cells: list[str], delimiter: str) -> bool:
    """Return whether a later line of a multi-line cell has the fields of a row, not free text."""
    for index, cell in enumerate(cells):
        _, *lines = cell.splitlines() or [""]
        if lines and cell.endswith(("\n", "\r")) and index == len(cells) - 1:
            return True
        for line in lines:
            fields = line.split(delimiter)
            if line is lines[-1]:
                fields += cells[index + 1 :]
            has_number = any(map(_NUMERIC_CELL.fullmatch, fields))
            if delimiter in line and len(fields) >= len(cells) - 1 and has_number:
                return True
    return False


def _strip_rows(path: str, rows: Iterable[list[str]], max_columns: int) -> Iterator[Row]:
    for row_number, row in enumerate(rows, 1):
        cells = [cell.strip(PADDING) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and row_number > MAX_TABLE_ROWS:
            raise AgecliError(f"{path}: more rows than the limit of {MAX_TABLE_ROWS:,}")
        if len(cells) > max_columns:
            raise AgecliError(
                f"{path}, row {row_number}: over the limit of {max_columns:,} columns"
            )
        if cells:
            yield row_number, cells
