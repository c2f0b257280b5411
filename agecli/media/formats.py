"""Format detection, and the formats that Pillow's plug-ins decode.

Plug-in classes are instantiated directly: `Image.open` applies Pillow's global pixel limit, needs
a global registration for HEIF, and could select a plug-in that starts a program, as EPS does.
"""

import importlib
import io
import re
from typing import TYPE_CHECKING

import cv2
import numpy as np

from agecli.media.errors import check_size
from agecli.media.pixels import (
    convert_array,
    convert_pillow_image,
    get_color_transform,
    read_orientation,
)
from agecli.media.raster import Raster

if TYPE_CHECKING:
    from PIL import Image

SIGNATURE_LENGTH = 64
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "PPM": rb"P[1-6f]\s+[\d#]",
    "AVIF": rb".{4}ftyp(.{4})*?avi[fs]",
    "HEIF": rb".{4}ftyp(hei[cxms]|hev[cxms]|mif1|msf1)",
    "JPEG2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
}
_PLUGINS = {
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "WebP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "PPM": ("PIL.PpmImagePlugin", "PpmImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIF": ("pillow_heif", "HeifImageFile"),
    "JPEG2000": ("PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
}
_PATTERNS = {name: re.compile(pattern, re.DOTALL) for name, pattern in SIGNATURES.items()}
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT"}
_PNG_BIT_DEPTH_OFFSET = 24
_JPEG2000_CODESTREAM, _JPEG2000_BIT_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_16_BIT_PPM_HEADER = re.compile(rb"P[36](?:(?:\s|#[^\n]*\n)+\d+){2}(?:\s|#[^\n]*\n)+65535\s")
DEFAULT_FRAME_MILLISECONDS = 100  # browsers show a frame without a duration for this long


def detect_format(content: bytes) -> str | None:
    """Return the name of the image format whose signature `content` starts with."""
    prefix = content[:SIGNATURE_LENGTH]
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(prefix)), None)


class PillowReader:
    """The frames of an image file. Reading them in ascending order decodes each one once."""

    def __init__(self, content: bytes, file_format: str, max_pixels: int) -> None:
        module_name, class_name = _PLUGINS[file_format]
        self._plugin = getattr(importlib.import_module(module_name), class_name)
        self._format, self._max_pixels = file_format, max_pixels
        try:
            self._open(content)
        except Exception:
            if file_format != "PNG":
                raise
            self._open(_strip_png_metadata(content))

    def _open(self, content: bytes) -> None:
        self._content, self._image = content, self._plugin(io.BytesIO(content))
        check_size(self._image.size, self._max_pixels)
        self.frame_count: int = getattr(self._image, "n_frames", 1)
        self._first_frame = self._image.tell()  # the primary image of a HEIF file may be any
        if self._format == "PNG":
            self._image.load()  # metadata may also follow the pixels

    def read_frame(self, frame_index: int) -> Raster:
        """Decode one frame."""
        image = self._image
        image.seek((self._first_frame + frame_index) % self.frame_count)
        check_size(image.size, self._max_pixels)
        raster = read_pillow_image(image, self._decode_16_bit_color())
        raster.frame_count = self.frame_count
        if self.frame_count > 1 and self._format != "HEIF":
            raster.duration = (image.info.get("duration") or DEFAULT_FRAME_MILLISECONDS) / 1000
        return raster

    def _decode_16_bit_color(self) -> np.ndarray | None:
        """Return RGB if Pillow drops a low byte, which holds most of a 10- or 12-bit value."""
        is_color_still = self.frame_count == 1 and self._image.mode.startswith("RGB")
        if not (is_color_still and _has_wide_samples(self._content, self._format)):
            return None
        content = _strip_png_metadata(self._content) if self._format == "PNG" else self._content
        bgr = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if bgr is None or bgr.dtype != np.uint16:
            return None
        return cv2.cvtColor(convert_array(bgr), cv2.COLOR_BGR2RGB)


def read_pillow_image(image: Image.Image, rgb: np.ndarray | None = None) -> Raster:
    """Convert the current frame of `image`, or apply its metadata to decoded pixels `rgb`."""
    image.load()
    profile, exif = image.info.get("icc_profile"), image.info.get("exif")
    if rgb is None:
        rgb = convert_pillow_image(image, profile)
    if isinstance(hexadecimal := image.info.get("Raw profile type exif"), str) and not exif:
        digits = "".join(hexadecimal.split("\n")[3:])  # ImageMagick's form of EXIF in PNG
        exif = bytes.fromhex(digits) if re.fullmatch("(?:[0-9a-fA-F]{2})*", digits) else None
    orientation = read_orientation(exif, image.info.get("xmp"))
    transform = get_color_transform(profile, is_gray=image.mode[0] in "1LIF")
    return Raster.from_pixels(rgb, orientation, transform)


def _has_wide_samples(content: bytes, file_format: str) -> bool:
    """Return whether the header declares 16 bits for each sample; for JPEG 2000, more than 8."""
    if file_format == "JPEG2000":
        offset = content.find(_JPEG2000_CODESTREAM) + _JPEG2000_BIT_DEPTH_OFFSET
        return (content[offset] & 0x7F) + 1 > 8
    if file_format == "PPM":
        return bool(_16_BIT_PPM_HEADER.match(content))
    return file_format == "PNG" and content[_PNG_BIT_DEPTH_OFFSET] == 16


def _strip_png_metadata(content: bytes) -> bytes:
    chunks, offset = [content[:8]], 8
    while offset < len(content):
        end = offset + 12 + int.from_bytes(content[offset : offset + 4])
        if content[offset + 4 : offset + 8] in _PNG_PIXEL_CHUNKS:
            chunks.append(content[offset:end])
        offset = end
    return b"".join(chunks)
