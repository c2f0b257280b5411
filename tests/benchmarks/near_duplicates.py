"""Recall of near-duplicate search on real faces, and its CPU time.

Usage: python tests/benchmarks/near_duplicates.py DATA_DIRECTORY
"""

import io
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from agecli.faces.alignment import align_face
from agecli.faces.detection import detect_primary_face
from agecli.faces.detectors import load_detector, resolve_detector
from agecli.faces.duplicates import cluster_signatures, compute_signatures, match_signatures
from agecli.media.image import DecodedImage

DATASETS = ("fgnet/images", "utkface", "appa-real/valid")
IMAGES_PER_DATASET = 200
# JPEG quality, reduction factor, and whether the copy is mirrored.
COPIES = {
    "JPEG quality 90": (90, 1, False),
    "JPEG quality 40": (40, 1, False),
    "half size": (85, 2, False),
    "mirrored": (90, 1, True),
    "mirrored, half size": (70, 2, True),
}


def create_copy(path, quality, factor, is_mirrored):
    image, content = Image.open(path).convert("RGB").reduce(factor), io.BytesIO()
    (ImageOps.mirror(image) if is_mirrored else image).save(content, "JPEG", quality=quality)
    return content.getvalue()


def compute_signature(content, detector):
    """Return zeros, which match nothing, if there is no face."""
    image = DecodedImage(content)
    face, _ = detect_primary_face(image, detector)
    return (
        compute_signatures([align_face(image, face.landmarks)])[0]
        if face
        else np.zeros(16, np.uint8)
    )


def main(data_directory):
    cv2.setNumThreads(1)
    rng, detector = np.random.default_rng(0), load_detector(resolve_detector("yunet", print))
    paths = [
        path
        for name in DATASETS
        for path in rng.choice(sorted((data_directory / name).iterdir()), IMAGES_PER_DATASET, False)
    ]
    originals = np.array([compute_signature(path.read_bytes(), detector) for path in paths])
    for name, parameters in COPIES.items():
        copies = np.array([compute_signature(create_copy(p, *parameters), detector) for p in paths])
        has_faces = originals.any(1) & copies.any(1)
        recall = match_signatures(copies, originals)[has_faces].mean()
        print(f"{name}: {recall:.1%} of {has_faces.sum()} copies found")
    cluster_signatures(originals)  # imports SciPy
    for row_count in (20_000, 200_000):
        signatures, start = rng.integers(0, 256, (row_count, 16), np.uint8), time.process_time()
        cluster_signatures(signatures)
        print(f"{row_count:,} random signatures: {time.process_time() - start:.2f} s of CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
