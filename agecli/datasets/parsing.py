"""Parsing of numbers and labels from text. An ambiguous value is an error, never a guess."""

import math
import re
import unicodedata

from agecli.datasets.records import Label
from agecli.limits import MAX_AGE

MISSING_VALUES = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown", "?"}
MISSING_VALUES |= {"-", "–", "—"}
DITTO_MARKS = {'"', "''", "〃", "”", "ditto"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
# Thousands separators that cannot be a decimal mark: spaces, or followed by the other mark.
_GROUPED_NUMBER = re.compile(
    r"[+-]?\d{1,3}(?:(?:([ '’])\d{3})+(?:[.,]\d+)?|(?:(,)\d{3})+\.\d+|(?:(\.)\d{3})+,\d+)"
)
_RANGE = re.compile(r"\d\s*(-|–|—|~|to|\.\.|,\s)\s*\d|\d\s*\+$|^[<>≤≥]")
_YEARS_SUFFIX = re.compile(r"\s*(years?( old)?|yrs?|y)\.?$")


def parse_number(text: str) -> float | None:
    """Return the value of a number with a decimal point or comma, or None for any other text."""
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-").removeprefix("'")
    if not _NUMBER.fullmatch(text):
        if not (match := _GROUPED_NUMBER.fullmatch(text)):
            return None
        text = text.replace(match[1] or match[2] or match[3], "")
    return float(text.replace(",", "."))


def normalize_split_name(text: str) -> str:
    """Return the name of a split in the form in which it is compared."""
    name = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
    return "train" if name == "training" else name


def parse_label(fields: dict[str, str]) -> tuple[Label, str | None]:
    """Parse the fields `age`, `std`, `subject` and `split`; others become extra columns.

    Returns
    -------
    label : Label
    error : str or None
        Why the age or its standard deviation is unknown.
    """
    extra_columns = dict(fields)
    age_text, std_text = extra_columns.pop("age", ""), extra_columns.pop("std", "")
    subject, split = extra_columns.pop("subject", ""), extra_columns.pop("split", "")
    if subject.lower() in MISSING_VALUES or subject in DITTO_MARKS:
        subject = ""
    split = "" if split in DITTO_MARKS else normalize_split_name(split)
    label = Label(subject=subject, split=split, extra_columns=extra_columns)
    if age_text.lower() in MISSING_VALUES:
        return label, "the age is missing"
    age = parse_number(_YEARS_SUFFIX.sub("", age_text.lower()))
    if age is None:
        cause = "a range" if _RANGE.search(age_text) else "not a number"
        return label, f"the age {age_text[:40]!r} is {cause}"
    if not 0 <= age <= MAX_AGE:
        return label, f"the age {age_text} is {'negative' if age < 0 else f'over {MAX_AGE}'}"
    label.age = age
    if std_text.lower() not in MISSING_VALUES:
        std = parse_number(std_text)
        if std is None or not 0 <= std <= MAX_AGE:
            return label, f"the std {std_text[:40]!r} is not a number from 0 to {MAX_AGE}"
        label.std = std
    return label, None


def is_same_number(first: float, second: float) -> bool:
    """Return whether two numbers are equal, or both NaN."""
    return first == second or (math.isnan(first) and math.isnan(second))
