"""Serialization of a feature extractor, under `/extractor`."""

import numpy as np

from agecli.config import PipelineConfig
from agecli.features.base import FeatureExtractor, create_extractor
from agecli.store.artifact import Artifact
from agecli.store.writer import prefix_keys


def serialize_extractor(extractor: FeatureExtractor) -> dict[str, np.ndarray]:
    """Return the datasets that hold the extractor's own arrays."""
    return prefix_keys("extractor", dict(extractor.arrays))


def read_extractor(file: Artifact) -> FeatureExtractor:
    """Return the extractor of a features or model file."""
    config = PipelineConfig.from_settings(file.header.config)
    return create_extractor(config, file.read_group("extractor"))
