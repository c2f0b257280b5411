"""Conversion of decoded pixels to upright 8-bit sRGB."""

import contextlib
import io
import re
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import cv2
import numpy as np

from agecli.media.errors import ImageReadError

if TYPE_CHECKING:
    from PIL import Image

type ColorTransform = Callable[[np.ndarray], np.ndarray]

ORIENTATION_TAG = 274
WHITE_LEVELS = (255, 1023, 4095, 16383)  # of 8 to 14 significant bits in a wider type
MAX_UNIT_VALUE = 4  # an array with no larger value is on the scale 0 to 1
MAX_OVERSHOOT = 0.3  # of the white level, after resampling or sharpening
SRGB_TOLERANCE = 0.5  # mean change in gray levels, under which a profile counts as sRGB
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')


def to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale pixels whose white level is 1, 255, or that of 10, 12, 14 or 16 bits to 0 to 255.

    Parameters
    ----------
    values : ndarray
        Boolean, integer or floating point. Values may overshoot their range by 30%.

    Returns
    -------
    ndarray of uint8, with the same shape
    """
    if values.dtype == np.uint8:
        return values
    is_unsigned = values.dtype.kind == "u"
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    if high <= (1 if is_unsigned else MAX_UNIT_VALUE):
        white = 1
    elif is_unsigned and _is_widened_from_8_bits(values):
        white = 65535
    else:
        tolerance = 1.01 if is_unsigned else 1 + MAX_OVERSHOOT
        white = next((level for level in WHITE_LEVELS if high <= tolerance * level), 65535)
    if low < -MAX_OVERSHOOT * white or high > (1 + MAX_OVERSHOOT) * 65535:
        raise ImageReadError(
            f"pixel values must be on the scale 0 to 1, 255 or 65535; got {low:g} to {high:g}",
            "unsupported",
        )
    values *= 255 / white
    return np.rint(values, out=values).clip(0, 255, out=values).astype(np.uint8)


def _is_widened_from_8_bits(values: np.ndarray) -> bool:
    """A dark 16-bit image has the range of a 12-bit one, but may show its origin."""
    return not (values[::7, ::7] % 257).any() and not (values % 257).any()


def convert_array(array: np.ndarray) -> np.ndarray:
    """Return RGB `(h, w, 3)` from gray, gray and alpha, RGB or RGBA pixels, over white."""
    array = np.atleast_3d(array)
    has_alpha = array.shape[2] in (2, 4)
    color = to_uint8(array[:, :, :-1] if has_alpha else array)
    if has_alpha and (alpha := to_uint8(array[:, :, -1:])).min() < 255:
        color = 255 - (((255 - color).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    color = np.ascontiguousarray(color)
    return cv2.cvtColor(color, cv2.COLOR_GRAY2RGB) if color.shape[2] == 1 else color


def convert_pillow_image(image: Image.Image, profile: object) -> np.ndarray:
    """Return RGB `(h, w, 3)` from an image of any mode. Only a CMYK `profile` is applied here."""
    if image.mode.startswith(("I", "F")):
        rgb = convert_array(np.asarray(image))
        is_white_zero = getattr(image, "tag_v2", {}).get(262) == 0  # Pillow inverts only 8 bits
        return 255 - rgb if is_white_zero else rgb
    if image.mode == "CMYK" and (convert := _create_profile_converter(profile, "CMYK")):
        return np.asarray(convert(image))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    return convert_array(np.asarray(image if image.mode == mode else image.convert(mode)))


def get_color_transform(profile: object, is_gray: bool) -> ColorTransform | None:
    """Return the conversion of RGB arrays from an ICC `profile`; None if it is sRGB or invalid."""
    return _create_color_transform(profile, is_gray) if isinstance(profile, bytes) else None


@lru_cache(maxsize=16)
def _create_color_transform(profile: bytes, is_gray: bool) -> ColorTransform | None:
    from PIL import Image

    if not (convert := _create_profile_converter(profile, "L" if is_gray else "RGB")):
        return None

    def transform_colors(rgb: np.ndarray) -> np.ndarray:
        return np.asarray(convert(Image.fromarray(rgb[:, :, 0] if is_gray else rgb)))

    levels = np.arange(0, 256, 17, dtype=np.uint8)
    channels = [levels] * 3 if is_gray else np.meshgrid(levels, levels, levels)
    probe = np.stack(channels, -1).reshape(1, -1, 3)
    is_srgb = cv2.absdiff(transform_colors(probe), probe).mean() < SRGB_TOLERANCE
    return None if is_srgb else transform_colors


def _create_profile_converter(
    profile: object, mode: str
) -> Callable[[Image.Image], Image.Image] | None:
    from PIL import ImageCms

    if not isinstance(profile, bytes):
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB").apply
    except OSError, ValueError, ImageCms.PyCMSError:  # invalid, or for another color space
        return None


def read_orientation(exif: object, xmp: object = None) -> int:
    """Return the orientation, 1 to 8, from EXIF or else XMP bytes; 1 if they are invalid."""
    if exif and isinstance(exif, bytes):
        from PIL import Image

        with contextlib.suppress(Exception):  # invalid metadata raises many types
            tags = Image.Exif()
            tags.load(exif)
            if tags.get(ORIENTATION_TAG) in range(1, 9):
                return int(tags[ORIENTATION_TAG])
    match = _XMP_ORIENTATION.search(xmp) if isinstance(xmp, bytes) else None
    return int(match[1]) if match else 1


def apply_orientation(rgb: np.ndarray, orientation: int) -> np.ndarray:
    """Return `rgb`, `(h, w, 3)`, upright according to an EXIF `orientation`."""
    if orientation > 4:
        rgb = cv2.transpose(rgb)
    flip_code = (None, 1, -1, 0)[(orientation - 1) % 4]
    return rgb if flip_code is None else cv2.flip(rgb, flip_code)


def reduce_pixels(rgb: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` x `factor` pixels, a power of two, as a JPEG decoder does."""
    while factor > 1:
        height, width = rgb.shape[0] // 2, rgb.shape[1] // 2
        rgb, factor = cv2.resize(rgb[: 2 * height, : 2 * width], (width, height)), factor // 2
    return rgb
