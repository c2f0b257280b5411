"""Face proposals from scikit-image's LBP cascade, which needs no download."""

from collections.abc import Sequence

import cv2
import numpy as np
from skimage.data import lbp_frontal_face_cascade_filename
from skimage.feature import Cascade

from agecli.faces.geometry import transform_landmarks
from agecli.faces.proposals import Proposals

WINDOW_SIZE = 24
MARGIN = 16  # the cascade's window is larger than a tight crop
# For each search level: rotations in degrees, and centered boxes as fractions of the image.
ANGLES = ((0,), (), (-22, 22), (-45, 45, -10, 10))
CENTER_BOX_SCALES = ((), (1.0, 0.75, 0.55), (), ())
# The five landmarks in the cascade's box, as fractions of its side.
BOX_LANDMARKS = np.array([[0.30, 0.37], [0.70, 0.37], [0.5, 0.59], [0.34, 0.78], [0.66, 0.78]])


class LbpCascade:
    """The fallback `Detector`. Many of its proposals are false, and it has no scores."""

    name = "cascade"
    min_face_width = 22
    refinement_count = 3
    search_level_count = len(ANGLES)

    def __init__(self) -> None:
        self._cascade = Cascade(lbp_frontal_face_cascade_filename())

    def propose(self, images: Sequence[np.ndarray], search_level: int = 0) -> list[Proposals]:
        """Return the proposals in each RGB image `(height, width, 3)`."""
        return [self._propose_in_image(image, search_level) for image in images]

    def _propose_in_image(self, rgb: np.ndarray, search_level: int) -> Proposals:
        gray = np.pad(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), MARGIN, mode="edge")
        height, width = gray.shape
        center, side = np.array(rgb.shape[1::-1]) / 2, min(rgb.shape[:2])
        proposals = [
            (BOX_LANDMARKS - 0.5) * side * scale + center
            for scale in CENTER_BOX_SCALES[search_level]
        ]
        for angle in ANGLES[search_level]:
            rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
            boxes = self._cascade.detect_multi_scale(
                cv2.warpAffine(gray, rotation, (width, height), borderMode=cv2.BORDER_REPLICATE),
                scale_factor=1.2,
                step_ratio=1.5,
                min_size=(WINDOW_SIZE, WINDOW_SIZE),
                max_size=(min(height, width),) * 2,
                min_neighbor_number=2,
            )
            inverse = cv2.invertAffineTransform(rotation)
            for box in boxes:
                landmarks = BOX_LANDMARKS * box["width"] + [box["c"], box["r"]]
                proposals.append(transform_landmarks(landmarks, inverse) - MARGIN)
        return Proposals(np.reshape(proposals, (-1, 5, 2)), np.zeros(len(proposals)))
