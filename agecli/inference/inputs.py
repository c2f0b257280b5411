"""Validation of the images, boxes and landmarks that callers pass to `AgePredictor`."""

import os
import sys
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from agecli.errors import AgecliError
from agecli.limits import MAX_IMAGE_BYTES
from agecli.media.errors import ImageReadError, check_size
from agecli.media.image import read_image_bytes

if TYPE_CHECKING:
    from PIL import Image

type PathInput = str | os.PathLike[str]
type VideoInput = PathInput | bytes | bytearray | memoryview | BinaryIO
type ImageInput = VideoInput | Image.Image | np.ndarray

MAX_COORDINATE = 1e7  # pixels


def get_input_path(image: object) -> str | None:
    """Return the path that `image` is, or None if it is not a path."""
    return os.fsdecode(image) if isinstance(image, str | os.PathLike) else None


def read_input(image: Any) -> bytes | Image.Image | np.ndarray:
    """Return the encoded bytes or the pixels of an `ImageInput`, or raise `ImageReadError`."""
    if (path := get_input_path(image)) is not None:
        if "\0" in path:
            raise ImageReadError("a path cannot contain a NUL character", "not_found")
        return read_image_bytes(path)
    if hasattr(image, "read"):
        image = _read_stream(image)
    if isinstance(image, bytes | bytearray | memoryview):
        if len(image) > MAX_IMAGE_BYTES:
            raise ImageReadError(f"over the limit of {MAX_IMAGE_BYTES // 10**6} MB", "too_large")
        return bytes(image)
    if not isinstance(image, np.ndarray):
        from PIL import Image

        if isinstance(image, Image.Image):
            check_size(image.size, sys.maxsize)
            return image
    array = _convert_to_array(image)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))
    if array.dtype.kind not in "uif" or not has_image_shape or not array.size:
        raise ImageReadError(
            "image must be a path, bytes, a binary file, a Pillow image, or a numeric array of "
            f"shape (height, width[, 3 or 4]), got {type(image).__name__} with dtype "
            f"{array.dtype} and shape {array.shape}",
            "not_an_image",
        )
    return array


def _read_stream(stream: BinaryIO) -> bytearray:
    """Read to the end or past `MAX_IMAGE_BYTES`; one read of a socket may return only a part."""
    content = bytearray()
    try:
        while len(content) <= MAX_IMAGE_BYTES and (chunk := stream.read(1 << 20)):
            content += chunk
    except (TypeError, UnicodeDecodeError) as error:
        message = "image must be a file opened in binary mode, got a text file"
        raise ImageReadError(message, "unreadable") from error
    except (OSError, ValueError) as error:
        raise ImageReadError(f"cannot be read: {error}", "unreadable") from error
    return content


def _convert_to_array(value: object) -> np.ndarray:
    try:
        return np.asarray(value)
    except TypeError, ValueError:  # a ragged sequence
        return np.empty(0, object)


def validate_boxes(boxes: ArrayLike) -> np.ndarray:
    """Return one box or several as a float array of shape `(n, 4)`."""
    array = _validate_coordinates("boxes", boxes, (4,), "[x, y, width, height]")
    if len(invalid := array[(array[:, 2:] < 0).any(1)]):
        raise AgecliError(
            f"boxes cannot have a negative width or height, got {invalid[0].tolist()}"
        )
    return array


def validate_landmarks(landmarks: ArrayLike) -> np.ndarray:
    """Return the landmarks of one face or several as a float array of shape `(n, 5, 2)`."""
    array = _validate_coordinates("landmarks", landmarks, (5, 2), "five [x, y] pairs")
    if len(invalid := array[np.ptp(array, axis=1).min(1) <= 0]):
        raise AgecliError(f"landmarks must span a width and a height, got {invalid[0].tolist()}")
    return array


def _validate_coordinates(
    name: str, value: ArrayLike, item_shape: tuple[int, ...], item_description: str
) -> np.ndarray:
    array = _convert_to_array(value)
    has_shape = item_shape in (array.shape, array.shape[1:]) or array.shape == (0,)
    if array.dtype.kind not in "uif" or not has_shape or not (np.abs(array) < MAX_COORDINATE).all():
        raise AgecliError(
            f"{name} must be {item_description} in pixels for each face, got {value!r:.200}"
        )
    return array.astype(float).reshape(-1, *item_shape)
