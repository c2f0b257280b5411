"""From a decoded image to aligned crops: by detection, or from the caller's boxes or landmarks."""

import math
from dataclasses import dataclass

import numpy as np

from agecli.errors import ImageError
from agecli.faces.alignment import align_face, resize_aligned_image
from agecli.faces.detection import UPRIGHT_LOGIT, detect_faces
from agecli.faces.face import BOX_HEIGHT, BOX_OFFSET, FACE_WIDTH, Face
from agecli.faces.geometry import TEMPLATE, downsample_image, rescale_landmarks
from agecli.faces.landmarks import refine_landmarks
from agecli.faces.proposals import Detector
from agecli.faces.pyramid import MIN_FACE_WIDTH
from agecli.inference.prediction import Box
from agecli.media.errors import ImageReadError
from agecli.media.image import DecodedImage

UNCERTAIN_FACE = "uncertain_face"  # about half of these are not faces
BOX_REFINEMENT_COUNT = 3
BOX_MARGIN = 0.5  # context on each side of a caller's box, as a fraction of its longer side
MAX_REGION_SIZE = 256  # pixels; a larger region around a box is downsampled for detection
MIN_BOX_OVERLAP = 0.5  # the fraction of the smaller of two boxes that the other must cover


@dataclass(slots=True)
class LocatedFace:
    """A face before its age is estimated. It has either a `crop` or a `reason_code`."""

    box: Box | None = None
    score: float | None = None
    landmarks: np.ndarray | None = None
    crop: np.ndarray | None = None
    image_size: tuple[int, int] = (0, 0)
    reason_code: str | None = None
    reason: str | None = None
    path: str | None = None
    frame: int | None = None


def create_no_face(box: Box | None = None) -> LocatedFace:
    """Return the placeholder for an image, or a `box`, that has no face."""
    reason = "no face found in the box" if box else "no face found"
    return LocatedFace(box, reason_code="no_face", reason=reason)


def create_failure(error: ImageError, path: str | None) -> LocatedFace:
    """Return the placeholder for an input that cannot be decoded, or not completely."""
    reason_code = error.reason_code if isinstance(error, ImageReadError) else "damaged"
    return LocatedFace(reason_code=reason_code, reason=str(error), path=path)


def locate_detected_faces(
    image: DecodedImage, faces: list[Face], largest_only: bool
) -> list[LocatedFace]:
    """Return the crops of the detected `faces`, or of the widest one."""
    faces = [face for face in faces if face.width >= MIN_FACE_WIDTH or not face.is_tentative]
    if largest_only and faces:
        faces = [max(faces, key=lambda face: (not face.is_tentative, face.width))]
    return [_crop_face(image, face) for face in faces]


def locate_aligned_face(image: DecodedImage) -> LocatedFace:
    """Return an image that is itself an aligned crop."""
    face, crop = resize_aligned_image(image)
    return LocatedFace(_get_box(face, image), None, face.landmarks, crop, image.size)


def locate_landmarks(image: DecodedImage, landmarks: np.ndarray) -> LocatedFace:
    """Return the crop that the caller's `landmarks`, of shape `(5, 2)`, define."""
    center = landmarks.mean(0)
    if (center < 0).any() or (center > image.size).any():
        reason = f"the landmarks are outside the image of {image.size[0]} x {image.size[1]} pixels"
        return LocatedFace(landmarks=landmarks, reason_code="no_face", reason=reason)
    return _crop_face(image, Face(landmarks, math.nan))


def locate_box(image: DecodedImage, box: np.ndarray, detector: Detector) -> LocatedFace:
    """Return the face in the caller's `box`, of shape `(4,)`.

    Detectors differ in how they frame a face, so the box only selects it; the landmarks come from
    detection in the surrounding region. The result keeps the caller's box.
    """
    x, y, width, height = box.tolist()
    faces = [
        f for f in _detect_near_box(image, box, detector) if _is_inside(f.box(image.size), box)
    ]
    face = max(faces, key=lambda f: _compute_iou(f.box(image.size), box), default=None)
    if face is None or face.is_tentative:
        face = _refine_box(image, box) or face
    if face is None:
        return create_no_face((x, y, width, height))
    located = _crop_face(image, face)
    located.box = (x, y, width, height)
    return located


def _refine_box(image: DecodedImage, box: np.ndarray) -> Face | None:
    """Return the face that the landmark network alone finds in `box`, if it is confident."""
    center = box[:2] + box[2:] / 2
    if box[2:].min() < MIN_FACE_WIDTH / 2 or (center < 0).any() or (center > image.size).any():
        return None
    if box[2:].max() > 2 * max(image.size):
        return None
    scale = math.sqrt(box[2] * box[3] / BOX_HEIGHT) / FACE_WIDTH
    landmarks = (center + (TEMPLATE - TEMPLATE.mean(0) + [0, BOX_OFFSET * FACE_WIDTH]) * scale)[
        None
    ]
    for _ in range(BOX_REFINEMENT_COUNT):
        landmarks, logits = refine_landmarks([image], landmarks)
    face = Face(landmarks[0], math.nan, float(logits[0]))
    return face if face.logit >= UPRIGHT_LOGIT and _is_inside(face.box(image.size), box) else None


def _detect_near_box(image: DecodedImage, box: np.ndarray, detector: Detector) -> list[Face]:
    margin = BOX_MARGIN * box[2:].max()
    low = np.maximum(box[:2] - margin, 0)
    high = np.minimum(box[:2] + box[2:] + margin, image.size)
    if (high - low).min() < 1:
        return []
    region_scale = min(MAX_REGION_SIZE / (high - low).max(), 1.0)
    pixels, pixel_scale = image.get_pixels(region_scale)
    left, top = np.floor(low * pixel_scale).astype(int)
    right, bottom = np.ceil(high * pixel_scale).astype(int)
    region = pixels[top:bottom, left:right]
    if not region.size:
        return []
    source_size = np.array(region.shape[1::-1])
    size = np.maximum(np.rint(source_size * min(region_scale / pixel_scale, 1.0)), 1).astype(int)
    region = downsample_image(region, (int(size[0]), int(size[1])))
    return [
        Face(
            rescale_landmarks(
                rescale_landmarks(face.landmarks, source_size / size) + [left, top], 1 / pixel_scale
            ),
            face.score,
            face.logit,
            face.is_tentative,
        )
        for face in detect_faces(DecodedImage(region), detector)
    ]


def _crop_face(image: DecodedImage, face: Face) -> LocatedFace:
    score = None if math.isnan(face.score) else round(float(face.score), 4)
    located = LocatedFace(_get_box(face, image), score, face.landmarks, image_size=image.size)
    if face.width < MIN_FACE_WIDTH and not face.is_tentative:
        located.reason_code = "face_too_small"
        located.reason = f"face too small to judge (under {MIN_FACE_WIDTH} pixels wide)"
    elif face.is_tentative:
        located.reason_code = UNCERTAIN_FACE
        located.reason = "possibly a face, but its landmarks cannot be located"
    else:
        located.crop = align_face(image, face.landmarks)
    return located


def _get_box(face: Face, image: DecodedImage) -> Box:
    x, y, width, height = (round(value, 1) for value in face.box(image.size))
    return x, y, width, height


type _AnyBox = Box | list[float] | np.ndarray


def _compute_intersection(first: _AnyBox, second: _AnyBox) -> float:
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    return max(width, 0) * max(height, 0)


def _compute_iou(first: _AnyBox, second: _AnyBox) -> float:
    """Return the intersection over union of two boxes."""
    intersection = _compute_intersection(first, second)
    return intersection / max(first[2] * first[3] + second[2] * second[3] - intersection, 1e-9)


def _is_inside(first: _AnyBox, second: _AnyBox) -> bool:
    smaller_area = min(first[2] * first[3], second[2] * second[3])
    return 0 < MIN_BOX_OVERLAP * smaller_area <= _compute_intersection(first, second)
