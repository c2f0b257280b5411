"""Reading of label tables."""

import re
from dataclasses import dataclass, field

from agecli.datasets import table_reader
from agecli.datasets.parsing import DITTO_MARKS, MISSING_VALUES, parse_label, parse_number
from agecli.datasets.records import Label
from agecli.datasets.subjects import normalize_subject_ids
from agecli.datasets.table_layout import (
    GENERIC_NAME,
    Layout,
    is_image_name,
    normalize_header,
    recognize_header,
    recognize_headerless,
)
from agecli.datasets.table_reader import Row
from agecli.errors import AgecliError

SECOND_HEADER_ERROR = (
    "looks like a second header, with unknown column names; put all rows under one header"
)


@dataclass(slots=True)
class Entry:
    """One row of a label table. `error` says why its age is unknown."""

    row: int
    name: str
    label: Label
    error: str | None
    age_text: str = ""
    has_empty_subject: bool = False


@dataclass
class LabelTable:
    """The rows of a label table, and a `description` of how its columns were read.

    `index_values` has the cells of an unnamed first column, as pandas writes one.
    """

    path: str
    description: str
    entries: list[Entry]
    index_values: list[str] = field(default_factory=list)

    def format_error(self, entry: Entry, cause: str) -> str:
        """Return `cause`, prefixed with the location of `entry`."""
        return f"{self.path}, row {entry.row}{f' ({entry.name})' if entry.name else ''}: {cause}"


def create_entry(row_number: int, fields: dict[str, str]) -> Entry:
    """Parse one row from its cells, keyed by role or column name."""
    name = fields.pop("path", "")
    label, error = parse_label(fields)
    has_empty_subject = fields.get("subject") == "" or fields.get("subject") in DITTO_MARKS
    error = error if "age" in fields else None
    return Entry(row_number, name, label, error, fields.get("age", ""), has_empty_subject)


def read_label_table(
    path: str,
    overrides: dict[str, str],
    by_position: bool = False,
    *,
    requires_age: bool = True,
    sheet: str | None = None,
    preferred_sheet: str | None = None,
) -> LabelTable:
    """Read a table with one row for each image.

    Parameters
    ----------
    path : str
        Delimited text, or an .xlsx workbook.
    overrides : dict of str to str
        For each of the roles path, age, std, subject and split: a header, a column number from 1
        if the table has no header, or "none".
    by_position : bool
        Whether the table may lack a path column.
    requires_age : bool
        Whether it must have an age column.
    sheet, preferred_sheet : str, optional
        See `table_reader.read_rows`.
    """
    required_roles = {"path", "age"} - ({"path"} if by_position else set())
    required_roles -= set() if requires_age else {"age"}

    def recognize(rows: list[Row]) -> Layout | None:
        return recognize_header(path, overrides, required_roles, rows) or recognize_headerless(
            path, overrides, by_position, rows
        )

    layout, rows = table_reader.read_rows(
        path, recognize, sheet=sheet, preferred_sheet=preferred_sheet
    )
    if layout is None:
        expected = " and ".join(repr(name) for name in overrides.values())
        raise AgecliError(
            f"{path}: found no header with {expected or 'a column of ages'}"
            f"{'' if by_position else ' and a column of files'}; name them age and path, "
            "or use --age-column and --path-column"
        )
    table = LabelTable(path, layout.description, [])
    unknown_header_row, roles = None, required_roles or {"age"}
    for row_number, cells in rows:
        if row_number <= layout.header_row or cells == layout.header:
            continue
        if _is_comment(cells):
            if len(cells) > 1 and cells[0] != "#":  # perhaps a header, as in `#path,age`
                layout = recognize_header(path, overrides, roles, [(row_number, cells)]) or layout
            continue
        entry = create_entry(
            row_number,
            {name: cells[i] if i < len(cells) else "" for name, i in layout.columns.items()},
        )
        if entry.error and _is_all_text(cells):
            # Concatenated tables repeat the header, perhaps with the columns in another order.
            if next_layout := recognize_header(path, overrides, roles, [(row_number, cells)]):
                layout = next_layout
                continue
            if len(cells) > 1 and table.entries and is_image_name(table.entries[0].name):
                unknown_header_row = row_number
        elif entry.error and entry.name and entry.name in layout.header:
            unknown_header_row = row_number
        elif unknown_header_row and not entry.error:
            raise AgecliError(f"{path}, row {unknown_header_row}: {SECOND_HEADER_ERROR}")
        if len(cells) > len(layout.header):
            raise AgecliError(
                f"{path}, row {row_number}: {len(cells)} cells under {len(layout.header)} columns; "
                "put quotes around a decimal comma, or around a name that contains the delimiter"
            )
        table.entries.append(entry)
        if any(layout.header) and not layout.header[0]:
            table.index_values.append(cells[0])
    if not table.entries:
        raise AgecliError(f"{path}: no rows under the header")
    if "subject" not in layout.columns.keys() | overrides.keys():
        _read_generic_subjects(table, layout, may_use_path=by_position and "path" not in overrides)
    return table


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and not is_image_name(cells[0])


def _is_all_text(cells: list[str]) -> bool:
    values = [cell for cell in cells if cell.lower() not in MISSING_VALUES]
    return not any(is_image_name(cell) or parse_number(cell) is not None for cell in values)


def _read_generic_subjects(table: LabelTable, layout: Layout, may_use_path: bool) -> None:
    """Take subjects from a column called `name` or `id` whose values repeat across images."""
    row_count = len({entry.name or entry.row for entry in table.entries})
    for column, index in sorted(layout.columns.items(), key=lambda item: item[0] == "path"):
        key = normalize_header(layout.header[index])
        if column == "path" and may_use_path and re.fullmatch(GENERIC_NAME, key):
            values, row_count = [entry.name for entry in table.entries], len(table.entries)
        elif column != "path" and key in ("name", "fullname", "id"):
            values = [entry.label.extra_columns.get(column, "") for entry in table.entries]
        else:
            continue
        distinct_count = len(set(normalize_subject_ids(values)))
        if 1 < distinct_count < row_count and not any(map(is_image_name, values)):
            for entry, value in zip(table.entries, values, strict=True):
                entry.label.subject = "" if value.lower() in MISSING_VALUES else value
                entry.has_empty_subject = not value
                entry.name = "" if column == "path" else entry.name
            table.description += f", with subjects from {layout.header[index]!r}"
            return
