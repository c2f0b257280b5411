"""SCE-LDL (Yang, Geng and Zhou, IJCAI 2016); CE-LDL has λ = 0. Prediction uses NumPy only."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from agecli.config import FORMS, PipelineConfig
from agecli.learning.distributions import sigmoid, softmax
from agecli.learning.methods.base import EpochCallback, Hyperparameters, Method, ParamGrid
from agecli.learning.training_data import Parameters, TrainingData

NOISE_CANDIDATES = (0.25, 0.5, 1.0, 2.0, 4.0)
CHUNK_ELEMENT_COUNT = 1 << 16  # of a rows x units x ages array that fits the cache
MAX_LOG_PRODUCT = 650  # a product within e^±650 fits a float64
MAX_ABS_U = 20  # beyond this, 1 + s (e^u - 1) loses precision


def predict(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    """Return p_j = softmax_j(b_j + Σ_r softplus(f_r(x) + u_jr)), `(n, age_count)`.

    Dividing each factor 1 + e^(f + u) by 1 + e^f, which all ages share, gives 1 - s + s e^u with
    s = sigmoid(f). Its product over units needs no exp or log for each row and age.
    """
    u, logits = parameters["u"].T, np.empty((len(features), len(parameters["b"])))
    magnitudes = np.abs(u)
    is_bounded = magnitudes.sum(0).max() < MAX_LOG_PRODUCT and magnitudes.max() < MAX_ABS_U
    growth = np.subtract(np.exp(u), 1, dtype=float, order="C") if is_bounded else None
    for rows, f in _iter_unit_inputs(parameters, features):
        if growth is not None:
            factors = sigmoid(f) * growth
            factors += 1
            logits[rows] = np.log(factors.prod(1))
        else:  # subtracting max(f, 0) keeps a huge f from swamping u
            logits[rows] = np.logaddexp(np.minimum(-f, 0), np.minimum(f, 0) + u).sum(1)
    return softmax(logits + parameters["b"]).astype(np.float32)


def compute_active_fraction(
    parameters: Parameters, features: np.ndarray, distributions: np.ndarray
) -> np.ndarray:
    """Return each row's expected fraction of active units, the mean of Σ_j p_j s_jr, `(n,)`."""
    fractions, u = np.empty(len(features)), np.ascontiguousarray(parameters["u"].T)
    for rows, f in _iter_unit_inputs(parameters, features):
        fractions[rows] = (sigmoid(f.astype(np.float32) + u).mean(1) * distributions[rows]).sum(1)
    return fractions


def _iter_unit_inputs(
    parameters: Parameters, features: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield chunks of rows with their f_r(x), of shape `(rows, units, 1)`."""
    size = max(CHUNK_ELEMENT_COUNT // parameters["u"].size, 1)
    for first in range(0, len(features), 64 * size):
        f = _compute_unit_inputs(parameters, features[first : first + 64 * size])[:, :, None]
        for start in range(0, len(f), size):
            yield slice(first + start, first + start + size), f[start : start + size]


def _compute_unit_inputs(parameters: Parameters, features: np.ndarray) -> np.ndarray:
    # Summed in float64, so that a row's prediction does not depend on the rest of its batch.
    z = features.astype(float) @ parameters["weights"] + parameters["offsets"]
    form = FORMS[int(parameters["form"])]
    return z + z * z / 16 if form == "quadratic" else 4 * np.tanh(z / 4) if form == "sigmoid" else z


@dataclass
class EnergyMethod(Method):
    """SCE-LDL, or CE-LDL if `is_sparse` is false."""

    display_name: str
    is_sparse: bool
    supports_unordered_labels = True

    def fit(
        self,
        data: TrainingData,
        config: PipelineConfig,
        hyperparameters: Hyperparameters,
        epoch_callback: EpochCallback | None = None,
    ) -> Parameters:
        from agecli.learning.methods.sce_ldl.trainer import train  # imports numba

        config = replace(config, sparsity=self._get_sparsity(config), **hyperparameters)
        return train(data, config, epoch_callback)

    def get_param_grid(self, config: PipelineConfig, is_ordinal: bool) -> ParamGrid:
        return {"noise": NOISE_CANDIDATES} if config.noise == "auto" else {}

    def predict(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        return predict(parameters, features)

    def compute_active_fraction(
        self, parameters: Parameters, features: np.ndarray, distributions: np.ndarray
    ) -> np.ndarray:
        return compute_active_fraction(parameters, features, distributions)

    def describe(self, config: PipelineConfig) -> str:
        sparsity = self._get_sparsity(config)
        return f" (lambda {sparsity:g}, R {config.hidden}, {config.form}, {config.optimizer})"

    def _get_sparsity(self, config: PipelineConfig) -> float:
        return config.sparsity if self.is_sparse else 0.0


SCE_LDL = EnergyMethod("SCE-LDL", is_sparse=True)
CE_LDL = EnergyMethod("CE-LDL", is_sparse=False)
