"""A record of a stage's external inputs, by which a later command detects that they changed."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agecli.datasets.scan import ScanResult, scan_source
from agecli.runtime.hashing import hash_file


@dataclass
class InputSnapshot:
    """The state of one input file or directory.

    Attributes
    ----------
    original_path, absolute_path, relative_path : str
        The path as typed, absolute, and relative to the work directory.
    files : dict of str to list
        [size, modification time, content hash] by relative path; the key of a single file is "".
    """

    original_path: str
    absolute_path: str
    relative_path: str
    files: dict[str, list]

    @classmethod
    def from_path(
        cls, source: str, work_directory: Path, scan: ScanResult | None = None
    ) -> InputSnapshot:
        """Record sizes and times. Call this before reading the files, and `add_hashes` after."""
        absolute_path = os.path.abspath(source)
        relative_path = os.path.relpath(absolute_path, os.path.abspath(work_directory))
        files = _get_file_stats(source, scan or scan_source(source))
        return cls(source, absolute_path, relative_path, files)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, an element of `/sources`."""
        return {
            "typed": self.original_path,
            "absolute": self.absolute_path,
            "from_work_folder": self.relative_path,
            "files": self.files,
        }

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> InputSnapshot:
        """Invert `to_json`."""
        return cls(value["typed"], value["absolute"], value["from_work_folder"], value["files"])

    def add_hashes(self, hash_by_path: dict[str, str]) -> None:
        """Add each file's content hash, reading the file only if `hash_by_path` lacks it."""
        for relative_path, state in self.files.items():
            path = _join_path(self.original_path, relative_path)
            state.append(hash_by_path[path] if path in hash_by_path else hash_file(path))

    def locate(self, work_directory: Path) -> str | None:
        """Return the input's path, which may have moved with `work_directory`; None if missing."""
        moved_path = os.path.normpath(os.path.join(work_directory, self.relative_path))
        if os.path.abspath(moved_path) == self.absolute_path:
            return moved_path if os.path.exists(moved_path) else None
        for relative_path, (size, *_) in self.files.items():
            if _get_file_stat(_join_path(moved_path, relative_path))[0] == size:
                return moved_path
        return self.absolute_path if os.path.exists(self.absolute_path) else None

    def find_change(self, work_directory: Path) -> str | None:
        """Describe the first difference; None also if the input is missing or empty."""
        source = self.locate(work_directory)
        current = _get_file_stats(source, scan_source(source)) if source else {}
        if not source or not current:
            return None
        if difference := current.keys() ^ self.files.keys():
            change = "added" if min(difference) in current else "removed"
            return f"{_join_path(source, min(difference))} was {change}"
        for relative_path, (*file_stat, content_hash) in self.files.items():
            if file_stat != current[relative_path] and content_hash:
                path = _join_path(source, relative_path)
                if hash_file(path) != content_hash:
                    return f"{path} changed"
        return None


def _join_path(source: str, relative_path: str) -> str:
    return os.path.join(source, relative_path) if relative_path else source


def _get_file_stats(source: str, scan: ScanResult) -> dict[str, list]:
    prefix_length = len(os.path.join(source, ""))
    paths = (*scan.images, *scan.tables, *scan.landmark_files)
    return {path[prefix_length:]: _get_file_stat(path) for path in paths}


def _get_file_stat(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return [-1, -1]
    return [status.st_size, status.st_mtime_ns]
