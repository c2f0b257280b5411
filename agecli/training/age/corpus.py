"""The labeled images of every source, aligned and written as shards."""

import csv
import io
import itertools
import logging
import lzma
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from agecli.errors import ImageError
from agecli.faces.alignment import align_face
from agecli.faces.detection import Detector, detect_primary_face
from agecli.faces.duplicates import create_thumbnails
from agecli.faces.synthetic import generate_face
from agecli.media.image import DecodedImage
from agecli.runtime.hashing import hash_bytes
from agecli.training.age.shards import SYNTHETIC_SOURCE, FaceRecord, write_shard
from agecli.training.age.splits import assign_split, find_leaking_faces

logger = logging.getLogger(__name__)
MIN_FACE_WIDTH = 32
SYNTHETIC_SEED = 1_000_003
SHARD_FACE_COUNT = 12_000
WEBP_QUALITIES = {"appa-real": 90, "utkface": 88, "aaf": 86, "wiki": 82, "fairface": 80, "imdb": 78}


@dataclass
class LabeledImage:
    """An image file; `age_low` equals `age_high` unless the label is an age group."""

    path: Path
    source: str
    age_low: float
    age_high: float
    is_reporting: bool = False


def iter_base_images(data_directory: Path) -> Iterator[LabeledImage]:
    """Yield the images of UTKFace, APPA-REAL, FG-NET and All-Age-Faces' reporting part."""
    for path in sorted((data_directory / "utkface").iterdir()):
        age = float(path.name.split("_")[0])
        yield LabeledImage(path, "utkface", age, age)
    for path in sorted((data_directory / "fgnet/images").iterdir()):
        age = float(path.name[4:6])
        yield LabeledImage(path, "fgnet", age, age, is_reporting=True)
    for source in ("appa-real", "aaf"):
        with (data_directory / source / "labels.csv").open(newline="") as table:
            for row in csv.DictReader(table):
                path, age = data_directory / source / row["path"], float(row["age"])
                is_reporting = source == "aaf" or row["split"] != "train"
                yield LabeledImage(path, source, age, age, is_reporting)


def iter_manifest_images(manifest_directory: Path, image_directory: Path) -> Iterator[LabeledImage]:
    """Yield the rows of each `NAME.csv.xz`, whose paths are relative to `image_directory/NAME`."""
    manifests = sorted(manifest_directory.glob("*.csv.xz"))
    if not manifests:
        raise FileNotFoundError(f"--manifests must contain .csv.xz files, got {manifest_directory}")
    for manifest in manifests:
        source = manifest.name.removesuffix(".csv.xz")
        with lzma.open(manifest, "rt", newline="") as table:
            for row in csv.DictReader(table):
                low, high = (float(row.get("age") or row[key]) for key in ("age_low", "age_high"))
                yield LabeledImage(image_directory / source / row["path"], source, low, high)


def iter_synthetic_images(directory: Path, count: int) -> Iterator[LabeledImage]:
    """Write and yield faces like `agecli sample`'s, which the network must not reject."""
    directory.mkdir(exist_ok=True)
    for index in range(count):
        rgb, age = generate_face(SYNTHETIC_SEED, index)
        Image.fromarray(rgb).save(path := directory / f"{index}.jpg", quality=90)
        yield LabeledImage(path, SYNTHETIC_SOURCE, age, age)


def write_shards(images: list[LabeledImage], detector: Detector, directory: Path) -> None:
    """Align `images`, and write all but the reporting faces and the leaking near-duplicates."""
    with ThreadPoolExecutor() as executor:
        results = executor.map(lambda image: _align_image(image, detector), images, buffersize=256)
        records, thumbnails = zip(*filter(None, results), strict=True)
    is_leaking = find_leaking_faces(np.array(thumbnails), np.array([r.split for r in records]))
    logger.info("aligned %d faces; removed %d near-duplicates", len(records), is_leaking.sum())
    usable = (r for r in itertools.compress(records, ~is_leaking) if r.split != "report")
    for index, batch in enumerate(itertools.batched(usable, SHARD_FACE_COUNT, strict=False)):
        write_shard(directory / f"faces-{index:02}.npz", batch)


def _align_image(image: LabeledImage, detector: Detector) -> tuple[FaceRecord, np.ndarray] | None:
    content = image.path.read_bytes()
    try:
        decoded = DecodedImage(content)
        face, face_count = detect_primary_face(decoded, detector)
    except ImageError:
        return None
    if face is None or face.width < MIN_FACE_WIDTH:
        return None
    crop, webp = align_face(decoded, face.landmarks), io.BytesIO()
    Image.fromarray(crop).save(webp, "WEBP", quality=WEBP_QUALITIES.get(image.source, 90), method=1)
    content_hash, ages = hash_bytes(content), (image.age_low, image.age_high)
    split = "report" if image.is_reporting else assign_split(image.source, content_hash, ages[0])
    record = FaceRecord(image.source, split, content_hash, *ages, face_count, webp.getvalue())
    return record, create_thumbnails([crop])[0]
