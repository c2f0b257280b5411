"""Following faces across the sampled frames of a video, by position and appearance.

No face recognition is involved. A face continues a track if it is near the track's last box with
no cut between them, or if it closely resembles one of the track's earlier crops.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from agecli.inference.localization import LocatedFace
from agecli.inference.prediction import Box

MAX_GAP_SECONDS = 2.0  # after a longer absence, position no longer identifies a face
MAX_DISPLACEMENT = 1.25  # between two observations, in face widths
MAX_SPEED, MAX_FAST_GAP_SECONDS = 6.0, 0.6  # face widths per second, over a short gap
MAX_WIDTH_RATIO = 2.0
# A cut changes the face's region by this many gray levels on average, and by this factor more than
# any other pair of consecutive frames since the last observation does.
MIN_CUT_CHANGE, MIN_CUT_RATIO = 8.0, 2.5
MIN_NEAR_COLOR_SIMILARITY, MIN_FAST_COLOR_SIMILARITY = 0.5, 0.7
MIN_COLOR_SIMILARITY, MIN_SHAPE_SIMILARITY = 0.9, 0.85
MAX_EXEMPLAR_COUNT = 8  # appearances that each track keeps
MAX_CANDIDATE_COUNT = 256  # recent tracks that a face is compared with; keeps the time linear
MAX_CHANGE_COUNT = 512  # consecutive frame differences that are kept


@dataclass(frozen=True)
class Appearance:
    """Unit vectors of a crop's color histogram and of its coarse gray levels."""

    color: np.ndarray
    shape: np.ndarray

    @classmethod
    def from_crop(cls, crop: np.ndarray) -> Appearance:
        converted = cv2.cvtColor(crop, cv2.COLOR_RGB2YCrCb)
        bins, ranges = [8, 12, 12], [0, 256, 104, 200, 72, 168]
        regions = np.split(converted, [len(crop) // 3])  # hair, and the rest of the face
        counts = np.ravel([cv2.calcHist([r], [0, 1, 2], None, bins, ranges) for r in regions])
        gray = cv2.resize(converted[..., 0], (12, 12), interpolation=cv2.INTER_AREA).ravel()
        shape = gray - gray.mean()
        return cls(np.sqrt(counts / max(counts.sum(), 1)), shape / (np.linalg.norm(shape) + 1e-6))

    def compute_match(self, other: Appearance) -> float:
        """Return a similarity in (0, 1] if both crops likely show one subject, else 0."""
        shape = float(self.shape @ other.shape)
        if shape < MIN_SHAPE_SIMILARITY or self.color @ other.color < MIN_COLOR_SIMILARITY:
            return 0.0
        return shape


@dataclass
class _Track:
    box: Box
    time: float
    appearance: Appearance | None = None
    exemplars: list[Appearance] = field(default_factory=list)


class FaceTracker:
    """Assigns track numbers, from 1, to the faces of successive frames."""

    def __init__(self) -> None:
        self._tracks: dict[int, _Track] = {}  # least recently seen first
        self._track_count = 0
        self._thumbnail: np.ndarray | None = None
        self._changes: deque[tuple[float, np.ndarray]] = deque(maxlen=MAX_CHANGE_COUNT)

    def add_thumbnail(self, time: float, thumbnail: np.ndarray) -> None:
        """Record a gray thumbnail of a frame, sampled or not, for the detection of cuts."""
        if self._thumbnail is not None:
            self._changes.append((time, cv2.absdiff(thumbnail, self._thumbnail)))
        self._thumbnail = thumbnail

    def assign_tracks(self, time: float, faces: Sequence[LocatedFace]) -> list[int]:
        """Return the track number of each face in the frame at `time` seconds."""
        appearances = [None if f.crop is None else Appearance.from_crop(f.crop) for f in faces]
        candidates = [
            (-affinity, index, number)
            for index, (face, appearance) in enumerate(zip(faces, appearances, strict=True))
            for number, track in self._tracks.items()
            if (affinity := self._compute_affinity(track, face, appearance, time))
        ]
        numbers: dict[int, int] = {}
        for _, index, number in sorted(candidates):
            if index not in numbers and number not in numbers.values():
                numbers[index] = number
        for index, (face, appearance) in enumerate(zip(faces, appearances, strict=True)):
            if index not in numbers:
                numbers[index] = self._track_count = self._track_count + 1
            assert face.box is not None
            track = self._tracks.pop(numbers[index], None) or _Track(face.box, time)
            track.box, track.time, track.appearance = face.box, time, appearance
            if appearance and not any(map(appearance.compute_match, track.exemplars)):
                track.exemplars[MAX_EXEMPLAR_COUNT - 1 :] = [appearance]
            self._tracks[numbers[index]] = track
        while len(self._tracks) > max(MAX_CANDIDATE_COUNT, 2 * len(faces)):
            del self._tracks[next(iter(self._tracks))]
        return [numbers[index] for index in range(len(faces))]

    def _compute_affinity(
        self, track: _Track, face: LocatedFace, appearance: Appearance | None, time: float
    ) -> float:
        """Return 0 if `face` cannot continue `track`, else a value that ranks the candidates."""
        assert face.box is not None
        match = color_similarity = 0.0
        if appearance:
            known = [*track.exemplars, *filter(None, [track.appearance])]
            match = max(map(appearance.compute_match, known), default=0.0)
        if appearance and track.appearance:
            color_similarity = float(appearance.color @ track.appearance.color)
        widths = sorted((max(track.box[2], 1), max(face.box[2], 1)))
        displacement = math.dist(_get_center(track.box), _get_center(face.box)) / widths[1]
        gap, is_comparable = abs(time - track.time), bool(appearance and track.appearance)
        is_near = (
            gap <= MAX_GAP_SECONDS
            and displacement <= MAX_DISPLACEMENT
            and (not is_comparable or color_similarity >= MIN_NEAR_COLOR_SIMILARITY)
        )
        is_fast = (
            gap <= MAX_FAST_GAP_SECONDS
            and displacement <= MAX_SPEED * gap
            and (not is_comparable or color_similarity >= MIN_FAST_COLOR_SIMILARITY)
        )
        is_continuous = (
            (is_near or is_fast)
            and widths[1] <= MAX_WIDTH_RATIO * widths[0]
            and not self._has_cut(face.box, face.image_size, track.time)
        )
        proximity = 1 / (1 + displacement)
        # In order of precedence: continuous and near, a matching appearance, continuous and fast.
        if is_continuous and is_near:
            return 2 + match + color_similarity + 2 * proximity
        if match:
            return match + 0.1 * proximity
        return 0.25 * (color_similarity + proximity) if is_continuous else 0.0

    def _has_cut(self, box: Box, image_size: tuple[int, int], start_time: float) -> bool:
        """Return whether the region `box` changed abruptly at some frame after `start_time`."""
        if not (changes := [change for time, change in self._changes if time > start_time]):
            return False
        scale = np.divide(changes[0].shape[::-1], image_size)
        left, top = np.minimum(box[:2] * scale, np.array(changes[0].shape[::-1]) - 1).astype(int)
        width, height = np.maximum(np.ceil(box[2:] * scale), 1).astype(int)
        regions = np.array([change[top : top + height, left : left + width] for change in changes])
        *_, second_largest, largest = 0.0, *np.sort(regions.mean((1, 2)))
        return bool(largest >= max(MIN_CUT_CHANGE, MIN_CUT_RATIO * second_largest))


def _get_center(box: Box) -> tuple[float, float]:
    return box[0] + box[2] / 2, box[1] + box[3] / 2
