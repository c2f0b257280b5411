"""The user's own image network as the feature extractor."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor
from agecli.limits import MAX_FEATURE_COLUMNS, MAX_FEATURE_VALUE

MAX_INPUT_SIZE = 1024
MAX_FIXED_BATCH_SIZE = 64


def create_onnx_arrays(
    path: Path,
    mean: Sequence[float],
    std: Sequence[float],
    input_size: int | None = None,
    pixel_range: int = 1,
    bgr: bool = False,
    output_name: str | None = None,
) -> dict[str, np.ndarray]:
    """Read an ONNX file, and return the `arrays` of an `OnnxExtractor` that runs it.

    Parameters
    ----------
    path : Path
        A network with one float input of shape `(n, c, h, w)` or `(n, h, w, c)`; `c` is 1 or 3.
    mean, std : sequence of float
        The network receives `(pixel - mean) / std`; one value, or one for each input channel.
    input_size : int, optional
        `h` and `w`; required unless the network fixes them.
    pixel_range : {1, 255}
        The value of a white pixel before `mean` and `std` apply.
    bgr : bool
        Whether the network's channels are in BGR order rather than RGB.
    output_name : str, optional
        The tensor to take as features; required if the network has several outputs.
    """
    from agecli.features import onnx_graph

    try:
        network = onnx_graph.read_network(path, output_name)
        shape = onnx_graph.inspect_network(network).shape
        channels_first = shape[1] in (1, 3)
        channel_count, *sides = shape[1:] if channels_first else (shape[3], *shape[1:3])
        if channel_count not in (1, 3):
            raise AgecliError(f"its input must have 1 or 3 channels, got shape {shape}")
        if input_size is None and None in sides:
            raise AgecliError("its input has no fixed height and width; pass --input-size")
        if input_size is not None and set(sides) - {None, input_size}:
            raise AgecliError(f"--input-size must match its input shape {shape}, got {input_size}")
        for name, values in (("--mean", mean), ("--std", std)):
            if len(values) not in (1, channel_count):
                raise AgecliError(
                    f"{name} must have 1 value, or one for each of its {channel_count} input "
                    f"channels, got {len(values)}"
                )
            if max(values) > pixel_range:
                raise AgecliError(
                    f"{name} must be at most --pixel-range ({pixel_range}), got {max(values):g}; "
                    "pass --pixel-range 255 for values on that scale"
                )
    except AgecliError as error:
        raise AgecliError(f"{path}: {error}") from error
    return {
        "network": np.frombuffer(network, np.uint8),
        "input_size": np.array([side or input_size for side in sides], np.int64),
        "channels_first": np.array(channels_first),
        "bgr": np.array(bgr),
        "mean": np.resize(mean, channel_count).astype(np.float32) * (255 / pixel_range),
        "std": np.resize(std, channel_count).astype(np.float32) * (255 / pixel_range),
    }


class OnnxExtractor(FeatureExtractor):
    """The flattened output of an ONNX network for the whole aligned crop."""

    # A network's features are correlated, so whitening them would mostly amplify noise.
    default_settings = {"reduce": "pca", "normalize": "center", "noise": 1.5}

    @classmethod
    def requires_user_arrays(cls) -> bool:
        """Return True: the network comes from the user's file."""
        return True

    def get_identity(self) -> list[np.ndarray]:
        """Return the network and its input settings, which determine the features."""
        return [self.arrays[name] for name in sorted(self.arrays)]

    def validate(self) -> None:
        """Run the network on one blank crop, and raise `AgecliError` if it is unusable."""
        _ = self.feature_count

    @cached_property
    def feature_count(self) -> int:  # type: ignore[override]
        """The number of output values for one face."""
        count = self.extract(np.full((1, 1, 1, 3), 128, np.uint8)).shape[1]
        if not 0 < count <= MAX_FEATURE_COLUMNS:
            raise AgecliError(
                f"the network's output must have 1 to {MAX_FEATURE_COLUMNS:,} values for a face, "
                f"got {count:,}; select a pooled tensor with --output"
            )
        return count

    @cached_property
    def _network(self) -> tuple[bytes, Any]:
        """The validated graph and its input type. Every path to `extract` reads it from here."""
        from agecli.features import onnx_graph

        size = self.arrays["input_size"]
        if size.shape != (2,) or not 0 < size.min() <= size.max() <= MAX_INPUT_SIZE:
            raise AgecliError(f"the input size must be 1 to {MAX_INPUT_SIZE}, got {size.tolist()}")
        network = onnx_graph.sanitize_network(self.arrays["network"].tobytes())
        input_type = onnx_graph.inspect_network(network)
        if (batch_size := input_type.shape[0] or 1) > MAX_FIXED_BATCH_SIZE:
            raise AgecliError(
                f"the network's batch size must be at most {MAX_FIXED_BATCH_SIZE}, got {batch_size}"
            )
        return network, input_type

    def extract(self, crops: np.ndarray) -> np.ndarray:
        """Return features `(n, feature_count)` of RGB crops `(n, 144, 144, 3)`."""
        from agecli.runtime.onnx_session import load_network

        network, input_type = self._network
        batch_size = input_type.shape[0] or 1
        # One face per call, so that a face's features cannot depend on the others in its batch.
        batches = (self._create_input(crop)[None].repeat(batch_size, 0) for crop in crops)
        try:
            run_network = load_network(network)
            outputs = [run_network(batch.astype(input_type.dtype)) for batch in batches]
            features = np.array([np.reshape(x, (batch_size, -1))[0] for x in outputs], np.float32)
        except Exception as error:  # ONNX Runtime's exceptions have no other common base
            cause = " ".join(str(error).split())[:300]
            raise AgecliError(f"ONNX Runtime cannot run the network: {cause}") from error
        if not (np.abs(features) <= MAX_FEATURE_VALUE).all():
            raise AgecliError(
                f"the network's outputs must be finite and at most {MAX_FEATURE_VALUE:g} in "
                f"magnitude, got {np.abs(features).max():g}; check --mean and --std"
            )
        return features

    def _create_input(self, crop: np.ndarray) -> np.ndarray:
        height, width = self.arrays["input_size"].tolist()
        mean, std = self.arrays["mean"], self.arrays["std"]
        interpolation = cv2.INTER_AREA if height < len(crop) else cv2.INTER_LINEAR
        image = cv2.resize(crop, (width, height), interpolation=interpolation)
        if len(mean) == 1:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
        elif self.arrays["bgr"]:
            image = image[..., ::-1]
        image = (image - mean) / std
        return image.transpose(2, 0, 1) if self.arrays["channels_first"] else image
