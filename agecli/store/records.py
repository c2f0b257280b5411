"""Serialization of per-row records and input errors, and their migration from format version 1."""

import logging
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from agecli.config import is_precomputed
from agecli.datasets.filename_labels import CODE_NAMES, parse_dataset_filename
from agecli.datasets.records import InputErrors, Records, to_string_array
from agecli.faces.duplicates import compute_signatures
from agecli.runtime.hashing import compute_fingerprint
from agecli.store.header import Header

logger = logging.getLogger(__name__)

BATCH_SIZE = 256
# Error messages contain paths as typed, and signatures follow from the pixels.
_NOT_LABELS = {"label_problems", "skipped/reason", "signature"}


class DatasetReader(Protocol):
    """The part of `Artifact` that deserialization uses."""

    path: Path
    header: Header
    version: int

    def __init__(self, path: Path, artifact_type: str, /) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception: object) -> None: ...

    def __contains__(self, name: str) -> bool: ...

    def open_dataset(self, name: str) -> Any:
        """Return a dataset for slicing, without reading it."""

    def read_array(self, name: str) -> np.ndarray:
        """Return the content of a dataset."""

    def read_group(self, group: str) -> dict[str, np.ndarray]:
        """Return the content of each dataset in `group`, by name."""


def compute_label_fingerprint(arrays: dict[str, np.ndarray]) -> str:
    """Return the fingerprint of the labels among the result of `serialize_records`."""
    names = sorted(arrays.keys() - _NOT_LABELS)
    return compute_fingerprint(names, *(arrays[name] for name in names))


def serialize_records(records: Records, errors: InputErrors | None = None) -> dict[str, np.ndarray]:
    """Return the datasets that store `records` and `errors`, by name."""
    arrays = {"path": records.path, "hash": records.hash, "age": records.age}
    if not np.isnan(records.age_std).all():
        arrays["age_std"] = records.age_std
    if any(records.subject):
        arrays["subject"] = records.subject
    if any(records.split):
        arrays["split"] = records.split
    if records.signature is not None:
        arrays["signature"] = records.signature
    if records.target_distributions is not None:
        arrays["target_distributions"] = records.target_distributions
    arrays |= {f"labels/{name}": values for name, values in records.labels.items()}
    if errors:
        skipped = serialize_records(errors.skipped)
        arrays |= {f"skipped/{name}": values for name, values in skipped.items()}
        arrays |= {"skipped/reason": errors.reasons, "label_problems": errors.label_errors}
    return arrays


def deserialize_records(file: DatasetReader, group: str = "") -> Records:
    """Invert `serialize_records`, and add what format version 1 did not store."""
    path = file.read_array(f"{group}path")

    def read_optional(name: str, default: Any = None) -> Any:
        return file.read_array(group + name) if group + name in file else default

    records = Records(
        path,
        file.read_array(f"{group}hash"),
        file.read_array(f"{group}age"),
        read_optional("age_std", np.full(len(path), np.nan)),
        read_optional("subject", to_string_array([""] * len(path))),
        read_optional("split", to_string_array([""] * len(path))),
        file.read_group(f"{group}labels"),
        read_optional("signature"),
        read_optional("target_distributions"),
    )
    if file.version == 1 and not is_precomputed(file.header.config):
        _migrate_filename_labels(records)
        if records.signature is None and not group:
            records.signature = _recompute_signatures(file)
    return records


def deserialize_errors(file: DatasetReader) -> InputErrors:
    """Read the skipped images and the label errors."""
    reasons, label_errors = file.read_array("skipped/reason"), file.read_array("label_problems")
    return InputErrors(deserialize_records(file, "skipped/"), reasons, label_errors)


def _migrate_filename_labels(records: Records) -> None:
    """Add AFAD's subjects, and replace the codes in UTKFace's and AFAD's names."""
    if "gender" not in records.labels:
        return
    for row, path in enumerate(records.path):
        rule, fields = parse_dataset_filename(f"/{path}") or ("", {})
        if code_names := CODE_NAMES.get(rule.removesuffix(" names")):
            records.subject[row] = records.subject[row] or fields.get("subject", "")
            for column in code_names.keys() & records.labels.keys() & fields.keys():
                # A value that differs from the file name's came from a table.
                if code_names[column].get(records.labels[column][row]) == fields[column]:
                    records.labels[column][row] = fields[column]


def _recompute_signatures(file: DatasetReader) -> np.ndarray | None:
    """Compute signatures from the crops in `file`, or in the `faces.h5` that it was made from."""
    if file.header.artifact_type == "faces":
        crops = file.open_dataset("images")
        starts = range(0, crops.shape[0], BATCH_SIZE)
        return np.vstack([compute_signatures(crops[i : i + BATCH_SIZE]) for i in starts])
    if file.header.artifact_type not in ("features", "reduced", "normalized"):
        return None
    if (faces_path := file.path.with_name("faces.h5")).is_file():
        with type(file)(faces_path, "faces") as faces:
            if faces.header.image_fingerprint == file.header.image_fingerprint:
                return _recompute_signatures(faces)
    logger.warning(
        f"{file.path} has no near-duplicate signatures, and its crops are not available, so copies "
        "of one image can make a score optimistic; run `agecli align` to add them"
    )
    return None
