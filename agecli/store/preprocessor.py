"""Serialization of the projection and the scaling, under `/projection` and `/scaling`."""

import numpy as np

from agecli.learning.pipeline import Preprocessor
from agecli.learning.reduction import Projection, Scaling
from agecli.store.artifact import Artifact
from agecli.store.writer import prefix_keys


def serialize_projection(projection: Projection) -> dict[str, np.ndarray]:
    """Return the datasets that hold `projection`."""
    return prefix_keys(
        "projection",
        {"root": projection.sqrt_transform, "mean": projection.mean, "axes": projection.components},
    )


def serialize_preprocessor(preprocessor: Preprocessor) -> dict[str, np.ndarray]:
    """Return the datasets that hold the projection and the scaling."""
    scaling = {"mean": preprocessor.scaling.mean, "scale": preprocessor.scaling.scale}
    return serialize_projection(preprocessor.projection) | prefix_keys("scaling", scaling)


def read_projection(file: Artifact) -> Projection:
    """Invert `serialize_projection`."""
    arrays = file.read_group("projection")
    return Projection(bool(arrays.get("root")), arrays.get("mean"), arrays.get("axes"))


def read_preprocessor(file: Artifact) -> Preprocessor:
    """Invert `serialize_preprocessor`."""
    scaling = Scaling(file.read_array("scaling/mean"), file.read_array("scaling/scale"))
    return Preprocessor(read_projection(file), scaling)
