"""Labels in the names of files and directories."""

import os
import re

from agecli.errors import AgecliError

_EXTENSION = r"\.\w+$"
# Each pattern is strict, so that a name that only resembles a convention yields no age.
CONVENTIONS = {
    "FG-NET": r"/(?P<subject>\d{3})A(?P<age>\d\d)[ab]?" + _EXTENSION,
    "UTKFace": r"/(?P<age>\d{1,3})_(?:(?P<gender>[013])?_(?P<ethnicity>[0-4])|\d)_\d{14,19}(?!\d)"
    + r"[^/]*$",
    "MORPH": r"/(?P<subject>\d{5,6})_\d\d?(?P<gender>[MF])(?P<age>\d\d)" + _EXTENSION,
    "AgeDB": r"/\d{1,5}_(?P<subject>[^\W\d_][^/_]*)_(?P<age>\d{1,3})_(?P<gender>[mf])" + _EXTENSION,
    "AFAD": r"/(?P<age>\d\d)/(?P<gender>11[12])/(?P<subject>\d+)-\d+" + _EXTENSION,
}
# The meaning of each dataset's codes, as its authors define them.
CODE_NAMES = {
    "UTKFace": {
        "gender": {"0": "male", "1": "female"},
        "ethnicity": {"0": "White", "1": "Black", "2": "Asian", "3": "Indian", "4": "Others"},
    },
    "AFAD": {"gender": {"111": "male", "112": "female"}},
}
_PATTERNS = {name: re.compile(pattern, re.IGNORECASE) for name, pattern in CONVENTIONS.items()}
_NUMBERED_DIRECTORY = re.compile(r"(?:^|/)(?P<age>\d+(?:[.,]\d+)?|\d+\s*(?:-\s*\d+|\+))/")

type FilenameMatch = tuple[str, dict[str, str]]  # a description of the rule, and the fields


def parse_dataset_filename(path: str) -> FilenameMatch | None:
    """Match `path` against the naming conventions of public datasets."""
    suffix = "/" + "/".join(os.path.abspath(path).split(os.sep)[-3:])
    for dataset, pattern in _PATTERNS.items():
        if match := pattern.search(suffix):
            fields = _get_fields(match)
            for column, names in CODE_NAMES.get(dataset, {}).items():
                if column in fields:
                    fields[column] = names.get(fields[column], fields[column])
            return f"{dataset} names", fields
    return None


def parse_directory_age(relative_path: str) -> FilenameMatch | None:
    """Read the age from the outermost numbered directory, so that `2021/05/` is not age 5."""
    match = _NUMBERED_DIRECTORY.search(relative_path)
    return ("a directory for each age", _get_fields(match)) if match else None


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile and validate the value of `--pattern`."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise AgecliError(f"--pattern {pattern!r} is not a regular expression: {error}") from error
    if "age" not in compiled.groupindex:
        raise AgecliError(
            rf"--pattern needs a group named age, as in '_(?P<age>\d+)\.jpg'; got '{pattern}'"
        )
    return compiled


def parse_filename_pattern(pattern: re.Pattern[str], relative_path: str) -> FilenameMatch | None:
    """Search `relative_path`, and then its file name alone, for the user's `pattern`."""
    match = pattern.search(relative_path) or pattern.search(relative_path.rpartition("/")[2])
    return ("--pattern", _get_fields(match)) if match else None


def _get_fields(match: re.Match[str]) -> dict[str, str]:
    return {name: text for name, text in match.groupdict().items() if text is not None}
