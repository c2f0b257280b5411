"""One compiled epoch of SCE-LDL's mini-batch gradient ascent.

exp(softplus(f + u)) = 1 + e^f e^u, so the inner loops multiply and take no exp or log. For f > 0
the factor is divided by e^f, which is the same for every age and so leaves the softmax unchanged.
Every factor is then `off + on * e^u`, with `off` and `on` at most 1 for any f.

Each parameter array has three planes: its values, and Adam's first and second moments. Arrays are
zero-padded to whole tiles; padded ages have the bias `PADDING_LOGIT`.
"""

import math
from typing import Any

import numpy as np

from agecli.runtime import simd
from agecli.runtime.simd import LANES, TILE_ROWS, inlined, kernel, load, splat, store, subroutine

PADDING_LOGIT = -1e30
MAX_ABS_U = 20.0  # four factors of e^±20 fit a float32; beyond that, the plain formula is used
SATURATED_F = 45.0  # with |u| <= MAX_ABS_U, a unit is fully on or off beyond this
CHUNK_ROW_COUNT = 64  # rows of the weights that are updated and then applied while in cache
LINEAR, QUADRATIC, SIGMOID = range(3)
LN_2 = math.log(2)


@kernel
def run_epoch(
    features: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    noise: np.ndarray,
    noise_starts: np.ndarray,
    weights: tuple[np.ndarray, ...],
    u: tuple[np.ndarray, ...],
    b: tuple[np.ndarray, ...],
    hidden: int,
    form: int,
    sparsity: float,
    batch_size: int,
    learning_rates: np.ndarray,
    use_adam: bool,
    buffers: tuple[np.ndarray, ...],
    chunk: np.ndarray,
    logits: np.ndarray,
) -> tuple[float, float]:
    """Take a step for each batch of `order`, and return Σ d ln p and Σ d s over the rows."""
    x, next_x, f, slope, off, on, f_gradient, residual, d, exp_u, u_gradient, b_gradient = buffers
    log_likelihood = activity = rate = scale = 0.0
    # A literal argument would compile its own specialization of a subroutine.
    zero: Any = np.int64(0)
    row_count, accumulate = zero, np.bool_(False)
    # The weights are too large for the cache, so one traversal applies the previous batch's update
    # and computes this batch's products. The last iteration has no batch.
    for step in range(len(learning_rates) + 1):
        start = step * batch_size
        next_count = max(min(batch_size, len(order) - start), 0)
        for i in range(next_count):
            row = order[start + i]
            _load_row(features, targets, row, noise, noise_starts[row], next_x, d, i)
        padded_count = -(-next_count // TILE_ROWS) * TILE_ROWS
        for first in range(0, len(weights[0]), CHUNK_ROW_COUNT):
            size = min(CHUNK_ROW_COUNT, len(weights[0]) - first)
            block = first // CHUNK_ROW_COUNT * len(f)
            if row_count:
                simd.matmul(x[block:].T, f_gradient, chunk[:size], row_count, accumulate)
                _update_parameter(weights, first, size, chunk, scale, rate, use_adam)
            simd.matmul(next_x[block:], weights[0][first:], f[:padded_count], size, first > 0)
        x, next_x, row_count = next_x, x, next_count
        if not row_count:
            break

        _apply_form(form, f, slope, off, on, row_count)
        is_bounded = _exponentiate(u[0], exp_u)
        for i in range(row_count):
            if is_bounded:
                _compute_logits_by_products(off, on, exp_u, b[0], hidden, residual, i)
            else:
                _compute_logits_by_formula(f, u[0], b[0], hidden, logits, residual, i)
            log_likelihood += _convert_to_residual(residual, d, i)
        activity += _compute_gradients(buffers, u[0], row_count, hidden, sparsity, is_bounded)
        rate, u_rate, scale = learning_rates[step, 0], learning_rates[step, 1], 1 / row_count
        _update_parameter(u, zero, hidden, u_gradient, scale, u_rate, use_adam)
        _update_parameter(b, zero, len(b_gradient), b_gradient, scale, u_rate, use_adam)
    return log_likelihood, activity


@subroutine
def _load_row(
    features: np.ndarray,
    targets: np.ndarray,
    row: int,
    noise: np.ndarray,
    noise_start: int,
    x: np.ndarray,
    d: np.ndarray,
    i: int,
) -> None:
    """Copy a row's noisy features, a constant 1 and its targets to row `i` of `x` and `d`.

    `x` stacks the batch's blocks of `CHUNK_ROW_COUNT` columns, so that each one is contiguous.
    """
    feature_count = features.shape[1]
    for first in range(0, feature_count, CHUNK_ROW_COUNT):
        target = first // CHUNK_ROW_COUNT * len(d) + i
        for k in range(min(CHUNK_ROW_COUNT, feature_count - first)):
            column = np.uint64(first + k)  # unsigned: no check for a negative index
            x[target, k] = features[row, column] + noise[np.uint64(noise_start) + column]
    x[feature_count // CHUNK_ROW_COUNT * len(d) + i, feature_count % CHUNK_ROW_COUNT] = 1
    for j in range(targets.shape[1]):
        d[i, j] = targets[row, j]


@subroutine
def _update_parameter(
    parameter: tuple[np.ndarray, ...],
    first: int,
    row_count: int,
    gradient: np.ndarray,
    scale: float,
    rate: float,
    use_adam: bool,
) -> None:
    """Update `row_count` rows from row `first` on by `scale * gradient`, and zero `gradient`."""
    values, first_moment, second_moment = parameter
    for i in range(row_count):
        row = first + i
        for j in range(0, gradient.shape[1], LANES):
            step = load(gradient, i, j) * scale
            store(gradient, i, j, splat(0.0))
            if use_adam:
                # The tiny terms keep idle moments from decaying into slow denormal numbers.
                m = 0.9 * load(first_moment, row, j) + (0.1 * step + 1e-30)
                v = 0.99 * load(second_moment, row, j) + (0.01 * step * step + 1e-18)
                store(first_moment, row, j, m)
                store(second_moment, row, j, v)
                step = m / simd.sqrt(v)
            store(values, row, j, load(values, row, j) + rate * step)


@subroutine
def _apply_form(
    form: int, f: np.ndarray, slope: np.ndarray, off: np.ndarray, on: np.ndarray, row_count: int
) -> None:
    """Turn z = ω·x + ω0 into f in place, with df/dz and the two weights of each factor."""
    for i in range(row_count):
        for r in range(0, f.shape[1], LANES):
            value, derivative = load(f, i, r), splat(1.0)
            if form == QUADRATIC:
                value, derivative = value + value * value / 16.0, 1.0 + value / 8.0
            elif form == SIGMOID:
                s = 1.0 / (1.0 + simd.exp(value * -0.5))
                value, derivative = 8.0 * s - 4.0, 4.0 * s * (1.0 - s)
            store(f, i, r, value)
            store(slope, i, r, derivative)
            value = simd.minimum(simd.maximum(value, -SATURATED_F), SATURATED_F)
            store(off, i, r, simd.exp(simd.minimum(0.0 - value, 0.0)))
            store(on, i, r, simd.exp(simd.minimum(value, 0.0)))


@subroutine
def _exponentiate(u: np.ndarray, out: np.ndarray) -> bool:
    """Fill `out` with e^u, and return whether every |u| is at most `MAX_ABS_U`."""
    excess = splat(0.0)
    for r in range(len(u)):
        for j in range(0, u.shape[1], LANES):
            value = load(u, r, j)
            store(out, r, j, simd.exp(value))
            excess = excess + simd.maximum(simd.maximum(value, 0.0 - value) - MAX_ABS_U, 0.0)
    return simd.reduce_sum(excess) <= 0


@subroutine
def _compute_logits_by_products(
    off: np.ndarray,
    on: np.ndarray,
    exp_u: np.ndarray,
    b: np.ndarray,
    hidden: int,
    out: np.ndarray,
    i: int,
) -> None:
    for j in range(0, b.shape[1], LANES):
        product, exponent = splat(1.0), splat(0.0)
        for group in range((hidden + 3) // 4):  # padded units give every age the same factor
            r = 4 * group
            first = _get_factor(off, on, exp_u, i, r, j) * _get_factor(off, on, exp_u, i, r + 1, j)
            third = _get_factor(off, on, exp_u, i, r + 2, j)
            product = product * (first * (third * _get_factor(off, on, exp_u, i, r + 3, j)))
            exponent = exponent + (simd.biased_exponent(product) - 127.0)
            product = simd.mantissa(product)
        store(out, i, j, load(b, 0, j) + exponent * LN_2 + simd.log(product))


@inlined
def _get_factor(off: np.ndarray, on: np.ndarray, exp_u: np.ndarray, i: int, r: int, j: int) -> Any:
    return off[i, np.uint64(r)] + on[i, np.uint64(r)] * load(exp_u, r, j)


@subroutine
def _compute_logits_by_formula(
    f: np.ndarray,
    u: np.ndarray,
    b: np.ndarray,
    hidden: int,
    logits: np.ndarray,
    out: np.ndarray,
    i: int,
) -> None:
    """Sum the softplus terms in the float64 buffer `logits`."""
    largest = -math.inf
    for j in range(len(logits)):
        logits[j] = b[0, j]
        for r in range(hidden):
            value = np.float64(f[i, r])
            low, high = min(-value, 0.0), min(value, 0.0) + u[r, j]
            logits[j] += max(low, high) + math.log1p(math.exp(-abs(low - high)))
        largest = max(largest, logits[j])
    for j in range(len(logits)):
        out[i, j] = logits[j] - largest


@subroutine
def _convert_to_residual(logits: np.ndarray, d: np.ndarray, i: int) -> float:
    """Replace row `i` of the logits by d - p, and return Σ d ln p."""
    largest = logits[i, 0]
    for j in range(logits.shape[1]):
        largest = logits[i, j] if logits[i, j] > largest else largest
    partition = weighted = splat(0.0)
    for j in range(0, logits.shape[1], LANES):
        shifted = load(logits, i, j) - largest
        weighted = weighted + load(d, i, j) * shifted
        weight = simd.exp(simd.maximum(shifted, -40.0))
        partition = partition + weight
        store(logits, i, j, weight)
    total = simd.reduce_sum(partition)
    for j in range(0, logits.shape[1], LANES):
        store(logits, i, j, load(d, i, j) - load(logits, i, j) / total)
    return simd.reduce_sum(weighted) - math.log(total)


@subroutine
def _compute_gradients(
    buffers: tuple[np.ndarray, ...],
    u: np.ndarray,
    row_count: int,
    hidden: int,
    sparsity: float,
    is_bounded: bool,
) -> float:
    """Sum G = s (d - p - λ d (1 - s)) over rows for u and over ages for f, and return Σ d s."""
    _, _, f, slope, off, on, f_gradient, residual, d, exp_u, u_gradient, b_gradient = buffers
    penalty, total_activity = splat(sparsity), 0.0
    for i in range(row_count):
        for j in range(0, u.shape[1], LANES):
            store(b_gradient, 0, j, load(b_gradient, 0, j) + load(residual, i, j))
    for r in range(hidden):
        activity = splat(0.0)
        for i in range(row_count):
            over_ages, unit_off, unit_on = splat(0.0), splat(off[i, r]), splat(on[i, r])
            for j in range(0, u.shape[1], LANES):
                if is_bounded:
                    s = unit_on * load(exp_u, r, j)
                    s = s / (unit_off + s)
                else:
                    s = 1.0 / (1.0 + simd.exp(0.0 - (f[i, r] + load(u, r, j))))
                weighted = load(d, i, j) * s
                g = load(residual, i, j) * s - weighted * (penalty - penalty * s)
                store(u_gradient, r, j, load(u_gradient, r, j) + g)
                over_ages = over_ages + g
                activity = activity + weighted
            f_gradient[i, r] = simd.reduce_sum(over_ages) * slope[i, r]
        total_activity += simd.reduce_sum(activity)
    return total_activity
