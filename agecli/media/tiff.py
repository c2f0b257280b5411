"""TIFF decoding: pages, bit depths over 8, and the camera raw formats that share its structure."""

import contextlib
import io
import struct
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import TiffImagePlugin as tags

from agecli.media.errors import ImageReadError, check_size
from agecli.media.pixels import (
    ORIENTATION_TAG,
    convert_array,
    convert_pillow_image,
    get_color_transform,
)
from agecli.media.raster import Raster

NEW_SUBFILE_TYPE, SUBFILE_TYPE, DNG_VERSION = 254, 255, 50706
REDUCED_OR_MASK_BITS, REDUCED_SUBFILE = 0b101, 2
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
RAW_PHOTOMETRICS = (32803, 34892)  # color filter array, linear raw
FLOAT_SAMPLES, UNSPECIFIED_SAMPLES = 3, 0
MAX_PAGE_COUNT = 10_000


@dataclass
class _Directory:
    index: int
    fields: tags.ImageFileDirectory_v2

    def get_value(self, tag: int, default: Any = None) -> Any:
        """Return the first value of `tag`, or `default` if it is absent or invalid."""
        with contextlib.suppress(Exception):
            value = self.fields[tag]
            return value[0] if isinstance(value, tuple) else value
        return default

    @property
    def is_preview(self) -> bool:
        is_reduced = self.get_value(SUBFILE_TYPE) == REDUCED_SUBFILE
        return is_reduced or bool(self.get_value(NEW_SUBFILE_TYPE, 0) & REDUCED_OR_MASK_BITS)

    @property
    def is_planar(self) -> bool:
        return self.get_value(tags.PLANAR_CONFIGURATION) == 2

    @property
    def is_half_precision(self) -> bool:
        is_float = self.get_value(tags.SAMPLEFORMAT) == FLOAT_SAMPLES
        return is_float and self.get_value(tags.BITSPERSAMPLE) == 16

    def remove_extra_channel(self, array: np.ndarray) -> np.ndarray:
        """Return `array`, `(h, w)` or `(h, w, channels)`, without a channel that is not alpha."""
        has_extra_channel = array.ndim == 3 and array.shape[2] in (2, 4)
        is_unspecified = self.get_value(tags.EXTRASAMPLES) == UNSPECIFIED_SAMPLES
        return array[:, :, :-1] if has_extra_channel and is_unspecified else array


class TiffReader:
    """The pages of a TIFF file, without its thumbnails."""

    def __init__(self, content: bytes, max_pixels: int) -> None:
        self._content, self._max_pixels = content, max_pixels
        directories = _read_directories(content)
        self._pages = [directory for directory in directories if not directory.is_preview]
        is_raw = content[8:10] == b"CR" or any(
            DNG_VERSION in directory.fields
            or directory.get_value(tags.PHOTOMETRIC_INTERPRETATION) in RAW_PHOTOMETRICS
            for directory in directories
        )
        if is_raw or not self._pages:
            raise ImageReadError(
                "a camera raw file, of which only the preview is readable; export it as JPEG",
                "unsupported",
            )
        self.frame_count = len(self._pages)

    def read_frame(self, frame_index: int) -> Raster:
        """Decode one page."""
        page = self._pages[frame_index]
        size = page.get_value(tags.IMAGEWIDTH, 0), page.get_value(tags.IMAGELENGTH, 0)
        check_size(size, self._max_pixels)
        photometric = page.get_value(tags.PHOTOMETRIC_INTERPRETATION, BLACK_IS_ZERO)
        profile, orientation = page.get_value(tags.ICCPROFILE), 1
        is_gray_or_rgb = photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB)
        if is_gray_or_rgb and page.get_value(tags.BITSPERSAMPLE, 1) > 8:
            if page.is_planar or page.is_half_precision:
                rgb, orientation = self._decode_with_tifffile(page), page.get_value(ORIENTATION_TAG)
            else:
                rgb = self._decode_with_opencv(page)
            rgb = 255 - rgb if photometric == WHITE_IS_ZERO else rgb
        else:
            try:
                image = tags.TiffImageFile(io.BytesIO(self._content))
                image.seek(page.index)
                image.load()
            except Exception as error:
                # OpenCV has no global pixel limit and ignores metadata, but also damaged pixels.
                if isinstance(error, OSError) or not self._has_all_pixels(page):
                    raise
                rgb = self._decode_with_opencv(page)
            else:
                rgb = convert_pillow_image(image, profile)
        transform = get_color_transform(profile, photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO))
        raster = Raster.from_pixels(rgb, orientation if orientation in range(9) else 1, transform)
        raster.frame_count = self.frame_count
        return raster

    def _has_all_pixels(self, page: _Directory) -> bool:
        offsets = page.fields.get(tags.STRIPOFFSETS) or page.fields[tags.TILEOFFSETS]
        sizes = page.fields.get(tags.STRIPBYTECOUNTS) or page.fields[tags.TILEBYTECOUNTS]
        return bool(np.add(offsets, sizes).max() <= len(self._content))

    def _decode_with_opencv(self, page: _Directory) -> np.ndarray:
        """Return upright RGB. Pillow would drop the low byte, which holds most of 12 bits."""
        buffer, index = np.frombuffer(self._content, np.uint8), page.index
        _, arrays = cv2.imdecodemulti(buffer, cv2.IMREAD_UNCHANGED, range=(index, index + 1))
        if not arrays:
            raise ImageReadError("truncated or damaged: the TIFF page cannot be decoded")
        array = page.remove_extra_channel(arrays[0])
        if page.get_value(tags.BITSPERSAMPLE) in (10, 12, 14):  # OpenCV shifts these to 16 bits
            array = np.rint(array / np.float32(257)).astype(np.uint8)
        return np.ascontiguousarray(convert_array(array)[:, :, ::-1])

    def _decode_with_tifffile(self, page: _Directory) -> np.ndarray:
        """Return RGB in stored orientation. OpenCV misreads planes, and rejects float16."""
        import tifffile

        with tifffile.TiffFile(io.BytesIO(self._content)) as file:
            array = file.pages[page.index].asarray()
        if page.is_planar and array.ndim == 3:
            array = np.moveaxis(array, 0, -1)
        return convert_array(page.remove_extra_channel(array))


def _read_directories(content: bytes) -> list[_Directory]:
    header = content[: 16 if 43 in content[2:4] else 8]  # 43 marks BigTIFF
    stream, directories = io.BytesIO(content), list[_Directory]()
    offset, visited = tags.ImageFileDirectory_v2(header).next, set[int]()
    while offset and offset not in visited and offset < len(content):
        if len(visited) == MAX_PAGE_COUNT:
            raise ImageReadError(f"over the limit of {MAX_PAGE_COUNT:,} pages", "too_large")
        visited.add(offset)
        stream.seek(offset)
        fields = tags.ImageFileDirectory_v2(header)
        with contextlib.suppress(OSError, ValueError, struct.error):
            fields.load(stream)
        if tags.IMAGEWIDTH not in fields and tags.SUBIFD not in fields:
            break
        directories.append(_Directory(len(directories), fields))
        offset = fields.next
    if not directories:
        raise ImageReadError("truncated or damaged: the TIFF file has no image directory")
    return directories
