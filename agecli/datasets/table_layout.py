"""Recognition of a label table's header, and of the role of each column."""

import os
import re
import statistics
import unicodedata
from dataclasses import dataclass

from agecli.datasets.parsing import MISSING_VALUES, parse_number
from agecli.datasets.scan import IMAGE_SUFFIXES
from agecli.datasets.table_reader import Row
from agecli.errors import AgecliError

NO_COLUMN = "none"  # the value of a --ROLE-column option that turns the role off
BINARY_CODES = ({0, 1}, {1, 2})  # a column of these is a class, not an age
MAX_UNNAMED_STD = 20  # years; the largest standard deviation in ChaLearn's sets is about 14

_IMAGE = "(image|img|photo|picture|pic|face)"
_ID = "(id|name|no|nr|num|number|code)?"
GENERIC_NAME = f"name|{_IMAGE}?id"  # names the file, or else perhaps the subject
# Patterns of normalized headers. Within a role, an earlier pattern takes precedence.
HEADERS = {
    "path": (
        f"(full|rel|relative)?(file|{_IMAGE})?paths?",
        f"{_IMAGE}?file(name)?s?|fnames?|{_IMAGE}names?",
        "(image|img|photo|picture|pic)s?",
        GENERIC_NAME,
    ),
    "age": (
        "age|apparentageavg",
        "ages|age(in)?(years?|yrs?|y)|(real|true|actual|apparent|mean)age|age(mean|avg|label)",
        "mean|years(old)?",
    ),
    "std": ("(apparent)?(age)?(std|stdv|stdev|stddev|sd|sigma|(standard)?deviation)",),
    "subject": (
        "(subject|person|participant|patient|individual)(id|name)?|identity|idnum",
        f"(subject|subj|person|participant|patient|individual|identity){_ID}s?",
        f"(user|celeb|celebrity|actor|speaker|student|employee|member|customer){_ID}|pid|sid",
    ),
    "split": ("split", "set|subset|partition"),
}
DATASET_HEADERS = {
    "idnum": "MORPH's table",
    "apparentageavg": "APPA-REAL's table",
    "stdv": "ChaLearn 2016",
}


@dataclass
class Layout:
    """The structure of a label table.

    Attributes
    ----------
    description : str
        For the user: the kind of table, and the column of each role.
    header_row : int
        The number of the last row before the data; 0 if there is none.
    header : list of str
    columns : dict of str to int
        The index of each role's column, and then of each other column under its own name.
    """

    description: str
    header_row: int
    header: list[str]
    columns: dict[str, int]


def normalize_header(header: str) -> str:
    """Return `header` in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def get_column_name(header: str) -> str:
    """Return the key of a column in `Records.labels`, which is also an HDF5 dataset name."""
    return header.casefold().replace("/", "_").replace(".", "_")


def is_image_name(cell: str) -> bool:
    """Return whether `cell` ends in the extension of an image format."""
    return os.path.splitext(cell)[1].lower() in IMAGE_SUFFIXES


def find_role_columns(header: list[str], overrides: dict[str, str]) -> dict[str, list[int]]:
    """Return the best candidates' indices for each role; `overrides` maps roles to headers."""
    keys = [normalize_header(cell) for cell in header]
    candidates = {}
    for role, name in overrides.items():
        exact = [index for index, cell in enumerate(header) if cell == name]
        key = normalize_header(name)
        candidates[role] = exact or [i for i, other in enumerate(keys) if key and other == key]
    reserved = {index for indices in candidates.values() for index in indices}
    for role in HEADERS.keys() - overrides.keys():
        matches = (
            [i for i, key in enumerate(keys) if i not in reserved and re.fullmatch(pattern, key)]
            for pattern in HEADERS[role]
        )
        candidates[role] = next(filter(None, matches), [])
    return {role: candidates[role] for role in HEADERS}


def select_role_columns(
    location: str, header: list[str], candidates: dict[str, list[int]]
) -> dict[str, int]:
    """Return the one column of each role that has any, or raise an error about `location`."""
    for role, indices in candidates.items():
        if len(indices) > 1:
            names = " and ".join(repr(header[index]) for index in indices)
            raise AgecliError(
                f"{location}: {names} could each be the {role}; "
                f"rename one, or choose with --{role}-column"
            )
    return {role: indices[0] for role, indices in candidates.items() if indices}


def recognize_header(
    path: str, overrides: dict[str, str], required_roles: set[str], rows: list[Row]
) -> Layout | None:
    """Return the layout of the row that names the most roles, `required_roles` among them."""
    required_roles = required_roles | {r for r, name in overrides.items() if name != NO_COLUMN}
    matches = []
    for row_number, header in rows:
        candidates = find_role_columns(header, overrides)
        is_unsplit = len(header) == 1 and re.search("[,;\t|]", header[0])
        if all(candidates[role] for role in required_roles) and not is_unsplit:
            matches.append((row_number, header, candidates))
    if not matches:
        return None
    row_number, header, candidates = max(matches, key=lambda m: sum(map(bool, m[2].values())))
    columns = select_role_columns(f"{path}, row {row_number}", header, candidates)
    roles = ", ".join(f"{role} from {header[index]!r}" for role, index in columns.items())
    keys = map(normalize_header, header)
    table_type = next((DATASET_HEADERS[key] for key in keys if key in DATASET_HEADERS), "a table")
    role_indices = set(columns.values())
    for index, name in enumerate(map(get_column_name, header)):
        if name and index not in role_indices:
            columns[f"{name}_{index + 1}" if name in columns or name in HEADERS else name] = index
    return Layout(f"{table_type} ({roles})" if roles else table_type, row_number, header, columns)


def recognize_headerless(
    path: str, overrides: dict[str, str], by_position: bool, rows: list[Row]
) -> Layout | None:
    """Recognize columns that `overrides` gives by number, `file;mean;std`, `file;age`, or ages."""
    overrides = {role: name for role, name in overrides.items() if name != NO_COLUMN}
    if not all(name.isdecimal() and int(name) for name in overrides.values()):
        return None
    is_list = all(len(cells) == 1 and parse_number(cells[0]) is not None for _, cells in rows)
    if by_position and rows and is_list and not any("," in cells[0] for _, cells in rows):
        return Layout("a list of ages", 0, ["age"], {"age": 0})
    start = next((index for index, (_, cells) in enumerate(rows) if len(cells) > 1), None)
    if start is None:
        return None
    data = [cells for _, cells in rows[start:]]
    is_numeric = all(parse_number(cell) is not None for cell in data[0][1:])
    path_index = next((i for i, cell in enumerate(data[0]) if is_image_name(cell)), None)
    if any(re.search("[;\t]", cell) for cell in data[0]) or not (
        is_numeric or path_index is not None or overrides
    ):
        return None  # the wrong delimiter, or an unknown header
    if not any(parse_number(cell) is not None for cells in data for cell in cells):
        return None
    column_count = max(map(len, data))
    columns = {role: int(number) - 1 for role, number in overrides.items()}
    if "path" not in columns and (path_index is not None or not (by_position and overrides)):
        columns["path"] = path_index or 0
    if "age" not in columns:
        if columns.get("path") != 0 or not _is_age_and_std(data):
            raise AgecliError(
                f"{path}: no header, and the age could be in any of {column_count} columns; add a "
                "header such as `path,age`, or give the column's number with --age-column"
            )
        columns["age"] = 1
        if column_count == 3 and 2 not in columns.values():
            columns["std"] = 2
    if max(columns.values()) >= column_count:
        return None
    roles = ", ".join(f"{role} from column {index + 1}" for role, index in columns.items())
    table_type = "ChaLearn 2015" if "std" in columns and not overrides else "a table"
    header_row = rows[start][0] - 1
    return Layout(f"{table_type} (no header: {roles})", header_row, [""] * column_count, columns)


def _is_age_and_std(rows: list[list[str]]) -> bool:
    """Return whether the columns after the first are an age, and optionally its std."""
    column_count = max(map(len, rows))
    second, third = (
        [parse_number(row[i]) for row in rows if row[i:] and row[i].lower() not in MISSING_VALUES]
        for i in (1, 2)
    )
    ages, stds = ([value for value in column if value is not None] for column in (second, third))
    if column_count > 3 or not ages or (len(ages) > 3 and set(ages) in BINARY_CODES):
        return False
    if column_count == 2:
        return True
    # Varying integers are more likely to be a class, a subject or the age itself.
    is_measured = len(set(stds)) == 1 or not all(std.is_integer() for std in stds)
    is_small = stds and max(stds) <= MAX_UNNAMED_STD and statistics.median(stds) < max(ages)
    return bool(is_measured and is_small)
