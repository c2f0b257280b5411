"""Atomic file writes that never replace a file which agecli did not write."""

import contextlib
import os
import shutil
from collections.abc import Buffer, Iterable
from pathlib import Path

from agecli.errors import AgecliError
from agecli.runtime.hashing import hash_bytes, hash_file

MANIFEST_NAME = ".agecli-files"
TEMPORARY_PREFIX = ".agecli-partial-"
RESERVED_BYTES = 1 << 20


def create_temporary_path(directory: Path) -> Path:
    """Return an unused hidden path in `directory`."""
    return directory / f"{TEMPORARY_PREFIX}{os.urandom(16).hex()}"


def write_atomically(path: Path, content: Buffer) -> None:
    """Replace `path` with `content`; after any failure it holds its previous content."""
    temporary_path = create_temporary_path(path.parent)
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise AgecliError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):  # a read-only file system rejects this too
            temporary_path.unlink()


def check_disk_space(path: Path, byte_count: int) -> None:
    """Raise `AgecliError` unless the file system of `path` has `byte_count` bytes free."""
    required_bytes, free_bytes = byte_count + RESERVED_BYTES, shutil.disk_usage(path.parent).free
    if free_bytes < required_bytes:
        raise AgecliError(
            f"{path}: too little free disk space: it needs {required_bytes / 1e6:,.0f} MB, "
            f"and {free_bytes / 1e6:,.0f} MB are free"
        )


class OutputDirectory:
    """A directory of images, pages and tables, with a manifest of their content hashes.

    Parameters
    ----------
    root : Path
        The directory, which need not exist yet.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._hashes: set[bytes] = set()
        with contextlib.suppress(OSError):
            self._hashes = set((root / MANIFEST_NAME).read_bytes().split())

    def is_managed(self, path: Path) -> bool:
        """Return whether `path` is a file that agecli wrote here and nobody has modified."""
        if not (self._hashes and path.is_file()):
            return False
        return hash_file(str(path)).encode() in self._hashes

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise `AgecliError` if any of the relative paths `names` is an unmanaged file."""
        for name in names:
            if os.path.lexists(path := self.root / name) and not self.is_managed(path):
                raise AgecliError(
                    f"{path}: agecli did not write this file, or it was edited since; "
                    "move it, or choose another directory"
                )

    def write(self, name: str, content: Buffer) -> Path:
        """Write `content` atomically to the relative path `name`, and return the full path."""
        self.check_writable([name])
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if (content_hash := hash_bytes(content).encode()) not in self._hashes:
            # The manifest is written first, so that a kill leaves no file unlisted.
            with (self.root / MANIFEST_NAME).open("ab") as manifest:
                manifest.write(b"\n" + content_hash)
            self._hashes.add(content_hash)
        write_atomically(path, content)
        return path
