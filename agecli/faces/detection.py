"""Detection of faces in images of any orientation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from agecli.faces.face import Face, ImageSource
from agecli.faces.landmarks import refine_landmarks
from agecli.faces.proposals import Detector
from agecli.faces.pyramid import MIN_FACE_WIDTH, PyramidSearch, run_searches

# Of training faces, 99% reach this logit when upright, and 0.3% when upside down.
UPRIGHT_LOGIT = 5.0
UPRIGHT_FACE_COUNT = 3  # this many weaker faces are as good evidence
ROTATION_LOGIT_MARGIN = 2.0
MAX_ROTATION_SEARCH_SIDE = 640
MAX_ROTATION_SEARCH_LEVELS = 2  # the cascade's later levels are slow, and are for tilted faces


def detect_faces_batch(images: Sequence[ImageSource], detector: Detector) -> list[list[Face]]:
    """Return every face of each image, from left to right.

    A batch is faster than single calls, and gives the same results. All of its images are in
    memory at once.
    """
    results = _search_images(images, detector, exhaustive=True)
    if detector.refinement_count == 1:
        _repeat_refinement(images, results)
    return [sorted(faces, key=lambda face: face.center[0]) for faces in results]


def detect_primary_face_batch(
    images: Sequence[ImageSource], detector: Detector
) -> list[tuple[Face | None, int]]:
    """Return the face that each image's label refers to, and a count of faces.

    The primary face is the widest, with a face in a corner counted at half its width. The count is
    of the faces that are at least a third as wide as the widest.
    """
    results = _search_images(images, detector, exhaustive=False)
    return list(map(_select_primary_face, images, results, strict=True))


def detect_faces(image: ImageSource, detector: Detector) -> list[Face]:
    """Return the result of `detect_faces_batch` for one image."""
    return detect_faces_batch([image], detector)[0]


def detect_primary_face(image: ImageSource, detector: Detector) -> tuple[Face | None, int]:
    """Return the result of `detect_primary_face_batch` for one image."""
    return detect_primary_face_batch([image], detector)[0]


def _repeat_refinement(images: Sequence[ImageSource], results: list[list[Face]]) -> None:
    """Refine the landmarks of clear faces again, in place.

    One refinement leaves them a pixel or two towards the proposal's. That averages out over a
    dataset, but can move one face's age by years.
    """
    locations = [
        (image_index, face_index)
        for image_index, faces in enumerate(results)
        for face_index, face in enumerate(faces)
        if face.logit >= UPRIGHT_LOGIT and face.width >= MIN_FACE_WIDTH
    ]
    if locations:
        landmarks = np.array([results[i][j].landmarks for i, j in locations])
        landmarks, _ = refine_landmarks([images[i] for i, _ in locations], landmarks)
        for (i, j), refined in zip(locations, landmarks, strict=True):
            results[i][j] = replace(results[i][j], landmarks=refined)


def _select_primary_face(image: ImageSource, faces: list[Face]) -> tuple[Face | None, int]:
    if not faces:
        return None, 0
    center, diagonal = [side / 2 for side in image.size], math.hypot(*image.size)
    primary = max(faces, key=lambda f: f.width * (1 - math.dist(f.center, center) / diagonal))
    max_width = max(face.width for face in faces)
    return primary, sum(face.width >= max_width / 3 for face in faces)


def _search_images(
    images: Sequence[ImageSource], detector: Detector, exhaustive: bool
) -> list[list[Face]]:
    """Search upright; only an image without a clearly upright face is tried in other rotations."""
    searches = [PyramidSearch(image, detector, exhaustive) for image in images]
    run_searches(searches, detector)
    for index, search in enumerate(searches):
        is_upright = (
            _get_max_logit(search) >= UPRIGHT_LOGIT or len(search.faces) >= UPRIGHT_FACE_COUNT
        )
        if not is_upright and (turns := _find_rotation(search, detector)):
            searches[index] = PyramidSearch(search.image, detector, exhaustive, turns)
            run_searches([searches[index]], detector)
    return [search.collect_faces() for search in searches]


def _find_rotation(upright: PyramidSearch, detector: Detector) -> int:
    """Return the clockwise quarter turns of the image's faces; 0 without clear evidence."""
    searches = [
        PyramidSearch(upright.image, detector, False, turns, MAX_ROTATION_SEARCH_SIDE)
        for turns in (1, 2, 3)
    ]
    min_logit = max(UPRIGHT_LOGIT, _get_max_logit(upright) + ROTATION_LOGIT_MARGIN)
    run_searches(searches, detector, MAX_ROTATION_SEARCH_LEVELS)
    best = max(searches, key=_get_max_logit)
    return best.quarter_turn_count if _get_max_logit(best) >= min_logit else 0


def _get_max_logit(search: PyramidSearch) -> float:
    return max((face.logit for face in search.faces), default=-math.inf)
