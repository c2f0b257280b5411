"""Writing an artifact to a hidden file, which replaces the previous one only once complete."""

import contextlib
import io
import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from agecli import __version__
from agecli.errors import AgecliError
from agecli.runtime.files import check_disk_space, create_temporary_path
from agecli.store.artifact import Artifact
from agecli.store.checksums import CRC_ATTRIBUTE, LIBRARY_VERSIONS, compute_crc, get_chunk_options
from agecli.store.header import Header

type Columns = Mapping[str, tuple[tuple[int, ...], str]]  # the row shape and dtype of each

COLUMN_CHUNK_BYTES = 1 << 15  # reading any row verifies its whole chunk
ARRAY_CHUNK_BYTES = 1 << 20
BYTES_PER_RECORD = 600
MAX_PADDED_LENGTH = 256
COMMIT_INTERVAL_SECONDS = 1.0
KEY_DTYPE = "S32"


def encode_json(value: Any) -> np.ndarray:
    """Return `value` as JSON in a uint8 array, which `Artifact.read_json` decodes."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def prefix_keys(group: str, arrays: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Return `arrays` keyed by their dataset names in `group`, without those that are None."""
    return {f"{group}/{k}": np.asarray(v) for k, v in arrays.items() if v is not None}


def get_partial_prefix(path: Path, cache_key: str = "") -> str:
    """Return the file name prefix of the unfinished versions of `path`, for one or any key."""
    return f".{path.name}.partial-{cache_key}"


def write_artifact(path: Path, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an artifact whose datasets all fit in memory."""
    with ArtifactWriter(path, 0, {}) as writer:
        writer.finish(header, arrays)


def _encode_strings(values: np.ndarray) -> np.ndarray:
    """Return fixed-length UTF-8, which HDF5 can checksum, unless the padding would be excessive."""
    encoded = [os.fsencode(text).replace(b"\0", b"") for text in values]
    length = max([1, *map(len, encoded)])
    is_fixed = length <= MAX_PADDED_LENGTH or length * len(encoded) <= ARRAY_CHUNK_BYTES
    return np.array(encoded, h5py.string_dtype(length=length if is_fixed else None))


class _DeferredErrorFile(io.FileIO):
    """A file that hides write errors from HDF5, which cannot close a file after one."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        view, offset = memoryview(data), 0
        try:
            while offset < len(view) and not self.error:
                offset += super().write(view[offset:])
        except OSError as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.error = error
        return size or 0

    def sync(self) -> None:
        if self.error:
            raise self.error
        os.fsync(self.fileno())


class ArtifactWriter(contextlib.AbstractContextManager["ArtifactWriter"]):
    """Appends rows to the large datasets, then adds the header and the small ones.

    Parameters
    ----------
    path : Path
        The artifact, which `finish` replaces atomically.
    max_row_count : int
    columns : mapping
        The row shape and dtype of each dataset that `append` fills.
    cache_key : str, optional
        The fingerprint of the settings that the rows depend on. With it, an unfinished file is
        kept for `RowCache`. A row's key is written only after the row is on disk, and datasets of
        fixed size have a flat chunk index, so later writes cannot detach a row that has a key.
    """

    def __init__(
        self, path: Path, max_row_count: int, columns: Columns, cache_key: str | None = None
    ) -> None:
        row_bytes = sum(
            math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in columns.values()
        )
        check_disk_space(path, max_row_count * (row_bytes + BYTES_PER_RECORD))
        self._path, self._cache_key = path, cache_key
        self._temporary_path = create_temporary_path(path.parent)
        if cache_key:
            name = f"{get_partial_prefix(path, cache_key)}-{time.time_ns()}"
            self._temporary_path = path.with_name(name)
            columns = {**columns, "key": ((), KEY_DTYPE)}
        self._row_count, self._pending_keys = 0, list[str]()
        self._commit_time = time.monotonic()
        self._stream = _DeferredErrorFile(self._temporary_path, "w+")
        with self._translate_write_errors():
            self._file = h5py.File(self._stream, "w", libver=LIBRARY_VERSIONS, rdcc_nbytes=0)
            self._file.attrs.update(Header("partial", {}, "", "").to_attributes())
            self._datasets = {}
            for name, (row_shape, dtype) in columns.items():
                shape = (max(max_row_count, 1), *row_shape)
                options = get_chunk_options(shape, dtype, COLUMN_CHUNK_BYTES)
                self._datasets[name] = self._file.create_dataset(name, shape, dtype, **options)
            if cache_key:  # allocated now, so that committing a key changes no metadata
                self._datasets["key"][:] = np.zeros(max(max_row_count, 1), KEY_DTYPE)
            self._file.flush()

    def append(self, columns: Mapping[str, np.ndarray], keys: Sequence[str] = ()) -> None:
        """Append `n` rows to every column; `keys` identify the rows for `RowCache`."""
        start = self._row_count
        stop = start + len(next(iter(columns.values())))
        with self._translate_write_errors():
            for name, values in columns.items():
                self._datasets[name][start:stop] = values
            self._row_count = stop
            self._pending_keys += keys
            if time.monotonic() - self._commit_time > COMMIT_INTERVAL_SECONDS:
                self._commit()

    def finish(self, header: Header, arrays: Mapping[str, np.ndarray]) -> None:
        """Write `header` and `arrays`, and replace the artifact.

        Close every reader of the previous artifact first: Windows cannot replace an open file.
        """
        if os.path.lexists(self._path):
            Artifact(self._path, header.artifact_type).close()  # raises for a foreign file
        with self._translate_write_errors():
            self._commit()
            for dataset in self._datasets.values():
                dataset.resize(self._row_count, axis=0)
            for name, values in arrays.items():
                self._write_array(name, values)
            self._file.attrs.update(header.to_attributes() | {"agecli_version": __version__})
            self._file.close()
            self._stream.sync()
            self._stream.close()
            self._temporary_path.replace(self._path)
        for partial_path in self._path.parent.glob(f"{get_partial_prefix(self._path)}*"):
            partial_path.unlink()

    def __exit__(self, exception_type: type[BaseException] | None, *exception: object) -> None:
        if self._file and exception_type is not None and not self._stream.error:
            with contextlib.suppress(OSError):
                self._commit()
        self._file.close()
        self._stream.close()
        is_resumable = self._cache_key and self._row_count > len(self._pending_keys)
        if self._stream.error or not is_resumable:  # a full disk needs the space back
            self._temporary_path.unlink(missing_ok=True)

    def _write_array(self, name: str, values: np.ndarray) -> None:
        if values.dtype == object:
            values = _encode_strings(values)
        if values.dtype == object or not (values.ndim and values.size):
            self._file.create_dataset(name, data=values).attrs[CRC_ATTRIBUTE] = compute_crc(values)
        else:
            options = get_chunk_options(values.shape, values.dtype, ARRAY_CHUNK_BYTES)
            self._file.create_dataset(name, data=values, **options)

    def _commit(self) -> None:
        self._file.flush()
        self._stream.sync()  # also without keys, so that disk writes overlap the computation
        if keys := self._pending_keys:
            start = self._row_count - len(keys)
            self._datasets["key"][start : self._row_count] = np.array(keys, KEY_DTYPE)
            self._file.flush()
        self._pending_keys, self._commit_time = [], time.monotonic()

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._stream.error = self._stream.error or error
        if cause := self._stream.error:
            self.__exit__(None)
            raise AgecliError(f"{self._path}: cannot be written: {cause.strerror}") from cause
