"""Tables of errors in the data itself."""

from collections import defaultdict

import numpy as np

from agecli.datasets.records import InputErrors, Records
from agecli.reporting.provenance import strip_directories
from agecli.reporting.tables import Table


def tabulate_conflicting_duplicates(records: Records) -> Table:
    """Return the sets of identical files that have different ages."""
    rows_by_hash = defaultdict(list)
    for row in np.flatnonzero(records.is_labeled):
        rows_by_hash[records.hash[row]].append(row)
    conflicts = [
        [", ".join(records.path[rows]), ", ".join(f"{age:g}" for age in records.age[rows])]
        for rows in rows_by_hash.values()
        if len(rows) > 1 and np.ptp(records.age[rows]) > 0
    ]
    return Table(["Identical files", "Ages"], conflicts)


def tabulate_input_errors(records: Records, input_errors: InputErrors) -> dict[str, Table]:
    """Return the report's tables of skipped images and label errors, by title."""
    skipped = zip(input_errors.skipped.path, input_errors.reasons, strict=True)
    tables = {
        "Skipped images": Table(["Image", "Reason"], list(map(list, skipped))),
        "Identical files with different ages": tabulate_conflicting_duplicates(records),
        "Invalid labels": Table(["Label"], [[error] for error in input_errors.label_errors]),
    }
    for table in tables.values():
        table.rows = [list(map(strip_directories, row)) for row in table.rows]
    return tables
