"""BFGS-LDL (Geng, TKDE 2016): p = softmax(θx), fitted by a quasi-Newton method."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agecli.learning.distributions import softmax
from agecli.learning.methods.base import PathMethod
from agecli.learning.training_data import Parameters, TrainingData

PARAM_GRID: dict[str, Sequence[Any]] = {
    "penalty": (300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1),
    "iterations": (100,),
}
UNORDERED_PARAM_GRID = PARAM_GRID | {"penalty": (10000.0, 3000.0, 1000.0, *PARAM_GRID["penalty"])}


def predict(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Return the distributions `softmax(θx)`, `(n, age_count)`."""
    return softmax(features @ parameters["weights"] + parameters["offsets"])


def append_bias_column(features: np.ndarray) -> np.ndarray:
    """Return `features` with a column of ones, `(n, d + 1)`."""
    return np.column_stack([features, np.ones(len(features), np.float32)])


def to_parameters(theta: np.ndarray) -> Parameters:
    """Split `theta` `(d + 1, age_count)` into the arrays that a model file stores."""
    return {"weights": theta[:-1].astype(np.float32), "offsets": theta[-1].astype(np.float32)}


def initialize_from_prior(data: TrainingData) -> np.ndarray:
    """Return the `theta` `(d + 1, age_count)` that predicts the mean target."""
    theta = np.zeros((data.features.shape[1] + 1, len(data.age_bins)), np.float32)
    theta[-1] = np.log(data.targets.mean(0) + 1e-6)
    return theta


def iter_fits(
    data: TrainingData, penalty: Sequence[float], iterations: Sequence[int]
) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Minimize Σ KL + penalty ‖θ‖² / 2, warm-starting each penalty from the previous solution."""
    from scipy.optimize import minimize

    x, theta = append_bias_column(data.features), initialize_from_prior(data)
    observed = x.T @ data.targets
    is_weight = (np.arange(len(theta)) < len(theta) - 1)[:, None]

    def compute_loss(
        scaled_theta: np.ndarray, scale: np.ndarray, strength: float
    ) -> tuple[float, np.ndarray]:
        theta = scaled_theta.reshape(scale.shape) * scale
        logits = x @ theta.astype(np.float32)
        max_logits = logits.max(1, keepdims=True)
        p = np.exp(np.maximum(logits - max_logits, -60, out=logits), out=logits)
        partition = p.sum(1, keepdims=True)
        p /= partition
        penalty_gradient = strength * theta * is_weight
        loss = (max_logits + np.log(partition)).sum(dtype=float) + (
            theta * (penalty_gradient / 2 - observed)
        ).sum()
        return loss, ((x.T @ p - observed + penalty_gradient) * scale).ravel()

    for strength in penalty:
        # A diagonal preconditioner: rare ages have far less curvature than common ones.
        curvature = np.outer(np.square(x).sum(0), data.targets.mean(0)) + strength * is_weight
        scale = 1 / np.sqrt(curvature.astype(float) + 1e-3)
        options = {"maxiter": iterations[0], "ftol": 1e-6}
        start = (theta / scale).ravel()
        result = minimize(compute_loss, start, (scale, strength), "L-BFGS-B", True, options=options)
        theta = result.x.reshape(scale.shape) * scale
        yield {"penalty": strength, "iterations": iterations[0]}, to_parameters(theta)


BFGS_LDL = PathMethod("BFGS-LDL", iter_fits, predict, PARAM_GRID, UNORDERED_PARAM_GRID)
