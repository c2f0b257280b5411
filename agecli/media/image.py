"""Decoding of any supported image to upright 8-bit sRGB, at no higher resolution than needed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from agecli.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from agecli.media.errors import ImageReadError, check_size, translate_decoder_errors
from agecli.media.formats import SIGNATURE_LENGTH, PillowReader, detect_format, read_pillow_image
from agecli.media.jpeg import read_jpeg
from agecli.media.pixels import convert_array, reduce_pixels
from agecli.media.raster import Raster

if TYPE_CHECKING:
    from PIL import Image

INITIAL_DECODE_SIZE = 640  # an image is reduced while its longer side stays at least this long
REDUCTION_FACTORS = (8, 4, 2, 1)


class _FrameReader(Protocol):
    frame_count: int

    def read_frame(self, frame_index: int) -> Raster: ...


def read_image_bytes(path: str | Path) -> bytes:
    """Return the content of an image file, or raise `ImageReadError`."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ImageReadError("not a regular file", "unreadable")
        if status.st_size > MAX_IMAGE_BYTES:
            raise ImageReadError(f"over the limit of {MAX_IMAGE_BYTES // 10**6} MB", "too_large")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        reason_code = "not_found" if isinstance(error, FileNotFoundError) else "unreadable"
        raise ImageReadError(f"cannot be read: {error.strerror}", reason_code) from error


def is_image_file(path: str) -> bool:
    """Return whether a file starts with the signature of an image format, whatever its name."""
    try:
        with open(path, "rb") as file:
            return detect_format(file.read(SIGNATURE_LENGTH)) is not None
    except OSError:
        return False


class DecodedImage:
    """One upright frame of an image, in 8-bit sRGB.

    Parameters
    ----------
    source : bytes, PIL.Image.Image or ndarray
        The content of a file; the current frame of a Pillow image; or gray, RGB or RGBA pixels with
        shape `(h, w)` or `(h, w, channels)`. Contiguous 8-bit RGB is not copied.
    max_pixels : int
        A larger image is rejected before it is decoded.
    frame_index : int
        The page or frame of a file. Use `iter_frames` to read them all.

    Attributes
    ----------
    size : tuple of int
        Width and height.
    frame_count : int
        The number of pages or frames in the file, without thumbnails.
    is_animated : bool
        Whether the frames form an animation, not pages.

    Raises
    ------
    ImageReadError
    """

    def __init__(
        self,
        source: bytes | Image.Image | np.ndarray | Raster,
        max_pixels: int = MAX_PIXELS,
        frame_index: int = 0,
    ) -> None:
        with translate_decoder_errors():
            raster = (
                source if isinstance(source, Raster) else _read(source, max_pixels, frame_index)
            )
        _check_frame_index(frame_index, raster.frame_count)
        self._raster, self._levels = raster, dict[int, np.ndarray]()
        self.size, self.frame_count = raster.size, raster.frame_count
        self.is_animated = raster.duration is not None
        self._max_factor = _select_factor(min(max(self.size) / INITIAL_DECODE_SIZE, *self.size))
        if isinstance(source, bytes):
            self.get_pixels(0)  # a damaged file fails here

    def get_pixels(self, scale: float = 1.0) -> tuple[np.ndarray, float]:
        """Return the pixels at `scale` times the full size or more.

        Every format is reduced by the same factor and the same filter as a JPEG file, so that the
        format does not change a result.

        Returns
        -------
        rgb : ndarray of uint8, shape (h, w, 3)
            Shared between calls: do not modify it.
        actual_scale : float
            1, 1/2, 1/4 or 1/8.
        """
        factor = self._max_factor
        if scale * factor > 1:
            factor = _select_factor(1 / scale)
        if factor not in self._levels:
            if finer := [level for level in self._levels if level < factor]:
                rgb = reduce_pixels(self._levels[max(finer)], factor // max(finer))
            else:
                with translate_decoder_errors():
                    rgb = self._raster.decode(factor)
                    if self._raster.color_transform:
                        rgb = self._raster.color_transform(rgb)
            self._levels[factor] = rgb
        return self._levels[factor], 1 / factor


def iter_frames(
    content: bytes, max_pixels: int = MAX_PIXELS
) -> Iterator[tuple[float | None, DecodedImage]]:
    """Yield each frame of an image file, with its start in seconds; None for a page or a still.

    Raises `ImageReadError` at the first damaged frame.
    """
    if detect_format(content) == "JPEG":
        yield None, DecodedImage(content, max_pixels)
        return
    with translate_decoder_errors():
        reader = _open_frames(content, max_pixels)
    start_seconds = 0.0
    for frame_index in range(reader.frame_count):
        with translate_decoder_errors():
            raster = reader.read_frame(frame_index)
        yield None if raster.duration is None else round(start_seconds, 6), DecodedImage(raster)
        start_seconds += raster.duration or 0


def _select_factor(max_factor: float) -> int:
    return next((factor for factor in REDUCTION_FACTORS if factor <= max_factor), 1)


def _check_frame_index(frame_index: int, frame_count: int) -> None:
    if not 0 <= frame_index < frame_count:
        raise ImageReadError(
            f"frame_index must be from 0 to {frame_count - 1}; got {frame_index}", "not_found"
        )


def _read(source: bytes | Image.Image | np.ndarray, max_pixels: int, frame_index: int) -> Raster:
    if isinstance(source, bytes):
        if detect_format(source) == "JPEG":
            return read_jpeg(source, max_pixels)
        reader = _open_frames(source, max_pixels)
        _check_frame_index(frame_index, reader.frame_count)
        return reader.read_frame(frame_index)
    if not isinstance(source, np.ndarray):
        check_size(source.size, max_pixels)
        return read_pillow_image(source)
    has_image_shape = source.ndim == 2 or (source.ndim == 3 and 1 <= source.shape[2] <= 4)
    if source.dtype.kind not in "buif" or not has_image_shape:
        raise ImageReadError(
            "an image array must be numeric, with shape (height, width) or (height, width, 1 to 4);"
            f" got {source.dtype} with shape {source.shape}",
            "not_an_image",
        )
    check_size((source.shape[1], source.shape[0]), max_pixels)
    return Raster.from_pixels(convert_array(source))


def _open_frames(content: bytes, max_pixels: int) -> _FrameReader:
    if not content:
        raise ImageReadError("empty file", "not_an_image")
    if (file_format := detect_format(content)) is None:
        raise ImageReadError("not an image, or its header is damaged", "not_an_image")
    if file_format == "TIFF":
        from agecli.media.tiff import TiffReader

        return TiffReader(content, max_pixels)
    return PillowReader(content, file_format, max_pixels)
