"""The RBF kernel as explicit coordinates: exact for few rows, else by Nyström's approximation."""

import numpy as np

from agecli.learning.methods.base import PathMethod
from agecli.learning.training_data import Parameters, TrainingData

NYSTROEM_COMPONENT_COUNT = 2000
CHUNK_ROW_COUNT = 2048


class KernelMap:
    """`coordinates` has a centered row per training row; their inner products are the kernel's.

    The kernel is exp(-gamma_scale ‖x - y‖² / m), where m is the training rows' mean ‖x - y‖².
    """

    def __init__(self, data: TrainingData, gamma_scale: float) -> None:
        x = data.features
        self._components = x
        if len(x) > NYSTROEM_COMPONENT_COUNT:
            rng = np.random.default_rng(data.seed)
            self._components = x[data.get_rows(rng.choice(len(x), NYSTROEM_COMPONENT_COUNT, False))]
        self._gamma = gamma_scale / (2 * float(x.var(0).sum()) or 1.0)
        component_kernel = _compute_rbf_kernel(
            self._components.astype(float), self._components.astype(float), self._gamma
        )
        component_kernel[np.diag_indices_from(component_kernel)] += (
            1e-5  # identical rows would make it singular
        )
        self._whitening = np.linalg.inv(np.linalg.cholesky(component_kernel)).T.astype(np.float32)
        self.coordinates = np.empty((len(x), len(component_kernel)), np.float32)
        for start in range(0, len(x), CHUNK_ROW_COUNT):
            similarities = _compute_rbf_kernel(
                x[start : start + CHUNK_ROW_COUNT], self._components, self._gamma
            )
            self.coordinates[start : start + CHUNK_ROW_COUNT] = similarities @ self._whitening
        self._center = self.coordinates.mean(0, dtype=float).astype(np.float32)
        self.coordinates -= self._center

    def to_parameters(self, weights: np.ndarray, bias: np.ndarray) -> Parameters:
        """Express `coordinates @ weights + bias` as a function of kernel values."""
        return {
            "landmarks": self._components,
            "gamma": np.array(self._gamma),
            "weights": self._whitening @ weights.astype(float),
            "offsets": np.asarray(bias - self._center @ weights),
            "approximate": np.array(len(self.coordinates) > NYSTROEM_COMPONENT_COUNT),
        }


def decision_function(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Evaluate the result of `KernelMap.to_parameters` on `features` `(n, d)`."""
    components, gamma = parameters["landmarks"].astype(float), float(parameters["gamma"])
    chunks = (
        features[s : s + CHUNK_ROW_COUNT].astype(float)
        for s in range(0, len(features), CHUNK_ROW_COUNT)
    )
    values = [
        _compute_rbf_kernel(chunk, components, gamma) @ parameters["weights"] for chunk in chunks
    ]
    return np.concatenate(values) + parameters["offsets"]


def _compute_rbf_kernel(x: np.ndarray, y: np.ndarray, gamma: float) -> np.ndarray:
    squared_distances = np.square(x).sum(1)[:, None] + np.square(y).sum(1) - 2 * (x @ y.T)
    return np.exp(-gamma * np.maximum(squared_distances, 0))


class KernelMethod(PathMethod):
    """A method on a `KernelMap`, which reports when the kernel is approximated."""

    def get_messages(self, parameters: Parameters) -> list[str]:
        if not parameters["approximate"]:
            return []
        return [f"approximates its kernel (Nyström, {len(parameters['landmarks']):,} components)"]
