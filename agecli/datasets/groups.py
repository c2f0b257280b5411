"""Groups of rows that must stay in one fold."""

import re

import numpy as np

from agecli.datasets.records import Records
from agecli.datasets.subjects import normalize_subject_ids
from agecli.faces.duplicates import cluster_signatures


def compute_groups(records: Records) -> np.ndarray:
    """Group the rows of one subject, and identical and near-duplicate images.

    Parameters
    ----------
    records : Records

    Returns
    -------
    ndarray of int, shape (n,)
        The group index of each row. Groups are numbered by subject ID in natural order, and then
        by content hash, so that the numbers do not depend on the order of the rows.
    """
    subjects = normalize_subject_ids(records.subject)
    subject_ids = sorted(set(subjects) - {""}, key=_get_natural_sort_key)
    ranks_by_id = {subject: rank for rank, subject in enumerate(subject_ids)}
    subject_ranks = np.array([ranks_by_id.get(subject, -1) for subject in subjects], int)
    hash_ranks = np.unique(records.hash, return_inverse=True)[1]
    ranks = np.where(subject_ranks >= 0, subject_ranks, len(subject_ids) + hash_ranks)
    components = _merge_partitions([*_get_image_keys(records), subject_ranks])
    min_ranks = np.full(components.max(initial=-1) + 1, np.iinfo(int).max)
    np.minimum.at(min_ranks, components, ranks)
    return min_ranks.argsort(kind="stable").argsort()[components]


def compute_duplicate_groups(records: Records) -> np.ndarray:
    """Return a group index `(n,)`, shared by identical and near-duplicate images."""
    return _merge_partitions(_get_image_keys(records))


def _get_natural_sort_key(subject: str) -> tuple[list[tuple[int, str]], str]:
    parts = re.split(r"0*([0-9]+)", subject)
    return [(len(part) * (index % 2), part) for index, part in enumerate(parts)], subject


def _get_image_keys(records: Records) -> list[np.ndarray]:
    if records.signature is None:
        return [records.hash]
    return [records.hash, cluster_signatures(records.signature)]


def _merge_partitions(key_arrays: list[np.ndarray]) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.hstack([_link_equal_keys(keys) for keys in key_arrays])
    shape = (len(key_arrays[0]),) * 2
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=shape)
    return connected_components(graph, directed=False)[1].astype(int)


def _link_equal_keys(keys: np.ndarray) -> np.ndarray:
    """Return edges `(2, m)` from each row to the first with its key; empty or negative is none."""
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    rows = np.flatnonzero(keys != b"" if keys.dtype.kind == "S" else keys >= 0)
    return np.array([rows, first_rows[inverse[rows]]])
