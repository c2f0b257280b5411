"""Reading of precomputed features from .npy, .npz and .mat files."""

import os
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from agecli.datasets.label_table import LabelTable, create_entry
from agecli.datasets.table_layout import (
    find_role_columns,
    get_column_name,
    is_image_name,
    select_role_columns,
)
from agecli.errors import AgecliError

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
DEFAULT_KEYS = ("features", "feature", "feats", "fea", "x", "data")  # in order of precedence
_SPARSE_NPZ_KEYS = {"format", "shape", "data"}


@dataclass
class FeatureFile:
    """The content of a feature file.

    Attributes
    ----------
    matrix : ndarray or sparse array, shape (n, feature_count)
    labels : LabelTable or None
        The names and labels that the file itself has, with one entry for each row.
    distributions : ndarray, shape (n, label_count), or None
    column_names : list of str or None
        The header of each feature column.
    """

    matrix: Any
    labels: LabelTable | None = None
    distributions: np.ndarray | None = None
    column_names: list[str] | None = None


def read_array_file(
    path: str,
    key: str | None,
    distributions_key: str | None,
    overrides: dict[str, str],
    expected_row_count: int | None,
) -> FeatureFile:
    """Read a matrix, and the vectors beside it that have an element for each row.

    Parameters
    ----------
    path : str
    key, distributions_key : str or None
        The names of the feature matrix and of the label distributions.
    overrides : dict of str to str
        The name of the vector of each role, as for a label table.
    expected_row_count : int or None
        The length of the label table. A matrix with one column for each row is transposed.
    """
    arrays = _load_arrays(path)
    distributions = None
    if distributions_key is not None:
        distributions = _get_matrix(path, arrays, distributions_key, "--distributions")
        distributions = _to_dense(distributions)
        del arrays[distributions_key]
    key = _select_key(path, arrays) if key is None or "" in arrays else key
    matrix = _get_matrix(path, arrays, key, "--key")
    vectors = {
        name: texts
        for name, array in arrays.items()
        if name != key and (texts := _to_texts(array, matrix.shape)) is not None
    }
    roles = find_role_columns(list(vectors), overrides)
    lengths = [len(vectors[list(vectors)[i]]) for role in ("path", "age") for i in roles[role]]
    if distributions is not None:
        lengths += [length for length in distributions.shape if length in matrix.shape]
    row_count = next(iter(lengths), expected_row_count)
    if matrix.shape[0] != row_count == matrix.shape[1]:
        matrix = matrix.T
    row_count = matrix.shape[0]
    if distributions is not None and len(distributions) != row_count:
        if distributions.shape[1] != row_count:
            raise AgecliError(
                f"{path}: --distributions must have one row for each of the {row_count:,} feature "
                f"rows; {distributions_key!r} has shape {distributions.shape}"
            )
        distributions = distributions.T
    vectors = {name: texts for name, texts in vectors.items() if len(texts) == row_count}
    labels = _create_label_table(path, vectors, overrides) if vectors else None
    return FeatureFile(matrix.tocsr() if _is_sparse(matrix) else matrix, labels, distributions)


def read_matrix_rows(matrix: Any, start: int, stop: int) -> np.ndarray:
    """Return rows `start` to `stop` of a dense or sparse matrix as an array."""
    return _to_dense(matrix[start:stop])


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "tocsr")


def _to_dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if _is_sparse(matrix) else matrix


def _load_arrays(path: str) -> dict[str, Any]:
    """Return the arrays by name. The only one of an .npy file is named ""."""
    if not os.path.isfile(path):
        raise AgecliError(f"{path}: no such file")
    suffix = os.path.splitext(path)[1].lower()
    try:
        if suffix == ".mat":
            from scipy.io import loadmat

            return {k: v for k, v in loadmat(path, spmatrix=False).items() if k[:2] != "__"}
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            if content.keys() >= _SPARSE_NPZ_KEYS:
                from scipy.sparse import load_npz

                return {"": load_npz(path).tocsr()}
            return _read_archive(path, content)
    except AgecliError:
        raise
    except NotImplementedError as error:
        raise AgecliError(f"{path}: a MATLAB 7.3 file; save it again with '-v7'") from error
    except Exception as error:  # the loaders raise many types
        raise AgecliError(f"{path}: not a readable {suffix} file of numbers") from error


def _read_archive(path: str, archive: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays, pickled_shapes = {}, {}
    for name in archive:
        try:
            arrays[name] = archive[name]
        except ValueError:  # loading a pickled array could run code
            with zipfile.ZipFile(path) as file, file.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                pickled_shapes[name] = np.lib.format.read_array_header_1_0(member)[0]
    row_counts = {size for array in arrays.values() if array.ndim == 2 for size in array.shape}
    for name, shape in pickled_shapes.items():
        if shape and shape[0] in row_counts - {1}:  # it may name the rows or their subjects
            raise AgecliError(f"{path}: {name!r} is a pickled object array; save it with dtype=str")
    return arrays


def _is_matrix(array: Any) -> bool:
    return array.dtype.kind in "fiub" and array.ndim == 2 and min(array.shape) > 0


def _select_key(path: str, arrays: dict[str, Any]) -> str:
    matches = ([name for name in arrays if name.lower() == key] for key in ("", *DEFAULT_KEYS))
    names = next(filter(None, matches), [])
    names = names or [
        n for n, array in arrays.items() if _is_matrix(array) and min(array.shape) > 1
    ]
    if len(names) != 1:
        raise AgecliError(f"{path}: choose the features with --key, from: {', '.join(arrays)}")
    return names[0]


def _get_matrix(path: str, arrays: dict[str, Any], name: str, option: str) -> Any:
    if name not in arrays:
        names = ", ".join(arrays) or "(none: it has one unnamed array)"
        raise AgecliError(f"{path}: {option} must be one of its arrays, {names}; got {name!r}")
    if not _is_matrix(array := arrays[name]):
        raise AgecliError(f"{path}: expected a real matrix; got {array.dtype}, shape {array.shape}")
    return array


def _to_texts(array: Any, lengths: tuple[int, int]) -> list[str] | None:
    """Return the elements of a vector with one of `lengths` as text, or else None."""
    size = int(np.prod(array.shape))
    if size not in lengths or size not in array.shape or array.dtype.kind not in "fiubSUO":
        return None
    values: Any = _to_dense(array).ravel()
    if values.dtype == object:  # a MATLAB cell array
        if not all(isinstance(value, np.ndarray) and value.size <= 1 for value in values):
            return None
        values = [value.ravel()[0] if value.size else "" for value in values]
    texts = (os.fsdecode(value) if isinstance(value, bytes) else str(value) for value in values)
    return [re.sub(r"^(-?\d+)\.0$", r"\1", text.strip()) for text in texts]


def _create_label_table(
    path: str, vectors: dict[str, list[str]], overrides: dict[str, str]
) -> LabelTable:
    names = list(vectors)
    candidates = find_role_columns(names, overrides)
    if not candidates["path"] and "path" not in overrides:
        candidates["path"] = [
            index
            for index, name in enumerate(names)
            if is_image_name(vectors[name][0]) or name.lower() in ("names", "ids", "keys")
        ]
    roles = select_role_columns(path, names, candidates)
    columns = {role: vectors[names[index]] for role, index in roles.items()}
    for index, name in enumerate(map(get_column_name, names)):
        if index not in roles.values():
            columns[f"{name}_{index + 1}" if name in candidates else name] = vectors[names[index]]
    rows = enumerate(zip(*columns.values(), strict=True), 1)
    entries = [create_entry(number, dict(zip(columns, row, strict=True))) for number, row in rows]
    description = ", ".join(f"{role} from {names[index]!r}" for role, index in roles.items())
    return LabelTable(path, description, entries)
