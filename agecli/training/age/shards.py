"""The storage format of aligned training faces: NumPy archives of WebP images and labels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

CROP_SIZE = 144
SYNTHETIC_SOURCE = "synthetic"  # faces of `agecli sample`, whose age labels are not used
LABEL_FIELDS = ("source", "split", "content_hash", "age_low", "age_high", "face_count")


@dataclass
class FaceRecord:
    """One aligned face. `age_low` equals `age_high` unless the label is an age group."""

    source: str
    split: str
    content_hash: str
    age_low: float
    age_high: float
    face_count: int
    webp: bytes


def write_shard(path: Path, records: Sequence[FaceRecord]) -> None:
    """Write `records` to the `.npz` file `path`."""
    arrays = {name: np.array([getattr(r, name) for r in records]) for name in LABEL_FIELDS}
    arrays["webp"] = np.frombuffer(b"".join(record.webp for record in records), np.uint8)
    arrays["offsets"] = np.cumsum([0, *(len(record.webp) for record in records)])
    np.savez_compressed(path, allow_pickle=False, **arrays)


def read_shards(directory: Path) -> list[FaceRecord]:
    """Return the records of every `faces-*.npz` file in `directory`, in name order."""
    records = []
    for path in sorted(directory.glob("faces-*.npz")):
        with np.load(path) as archive:
            columns = [archive[name].tolist() for name in LABEL_FIELDS]
            images = np.split(archive["webp"], archive["offsets"][1:-1])
        columns.append([image.tobytes() for image in images])
        records += [FaceRecord(*row) for row in zip(*columns, strict=True)]
    if not records:
        raise FileNotFoundError(f"directory must contain faces-*.npz shards, got {directory}")
    return records


def decode_crops(records: Sequence[FaceRecord]) -> np.ndarray:
    """Return the RGB crops of `records`, as uint8 of shape (n, 144, 144, 3)."""
    crops = np.empty((len(records), CROP_SIZE, CROP_SIZE, 3), np.uint8)

    def decode_range(start: int) -> None:
        for index in range(start, min(start + 256, len(records))):
            encoded = np.frombuffer(records[index].webp, np.uint8)
            crops[index] = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))

    with ThreadPoolExecutor() as executor:
        list(executor.map(decode_range, range(0, len(records), 256)))
    return crops
