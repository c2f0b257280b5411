"""Matching of the names in a table to image files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from agecli.datasets.scan import APPA_CROP_SUFFIX, IMAGE_SUFFIXES

type PathParts = tuple[str, ...]

MAX_DEPTH = 8  # path components that are compared, from the file upward
MAX_CANDIDATES = 50
_OPTIONAL_SUFFIXES = IMAGE_SUFFIXES | {".chip"}


def match_paths(
    names: Sequence[str], paths: Sequence[str], base_directories: Sequence[str]
) -> list[list[int]]:
    """Find the files that each name can refer to.

    A name that leads from a base directory to a file refers to that file. Otherwise the longest
    common suffix decides, regardless of letter case, slash direction and extension.

    Returns
    -------
    list of list of int
        For each of `names`, indices into `paths`: none, one, or several if it is ambiguous.
    """
    index_by_path = {os.path.abspath(path): index for index, path in enumerate(paths)}
    bases = list(dict.fromkeys(map(os.path.abspath, base_directories)))
    exact_matches = [
        _match_exactly(name.replace("\\", "/"), index_by_path, bases) for name in names
    ]
    if all(match is not None for match in exact_matches):
        return [match or [] for match in exact_matches]

    name_parts = [_split_path(name) for name in names]
    depth = max(map(len, name_parts))
    suffix_index: dict[PathParts, list[int]] = defaultdict(list)
    parent_names = {}
    for path, index in index_by_path.items():
        *directories, file_name = _split_path(path) or ("",)
        parent_names[index] = directories[-1] if directories else ""
        for variant in _get_name_variants(file_name):
            for count in range(min(depth, len(directories) + 1)):
                suffix_index[(*directories[len(directories) - count :], variant)].append(index)
    named_parents = {parts[-2] for parts in name_parts if len(parts) > 1}

    def match_suffix(parts: PathParts) -> list[int]:
        for start in range(len(parts)):
            if indices := suffix_index.get(parts[start:]):
                if 0 < start == len(parts) - 1:
                    # Only the file name matches: exclude directories that other rows refer to.
                    candidates = indices[:MAX_CANDIDATES]
                    return [i for i in candidates if parent_names[i] not in named_parents]
                return indices
        return []

    pairs = zip(name_parts, exact_matches, strict=True)
    return [match_suffix(parts) if match is None else match for parts, match in pairs]


def _match_exactly(name: str, index_by_path: dict[str, int], bases: list[str]) -> list[int] | None:
    """Return no index for an existing file that is not an input, and None if undecided."""
    paths = [os.path.normpath(os.path.join(base, name)) for base in bases]
    if indices := sorted({index_by_path[path] for path in paths if path in index_by_path}):
        return indices
    is_other_file = "/" in name and any(map(os.path.isfile, paths))
    return [] if is_other_file and all(os.path.realpath(path) == path for path in paths) else None


def _split_path(path: str) -> PathParts:
    parts = re.split(r"[\\/]", unicodedata.normalize("NFKC", path).casefold())
    return tuple(part for part in parts if part not in ("", ".", ".."))[-MAX_DEPTH:]


def _get_name_variants(file_name: str) -> set[str]:
    variants = {file_name, file_name.removesuffix(APPA_CROP_SUFFIX) or file_name}
    for name in list(variants):
        stem, suffix = os.path.splitext(name)
        while suffix in _OPTIONAL_SUFFIXES:
            variants.add(stem)
            if stem.isascii() and stem.isdigit():  # a spreadsheet reformats numbers
                number = stem.lstrip("0") or "0"
                variants |= {number, f"{number}.0"}
            stem, suffix = os.path.splitext(stem)
    return variants
