"""Per-row identity and labels of a dataset, stored by column."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from agecli.errors import AgecliError
from agecli.runtime.hashing import truncate_hashes


@dataclass(slots=True)
class Label:
    """The labels of one image. Unknown numbers are NaN, and unknown strings are empty."""

    age: float = np.nan
    std: float = np.nan
    subject: str = ""
    split: str = ""
    extra_columns: dict[str, str] = field(default_factory=dict)


def to_string_array(values: Sequence[str]) -> np.ndarray:
    """Return `values` as an object array with shape `(n,)`."""
    return np.array(values, dtype=object)


@dataclass
class Records:
    """One row for each face. Unknown numbers are NaN, and unknown strings are empty.

    Attributes
    ----------
    path, subject, split : ndarray of str, shape (n,)
    hash : ndarray of bytes, shape (n,)
        The content hash of the image file, or of the imported feature row.
    age, age_std : ndarray of float, shape (n,)
    labels : dict of str to ndarray of str, shape (n,)
        Every other label column, under its case-folded name.
    signature : ndarray of uint8, shape (n, 16), or None
        Near-duplicate signatures; None for imported features.
    target_distributions : ndarray of float32, shape (n, label_count), or None
        Imported label distributions. Each row sums to 1. Such rows need not have an age.
    """

    path: np.ndarray
    hash: np.ndarray
    age: np.ndarray
    age_std: np.ndarray
    subject: np.ndarray
    split: np.ndarray
    labels: dict[str, np.ndarray]
    signature: np.ndarray | None = None
    target_distributions: np.ndarray | None = None

    @classmethod
    def from_labels(
        cls, paths: Sequence[str], hashes: Sequence[str], labels: Sequence[Label]
    ) -> Records:
        """Transpose one path, content hash and `Label` per row into columns."""
        column_names = dict.fromkeys(name for label in labels for name in label.extra_columns)
        return cls(
            to_string_array(paths),
            np.array(hashes, "S32"),
            np.array([label.age for label in labels], float),
            np.array([label.std for label in labels], float),
            to_string_array([label.subject for label in labels]),
            to_string_array([label.split for label in labels]),
            {
                name: to_string_array([label.extra_columns.get(name, "") for label in labels])
                for name in column_names
            },
        )

    def __len__(self) -> int:
        return len(self.path)

    def select_rows(self, rows: np.ndarray) -> Records:
        """Return the records at `rows`, an index array or a boolean mask."""
        return Records(
            self.path[rows],
            self.hash[rows],
            self.age[rows],
            self.age_std[rows],
            self.subject[rows],
            self.split[rows],
            {name: values[rows] for name, values in self.labels.items()},
            None if self.signature is None else self.signature[rows],
            None if self.target_distributions is None else self.target_distributions[rows],
        )

    @property
    def is_labeled(self) -> np.ndarray:
        """Whether each row has an age or a target distribution, with shape `(n,)`."""
        return ~np.isnan(self.age) | (self.target_distributions is not None)

    @property
    def truncated_hashes(self) -> np.ndarray:
        """The content hashes in the form that models store, with shape `(n,)`."""
        return truncate_hashes(self.hash)

    @property
    def synthetic(self) -> bool:
        """Whether any row comes from `agecli sample`."""
        return "synthetic" in self.labels and bool((self.labels["synthetic"] == "yes").any())

    def get_training_rows(self) -> np.ndarray:
        """Return the indices of the labeled rows; with splits, only those of split `train`."""
        if not self.is_labeled.any():
            raise AgecliError(
                "no image has an age, so there is nothing to train on; give ages with "
                "`agecli align --labels TABLE`, or estimate them with `agecli predict`"
            )
        splits = sorted(set(self.split) - {""})
        if splits and "train" not in splits:
            raise AgecliError(f"no split is called 'train' (there are: {', '.join(splits[:10])})")
        return np.flatnonzero(self.is_labeled & ((self.split == "train") | (not splits)))


@dataclass
class InputErrors:
    """The skipped images with the reason for each, and the messages about invalid labels."""

    skipped: Records
    reasons: np.ndarray
    label_errors: np.ndarray
