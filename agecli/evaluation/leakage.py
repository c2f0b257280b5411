"""Finding the test rows that share an image or a subject with their training rows."""

from dataclasses import dataclass, field

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_duplicate_groups
from agecli.datasets.records import Records
from agecli.datasets.subjects import list_label_warnings
from agecli.datasets.training_set import TrainingOverlap
from agecli.errors import AgecliError
from agecli.evaluation.folds import FoldAssignment
from agecli.runtime.messages import format_count


@dataclass
class RowSelection:
    """The rows to score, as a mask `(row_count,)`, and messages that count the excluded ones."""

    is_scored: np.ndarray
    messages: list[str] = field(default_factory=list)

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_scored)

    def exclude_rows(self, is_excluded: np.ndarray, reason: str) -> None:
        """Remove rows from the score; `reason` completes "Left out 3 images ...".

        Raises
        ------
        AgecliError
            If no row remains.
        """
        if excluded_count := int((is_excluded & self.is_scored).sum()):
            self.is_scored = self.is_scored & ~is_excluded
            self.messages.append(f"Left out {format_count(excluded_count, 'image')} {reason}")
        if not self.is_scored.any():
            raise AgecliError(f"nothing to score. {'. '.join(self.messages)}")


def select_scored_rows(
    records: Records, groups: np.ndarray, assignment: FoldAssignment, config: PipelineConfig
) -> RowSelection:
    """Return the test rows of `assignment`, less the duplicates of their fold's training rows."""
    selection = RowSelection(assignment.folds >= 0)
    if assignment.is_predefined:
        duplicates = compute_duplicate_groups(records)
        selection.exclude_rows(
            _find_trained_groups(duplicates, assignment), "with a duplicate among the training rows"
        )
    if shared_count := int((_find_trained_groups(groups, assignment) & selection.is_scored).sum()):
        selection.messages.append(
            f"This protocol trains on the subject{' or a duplicate' * config.random_folds} of "
            f"{format_count(shared_count, 'scored image')}, which biases the score optimistically"
        )
    if records.target_distributions is None:
        selection.messages += list_label_warnings(records)
    return selection


def _find_trained_groups(groups: np.ndarray, assignment: FoldAssignment) -> np.ndarray:
    """Return a mask of the rows whose group has a candidate row outside their own fold."""
    rows, folds = assignment.candidate_rows, assignment.folds
    lowest, highest = np.full(groups.max() + 1, np.inf), np.full(groups.max() + 1, -np.inf)
    np.minimum.at(lowest, groups[rows], folds[rows])
    np.maximum.at(highest, groups[rows], folds[rows])
    return (lowest[groups] < folds) | (highest[groups] > folds)


def exclude_training_overlap(selection: RowSelection, overlap: TrainingOverlap, owner: str) -> None:
    """Remove the images and subjects that `owner`, such as "the model", was trained on."""
    selection.exclude_rows(overlap.is_image, f"that {owner} was trained or calibrated on")
    selection.exclude_rows(overlap.is_subject, f"of subjects that {owner} was trained on")
    if ambiguous_count := int((overlap.is_ambiguous & selection.is_scored).sum()):
        selection.messages.append(
            f"Scored {format_count(ambiguous_count, 'image')} whose subject IDs also occur in the "
            "training data: nothing else links the two datasets, so they count as other subjects"
        )
