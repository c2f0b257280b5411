"""Validation of the subjects and splits that were assigned to a dataset."""

import math
from collections.abc import Sequence

from agecli.datasets.label_assignment import LabelAssignment
from agecli.datasets.subjects import is_subject_candidate
from agecli.errors import AgecliError


def check_assignment(
    assignment: LabelAssignment, names: Sequence[str], overrides: dict[str, str]
) -> None:
    """Raise an error for labels that would silently leak subjects across folds or drop rows.

    Parameters
    ----------
    assignment : LabelAssignment
    names : sequence of str
        The name of each image, for messages.
    overrides : dict of str to str
        The --ROLE-column options.
    """
    labels, sources = assignment.labels, assignment.sources
    rows = [index for index, label in enumerate(labels) if not math.isnan(label.age)]

    def format_error(invalid_rows: list[int], cause: str) -> str:
        cause = f"{len(invalid_rows):,} of {len(rows):,} labeled rows, this one first, {cause}"
        if source := sources.get(invalid_rows[0]):
            return source[0].format_error(source[1], cause)
        return f"{names[invalid_rows[0]]}: {cause}"

    if 0 < len(without_split := [i for i in rows if not labels[i].split]) < len(rows):
        cause = (
            "have an empty split; fill it in (a name such as `unused` excludes a row), "
            "or ignore the column with --split-column none"
        )
        raise AgecliError(format_error(without_split, cause))
    without_subject = [index for index in rows if not labels[index].subject]
    if len(without_subject) < len(rows):
        if empty := [
            i for i in without_subject if i in sources and sources[i][1].has_empty_subject
        ]:
            cause = (
                "have an empty subject; repeat the ID in every row, write NA where it is unknown, "
                "or ignore the column with --subject-column none"
            )
            raise AgecliError(format_error(empty, cause))
    elif sources and "subject" not in overrides:
        table = next(iter(sources.values()))[0]
        for column in dict.fromkeys(name for i in rows for name in labels[i].extra_columns):
            if is_subject_candidate(
                column, [labels[i].extra_columns.get(column, "") for i in rows]
            ):
                raise AgecliError(
                    f"{table.path}: the values of column {column!r} repeat like subject IDs; "
                    f"confirm with --subject-column {column!r}, or use --subject-column none"
                )
