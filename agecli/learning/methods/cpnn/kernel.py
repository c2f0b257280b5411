"""CPNN's gradient. sigmoid(a + c t) = 1 / (1 + e^-a e^-ct), so the inner loops take no exp."""

import numpy as np

from agecli.learning.distributions import softmax
from agecli.learning.methods.cpnn.inputs import get_age_inputs
from agecli.learning.training_data import Parameters, TrainingData
from agecli.runtime import simd
from agecli.runtime.simd import LANES, kernel, load, splat, store

MAX_SLOPE = 30.0  # keeps e^-ct within float32
CHUNK_ROW_COUNT = 2048


def compute_gradients(parameters: Parameters, data: TrainingData) -> np.ndarray:
    """Return the gradient of Σ KL, `(d + 3, units)`: of the weights, bias, slopes and outputs."""
    ages = get_age_inputs(len(data.age_bins))
    age_factors = np.exp(-np.outer(ages, parameters["slopes"]))
    outputs = parameters["outputs"][None]
    gradients = np.zeros((len(parameters["weights"]) + 3, outputs.shape[1]), np.float32)
    for start in range(0, len(data.features), CHUNK_ROW_COUNT):
        x = data.features[start : start + CHUNK_ROW_COUNT]
        row_factors = np.exp(-(x @ parameters["weights"] + parameters["offsets"]).clip(-45, 45))
        logits = np.empty((len(x), len(ages)), np.float32)
        _compute_logits(row_factors, age_factors, outputs, logits)
        residuals = softmax(logits)
        residuals -= data.targets[start : start + CHUNK_ROW_COUNT]
        input_gradients = np.empty_like(row_factors)
        _backpropagate(
            row_factors, age_factors, outputs, ages, residuals, input_gradients, gradients[-2:]
        )
        gradients[:-3] += x.T @ input_gradients
        gradients[-3] += input_gradients.sum(0)
    return gradients


@kernel
def _compute_logits(
    row_factors: np.ndarray, age_factors: np.ndarray, outputs: np.ndarray, logits: np.ndarray
) -> None:
    for i in range(len(row_factors)):
        for j in range(len(age_factors)):
            total = splat(0.0)
            for r in range(0, outputs.shape[1], LANES):
                total += load(outputs, 0, r) / (
                    1 + load(row_factors, i, r) * load(age_factors, j, r)
                )
            logits[i, j] = simd.reduce_sum(total)


@kernel
def _backpropagate(
    row_factors: np.ndarray,
    age_factors: np.ndarray,
    outputs: np.ndarray,
    ages: np.ndarray,
    residuals: np.ndarray,
    input_gradients: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill `input_gradients`, and add the gradients of the slopes and outputs to `totals`."""
    for r in range(0, outputs.shape[1], LANES):
        output = load(outputs, 0, r)
        for i in range(len(row_factors)):
            input_sum = slope_sum = output_sum = splat(0.0)
            row_factor = load(row_factors, i, r)
            for j in range(len(age_factors)):
                s = 1 / (1 + row_factor * load(age_factors, j, r))
                weighted = residuals[i, j] * s
                derivative = weighted - weighted * s
                output_sum += weighted
                input_sum += derivative
                slope_sum += ages[j] * derivative
            store(input_gradients, i, r, input_sum * output)
            store(totals, 0, r, load(totals, 0, r) + slope_sum * output)
            store(totals, 1, r, load(totals, 1, r) + output_sum)
