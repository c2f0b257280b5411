"""Subject IDs: their canonical form, and columns that may contain them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from agecli.datasets.records import Records

MIN_SUBJECT_COUNT = 8  # a column with fewer distinct values is a category, such as gender
_IDENTIFIER_NAME = re.compile(r".*(id|name|no|nr|num|number|code|identifier|key)")
_INTEGER = re.compile(r"0*(\d+?)(?:[.,]0+)?")


def normalize_subject_ids(subjects: Iterable[str]) -> np.ndarray:
    """Return subject IDs in the form in which they are compared.

    Letter case, Unicode form, repeated spaces and a spreadsheet's number format (`007`, `7`,
    `7.0`) do not distinguish subjects.

    Parameters
    ----------
    subjects : iterable of str

    Returns
    -------
    ndarray of str, shape (n,)
        Empty where the subject is unknown.
    """
    subjects = list(subjects)
    canonical_ids = {}
    for subject in set(subjects):
        text = " ".join(unicodedata.normalize("NFKC", subject).casefold().split())
        canonical_ids[subject] = match[1] if (match := _INTEGER.fullmatch(text)) else text
    return np.array([canonical_ids[subject] for subject in subjects], dtype=object)


def is_subject_candidate(column_name: str, values: Sequence[str] | np.ndarray) -> bool:
    """Return whether a column is named like an identifier, and its values repeat like subjects."""
    if not _IDENTIFIER_NAME.fullmatch(re.sub(r"[\W_]", "", column_name.casefold())):
        return False
    known_values = [value for value in values if value]
    return MIN_SUBJECT_COUNT <= len(set(normalize_subject_ids(known_values))) < len(known_values)


def list_label_warnings(records: Records) -> list[str]:
    """Return the limitations of the labels that a score must be reported with."""
    is_labeled, warnings = records.is_labeled, []
    labeled_count = int(is_labeled.sum())
    unknown_count = int((records.subject[is_labeled] == "").sum())
    if unknown_count == labeled_count:
        candidates = [
            name for name, values in records.labels.items() if is_subject_candidate(name, values)
        ]
        warnings.append(
            "No subject IDs: if a subject has several images, the score is optimistic"
            + (f"; if {candidates[0]!r} is the subject, use --subject-column" if candidates else "")
        )
    elif unknown_count:
        warnings.append(
            f"{unknown_count:,} of {labeled_count:,} labeled rows have no subject ID: "
            "if they share subjects with other rows, the score is optimistic"
        )
    if 0 < (unused_count := int((records.split[is_labeled] == "").sum())) < labeled_count:
        warnings.append(f"{unused_count:,} of {labeled_count:,} labeled rows have no split")
    return warnings
