"""Assignment of faces to the training, calibration and reporting splits."""

import numpy as np
from scipy.ndimage import uniform_filter

# Percentages held out for calibration: (other ages, ages 13 to 17). The age gate needs teenagers.
CALIBRATION_PERCENTAGES = {"appa-real": (12, 25), "aaf": (15, 25), "wiki": (7, 25)}
DUPLICATE_CORRELATION = 0.8
SHARED_COMPONENT_COUNT = 24
COMPONENT_COUNT = 160


def assign_split(source: str, content_hash: str, age: float) -> str:
    """Return "train", "calibration" or "report" for a face outside the reporting-only sets."""
    number = int(content_hash[:8], 16)
    if source == "utkface":
        return {0: "report", 1: "calibration"}.get(number % 10, "train")
    percentage = CALIBRATION_PERCENTAGES.get(source, (0, 0))[int(13 <= age < 18)]
    return "calibration" if number % 100 < percentage else "train"


def find_leaking_faces(thumbnails: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Find near-duplicates, mirrored ones included, of faces in a more protected split.

    Parameters
    ----------
    thumbnails : ndarray of shape (n, 22, 22)
        Gray thumbnails of the aligned faces.
    splits : ndarray of shape (n,)
        "report" is protected from both other splits, and "calibration" from "train".

    Returns
    -------
    ndarray of shape (n,)
        True for each face to remove.
    """
    detail = thumbnails.astype(np.float32)
    detail -= uniform_filter(detail, (1, 5, 5))
    sample = _normalize_rows(detail[:: 1 + len(detail) // 20_000])
    # The leading components describe every aligned face, and so identify none.
    axes = np.linalg.eigh(sample.T @ sample)[1][:, -COMPONENT_COUNT:-SHARED_COMPONENT_COUNT]
    vectors = _normalize_rows(detail.reshape(len(detail), -1) @ axes)
    is_leaking = np.zeros(len(splits), bool)
    for split, protected in (("calibration", ["report"]), ("train", ["report", "calibration"])):
        is_protected = np.isin(splits, protected)
        if not is_protected.any():
            continue
        mirrored = detail[is_protected, :, ::-1].reshape(-1, len(axes)) @ axes
        references = np.concatenate([vectors[is_protected], _normalize_rows(mirrored)])
        indices = np.flatnonzero(splits == split)
        for batch in np.array_split(indices, 1 + len(indices) // 1024):
            is_leaking[batch] = (vectors[batch] @ references.T).max(1) > DUPLICATE_CORRELATION
    return is_leaking


def _normalize_rows(array: np.ndarray) -> np.ndarray:
    rows = array.reshape(len(array), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
