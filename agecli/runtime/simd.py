"""A float32 vector type for numba kernels, and a matrix product built on it.

LLVM will not keep a tile of sums in registers when it vectorizes scalar loops, and the kernels'
matrices are too small for BLAS to be faster. LLVM maps these vectors onto any processor.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_TARGETS_HOST_CPU = "NUMBA_CPU_NAME" not in os.environ
LANES = 16 if _TARGETS_HOST_CPU and binding.get_host_cpu_features().get("avx512f") else 8
TILE_ROWS = 4
TILE_COLUMNS = 32  # a multiple of 2 * LANES for either value of LANES

njit: Any = numba.njit  # its type stubs omit the wrapper options
_COMPILE_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_FAST_MATH = {"contract", "nsz", "arcp"}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call from Python, and cache the machine code on disk.

    If numba finds no writable cache directory, every process compiles it again.
    """
    options = _COMPILE_OPTIONS | {"fastmath": _FAST_MATH}
    try:
        return njit(function, cache=True, **options)
    except RuntimeError:
        return njit(function, **options)


# For functions that only compiled code calls. They get no Python wrapper and no cache entry,
# which shortens compilation; calling one from Python crashes the interpreter.
subroutine = njit(no_cpython_wrapper=True, fastmath=_FAST_MATH, **_COMPILE_OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **_COMPILE_OPTIONS)

_untyped_intrinsic: Any = intrinsic  # callers omit the first parameter, which no type expresses

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    pass


_vector = _VectorType("agecli.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def aligned_zeros(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector straddles two."""
    count = int(np.prod(shape))
    buffer = np.zeros(count + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + count].reshape(shape)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _vector:
        return value
    scalar = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _vectorize(emit: Callable[..., Any], result: Any = _vector) -> Any:
    """Return a numba function of vectors, which broadcasts scalar arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda typing, a: (result(a), generate))
    return intrinsic(lambda typing, a, b: (result(a, b), generate))


def _get_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    indices = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(pointer, _FLOATS.as_pointer())


@_untyped_intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column : column + LANES]` of a float32 matrix, without bounds checks."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return _vector(array, row, column), generate


@_untyped_intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write `vector` to `array[row, column : column + LANES]`, without bounds checks."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _get_address(context, builder, signature, values), align=4)

    return types.void(array, row, column, vector), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _vectorize(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _vector in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.iadd, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{LANES}f32"
    )
    return builder.call(function, values, fastmath=["reassoc"])


def _to_bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, _INTEGERS)


def _broadcast_integer(number: int) -> Any:
    return _INTEGERS([number] * LANES)


splat = _vectorize(lambda b, x: x)
maximum = _vectorize(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
minimum = _vectorize(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
sqrt = _vectorize(lambda b, x: _call_llvm(b, "sqrt", _FLOATS, x))
reduce_sum = _vectorize(
    lambda b, x: _call_llvm(b, "vector.reduce.fadd", ir.FloatType(), ir.FloatType()(-0.0), x),
    types.float32,
)
# For positive x, x = mantissa(x) * 2 ** (biased_exponent(x) - 127).
biased_exponent = _vectorize(
    lambda b, x: b.sitofp(b.lshr(_to_bits(b, x), _broadcast_integer(23)), _FLOATS)
)
mantissa = _vectorize(
    lambda b, x: b.bitcast(
        b.or_(b.and_(_to_bits(b, x), _broadcast_integer(0x7FFFFF)), _broadcast_integer(127 << 23)),
        _FLOATS,
    )
)
_round = _vectorize(lambda b, x: _call_llvm(b, "rint", _FLOATS, x))
_exp2 = _vectorize(
    lambda b, x: b.bitcast(
        b.shl(b.add(b.fptosi(x, _INTEGERS), _broadcast_integer(127)), _broadcast_integer(23)),
        _FLOATS,
    )
)


@inlined
def exp(x: Any) -> Any:
    """Return e^x to float32 precision, with x clipped to [-80, 80]."""
    x = minimum(maximum(x, -80.0), 80.0)
    exponent = _round(x * 1.4426950408889634)
    r = x - exponent * 0.693359375 + exponent * 2.12194440e-4  # ln 2 in two parts keeps r exact
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _exp2(exponent)


@inlined
def log(x: Any) -> Any:
    """Return ln x to float32 precision, for positive x."""
    t = 1 - 2 / (mantissa(x) * 0.7071067811865476 + 1)  # ln m = 2 artanh((m - 1) / (m + 1))
    series = 2 * t * (1 + t * t * (1 / 3 + t * t * (1 / 5 + t * t * (1 / 7))))
    return series + (biased_exponent(x) - 126.5) * 0.6931471805599453


@inlined
def matmul(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, inner_size: int, accumulate: bool
) -> None:
    """Write `left[:, :inner_size] @ right[:inner_size]` to `out`, or add it with `accumulate`.

    The shape of `out` is a multiple of `(TILE_ROWS, TILE_COLUMNS)`.
    """
    zero = splat(0.0)
    for i in range(0, out.shape[0], TILE_ROWS):
        for j in range(0, out.shape[1], 2 * LANES):
            k = j + LANES
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero
            for step in range(inner_size):
                low, high = load(right, step, j), load(right, step, k)
                row, inner = np.uint64(i), np.uint64(step)  # unsigned: no negative-index check
                a, b = left[row, inner], left[row + np.uint64(1), inner]
                c, d = left[row + np.uint64(2), inner], left[row + np.uint64(3), inner]
                a0, a1, b0, b1 = a0 + a * low, a1 + a * high, b0 + b * low, b1 + b * high
                c0, c1, d0, d1 = c0 + c * low, c1 + c * high, d0 + d * low, d1 + d * high
            _store_pair(out, i, j, a0, a1, accumulate)
            _store_pair(out, i + 1, j, b0, b1, accumulate)
            _store_pair(out, i + 2, j, c0, c1, accumulate)
            _store_pair(out, i + 3, j, d0, d1, accumulate)


@inlined
def _store_pair(
    out: np.ndarray, row: int, column: int, low: Any, high: Any, accumulate: bool
) -> None:
    if accumulate:
        low, high = low + load(out, row, column), high + load(out, row, column + LANES)
    store(out, row, column, low)
    store(out, row, column + LANES, high)
