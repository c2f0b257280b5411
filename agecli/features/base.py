"""The protocol of feature extractors: aligned crops in, a feature matrix out."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import numpy as np

from agecli.config import PipelineConfig
from agecli.registry import EXTRACTORS
from agecli.runtime.hashing import compute_fingerprint, truncate_hashes


class FeatureExtractor(Protocol):
    """A feature extractor. A subclass defines `feature_count` and `extract`.

    Parameters
    ----------
    config : PipelineConfig
        The pipeline's settings.
    arrays : dict of str to ndarray
        The extractor's own data, such as a network, which features and model files carry.

    Attributes
    ----------
    feature_count : int
        The number of columns that `extract` returns.
    reads_images : bool
        False if the features come from a file, so that a model cannot predict from images.
    default_settings : mapping
        Defaults of later stages that suit these features better than the general ones.
    """

    reads_images: ClassVar[bool] = True
    default_settings: ClassVar[Mapping[str, Any]] = {}
    feature_count: int
    config: PipelineConfig
    arrays: dict[str, np.ndarray]

    def __init__(self, config: PipelineConfig, arrays: dict[str, np.ndarray]) -> None:
        self.config, self.arrays = config, arrays

    def extract(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 features `(n, feature_count)` of uint8 RGB crops `(n, 144, 144, 3)`."""
        ...

    def validate(self) -> None:
        """Raise `AgecliError` if `arrays`, as read from a file, are not safe to use."""
        return

    @classmethod
    def uses_bundled_arrays(cls) -> bool:
        """Return whether a new extractor takes its `arrays` from the bundled model."""
        return False

    @classmethod
    def requires_user_arrays(cls) -> bool:
        """Return whether `arrays` come from the user, so that a rebuild reuses the stored ones."""
        return False

    @classmethod
    def supports_sqrt_transform(cls, config: PipelineConfig) -> bool:
        """Return whether the features are non-negative and skewed, so that `--root` applies."""
        return False

    @classmethod
    def describe(cls, config: PipelineConfig) -> str:
        """Return the extractor's name, with the settings that it uses."""
        return config.extractor

    def get_stored_settings(self) -> dict[str, Any]:
        """Return the features stage's settings; a changed network makes later files stale."""
        settings = self.config.get_stage_settings("features")
        if identity := self.get_identity():
            settings["network"] = compute_fingerprint(*identity)
        return settings

    def get_identity(self) -> list[np.ndarray]:
        """Return those of `arrays` that determine the features."""
        return [self.arrays["network"]] if "network" in self.arrays else []

    @property
    def pre_aligned(self) -> bool:
        """Whether the crops are the user's own, to be used whole rather than through a window."""
        return self.config.detector == "aligned"

    @property
    def training_hashes(self) -> np.ndarray:
        """Truncated content hashes of the images that the extractor was trained on."""
        return self.arrays.get("seen", truncate_hashes([]))

    @property
    def training_signatures(self) -> np.ndarray | None:
        """Near-duplicate signatures `(n, 16)` of its training faces; None if unknown."""
        return None

    @property
    def trained_on(self) -> str:
        """The names of the datasets that the extractor was trained on; "" if none."""
        return self.arrays["trained_on"].item().decode() if "trained_on" in self.arrays else ""


def create_extractor(config: PipelineConfig, arrays: dict[str, np.ndarray]) -> FeatureExtractor:
    """Return an instance of the extractor that `config` names."""
    return EXTRACTORS.load(config.extractor)(config, arrays)
