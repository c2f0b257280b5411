"""A detected face, and the images in which faces are detected."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from agecli.faces.geometry import TEMPLATE, estimate_similarity_transform

FACE_WIDTH = 96  # of the template's face, in pixels
BOX_HEIGHT, BOX_OFFSET = 1.25, 0.055  # in face widths; the offset is from the landmarks' mean

# The similarity transform from the template is linear in the landmarks, so one product gives its
# first column and the landmarks' mean.
_UNIT_LANDMARKS = np.eye(10).reshape(10, 5, 2)
_POSE_MATRIX = np.hstack(
    [estimate_similarity_transform(TEMPLATE, _UNIT_LANDMARKS)[..., 0], _UNIT_LANDMARKS.mean(1)]
)


class ImageSource(Protocol):
    """An image of `size` (width, height) that can be decoded at a reduced scale."""

    size: tuple[int, int]

    def get_pixels(self, scale: float = ...) -> tuple[np.ndarray, float]:
        """Return RGB pixels at `scale` times `size` or more, and their actual scale."""
        ...


@dataclass
class Face:
    """A face in an image's own coordinates.

    Attributes
    ----------
    landmarks : ndarray of shape (5, 2)
        x and y of the eye centers, the nose tip and the mouth corners.
    score : float
        The detector's score or, if it has none, the landmark network's probability.
    logit : float
        The landmark network's log-odds that this is a face, aligned upright.
    is_tentative : bool
        True if the landmark network rejected a detection of moderate score. It may be a face in
        profile, occluded or cut off, or no face; it has a box, and gets no age.
    width : float
        In pixels.
    center : tuple of float
        The mean of the landmarks.
    quarter_turn_count : int
        The face's clockwise rotation in the image, rounded to quarter turns: 0 to 3.
    """

    landmarks: np.ndarray
    score: float
    logit: float = math.nan
    is_tentative: bool = False

    def __post_init__(self) -> None:
        cosine, sine, x, y = (self.landmarks.ravel() @ _POSE_MATRIX).tolist()
        self.width, self.center = FACE_WIDTH * math.hypot(cosine, sine), (x, y)
        self.quarter_turn_count = round(math.atan2(sine, cosine) / (math.pi / 2)) % 4

    def box(self, size: tuple[int, int]) -> list[float]:
        """Return x, y, width and height, clipped to an image of `size` (width, height)."""
        rotation = 1j**self.quarter_turn_count
        center = complex(*self.center) - 1j * rotation * BOX_OFFSET * self.width
        diagonal = rotation * complex(0.5, BOX_HEIGHT / 2) * self.width
        half_width, half_height = abs(diagonal.real), abs(diagonal.imag)
        left, top = max(center.real - half_width, 0.0), max(center.imag - half_height, 0.0)
        right = min(center.real + half_width, size[0])
        bottom = min(center.imag + half_height, size[1])
        return [left, top, max(right - left, 0.0), max(bottom - top, 0.0)]

    def overlaps(self, other: Face) -> bool:
        """Return whether both are detections of one face; a tentative one is located less well."""
        radius = 0.7 if self.is_tentative or other.is_tentative else 0.45
        return math.dist(self.center, other.center) < radius * max(self.width, other.width)
