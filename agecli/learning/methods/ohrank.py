"""OHRank (Chang, Chen and Hung, CVPR 2011): a cost-weighted SVM for each "older than k?"."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from agecli.learning.methods.kernel_map import KernelMap, KernelMethod, decision_function
from agecli.learning.training_data import Parameters, TrainingData

PARAM_GRID = {"width": (0.1, 0.6), "cost": (3.0, 15.0, 75.0, 400.0)}
ADMM_ITERATIONS = 30


def predict(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Return the lowest training age plus the number of positive decisions, `(n,)`."""
    return parameters["youngest"] + (decision_function(parameters, features) > 0).sum(1)


def iter_fits(
    data: TrainingData, width: Sequence[float], cost: Sequence[float]
) -> Iterator[tuple[dict[str, Any], Parameters]]:
    """Yield a fit for each combination. A row's cost is its distance from the task's threshold."""
    distance = (data.ages[:, None] - (data.age_bins[:-1] + 0.5)).astype(np.float32)
    labels, costs = np.sign(distance), np.abs(distance) / np.abs(distance).mean(0).clip(1e-6)
    for gamma_scale in width:
        kernel_map = KernelMap(data, gamma_scale)
        solver = AdmmSvmSolver(kernel_map.coordinates)
        for c in cost:
            parameters = kernel_map.to_parameters(*solver.solve(labels, c * costs, ADMM_ITERATIONS))
            yield (
                {"width": gamma_scale, "cost": c},
                parameters | {"youngest": data.age_bins[0]},
            )


class AdmmSvmSolver:
    """Hinge-loss SVMs on the same centered rows, solved together by ADMM.

    The binary tasks differ only in labels and costs, which ADMM keeps out of its linear system, so
    one eigendecomposition serves them all, and time grows linearly with the rows.
    """

    def __init__(self, x: np.ndarray) -> None:
        self._x = x
        self._eigenvalues, self._eigenvectors = np.linalg.eigh(x.T @ x)

    def solve(
        self, y: np.ndarray, c: np.ndarray, iteration_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return w and b that minimize ‖w‖² / 2 + Σ c max(0, 1 - y (w·x + b)), by column."""
        rho = float(c.mean()) ** 0.4 if c.size else 1.0  # found to converge fastest
        inverse_eigenvalues = (1 / (self._eigenvalues.clip(0) + 1 / rho))[:, None]
        outputs, dual = y.copy(), np.zeros_like(y)
        for _ in range(iteration_count):
            target = outputs - dual
            weights = self._eigenvectors @ (
                inverse_eigenvalues * (self._eigenvectors.T @ (self._x.T @ target))
            )
            bias = target.mean(0)
            # Over-relaxation, by the usual 1.7, about halves the iteration count.
            relaxed = 1.7 * (self._x @ weights + bias) - 0.7 * outputs + dual
            dual = -y * np.minimum(np.maximum(1 - y * relaxed, 0), c / rho)
            outputs = relaxed - dual
        return weights, bias


OHRANK = KernelMethod("OHRank", iter_fits, predict, PARAM_GRID)
