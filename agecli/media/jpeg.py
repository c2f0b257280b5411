"""JPEG decoding, at a reduced scale where that suffices, and without the interpreter lock."""

import io
import re
import struct
from dataclasses import dataclass, field

import numpy as np
import simplejpeg

from agecli.media.errors import ImageReadError, check_size
from agecli.media.pixels import (
    apply_orientation,
    convert_pillow_image,
    get_color_transform,
    read_orientation,
    reduce_pixels,
)
from agecli.media.raster import Raster

END_OF_IMAGE = b"\xff\xd9"
ZERO_PADDING = bytes(64)
APP0, APP1, APP2, ADOBE_APP14, START_OF_SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDA
START_OF_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
MAX_SEGMENT_COUNT = 20_000
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")


@dataclass
class _Header:
    width: int = 0
    height: int = 0
    channel_count: int = 0
    exif: bytes = b""
    xmp: bytes = b""
    profile_chunks: list[bytes] = field(default_factory=list)
    decoder_segments: list[bytes] = field(default_factory=list)  # those that are not metadata
    scan_offset: int = 0

    @property
    def profile(self) -> bytes | None:
        return b"".join(chunk[2:] for chunk in sorted(self.profile_chunks)) or None


def read_jpeg(content: bytes, max_pixels: int) -> Raster:
    """Parse the header of a JPEG file. Pixels are decoded on demand."""
    header = _parse_header(content)
    size = (header.width, header.height)
    check_size(size, max_pixels)
    orientation = read_orientation(header.exif, header.xmp)

    def decode(factor: int) -> np.ndarray:
        if orientation > 1 and (header.width % factor or header.height % factor):
            # A flip would move the partial blocks to the origin, and shift every coordinate.
            return reduce_pixels(decode(1), factor)
        rgb = _decode_pixels(content, header, factor)
        if len(rgb) == header.height:  # lossless JPEG has no reduced scales
            rgb = reduce_pixels(rgb, factor)
        rgb = rgb[: header.height // factor, : header.width // factor]
        return apply_orientation(rgb, orientation)

    transform = get_color_transform(header.profile, is_gray=header.channel_count == 1)
    return Raster(size[::-1] if orientation > 4 else size, decode, transform)


def _parse_header(content: bytes) -> _Header:
    header, offset = _Header(), 2
    for _ in range(MAX_SEGMENT_COUNT):
        if not (match := _SEGMENT_MARKER.search(content, offset)):
            break
        start, marker = match.start(), match[0][1]
        if marker == START_OF_SCAN:
            header.scan_offset = start
            return header
        offset = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        payload = content[start + 4 : offset]
        if marker in START_OF_FRAME_MARKERS:
            header.height, header.width, header.channel_count = struct.unpack_from(">xHHB", payload)
        elif marker == APP1 and payload.startswith(b"Exif\0"):
            header.exif = header.exif or payload
        elif marker == APP1:
            header.xmp = header.xmp or payload
        elif marker == APP2 and payload.startswith(b"ICC_PROFILE\0"):
            header.profile_chunks.append(payload[12:])
        if marker < APP0 or marker == ADOBE_APP14:
            header.decoder_segments.append(content[start:offset])
    raise ImageReadError("truncated or damaged: the JPEG header is incomplete")


def _decode_pixels(content: bytes, header: _Header, factor: int) -> np.ndarray:
    try:
        return _decode_strictly(content, header, factor)
    except ValueError:
        # Leave out the metadata. With an end marker added, only missing pixels are an error.
        content = b"".join([content[:2], *header.decoder_segments, content[header.scan_offset :]])
    if content.endswith(ZERO_PADDING):  # an interrupted copy, whose zeros would decode as pixels
        content = content.rstrip(b"\0")
    try:
        return _decode_strictly(content + END_OF_IMAGE, header, factor)
    except ValueError as error:
        if "premature end" in str(error).lower():
            raise ImageReadError("truncated or damaged: the JPEG data ends early") from error
    # Pillow accepts stray bytes and unusual chroma subsampling, and still rejects truncation.
    from PIL.JpegImagePlugin import JpegImageFile

    return convert_pillow_image(JpegImageFile(io.BytesIO(content)), header.profile)


def _decode_strictly(content: bytes, header: _Header, factor: int) -> np.ndarray:
    is_cmyk = header.channel_count == 4
    pixels = simplejpeg.decode_jpeg(
        content,
        "CMYK" if is_cmyk else "RGB",
        min_width=-(-header.width // factor) if factor > 1 else 0,
        min_height=-(-header.height // factor) if factor > 1 else 0,
    )
    if not is_cmyk:
        return pixels
    from PIL import Image

    image = Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes(), "raw", "CMYK;I")
    return convert_pillow_image(image, header.profile)
