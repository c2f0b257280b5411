"""The HDF5 storage options that make corrupted bytes detectable."""

import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

# From HDF5 1.10 on, object headers and chunk indexes carry checksums.
LIBRARY_VERSIONS = ("v110", "v110")
CRC_ATTRIBUTE = "crc32"
_HEAP_SEARCH_BYTES = 1 << 14
_HEAP_OBJECT = struct.Struct("<H6xQ")  # the index and the size of an object


def get_chunk_options(shape: tuple[int, ...], dtype: Any, max_chunk_bytes: int) -> dict[str, Any]:
    """Return the `create_dataset` keywords for checksummed chunks of whole rows.

    Parameters
    ----------
    shape : tuple of int
        The dataset's shape, with at least one axis and one element.
    dtype : dtype-like
    max_chunk_bytes : int
        The maximum size of a chunk, unless one row is larger.
    """
    row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    max_row_count = max(max_chunk_bytes // row_bytes, 1)
    chunk_count = math.ceil(shape[0] / max_row_count)
    options = {"chunks": (math.ceil(shape[0] / chunk_count), *shape[1:]), "fletcher32": True}
    if max_row_count > 1 or chunk_count == 1:
        # Fletcher-32 accepts a chunk that is zeroed entirely, which one lost disk block can do
        # to a small dataset. The zlib header of "compression" at level 0 is never zero.
        options |= {"compression": "gzip", "compression_opts": 0}
    return options


def compute_crc(values: np.ndarray) -> int:
    """Return the CRC-32 of a scalar or of `(n,)` byte strings, which HDF5 cannot checksum."""
    return zlib.crc32(b"\0".join(values) if values.dtype == object else values.tobytes())


def has_valid_first_heap(path: Path) -> bool:
    """Return whether the objects of the file's first global heap have nonzero lengths.

    That heap holds the string attributes. It has no checksum, and HDF5 loops forever on an object
    header that was zeroed.
    """
    with path.open("rb") as file:
        content = file.read(_HEAP_SEARCH_BYTES)
    if (start := content.find(b"GCOL\x01\0\0\0")) < 0:
        return True
    heap = content[start : start + int.from_bytes(content[start + 8 : start + 16], "little")]
    offset = _HEAP_OBJECT.size
    while offset + _HEAP_OBJECT.size <= len(heap):
        index, size = _HEAP_OBJECT.unpack_from(heap, offset)
        # Object 0 is the free space, whose size includes its header.
        if not (length := _HEAP_OBJECT.size + -(-size // 8) * 8 if index else size):
            return False
        offset += length
    return True
