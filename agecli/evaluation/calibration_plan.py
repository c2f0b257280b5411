"""Held-out rows on which to calibrate each fold's intervals, from at most three additional fits.

The other folds' predictions cannot calibrate a fold, because their models were trained on its
labels. One more fit per fold would double the time. Instead the folds form three blocks, and one
pipeline is fitted without each block. A fold is calibrated on that pipeline's predictions for
the other rows of its block, so its labels affect neither the fit nor the calibration.
"""

from dataclasses import dataclass

import numpy as np

from agecli.datasets.records import Records
from agecli.datasets.training_rows import check_training_rows
from agecli.errors import AgecliError
from agecli.evaluation.folds import FoldAssignment
from agecli.learning.splits import split_validation_groups

BLOCK_COUNT = 3
MAX_CALIBRATIONS_PER_BLOCK = 4  # leave-one-subject-out would otherwise calibrate once per subject
MIN_CALIBRATION_ROWS = 10
HELD_OUT_FRACTION = 0.2  # of the training rows, where a block has a single fold


@dataclass(frozen=True)
class CalibrationBlock:
    """One additional fit, and the folds that it calibrates.

    Attributes
    ----------
    training_rows, held_out_rows : ndarray
        Ascending row indices.
    fold_sets : list of ndarray
        Each set of folds shares one calibration, on the held-out rows outside these folds.
    """

    training_rows: np.ndarray
    held_out_rows: np.ndarray
    fold_sets: list[np.ndarray]


def plan_calibration(
    assignments: list[FoldAssignment],
    records: Records,
    groups: np.ndarray,
    is_eligible: np.ndarray,
    seed: int,
) -> list[list[CalibrationBlock]]:
    """Return the calibration blocks of each repeat; all lists are empty if rows are too few.

    Parameters
    ----------
    assignments : list of FoldAssignment
    records : Records
    groups : ndarray of shape (row_count,)
    is_eligible : ndarray of shape (row_count,)
        False for rows that cannot calibrate, because the extractor was trained on them.
    seed : int
    """
    plans = [_create_blocks(assignment, groups, is_eligible, seed) for assignment in assignments]
    is_feasible = all(
        _has_enough_rows(block, assignment, records)
        for assignment, blocks in zip(assignments, plans, strict=True)
        for block in blocks
    )
    return plans if is_feasible else [[] for _ in plans]


def _has_enough_rows(block: CalibrationBlock, assignment: FoldAssignment, records: Records) -> bool:
    try:
        check_training_rows(records, block.training_rows)
    except AgecliError:
        return False
    row_folds = assignment.folds[block.held_out_rows]
    return all(
        np.count_nonzero(~np.isin(row_folds, folds)) >= MIN_CALIBRATION_ROWS
        for folds in block.fold_sets
    )


def _create_blocks(
    assignment: FoldAssignment, groups: np.ndarray, is_eligible: np.ndarray, seed: int
) -> list[CalibrationBlock]:
    blocks, rows = [], assignment.candidate_rows
    fold_count = assignment.fold_count
    for folds in np.array_split(np.arange(fold_count), min(fold_count, BLOCK_COUNT)):
        is_in_block = np.isin(assignment.folds[rows], folds)
        training_rows, held_out_rows = rows[~is_in_block], rows[is_in_block]
        if len(folds) == 1:
            is_held_out = split_validation_groups(groups[training_rows], HELD_OUT_FRACTION, seed)
            training_rows, held_out_rows = training_rows[~is_held_out], training_rows[is_held_out]
        fold_sets = np.array_split(folds, min(len(folds), MAX_CALIBRATIONS_PER_BLOCK))
        held_out_rows = held_out_rows[is_eligible[held_out_rows]]
        blocks.append(CalibrationBlock(training_rows, held_out_rows, fold_sets))
    return blocks
