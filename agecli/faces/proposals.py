"""The protocol of face detectors, whose proposals the landmark network refines."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np


class Proposals(NamedTuple):
    """Approximate landmarks `(n, 5, 2)` and scores `(n,)`, which are 0 if a detector has none."""

    landmarks: np.ndarray
    scores: np.ndarray


class Detector(Protocol):
    """A source of face proposals.

    Attributes
    ----------
    name : str
    min_face_width : int
        The width in pixels from which it finds faces reliably.
    refinement_count : int
        How often the landmark network runs on each of its proposals.
    search_level_count : int
        The number of increasingly expensive searches, tried in turn until one finds a face.
    """

    name: str
    min_face_width: int
    refinement_count: int
    search_level_count: int

    def propose(self, images: Sequence[np.ndarray], search_level: int = ...) -> list[Proposals]:
        """Return the proposals in each RGB image `(height, width, 3)`."""
        ...
