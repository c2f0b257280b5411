"""Reuse of rows that earlier runs computed."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from agecli.errors import AgecliError
from agecli.store.artifact import Artifact, LazyDataset
from agecli.store.writer import get_partial_prefix


class RowCache(contextlib.ExitStack):
    """The rows of earlier runs with the same settings, finished or not, indexed by row key.

    Parameters
    ----------
    path : Path
        The artifact. Call `close` before replacing it.
    cache_key : str
        The fingerprint of the settings that the rows depend on.

    Attributes
    ----------
    finished : Artifact or None
        The complete artifact, if it has the same `cache_key`.
    row_locations : dict of str to (int, int)
        The file index and row index of each row key.
    """

    def __init__(self, path: Path, cache_key: str) -> None:
        super().__init__()
        self.finished: Artifact | None = None
        self.row_locations: dict[str, tuple[int, int]] = {}
        self._files: list[Artifact] = []
        self._datasets: dict[tuple[int, str], LazyDataset] = {}
        with contextlib.suppress(AgecliError):  # unreadable rows are computed again
            file = self.enter_context(Artifact(path))
            if file.header.metadata.get("rows_by") == cache_key:
                self._index_rows(file, is_partial=False)
                self.finished = file
        for partial_path in sorted(path.parent.glob(f"{get_partial_prefix(path, cache_key)}-*")):
            with contextlib.suppress(AgecliError):
                self._index_rows(self.enter_context(Artifact(partial_path)), is_partial=True)

    def _index_rows(self, file: Artifact, is_partial: bool) -> None:
        keys = file.read_array("key").astype(str).tolist()
        locations = {key: (len(self._files), row) for row, key in enumerate(keys) if key}
        if is_partial and locations:
            # A kill can tear the last chunk of a dataset, the only one that is ever rewritten.
            last_row = max(row for _, row in locations.values())
            for name, (shape, _) in file.list_datasets().items():
                if shape[:1] == (len(keys),):
                    file.open_dataset(name)[last_row]
        self.row_locations |= locations
        self._files.append(file)

    def read(self, name: str, keys: Sequence[str]) -> list[np.ndarray]:
        """Return the row of dataset `name` for each of `keys`; adjacent rows take one read."""
        locations = [self.row_locations[key] for key in keys]
        rows: list[np.ndarray] = []
        while (index := len(rows)) < len(locations):
            (file_index, start), length = locations[index], 1
            while locations[index + length : index + length + 1] == [(file_index, start + length)]:
                length += 1
            if (file_index, name) not in self._datasets:
                self._datasets[file_index, name] = self._files[file_index].open_dataset(name)
            rows.extend(self._datasets[file_index, name][start : start + length])
        return rows
