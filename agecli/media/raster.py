"""The interface between the format readers and `DecodedImage`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from agecli.media.pixels import ColorTransform, apply_orientation, reduce_pixels


@dataclass
class Raster:
    """One frame of an image.

    Attributes
    ----------
    size : tuple of int
        Width and height when upright.
    decode : callable
        Returns upright RGB `(height // factor, width // factor, 3)` for a factor of 1, 2, 4 or 8.
    color_transform : callable or None
        Converts the result of `decode` to sRGB.
    frame_count : int
        Of the whole file, without thumbnails.
    duration : float or None
        Seconds for which the frame of an animation shows; None for a page or a still image.
    """

    size: tuple[int, int]
    decode: Callable[[int], np.ndarray]
    color_transform: ColorTransform | None = None
    frame_count: int = 1
    duration: float | None = None

    @classmethod
    def from_pixels(
        cls, rgb: np.ndarray, orientation: int = 1, color_transform: ColorTransform | None = None
    ) -> Raster:
        """Wrap decoded pixels with shape `(h, w, 3)`."""
        rgb = apply_orientation(rgb, orientation)
        return cls((rgb.shape[1], rgb.shape[0]), partial(reduce_pixels, rgb), color_transform)
