"""The coarse-to-fine search for faces, run on a batch of images at once."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from agecli.faces.face import Face, ImageSource
from agecli.faces.geometry import downsample_image, rescale_landmarks
from agecli.faces.landmarks import refine_landmarks
from agecli.faces.proposals import Detector

INITIAL_PYRAMID_RATIO = 5.5  # the side of the coarsest level, in the detector's smallest faces
MAX_LEVEL_RATIO = 4  # between consecutive scales
TILE_SIZE = 1024
MAX_FULL_SIZE_PIXELS = 4_000_000  # larger images are searched at half size
MIN_FACE_WIDTH = 32  # pixels; narrower faces get no age, so a close-up is not searched for them
SCALE_TOLERANCE = 0.85  # a level this close to the required scale makes another one unnecessary
MIN_PROPOSAL_WIDTH = 4
REJECT_LOGIT = -3.0
# A candidate is verified if its detector score and its probability reach one of these pairs.
VERIFICATION_THRESHOLDS = ((0.8, 0.5), (0.7, 0.8), (0.5, 0.99), (0.0, 0.999))
TENTATIVE_SCORE_THRESHOLD = 0.6
ACCEPT_SCORE_THRESHOLD = 0.88  # a detector's score that needs no verification


class PyramidSearch:
    """The state of the search in one image.

    Parameters
    ----------
    image : ImageSource
    detector : Detector
    exhaustive : bool
        If false, the search skips faces under a third as wide as the widest.
    quarter_turn_count : int
        The clockwise rotation of the faces that are sought.
    max_side : float
        A bound on the longer side of the finest level, in pixels.
    """

    def __init__(
        self,
        image: ImageSource,
        detector: Detector,
        exhaustive: bool,
        quarter_turn_count: int = 0,
        max_side: float = math.inf,
    ) -> None:
        self.image, self.quarter_turn_count = image, quarter_turn_count
        self.faces: list[Face] = []
        self.unverified_faces: list[Face] = []
        self._min_width, self._exhaustive = detector.min_face_width, exhaustive
        area, side = math.prod(image.size), max(image.size)
        finest = min(1.0 if area <= MAX_FULL_SIZE_PIXELS else 0.5, max_side / side)
        self._max_scale = max(finest, min(2.0, 100 / side))  # thumbnails are enlarged
        self._age_scale = self._min_width / MIN_FACE_WIDTH  # finds every face that gets an age
        scale = INITIAL_PYRAMID_RATIO * self._min_width / math.sqrt(area)
        if exhaustive and scale < self._age_scale < 1.5 * scale:
            scale = self._age_scale  # one level then suffices for a small crop
        self.scale = min(scale, self._max_scale)

    def create_level(self) -> np.ndarray:
        """Return the image at the current scale, rotated so that the faces sought are upright."""
        pixels = self.image.get_pixels(self.scale)[0]
        level = downsample_image(pixels, self._get_level_size())
        return np.rot90(level, self.quarter_turn_count) if self.quarter_turn_count else level

    def to_image_coordinates(self, landmarks: np.ndarray) -> np.ndarray:
        """Map landmarks `(n, 5, 2)` from the current level to the image."""
        size = np.array(self._get_level_size())
        if turns := self.quarter_turn_count:
            center = (size - 1) / 2
            centered = (landmarks - (center[::-1] if turns % 2 else center)) @ [1, 1j] * 1j**turns
            landmarks = np.stack([centered.real, centered.imag], -1) + center
        return rescale_landmarks(landmarks, self.image.size / size)

    def is_new(self, candidate: Face) -> bool:
        """Return whether `candidate` overlaps none of the faces found so far."""
        return not any(face.overlaps(candidate) for face in self.faces)

    def collect_faces(self) -> list[Face]:
        """Return the verified faces, and the unverified ones that overlap no better detection.

        Tentative faces count only beside another face, since alone they are mostly false.
        """
        faces = list(self.faces)
        for candidate in sorted(self.unverified_faces, key=lambda face: -face.score):
            is_allowed = not candidate.is_tentative or (self._exhaustive and faces)
            if is_allowed and not any(face.overlaps(candidate) for face in faces):
                faces.append(candidate)
        return faces

    def advance(self) -> bool:
        """Move to the next scale, and return false if the search is complete."""
        max_width = max((face.width for face in self.faces), default=0)
        required = self._max_scale
        if max_width and not self._exhaustive:
            required = min(3 * self._min_width / max_width, required)
        elif max_width > min(self.image.size) / 2:  # in a portrait, tiny faces are background
            required = min(8 * self._min_width / max_width, required)
        is_close_up = max_width > max(self.image.size) / 3
        limit = self._age_scale if is_close_up else math.inf
        if self.scale >= min(SCALE_TOLERANCE * required, limit):
            return False
        required = min(required, limit)
        if self._exhaustive:  # the finest level is needed in any case, so take few steps to it
            step_count = math.ceil(math.log(required / self.scale, MAX_LEVEL_RATIO) - 1e-9)
            self.scale = required / MAX_LEVEL_RATIO ** (step_count - 1)
        else:
            self.scale = required if required < 3 * self.scale else 2.5 * self.scale
        return True

    def _get_level_size(self) -> tuple[int, int]:
        width, height = self.image.size
        return max(round(width * self.scale), 1), max(round(height * self.scale), 1)


def run_searches(
    searches: Sequence[PyramidSearch], detector: Detector, max_search_levels: int | None = None
) -> None:
    """Complete each search, batching the networks' calls across them."""
    while searches:
        levels = [(search, search.create_level()) for search in searches]
        for search_level in range(detector.search_level_count)[:max_search_levels]:
            _verify_candidates(_collect_candidates(levels, detector, search_level), detector)
            max_side = TILE_SIZE // (search_level + 1)
            levels = [(s, x) for s, x in levels if not s.faces and max(x.shape) <= max_side]
        searches = [search for search in searches if search.advance()]


def _collect_candidates(
    levels: list[tuple[PyramidSearch, np.ndarray]], detector: Detector, search_level: int
) -> list[tuple[PyramidSearch, Face]]:
    """Return the proposals that overlap no known face, by descending score."""
    tiles = [
        (search, origin, tile)
        for search, level in levels
        for origin, tile in _iter_tiles(level, 8 * detector.min_face_width)
    ]
    results = detector.propose([tile for _, _, tile in tiles], search_level)
    candidates = []
    for (search, origin, _), (landmarks, scores) in zip(tiles, results, strict=True):
        if len(scores):
            faces = map(
                Face, search.to_image_coordinates(landmarks + origin), scores.tolist(), strict=True
            )
            candidates += [
                (search, face)
                for face in faces
                if face.width >= MIN_PROPOSAL_WIDTH and search.is_new(face)
            ]
    return sorted(candidates, key=lambda candidate: -candidate[1].score)


def _iter_tiles(level: np.ndarray, overlap: int) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
    """Tiles bound the memory; a face wider than their overlap was found at a coarser level."""
    for top in range(0, max(level.shape[0] - overlap, 1), TILE_SIZE - overlap):
        for left in range(0, max(level.shape[1] - overlap, 1), TILE_SIZE - overlap):
            yield (left, top), level[top : top + TILE_SIZE, left : left + TILE_SIZE]


def _verify_candidates(candidates: list[tuple[PyramidSearch, Face]], detector: Detector) -> None:
    """Add to each search the candidates that the detector and the landmark network support."""
    if not candidates:
        return
    landmarks = np.array([face.landmarks for _, face in candidates])
    logits = np.zeros(len(candidates))
    for _ in range(detector.refinement_count):
        if len(rows := np.flatnonzero(logits > REJECT_LOGIT)):
            images = [candidates[row][0].image for row in rows]
            landmarks[rows], logits[rows] = refine_landmarks(images, landmarks[rows])
    for (search, proposal), refined, logit in zip(
        candidates, landmarks, logits.tolist(), strict=True
    ):
        probability, score = 0.5 + 0.5 * math.tanh(logit / 2), proposal.score
        if any(score >= s and probability >= p for s, p in VERIFICATION_THRESHOLDS):
            face = Face(refined, score or probability, logit)
            if search.is_new(proposal) and search.is_new(face):
                search.faces.append(face)
        elif score >= TENTATIVE_SCORE_THRESHOLD:
            # It suppresses nothing yet: a finer level may find better landmarks, or two faces.
            is_tentative = score < ACCEPT_SCORE_THRESHOLD
            search.unverified_faces.append(Face(proposal.landmarks, score, logit, is_tentative))
