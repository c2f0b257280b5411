"""CPNN (Geng, Yin and Zhou, TPAMI 2013): a hidden layer on (x, age), a softmax over ages, RPROP."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agecli.learning.distributions import sigmoid, softmax
from agecli.learning.methods.base import PathMethod
from agecli.learning.methods.cpnn.inputs import get_age_inputs
from agecli.learning.training_data import Parameters, TrainingData

PARAM_GRID = {"penalty": (30.0, 3.0), "epochs": (20, 30, 40, 55, 75, 100)}
HIDDEN_UNIT_COUNT = 400


def predict(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Return p_j = softmax_j Σ_r β_r sigmoid(w_r·x + w_r0 + c_r age_j)"""
    age_terms = np.outer(get_age_inputs(int(parameters["ages"])), parameters["slopes"])
    inputs = features @ parameters["weights"] + parameters["offsets"]
    return softmax(np.array([sigmoid(row + age_terms) @ parameters["outputs"] for row in inputs]))


def iter_fits(
    data: TrainingData, penalty: Sequence[float], epochs: Sequence[int]
) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Minimize Σ KL + penalty ‖w‖² / 2 by full-batch RPROP (the iRprop- rule)."""
    from agecli.learning.methods.cpnn.kernel import MAX_SLOPE, compute_gradients

    feature_count = data.features.shape[1]
    for strength in penalty:
        rng = np.random.default_rng(data.seed)
        theta = np.empty((feature_count + 3, HIDDEN_UNIT_COUNT), np.float32)
        weights, bias, slopes, outputs = theta[:-3], theta[-3], theta[-2], theta[-1]
        weights[:] = rng.normal(0, 0.1 / np.sqrt(feature_count), weights.shape)
        # Each unit starts as a soft step at an age of its own.
        slopes[:] = rng.uniform(1, 8, HIDDEN_UNIT_COUNT) * rng.choice([-1, 1], HIDDEN_UNIT_COUNT)
        bias[:] = slopes * rng.uniform(-1, 1, HIDDEN_UNIT_COUNT)
        outputs[:] = rng.normal(0, 0.1, HIDDEN_UNIT_COUNT)
        parameters = {"weights": weights, "offsets": bias, "slopes": slopes, "outputs": outputs}
        step_sizes, previous_gradient = np.full_like(theta, 0.01), np.zeros_like(theta)
        step_sizes[:-3] = 0.05 / feature_count**0.5
        for epoch in range(1, max(epochs) + 1):
            gradient = compute_gradients(parameters, data)
            gradient[:-3] += strength * weights
            agreement = np.sign(gradient) * np.sign(previous_gradient)
            step_sizes *= np.where(agreement > 0, 1.2, np.where(agreement < 0, 0.5, 1))
            step_sizes = step_sizes.clip(1e-6, 0.3)
            previous_gradient = np.where(agreement < 0, 0, gradient)
            theta -= np.sign(previous_gradient) * step_sizes
            slopes[:] = slopes.clip(-MAX_SLOPE, MAX_SLOPE)
            if epoch in epochs:
                copies = {name: values.copy() for name, values in parameters.items()}
                yield (
                    {"penalty": strength, "epochs": epoch},
                    copies | {"ages": np.array(len(data.age_bins))},
                )


CPNN = PathMethod("CPNN", iter_fits, predict, PARAM_GRID, PARAM_GRID)
