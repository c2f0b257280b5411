"""`FaceLocator`: from encoded or decoded images to their faces, with batched detection."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agecli.errors import AgecliError, ImageError
from agecli.faces.detection import detect_faces_batch
from agecli.faces.detectors import DetectorSpec, load_detector
from agecli.faces.proposals import Detector
from agecli.inference.inputs import read_input
from agecli.inference.localization import (
    LocatedFace,
    create_failure,
    locate_aligned_face,
    locate_box,
    locate_detected_faces,
    locate_landmarks,
)
from agecli.media.errors import ImageReadError
from agecli.media.image import DecodedImage, iter_frames

MAX_BATCH_PIXELS = 8_000_000  # decoded images that wait for one call of the detector
MAX_TOTAL_PIXEL_RATIO = 16  # of all frames of an image file to `max_pixels`


@dataclass(frozen=True, slots=True)
class ImageRequest:
    """An `ImageInput`, with the caller's validated boxes `(n, 4)` or landmarks `(n, 5, 2)`."""

    image: Any
    boxes: np.ndarray | None = None
    landmarks: np.ndarray | None = None


@dataclass(frozen=True, slots=True)
class Animation:
    """The content of an animated image, whose faces are tracked instead of located."""

    content: bytes


type LocatorResult = list[LocatedFace] | Animation | ImageError


@dataclass(frozen=True)
class FaceLocator:
    """The settings of `AgePredictor` that select and crop faces."""

    detector_spec: DetectorSpec | None
    largest_only: bool
    aligned: bool
    max_pixels: int

    def locate_faces(self, image: DecodedImage) -> list[LocatedFace]:
        """Return the faces of one decoded image or frame; possibly none."""
        return self._locate_batch([image])[0]

    def locate_requests(self, requests: Sequence[ImageRequest]) -> list[LocatorResult]:
        """Return each request's faces, or the error that prevents them, in order."""
        results: dict[int, LocatorResult] = {}
        pending: dict[int, DecodedImage] = {}
        for index, request in enumerate(requests):
            try:
                result = self._open_request(request)
            except ImageError as error:
                result = error
            if not isinstance(result, DecodedImage):
                results[index] = result
                continue
            pending[index] = result
            if sum(math.prod(image.size) for image in pending.values()) >= MAX_BATCH_PIXELS:
                results |= self._locate_pending(pending)
                pending = {}
        results |= self._locate_pending(pending)
        return [results[index] for index in range(len(requests))]

    def _open_request(self, request: ImageRequest) -> LocatorResult | DecodedImage:
        """Return the result, or the decoded image if it can join a batch."""
        content = read_input(request.image)
        image = DecodedImage(content, self.max_pixels)
        if request.landmarks is not None:
            faces = [locate_landmarks(image, landmarks) for landmarks in request.landmarks]
        elif request.boxes is not None:
            faces = [locate_box(image, box, self._load_detector()) for box in request.boxes]
        elif image.frame_count == 1 or not isinstance(content, bytes):
            return image
        else:
            self._check_total_pixels(image)
            return Animation(content) if image.is_animated else list(self._locate_pages(content))
        return [replace(face, frame=0) for face in faces] if image.frame_count > 1 else faces

    def _locate_pending(self, pending: dict[int, DecodedImage]) -> dict[int, LocatorResult]:
        try:
            return dict(zip(pending, self._locate_batch(list(pending.values())), strict=True))
        except ImageError as error:  # decoding at a higher resolution can still fail
            if len(pending) == 1:
                return dict.fromkeys(pending, error)
        return {i: self._locate_pending({i: image})[i] for i, image in pending.items()}

    def _locate_batch(self, images: list[DecodedImage]) -> list[list[LocatedFace]]:
        if self.aligned or not images:
            return [[locate_aligned_face(image)] for image in images]
        detections = detect_faces_batch(images, self._load_detector())
        return [
            locate_detected_faces(image, faces, self.largest_only)
            for image, faces in zip(images, detections, strict=True)
        ]

    def _locate_pages(self, content: bytes) -> Iterator[LocatedFace]:
        page_index = 0
        try:
            for _, page in iter_frames(content, self.max_pixels):
                yield from (replace(face, frame=page_index) for face in self.locate_faces(page))
                page_index += 1
        except ImageError as error:
            yield replace(create_failure(error, None), frame=page_index)

    def _load_detector(self) -> Detector:
        if self.detector_spec is None:
            raise AgecliError("landmarks are required, since the predictor has detector=False")
        return load_detector(self.detector_spec)

    def _check_total_pixels(self, image: DecodedImage) -> None:
        max_total = MAX_TOTAL_PIXEL_RATIO * self.max_pixels
        if image.frame_count * math.prod(image.size) > max_total:
            raise ImageReadError(
                f"its {image.frame_count:,} frames together are over the limit of "
                f"{max_total / 1e6:g} megapixels",
                "too_large",
            )
