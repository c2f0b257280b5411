"""Group-aware splitting of rows. A split depends on the group values, never on the row order."""

import heapq

import numpy as np


def assign_group_folds(groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Assign rows to folds of similar size, keeping each group in one fold.

    Groups go to the smallest fold, largest first and with ties in random order.

    Parameters
    ----------
    groups : ndarray of shape (n,)
    fold_count : int
    seed : int

    Returns
    -------
    ndarray of int, shape (n,)
        Each row's fold.
    """
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_sizes = [(0, fold) for fold in range(fold_count)]
    group_folds = np.empty(len(sizes), int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        size, fold = fold_sizes[0]
        group_folds[group] = fold
        heapq.heapreplace(fold_sizes, (size + int(sizes[group]), fold))
    return group_folds[group_indices]


def split_validation_groups(groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Select random groups with about `fraction` of the rows, for validation.

    With fewer than `1 / fraction` groups, or one that dominates, single rows are selected.

    Parameters
    ----------
    groups : ndarray of non-negative int, shape (n,)
    fraction : float
    seed : int

    Returns
    -------
    ndarray of bool, shape (n,)
    """
    if len(np.unique(groups)) < 1 / fraction:
        groups = np.arange(len(groups))
    ranks = _rank_groups(groups, seed)
    order, validation_count = np.argsort(ranks, kind="stable"), max(int(fraction * len(groups)), 1)
    is_validation = ranks < ranks[order[validation_count]]
    if not is_validation.any():  # the first group alone exceeds `fraction`
        is_validation = ranks == ranks[order[0]]
        if is_validation.mean() > 0.5:
            is_validation[order[validation_count:]] = False
    return is_validation


def sample_groups(groups: np.ndarray, max_row_count: int, seed: int) -> np.ndarray:
    """Return the ascending indices of at most `max_row_count` rows, taken group by group."""
    return np.sort(np.argsort(_rank_groups(groups, seed), kind="stable")[:max_row_count])


def select_distinct_rows(
    rows: np.ndarray, duplicate_groups: np.ndarray | None, ages: np.ndarray
) -> np.ndarray:
    """Return the ascending `rows` with one copy of each image: that with the lowest age.

    The preprocessor is fitted on these. Differences between copies would become components of
    their own, which z-scores amplify, and would shrink MFA's intrinsic scatter.
    """
    if duplicate_groups is None:
        return rows
    by_age = rows[np.argsort(ages[rows], kind="stable")]
    return np.sort(by_age[np.unique(duplicate_groups[by_age], return_index=True)[1]])


def _rank_groups(groups: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
