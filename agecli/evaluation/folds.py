"""The protocols: which rows train, and which are scored, in each fold."""

from dataclasses import dataclass, replace

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.parsing import normalize_split_name
from agecli.datasets.records import Records
from agecli.datasets.training_rows import check_training_rows
from agecli.errors import AgecliError
from agecli.evaluation.label_columns import get_label_column, sort_naturally
from agecli.learning.splits import assign_group_folds
from agecli.limits import MAX_FOLDS
from agecli.runtime.messages import format_count

DEFAULT_FOLD_COUNT = 10
VALIDATION_SPLIT_NAMES = ("valid", "validation", "val", "dev", "test")


@dataclass(frozen=True)
class FoldAssignment:
    """The folds of one repeat.

    Attributes
    ----------
    candidate_rows : ndarray of shape (m,)
        Ascending indices of the rows that may be trained on.
    folds : ndarray of shape (row_count,)
        Each row's test fold, or -1. Fold `k` trains on the candidate rows outside it.
    description : str
    split : str or None
        The name of the test split, if the protocol is a split.
    is_predefined : bool
        Whether the labels define the folds, so that a group may span several.
    """

    candidate_rows: np.ndarray
    folds: np.ndarray
    description: str
    split: str | None = None
    is_predefined: bool = False

    @property
    def fold_count(self) -> int:
        return max(int(self.folds.max()) + 1, 1)

    def get_training_rows(self, fold: int) -> np.ndarray:
        """Return the ascending indices of the rows that `fold` trains on."""
        return self.candidate_rows[self.folds[self.candidate_rows] != fold]


def assign_folds(
    records: Records, groups: np.ndarray, config: PipelineConfig, fold_seed: int | None = None
) -> FoldAssignment:
    """Return the folds that `config` requests; by default the data's split, else ten folds.

    Parameters
    ----------
    records : Records
    groups : ndarray of shape (row_count,)
        Rows with one group index stay in one fold.
    config : PipelineConfig
    fold_seed : int, optional
        Defaults to `config.seed`.

    Raises
    ------
    AgecliError
        If the labels do not support the protocol, or a fold has too few training rows.
    """
    check_labels(records)
    splits = set(records.split[records.is_labeled]) - {""}
    is_default = config.folds is None and not config.random_folds
    if config.split is not None or (is_default and splits > {"train"}):
        assignment = _assign_split(records, resolve_test_split(records, config.split or ""))
    elif config.fold_column:
        assignment = _assign_column_folds(records, config.fold_column)
    else:
        seed = config.seed if fold_seed is None else fold_seed
        assignment = _assign_random_folds(records, groups, config, seed)
    for fold in range(assignment.fold_count):
        check_training_rows(records, assignment.get_training_rows(fold))
    return assignment


def assign_training_only(records: Records, description: str) -> FoldAssignment:
    """Return one fold that trains on the rows that `train` uses, and scores none of `records`."""
    rows = check_training_rows(records, records.get_training_rows())
    return FoldAssignment(rows, np.full(len(records), -1), description)


def check_labels(records: Records) -> None:
    """Raise `AgecliError` if no row has a label."""
    if not records.is_labeled.any():
        records.get_training_rows()  # raises the error that explains how to add labels


def select_test_rows(records: Records, split: str | None) -> np.ndarray:
    """Return a mask `(row_count,)` of the labeled rows in `split`, or of all without one."""
    return records.is_labeled & ((records.split == split) | (not split))


def resolve_test_split(records: Records, requested_split: str) -> str:
    """Return the split that `--split` names; for "", the validation split or else the test one."""
    splits = sorted(set(records.split[records.is_labeled]) - {""})
    if not splits:
        raise AgecliError(
            "--split requires a `split` column in the labels, or `align --set`; use --folds"
        )
    candidates = [name for name in splits if name != "train"]
    conventional = [name for name in VALIDATION_SPLIT_NAMES if name in candidates]
    default = conventional[0] if conventional else candidates[0] if len(candidates) == 1 else ""
    if (name := normalize_split_name(requested_split) or default) not in splits:
        raise AgecliError(
            f"--split must name one of the splits {', '.join(splits[:10])}, got {requested_split!r}"
        )
    return name


def _assign_split(records: Records, split: str) -> FoldAssignment:
    if split == "train":
        raise AgecliError("--split must name a held-out split, got 'train', the training split")
    assignment = assign_training_only(records, f"train -> {split}")
    folds = np.where(select_test_rows(records, split), 0, -1)
    return replace(assignment, folds=folds, split=split, is_predefined=True)


def _assign_column_folds(records: Records, column: str) -> FoldAssignment:
    option = f"--folds column:{column}"
    rows = np.flatnonzero(records.is_labeled)
    values = [_normalize_fold_name(v) for v in get_label_column(records, column, option)[rows]]
    if empty_count := values.count(""):
        raise AgecliError(
            f"{option} requires a fold for every labeled row, but {empty_count:,} of "
            f"{len(rows):,} have none, such as {records.path[rows[values.index('')]]}"
        )
    indices = {name: index for index, name in enumerate(sort_naturally(set(values)))}
    if not 2 <= len(indices) <= MAX_FOLDS:
        raise AgecliError(f"{option} requires 2 to {MAX_FOLDS} distinct values, got {len(indices)}")
    folds = np.full(len(records), -1)
    folds[rows] = [indices[value] for value in values]
    description = f"{len(indices)} folds from the column {column}"
    return FoldAssignment(rows, folds, description, is_predefined=True)


def _normalize_fold_name(text: str) -> str:
    """Make `1`, `01` and `1.0`, as spreadsheets write them, one fold."""
    name = text.strip().casefold().removesuffix(".0")
    return str(int(name)) if name.isdecimal() else name


def _assign_random_folds(
    records: Records, groups: np.ndarray, config: PipelineConfig, seed: int
) -> FoldAssignment:
    rows = check_training_rows(records, np.flatnonzero(records.is_labeled))
    has_subjects = any(records.subject[rows])
    units = groups[rows]
    if config.random_folds:  # rank rows by content, so that their order has no effect
        units = np.argsort(np.lexsort((records.age[rows], records.hash[rows])))
    unit_count = len(np.unique(units))
    if config.folds == "subject":
        if not has_subjects:
            raise AgecliError(
                f"--folds subject requires subject IDs, but none of the {len(rows):,} labeled rows "
                "has one; add a `subject` column or pass --subject-column"
            )
        if unit_count > MAX_FOLDS:
            raise AgecliError(
                f"--folds subject would make {unit_count:,} folds, over the limit of {MAX_FOLDS}; "
                "--folds 10 also keeps each subject in one fold"
            )
        fold_count = max(unit_count, 2)
        description = f"leave one subject out ({format_count(unit_count, 'fold')})"
    else:
        fold_count = int(config.folds or DEFAULT_FOLD_COUNT)
        grouping = "by subject" if has_subjects else "without subject IDs"
        description = (
            f"{fold_count} random folds"
            if config.random_folds
            else f"{fold_count} folds {grouping}"
        )
    if fold_count > unit_count:
        noun = "subjects" if has_subjects and not config.random_folds else "distinct images"
        raise AgecliError(
            f"{fold_count} folds require at least {fold_count} {noun}, and there are {unit_count}"
        )
    folds = np.full(len(records), -1)
    folds[rows] = assign_group_folds(units, fold_count, seed)
    return FoldAssignment(rows, folds, description)
