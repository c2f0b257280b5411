"""Features from the bundled age network, run by ONNX Runtime."""

import hashlib
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from agecli import bundled
from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor
from agecli.runtime.onnx_session import load_network

# The network's outputs after the features, as logits.
CONDITIONS = ("eyes_covered", "not_photograph", "not_upright", "blurred")


class InputWindow(NamedTuple):
    """The square of the aligned crop that a network takes, and the size that it is resized to."""

    top: int
    left: int
    size: int
    input_size: int

    def create_input(self, crop: np.ndarray, pre_aligned: bool = False) -> np.ndarray:
        """Return the uint8 input for one crop (144, 144, 3); a pre-aligned one is used whole."""
        if not pre_aligned:
            crop = crop[self.top : self.top + self.size, self.left : self.left + self.size]
        return cv2.resize(crop, (self.input_size,) * 2, interpolation=cv2.INTER_AREA)


BLEND_ASYMMETRY = 0.02  # of the halves' brightness; below it, both orientations run
VERSION_1_WINDOW = InputWindow(22, 16, 112, 96)


class CnnExtractor(FeatureExtractor):
    """The 256 features of a bundled network, which the extractor carries in its arrays.

    The network of agecli 0.1 has no `window` array and no conditions, and its features are the
    mean over a face and its mirror image.
    """

    feature_count = 256
    # The features are few and correlated, so whitening them would mostly amplify noise.
    default_settings = {"reduce": "pca", "normalize": "center", "noise": 1.5}

    @classmethod
    def uses_bundled_arrays(cls) -> bool:
        return True

    @cached_property
    def network(self) -> bytes:
        """The serialized ONNX graph."""
        return self.arrays["network"].tobytes()

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of `network`, in hexadecimal."""
        return hashlib.sha256(self.network).hexdigest()

    @cached_property
    def window(self) -> InputWindow:
        """The network's input geometry."""
        return InputWindow(*map(int, self.arrays.get("window", VERSION_1_WINDOW)))

    @cached_property
    def is_current(self) -> bool:
        """Whether the network is the bundled model's, and not that of an earlier release."""
        return self.digest == bundled.read_network_digests()[-1]

    @property
    def training_signatures(self) -> np.ndarray:
        """Near-duplicate signatures (n, 16) of the faces that the network was trained on."""
        path = bundled.get_signatures_path(self.digest)
        return np.load(path) if path.exists() else np.empty((0, 16), np.uint8)

    def validate(self) -> None:
        # An ONNX graph can name other files, so only released networks may run.
        if self.digest not in bundled.read_network_digests():
            raise AgecliError("its network is not one that agecli released; upgrade agecli")
        if not all(0 < value < 144 for value in self.window):
            raise AgecliError(f"extractor/window must lie within the crop, got {self.window}")

    def extract(self, crops: np.ndarray) -> np.ndarray:
        return self.compute_outputs(crops)[:, : self.feature_count]

    def compute_outputs(self, crops: np.ndarray) -> np.ndarray:
        """Return the features, then any condition logits, of RGB crops (n, 144, 144, 3)."""
        run_network = load_network(self.network)
        outputs = []
        for crop in crops:  # one face at a time stays in the cache
            image = self.window.create_input(crop, self.pre_aligned)
            weight = _compute_mirror_weight(image) if "window" in self.arrays else 0.5
            if weight in (0, 1):
                inputs = [cv2.flip(image, 1) if weight else image]
                outputs.append(run_network(np.array(inputs, np.float32))[0])
            else:
                plain, mirrored = run_network(np.array([image, cv2.flip(image, 1)], np.float32))
                outputs.append((1 - weight) * plain + weight * mirrored)
        return np.array(outputs)


def _compute_mirror_weight(image: np.ndarray) -> float:
    """Return the weight of the mirror image's outputs: 1 if the right half is clearly brighter.

    A mirrored face then gets the same outputs, and most faces need one pass. Blending near symmetry
    keeps the outputs continuous, so that a small change of the crop cannot switch sides.
    """
    half = image.shape[1] // 2
    left, right = (sum(cv2.sumElems(part)) for part in (image[:, :half], image[:, -half:]))
    asymmetry = (right - left) / (right + left + 1)
    return 0.5 + 0.5 * min(max(asymmetry / BLEND_ASYMMETRY, -1), 1)
