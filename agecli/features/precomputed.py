"""Features that were computed elsewhere and imported from a file."""

import numpy as np

from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor


class PrecomputedExtractor(FeatureExtractor):
    """The extractor of `features import`, which has no access to images."""

    reads_images = False
    feature_count = 0

    def extract(self, crops: np.ndarray) -> np.ndarray:
        """Raise `AgecliError`, whatever `crops` holds."""
        raise AgecliError("imported features cannot be computed from an image")
