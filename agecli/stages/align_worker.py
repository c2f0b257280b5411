"""The part of `align` that runs on the workers: from image files to aligned crops."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import cv2
import numpy as np

from agecli.errors import ImageError
from agecli.faces.alignment import align_face, resize_aligned_image
from agecli.faces.detection import detect_primary_face, detect_primary_face_batch
from agecli.faces.detectors import DetectorSpec, load_detector
from agecli.faces.duplicates import SIGNATURE_BYTES, compute_signatures
from agecli.faces.face import Face
from agecli.faces.geometry import CROP_SIZE
from agecli.faces.proposals import Detector
from agecli.media.image import DecodedImage, iter_frames, read_image_bytes
from agecli.runtime.hashing import compute_fingerprint, hash_bytes

type Task = tuple[str, np.ndarray | str | None]  # a path; its landmarks, or why it has none

COLUMNS = {
    "images": ((CROP_SIZE, CROP_SIZE, 3), "uint8"),
    "landmarks": ((5, 2), "float32"),
    "score": ((), "float32"),
    "face_count": ((), "int32"),
    "frame": ((2,), "int32"),  # the index of the aligned frame, and the file's frame count
    "signature": ((SIGNATURE_BYTES,), "uint8"),
}
NO_FACE = "no face found"
MAX_PENDING_PIXELS = 4_000_000  # bounds the memory of a detection batch


@dataclass
class AlignContext:
    """What all tasks share. Without a detector, images have landmarks or are crops already."""

    detector: DetectorSpec | None
    cached_keys: frozenset[str]


@dataclass(slots=True)
class AlignResult:
    """The outcome for one image. Without a `reason` it has a row, new or cached under `key`."""

    content_hash: str = ""
    key: str = ""
    is_cached: bool = False
    reason: str | None = None


@dataclass(slots=True)
class _PendingImage:
    result: AlignResult
    content: bytes
    image: DecodedImage
    landmarks: np.ndarray | None


def align_batch(
    context: AlignContext, tasks: Sequence[Task]
) -> tuple[list[AlignResult], dict[str, np.ndarray]]:
    """Align a batch of images.

    Returns
    -------
    results : list of AlignResult
        One for each task.
    columns : dict of str to ndarray
        `COLUMNS`, with a row for each result that is neither cached nor has a reason.
    """
    cv2.setNumThreads(1)  # parallelism across images is more efficient than within one
    results, pending, rows = [], list[_PendingImage](), list[dict[str, Any]]()
    pixel_count = 0
    for path, landmarks in tasks:
        results.append(result := AlignResult())
        try:
            content = read_image_bytes(path)
            result.content_hash = result.key = hash_bytes(content)
            if isinstance(landmarks, str):
                raise ImageError(landmarks)
            if landmarks is not None:
                result.key = compute_fingerprint(result.content_hash, landmarks)
            result.is_cached = result.key in context.cached_keys
            if not result.is_cached:
                pending.append(_PendingImage(result, content, DecodedImage(content), landmarks))
                pixel_count += math.prod(pending[-1].image.size)
        except ImageError as error:
            result.reason = str(error)
        if pixel_count > MAX_PENDING_PIXELS:
            rows += _align_images(pending, context.detector)
            pending, pixel_count = [], 0
    rows += _align_images(pending, context.detector)
    columns = {
        name: np.array([row[name] for row in rows], dtype).reshape(-1, *shape)
        for name, (shape, dtype) in COLUMNS.items()
        if name != "signature"
    }
    return results, columns | {"signature": compute_signatures(columns["images"])}


def _align_images(pending: list[_PendingImage], spec: DetectorSpec | None) -> list[dict[str, Any]]:
    """Return a row for each image that has a face, and set the reason of each other one."""
    detector = load_detector(spec) if spec and pending else None
    detections: Sequence[tuple[Face | None, int] | None] = [None] * len(pending)
    if detector:
        # A finer decode may fail. Each image is then searched alone, and gets its own reason.
        with contextlib.suppress(ImageError):
            detections = detect_primary_face_batch([item.image for item in pending], detector)
    rows = []
    for item, detection in zip(pending, detections, strict=True):
        try:
            if detector:
                rows.append(_align_detected_face(item, detector, detection))
            else:
                rows.append(_align_without_detection(item.image, item.landmarks))
        except ImageError as error:
            item.result.reason = str(error)
    return rows


def _align_detected_face(
    item: _PendingImage, detector: Detector, detection: tuple[Face | None, int] | None
) -> dict[str, Any]:
    """Return the row of the first page or frame that has a face."""
    image, frame_index = item.image, 0
    face, face_count = detection or detect_primary_face(image, detector)
    if face is None and image.frame_count > 1:
        for _, image in islice(iter_frames(item.content), 1, None):
            frame_index += 1
            face, face_count = detect_primary_face(image, detector)
            if face:
                break
    if face is None:
        raise ImageError(NO_FACE)
    return {
        "images": align_face(image, face.landmarks),
        "landmarks": face.landmarks,
        "score": face.score,
        "face_count": face_count,
        "frame": (frame_index, image.frame_count),
    }


def _align_without_detection(image: DecodedImage, landmarks: np.ndarray | None) -> dict[str, Any]:
    if landmarks is None:
        face, crop = resize_aligned_image(image)
        landmarks = face.landmarks
    else:
        center = landmarks.mean(0)
        if not ((center >= 0) & (center < image.size)).all():
            raise ImageError("its landmarks are outside the image")
        crop = align_face(image, landmarks)
    frame = (0, image.frame_count)
    return {
        "images": crop,
        "landmarks": landmarks,
        "score": np.nan,
        "face_count": 1,
        "frame": frame,
    }
