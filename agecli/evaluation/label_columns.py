"""Label columns as categories, for `--by` and `--folds column:NAME`."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from agecli.datasets.records import Records
from agecli.datasets.table_layout import normalize_header
from agecli.errors import AgecliError
from agecli.limits import AGE_BANDS

AGE_COLUMN = "age"
MAX_CATEGORY_COUNT = 30
EMPTY_CATEGORY, POOLED_CATEGORY = "(none)", "(rarer values)"


def get_age_band_names(ages: np.ndarray) -> np.ndarray:
    """Return the name of the band of each of `ages` `(n,)`."""
    return np.array(list(AGE_BANDS))[np.searchsorted(list(AGE_BANDS.values()), ages)]


def get_label_columns(records: Records) -> dict[str, np.ndarray]:
    """Return the text columns `(row_count,)` that have any value, by name."""
    columns = {"subject": records.subject, "split": records.split} | records.labels
    return {name: values for name, values in columns.items() if any(values)}


def get_label_column(records: Records, name: str, option: str) -> np.ndarray:
    """Return the column `name`, ignoring case and punctuation; an error names `option`."""
    columns = get_label_columns(records)
    for key in sorted(columns, key=lambda key: key != name):
        if normalize_header(key) == normalize_header(name):
            return columns[key]
    raise AgecliError(f"{option}: no such label column (there are: {', '.join(columns) or 'none'})")


def categorize_rows(
    records: Records, rows: np.ndarray, column: str
) -> tuple[list[str], np.ndarray]:
    """Return the category names of `column`, and each of `rows`' index into them.

    `age` gives the age bands. Values beyond the `MAX_CATEGORY_COUNT` most frequent are pooled.
    """
    if column.casefold() == AGE_COLUMN and not np.isnan(records.age[rows]).any():
        values = get_age_band_names(records.age[rows]).tolist()
    else:
        texts = get_label_column(records, column, f"--by {column}")[rows]
        values = [text or EMPTY_CATEGORY for text in texts]
    counts = Counter(values)
    frequent = sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORY_COUNT]
    names = sort_naturally(frequent)
    indices = {name: index for index, name in enumerate(names)}
    categories = np.array([indices.get(value, len(names)) for value in values])
    return names + [POOLED_CATEGORY] * (len(counts) > len(names)), categories


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Return `names` sorted with runs of digits compared as numbers."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name))
