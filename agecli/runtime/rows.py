"""Reading selected rows of a matrix that may be larger than memory."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

SPAN_BYTES = 1 << 21


class Matrix(Protocol):
    """A NumPy array, or an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis; the first is the row count."""

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


def read_rows(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return a copy of `matrix[rows]`, for ascending indices `rows` of shape `(n,)`.

    A dataset is read in contiguous spans, which is faster than HDF5's point selections.
    """
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    if not len(rows):
        return matrix[0:0]
    if rows[-1] - rows[0] == len(rows) - 1:
        return matrix[rows[0] : rows[-1] + 1]
    first_row = matrix[rows[0] : rows[0] + 1]
    output = np.empty((len(rows), *first_row.shape[1:]), first_row.dtype)
    span_row_count, start = max(SPAN_BYTES // first_row.nbytes, 1), 0
    while start < len(rows):
        offset = rows[start]
        stop = int(np.searchsorted(rows, offset + span_row_count))
        output[start:stop] = matrix[offset : rows[stop - 1] + 1][rows[start:stop] - offset]
        start = stop
    return output


def iter_row_chunks(
    matrix: Matrix, rows: np.ndarray, chunk_row_count: int, sqrt_transform: bool
) -> Iterator[np.ndarray]:
    """Yield float32 copies of the ascending `rows`, at most `chunk_row_count` at a time.

    With `sqrt_transform`, the chunks hold the square roots of the values.
    """
    for start in range(0, len(rows), chunk_row_count):
        chunk = read_rows(matrix, rows[start : start + chunk_row_count])
        chunk = chunk.astype(np.float32, copy=False)
        yield np.sqrt(chunk, out=chunk) if sqrt_transform else chunk
