"""The file of `predict --output`, which a later run can resume after a kill at any byte."""

import contextlib
import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from agecli.errors import AgecliError
from agecli.inference.prediction import PredictionRow
from agecli.reporting.prediction_formats import RowFormat
from agecli.runtime.files import create_temporary_path, write_atomically

ENCODING = ("utf-8", "surrogateescape")  # file names keep their bytes


@dataclass(frozen=True)
class _StoredRow:
    content: bytes
    absolute_path: str
    reason_code: str | None


class PredictionFile:
    """Rows in `row_format` at `path`, with the `settings` that produced them in a hidden file."""

    def __init__(self, path: Path, row_format: RowFormat, settings: Mapping[str, Any]) -> None:
        self.path, self._format, self._settings = path, row_format, dict(settings)
        self._header = row_format.format_header().encode(*ENCODING)
        self._settings_path = path.with_name(f".{path.name}.agecli-settings")

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude a second run on the same file; the system releases the lock of a killed one."""
        from filelock import FileLock, Timeout

        if self.path.exists() and not self.path.is_file():
            raise AgecliError(f"{self.path}: --output must be a regular file")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.open("ab").close()  # an unwritable path fails under its own name
        try:
            lock = FileLock(self.path.with_name(f".{self.path.name}.agecli-lock"))
            acquired = lock.acquire(blocking=False)
        except Timeout as error:
            raise AgecliError(f"{self.path}: another agecli command is writing it") from error
        with acquired:
            try:
                yield
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(lock.lock_file)

    def prepare(self, input_paths: Iterable[str], resume: bool) -> set[str]:
        """Make the file ready for `append`, and return the absolute paths that it has rows for.

        Raises
        ------
        AgecliError
            If the file has content and `resume` is false, or the content is from other settings.
        """
        completed: set[str] = set()
        if self._has_rows():
            if not resume:
                raise AgecliError(
                    f"{self.path} exists; add --resume to continue it, or choose another --output"
                )
            self._check_settings()
            completed = self._remove_incomplete_rows({os.path.abspath(p) for p in input_paths})
        else:
            write_atomically(self._settings_path, json.dumps(self._settings).encode())
            self.path.write_bytes(self._header)
        return completed

    def append(self, batches: Iterable[list[PredictionRow]]) -> int:
        """Write and flush each batch of rows, and return the row count."""
        row_count = 0
        with self.path.open("ab") as file:
            for rows in batches:
                file.write("".join(map(self._format.format_row, rows)).encode(*ENCODING))
                file.flush()
                row_count += len(rows)
            os.fsync(file.fileno())
        return row_count

    def _has_rows(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            return file.read(len(self._header) + 1) not in (b"", self._header)
        return False

    def _check_settings(self) -> None:
        try:
            stored = dict(json.loads(self._settings_path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise AgecliError(
                f"{self.path}: cannot be resumed without {self._settings_path.name}, which "
                "`agecli predict --output` writes beside it; choose another --output"
            ) from error
        for name, value in self._settings.items():
            if stored.get(name) != value:
                raise AgecliError(
                    f"{self.path}: was written with {name} {stored.get(name)}, and this run has "
                    f"{value}; use the same options, or choose another --output"
                )

    def _remove_incomplete_rows(self, input_paths: set[str]) -> set[str]:
        """Drop a partial line, the last input's rows, and those of missing files that now exist.

        A kill can fall between two rows of the last input, so that input is always repeated.
        """
        completed, repeated, last_path = set(), set(), ""
        for row in self._read_rows():
            completed.add(last_path := row.absolute_path)
            if row.reason_code == "not_found" and os.path.exists(last_path):
                repeated.add(last_path)
        repeated = (repeated | {last_path}) & input_paths
        target = self.path.resolve()
        temporary_path = create_temporary_path(target.parent)
        try:
            with temporary_path.open("wb") as file:
                temporary_path.chmod(target.stat().st_mode)
                file.write(self._header)
                file.writelines(
                    r.content for r in self._read_rows() if r.absolute_path not in repeated
                )
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
        return completed - repeated

    def _read_rows(self) -> Iterator[_StoredRow]:
        with self.path.open("rb") as file:
            header = file.read(len(self._header))
            if not self._header.startswith(header):
                raise AgecliError(f"{self.path}: its header was edited; choose another --output")
            parse: Callable[[bytes], dict[str, Any]] = self._parse_csv if header else json.loads
            for number, content in enumerate(self._split_records(file), 1):
                try:
                    row = parse(content)
                    yield _StoredRow(content, os.path.abspath(row["path"]), row["reason_code"])
                except (ValueError, KeyError, TypeError, csv.Error) as error:
                    raise AgecliError(
                        f"{self.path}, row {number}: not a row that `agecli predict` wrote; "
                        "delete it, or choose another --output"
                    ) from error

    def _split_records(self, file: BinaryIO) -> Iterator[bytes]:
        """Yield each record that has its newline; a quoted CSV field can contain newlines."""
        record, quote_count = bytearray(), 0
        for line in file:
            record += line
            quote_count += line.count(b'"') if self._header else 0
            if line.endswith(b"\n") and quote_count % 2 == 0:
                yield bytes(record)
                record.clear()

    def _parse_csv(self, content: bytes) -> dict[str, Any]:
        columns, cells = csv.reader(text.decode(*ENCODING) for text in (self._header, content))
        return dict(zip(columns, cells, strict=True))
