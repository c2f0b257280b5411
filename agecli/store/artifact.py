"""Safe reading of the HDF5 files that stages exchange. `docs/files.md` describes the format."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from agecli.datasets.records import InputErrors, Records, to_string_array
from agecli.errors import AgecliError
from agecli.store.checksums import CRC_ATTRIBUTE, compute_crc, has_valid_first_heap
from agecli.store.header import FORMAT_VERSION, Header
from agecli.store.records import deserialize_errors, deserialize_records

_SAFE_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


@contextlib.contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except AgecliError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise AgecliError(f"{path}: truncated or damaged; delete it and create it again") from error


class LazyDataset:
    """A dataset that is read one slice at a time.

    Attributes
    ----------
    shape : tuple of int
    """

    def __init__(self, path: Path, dataset: h5py.Dataset) -> None:
        self._path, self._dataset = path, dataset
        self.shape: tuple[int, ...] = dataset.shape

    def __getitem__(self, rows: slice | int) -> np.ndarray:
        with _translate_read_errors(self._path):
            return self._dataset[rows]


class Artifact(contextlib.AbstractContextManager["Artifact"]):
    """An agecli file, open for reading. Every defect of the file raises a one-line `AgecliError`.

    Parameters
    ----------
    path : Path
    artifact_type : str, optional
        The type that the file must have.

    Attributes
    ----------
    header : Header
    version : int
        The file's format version.
    """

    def __init__(self, path: Path, artifact_type: str | None = None) -> None:
        self.path = path
        if not path.is_file():
            raise AgecliError(f"{path}: no such file")
        if not h5py.is_hdf5(path):
            raise AgecliError(f"{path}: not an HDF5 file, so not an agecli artifact")
        with _translate_read_errors(path), contextlib.ExitStack() as cleanup:
            if not has_valid_first_heap(path):
                raise OSError("invalid global heap")
            # Artifacts are never modified in place, so HDF5's file locks are unnecessary.
            self._file = cleanup.enter_context(h5py.File(path, "r", locking=False, rdcc_nbytes=0))
            self.header = self._read_header()
            if artifact_type not in (None, actual_type := self.header.artifact_type):
                raise AgecliError(
                    f"{path}: expected a {artifact_type} file, got a {actual_type} file"
                )
            cleanup.pop_all()

    def close(self) -> None:
        """Close the file and all of its datasets."""
        self._file.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_header(self) -> Header:
        attributes = self._file.attrs
        if "format" not in attributes or str(attributes["format"]) != "agecli":
            raise AgecliError(f"{self.path}: an HDF5 file that agecli did not write")
        self.version = int(attributes["format_version"])
        if self.version > FORMAT_VERSION:
            raise AgecliError(
                f"{self.path}: format version {self.version} is newer than this agecli's "
                f"({FORMAT_VERSION}); upgrade agecli"
            )
        return Header.from_attributes(attributes)

    def _get_node(self, name: str) -> Any:
        """Return the group or dataset `name`, or None; reject links and plug-in filters."""
        node = self._file
        for component in name.split("/"):
            if not isinstance(link := node.get(component, getlink=True), h5py.HardLink | None):
                raise AgecliError(f"{self.path}: /{name} is a link, which agecli does not follow")
            if link is None:
                return None
            node = node[component]
        if isinstance(node, h5py.Dataset):
            properties = node.id.get_create_plist()
            filters = {properties.get_filter(i)[0] for i in range(properties.get_nfilters())}
            if node.is_virtual or node.external or filters - _SAFE_FILTERS:
                raise AgecliError(
                    f"{self.path}: /{name} requires another file or a plug-in filter, "
                    "which agecli does not load"
                )
        return node

    def __contains__(self, name: str) -> bool:
        with _translate_read_errors(self.path):
            return self._get_node(name) is not None

    def open_dataset(self, name: str) -> LazyDataset:
        """Return the dataset `name` without reading it."""
        with _translate_read_errors(self.path):
            return LazyDataset(self.path, self._get_node(name))

    def read_array(self, name: str) -> np.ndarray:
        """Return the whole dataset `name`; text becomes `str` objects."""
        with _translate_read_errors(self.path):
            dataset = self._get_node(name)
            values = np.asarray(dataset[()])
            attributes = dataset.attrs
            if CRC_ATTRIBUTE in attributes and attributes[CRC_ATTRIBUTE] != compute_crc(values):
                raise AgecliError(
                    f"{self.path}: damaged or edited: the checksum of /{name} differs; "
                    "delete the file and create it again"
                )
            string_type = h5py.check_string_dtype(dataset.dtype)
            if values.dtype == object or (string_type and string_type.encoding == "utf-8"):
                return to_string_array([os.fsdecode(value) for value in values.tolist()])
            return values

    def read_group(self, group: str) -> dict[str, np.ndarray]:
        """Return the datasets directly in `group`, by name; empty if there is no such group."""
        with _translate_read_errors(self.path):
            names = self._get_node(group) or ()
            return {name: self.read_array(f"{group}/{name}") for name in names}

    def list_datasets(self) -> dict[str, tuple[tuple[int, ...], int]]:
        """Return the shape and the size in bytes of every dataset, after validating its storage."""
        with _translate_read_errors(self.path):
            names: list[str] = []
            self._file.visit_links(names.append)
            nodes = {name: self._get_node(name) for name in names}
            return {k: (v.shape, v.nbytes) for k, v in nodes.items() if isinstance(v, h5py.Dataset)}

    def read_records(self) -> Records:
        """Return the labels and identity of every row."""
        return deserialize_records(self)

    def read_errors(self) -> InputErrors:
        """Return the skipped images and the label errors."""
        return deserialize_errors(self)

    def read_json(self, name: str) -> Any:
        """Return the value that `encode_json` stored in the dataset `name`."""
        with _translate_read_errors(self.path):
            return json.loads(self.read_array(name).tobytes())
