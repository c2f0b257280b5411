"""The compiled part of BIF: filter, take the maximum over two sizes, and pool over cells.

Response maps are 60 x 64. Columns 0 to 29 are the left half; 32 to 61 are the right half, mirrored.
"""

import numpy as np

from agecli.features.bif import CELL_STRIDES, IMAGE_SIZE, ORIENTATION_COUNT
from agecli.features.bif.gabor import HALF_SIZE, PADDED_SIZE
from agecli.runtime import simd
from agecli.runtime.simd import LANES, aligned_zeros, load, store

MAP_WIDTH = 2 * PADDED_SIZE
MIN_STRIDE = CELL_STRIDES[0]


def create_buffers() -> tuple[np.ndarray, ...]:
    """Return the scratch arrays of one call of `extract_features`."""
    return (
        aligned_zeros(6, PADDED_SIZE, PADDED_SIZE),
        aligned_zeros(4, IMAGE_SIZE, MAP_WIDTH),
        aligned_zeros(IMAGE_SIZE, MAP_WIDTH),
        np.empty((2, MAP_WIDTH)),
        np.empty((2, IMAGE_SIZE, IMAGE_SIZE)),
    )


@simd.kernel
def extract_features(
    faces: np.ndarray,
    spectra: np.ndarray,
    bases: np.ndarray,
    transposed_bases: np.ndarray,
    max_pooling: bool | None,
    buffers: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> None:
    """Fill `out`, `(n, 7152)`, from the DCT coefficients `faces`, `(n, 4, 32, 32)`.

    `max_pooling` is True or None: numba then compiles only the pooling function that is used.
    """
    products, responses, max_response, strips, blocks = buffers
    features_per_orientation = out.shape[1] // ORIENTATION_COUNT
    band_offset = 0
    for band in range(len(spectra) // 2):  # bands outermost: one band's spectra stay in cache
        stride = MIN_STRIDE + band
        for face in range(len(faces)):
            for angle in range(5):
                is_oblique = 0 < angle < 4
                for odd in range(1 + is_oblique):
                    for size in range(2):
                        _apply_filter(
                            faces[face],
                            spectra[2 * band + size, angle + 4 * odd],
                            transposed_bases[odd],
                            bases[odd],
                            odd,
                            products,
                            responses[2 * odd + size],
                        )
                for mirrored in range(1 + is_oblique):
                    _take_max_response(responses, (1 - 2 * mirrored) * is_oblique, max_response)
                    orientation = ORIENTATION_COUNT - angle if mirrored else angle
                    cells = out[face, orientation * features_per_orientation + band_offset :]
                    if max_pooling is None:
                        _pool_std(max_response, stride, strips, blocks, cells)
                    else:
                        _pool_max(max_response, stride, strips, blocks, cells)
        cell_count = IMAGE_SIZE // stride - 1
        band_offset += cell_count * cell_count


@simd.subroutine
def _apply_filter(
    face: np.ndarray,
    spectrum: np.ndarray,
    transposed_basis: np.ndarray,
    basis: np.ndarray,
    odd: int,
    buffers: np.ndarray,
    response: np.ndarray,
) -> None:
    """Compute the response to a filter's even or odd part in one quadrant, and mirror it."""
    product, partial_product = buffers[4], buffers[5]
    for parity in range(4):
        coefficients, frequency_response = face[parity], spectrum[parity]
        for y in range(HALF_SIZE):
            for x in range(0, PADDED_SIZE, LANES):
                store(product, y, x, load(coefficients, y, x) * load(frequency_response, y, x))
        simd.matmul(transposed_basis[parity // 2], product, partial_product, HALF_SIZE, False)
        simd.matmul(partial_product, basis[parity % 2], buffers[parity], HALF_SIZE, False)
    sign = 1 - 2 * odd  # where cosines are symmetric, sines are antisymmetric
    even_even, even_odd, odd_even, odd_odd = buffers[0], buffers[1], buffers[2], buffers[3]
    for y in range(HALF_SIZE):
        for x in range(0, PADDED_SIZE, LANES):
            a, b = load(even_even, y, x), load(even_odd, y, x)
            c, d = load(odd_even, y, x), load(odd_odd, y, x)
            store(response, y, x, (a + c) + (b + d))
            store(response, y, PADDED_SIZE + x, sign * ((a + c) - (b + d)))
            store(response, IMAGE_SIZE - 1 - y, x, sign * ((a - c) + (b - d)))
            store(response, IMAGE_SIZE - 1 - y, PADDED_SIZE + x, (a - c) - (b - d))


@simd.subroutine
def _take_max_response(responses: np.ndarray, odd_sign: int, out: np.ndarray) -> None:
    small_even, large_even = responses[0], responses[1]
    small_odd, large_odd = responses[2], responses[3]
    for y in range(IMAGE_SIZE):
        for x in range(0, MAP_WIDTH, LANES):
            small, large = load(small_even, y, x), load(large_even, y, x)
            if odd_sign:
                small += odd_sign * load(small_odd, y, x)
                large += odd_sign * load(large_odd, y, x)
            store(out, y, x, simd.maximum(small, large))


@simd.subroutine
def _get_map_column(x: int) -> np.uint64:
    return np.uint64(x if x < HALF_SIZE else PADDED_SIZE + IMAGE_SIZE - 1 - x)


@simd.subroutine
def _pool_std(
    image: np.ndarray, stride: int, strips: np.ndarray, blocks: np.ndarray, cells: np.ndarray
) -> None:
    """A cell is 2 x 2 blocks. Sums are float64, since nearly constant cells cancel in float32."""
    block_count = IMAGE_SIZE // stride
    for row in range(block_count):
        for x in range(MAP_WIDTH):
            strips[0, x] = strips[1, x] = 0.0
        for y in range(row * stride, (row + 1) * stride):
            for x in range(MAP_WIDTH):
                value = np.float64(image[np.uint64(y), x])
                strips[0, x] += value
                strips[1, x] += value * value
        for column in range(block_count):
            total = square_total = 0.0
            for x in range(column * stride, (column + 1) * stride):
                total += strips[0, _get_map_column(x)]
                square_total += strips[1, _get_map_column(x)]
            blocks[0, row, column], blocks[1, row, column] = total, square_total
    scale = 1 / (4 * stride * stride)
    sums, squares = blocks[0], blocks[1]
    for y in range(block_count - 1):
        for x in range(block_count - 1):
            mean = (sums[y, x] + sums[y, x + 1] + sums[y + 1, x] + sums[y + 1, x + 1]) * scale
            power = squares[y, x] + squares[y, x + 1] + squares[y + 1, x] + squares[y + 1, x + 1]
            variance = np.float32(max(power * scale - mean * mean, 0.0))
            cells[np.uint64(y * (block_count - 1) + x)] = np.sqrt(variance)


@simd.subroutine
def _pool_max(
    image: np.ndarray, stride: int, strips: np.ndarray, blocks: np.ndarray, cells: np.ndarray
) -> None:
    block_count = IMAGE_SIZE // stride
    strip, maxima = strips[0], blocks[0]
    for row in range(block_count):
        strip[:] = -np.inf
        for y in range(row * stride, (row + 1) * stride):
            for x in range(MAP_WIDTH):
                strip[x] = max(strip[x], image[np.uint64(y), x])
        for column in range(block_count):
            maximum = -np.inf
            for x in range(column * stride, (column + 1) * stride):
                maximum = max(maximum, strip[_get_map_column(x)])
            maxima[row, column] = maximum
    for y in range(block_count - 1):
        for x in range(block_count - 1):
            maximum = max(maxima[y, x], maxima[y, x + 1], maxima[y + 1, x], maxima[y + 1, x + 1])
            cells[y * (block_count - 1) + x] = maximum
