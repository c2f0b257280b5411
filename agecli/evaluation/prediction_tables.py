"""Ages that another system predicted, read from a table and matched to rows by path."""

import math
from collections import defaultdict

import numpy as np

from agecli.datasets.label_table import LabelTable, read_label_table
from agecli.datasets.matching import match_paths
from agecli.datasets.parsing import MISSING_VALUES, parse_number
from agecli.datasets.records import InputErrors, Records
from agecli.errors import AgecliError
from agecli.limits import MAX_AGE
from agecli.runtime.messages import format_count


def read_predicted_ages(
    path: str, age_column: str | None, records: Records, input_errors: InputErrors
) -> tuple[np.ndarray, list[str]]:
    """Return the predicted age of each row, `(row_count,)` with NaN if missing, and messages.

    Parameters
    ----------
    path : str
        A table in any format that labels may have.
    age_column : str or None
        The header of the predictions, if it is not `age`.
    records, input_errors : Records, InputErrors
        The test data. Predictions for its skipped images are ignored.

    Raises
    ------
    AgecliError
        If a prediction is ambiguous or no number, none matches, or they are the labels.
    """
    table = _read_table(path, age_column)
    paths = [*records.path, *input_errors.skipped.path]
    rows_by_path = defaultdict(list)
    for row, row_path in enumerate(paths):
        rows_by_path[row_path].append(row)
    names = [entry.name for entry in table.entries]
    matches = match_paths(names, paths, [])
    ages, unmatched_names = np.full(len(paths), np.nan), []
    for entry, candidates in zip(table.entries, matches, strict=True):
        if not (rows := rows_by_path.get(entry.name, candidates)):
            unmatched_names.append(entry.name)
            continue
        if len(rows) > 1:
            cause = f"matches both {paths[rows[0]]} and {paths[rows[1]]}; include its directory"
            raise AgecliError(table.format_error(entry, cause))
        age_text = entry.age_text
        if age_text.lower() in MISSING_VALUES:
            continue
        # A prediction outside the range of labels, such as -0.4, is scored like any other.
        age = parse_number(age_text) if math.isnan(entry.label.age) else entry.label.age
        if age is None or not -MAX_AGE <= age <= 2 * MAX_AGE:
            cause = f"the age must be a number from {-MAX_AGE} to {2 * MAX_AGE}, or empty"
            raise AgecliError(table.format_error(entry, f"{cause}, got {age_text[:40]!r}"))
        if not math.isnan(previous_age := ages[rows[0]]) and previous_age != age:
            cause = f"two ages for one image, {previous_age:g} and {age:g}; keep one face per image"
            raise AgecliError(table.format_error(entry, cause))
        ages[rows[0]] = age

    ages = ages[: len(records)]
    errors = np.abs(ages - records.age)
    if np.isnan(errors).all():
        raise AgecliError(
            f"{path}: no row gives an age for a labeled image; it has names such as {names[0]!r}, "
            f"and the work directory such as {paths[0]!r}"
        )
    if np.nanmax(errors) < 1e-3 and np.count_nonzero(~np.isnan(errors)) > 5:
        raise AgecliError(
            f"{path}: every age equals the label, so this column holds no predictions; "
            "name the right one with --predictions-column"
        )
    if not unmatched_names:
        return ages, []
    count = format_count(len(unmatched_names), "row")
    return ages, [f"Ignored {count} of {path} without an image, such as {unmatched_names[0]!r}"]


def _read_table(path: str, age_column: str | None) -> LabelTable:
    columns = dict.fromkeys(("std", "subject", "split"), "none")
    try:
        return read_label_table(path, columns | ({"age": age_column} if age_column else {}))
    except AgecliError as error:
        if "-column" not in str(error):  # otherwise it recommends options that only `align` has
            raise
        raise AgecliError(
            f"{path}: requires one column named path and one named {age_column or 'age'}; "
            "--predictions-column selects another column of ages"
        ) from error
