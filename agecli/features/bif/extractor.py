"""BIF as a `FeatureExtractor`."""

import numpy as np

from agecli.config import PipelineConfig
from agecli.features.base import FeatureExtractor
from agecli.features.bif import FEATURE_COUNT


class BifExtractor(FeatureExtractor):
    """The 7,152 biologically inspired features of the face from brows to lips."""

    feature_count = FEATURE_COUNT

    @classmethod
    def supports_sqrt_transform(cls, config: PipelineConfig) -> bool:
        """Return whether `config.pool` is `std`, the pooling that square roots apply to."""
        return config.pool == "std"

    @classmethod
    def describe(cls, config: PipelineConfig) -> str:
        """Return the name with the pooling, such as `bif (std)`."""
        return f"bif ({config.pool})"

    def extract(self, crops: np.ndarray) -> np.ndarray:
        """Return features `(n, 7152)` of RGB crops `(n, 144, 144, 3)`."""
        from agecli.features.bif.compute import bif, crop_gray_faces  # imports numba

        return bif(crop_gray_faces(crops, self.pre_aligned), self.config.pool)
