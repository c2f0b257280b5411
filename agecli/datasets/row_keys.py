"""Columns that identify the rows of both a feature file and its label table."""

import os
from collections import Counter

from agecli.datasets.label_table import LabelTable
from agecli.datasets.parsing import parse_number
from agecli.datasets.subjects import normalize_subject_ids
from agecli.datasets.table_layout import is_image_name
from agecli.errors import AgecliError


def name_rows_by_shared_key(features: LabelTable, table: LabelTable) -> str | None:
    """Name the entries of both tables by a key that they share in a different order.

    A key is a column of unique values, most of which a column of the other table has too. Numbers
    count only under the same header, since unrelated counters share their values.

    Parameters
    ----------
    features : LabelTable
        The columns of the feature file that are not features. Modified in place.
    table : LabelTable
        Modified in place.

    Returns
    -------
    str or None
        The key's column in `table`; None if nothing contradicts matching in order.

    Raises
    ------
    AgecliError
        If there is no key, and a column of both has the same values in a different order.
    """
    cells = _get_columns(features)
    feature_columns, table_columns = map(_normalize_columns, (cells, _get_columns(table)))
    table_keys = _get_unique_columns(table_columns)
    for feature_column, feature_key in _get_unique_columns(feature_columns).items():
        values = feature_columns[feature_column]
        is_text = any(parse_number(value) is None for value in cells[feature_column])
        for column, table_key in table_keys.items():
            is_shared = 2 * len(feature_key & table_key) > min(len(feature_key), len(table_key))
            is_comparable = is_text or column == feature_column
            if is_shared and is_comparable and values != table_columns[column]:
                _set_names(features, values, table, table_columns[column])
                return column
    # An index is no key: either file may have been given a new one after a shuffle.
    feature_columns["the index"] = features.index_values
    table_columns["the index"] = table.index_values
    for column, values in feature_columns.items():
        table_values = table_columns.get(column, [])
        is_reordered = values != table_values and Counter(values) == Counter(table_values)
        if is_reordered and not column.startswith("fold"):  # new folds permute the old ones
            raise AgecliError(
                f"{features.path} and {table.path} have the values of {column} in a different "
                "order, so their rows cannot be matched in order; sort them alike, or give both a "
                "column of unique names and pass --path-column"
            )
    return None


def _get_columns(table: LabelTable) -> dict[str, list[str]]:
    """Return the columns without empty cells, by role or name."""
    labels = [entry.label for entry in table.entries]
    columns = {
        "path": [entry.name for entry in table.entries],
        "subject": [label.subject for label in labels],
    }
    for name in labels[0].extra_columns:
        columns[name] = [label.extra_columns.get(name, "") for label in labels]
    columns["age"] = [entry.age_text for entry in table.entries]
    return {name: values for name, values in columns.items() if all(values)}


def _normalize_columns(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    return {
        name: normalize_subject_ids(map(_remove_image_suffix, values)).tolist()
        for name, values in columns.items()
    }


def _remove_image_suffix(value: str) -> str:
    return os.path.splitext(value)[0] if is_image_name(value) else value


def _get_unique_columns(columns: dict[str, list[str]]) -> dict[str, set[str]]:
    value_sets = {name: set(values) for name, values in columns.items() if name != "age"}
    return {name: keys for name, keys in value_sets.items() if len(keys) == len(columns[name])}


def _set_names(
    features: LabelTable, feature_keys: list[str], table: LabelTable, table_keys: list[str]
) -> None:
    """Give entries with equal keys one name: an existing one if there is any, else the key."""
    pairs = [
        *zip(table.entries, table_keys, strict=True),
        *zip(features.entries, feature_keys, strict=True),
    ]
    names = {key: entry.name for entry, key in pairs if entry.name}
    for entry, key in pairs:
        entry.name = names.get(key, key)
