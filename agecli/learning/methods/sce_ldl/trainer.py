"""Initialization, schedules and the epoch loop of SCE-LDL's training."""

import numpy as np

from agecli.config import FORMS, PipelineConfig
from agecli.errors import AgecliError
from agecli.learning.methods.base import EpochCallback
from agecli.learning.methods.sce_ldl import kernel
from agecli.learning.training_data import Parameters, TrainingData
from agecli.runtime.simd import LANES, TILE_COLUMNS, TILE_ROWS, aligned_zeros, round_up

NOISE_POOL_SIZE = 1 << 16
ADAM_LEARNING_RATE, SGD_LEARNING_RATE = 0.002, 0.1
UNORDERED_U_STD, UNORDERED_WEIGHT_SCALE = 0.1, 0.1


class Trainer:
    """SCE-LDL's parameters and optimizer state in the kernel's padded layout."""

    def __init__(self, parameters: Parameters, config: PipelineConfig, batch_size: int) -> None:
        self._config, self._batch_size = config, batch_size
        self._feature_count, self._hidden = parameters["weights"].shape
        self._age_count = len(parameters["b"])
        inputs = round_up(self._feature_count + 1, TILE_ROWS)
        units, ages = round_up(self._hidden, TILE_COLUMNS), round_up(self._age_count, LANES)
        self._weights, self._u, self._b = (
            tuple(aligned_zeros(3, *shape)) for shape in [(inputs, units), (units, ages), (1, ages)]
        )
        self._b[0][:] = kernel.PADDING_LOGIT
        for name, view in self.get_parameters().items():
            view[...] = parameters[name]
        rows = round_up(batch_size, TILE_ROWS)
        input_shape = -(-inputs // kernel.CHUNK_ROW_COUNT) * rows, kernel.CHUNK_ROW_COUNT
        shapes = [input_shape] * 2 + [(rows, units)] * 5 + [(rows, ages)] * 2
        shapes += [(units, ages)] * 2 + [(1, ages)]
        self._buffers = tuple(aligned_zeros(*shape) for shape in shapes)

    def get_parameters(self) -> Parameters:
        """Return views of the current values, under the names that a model file stores."""
        return {
            "weights": self._weights[0][: self._feature_count, : self._hidden],
            "offsets": self._weights[0][self._feature_count, : self._hidden],
            "u": self._u[0][: self._hidden, : self._age_count].T,
            "b": self._b[0][0, : self._age_count],
        }

    def run_epoch(
        self,
        data: TrainingData,
        learning_rates: np.ndarray,
        noise: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[float, float]:
        """Run one epoch, and return the row means of Σ d ln p and Σ d s.

        `learning_rates` has shape `(step_count, 2)`: the rate of ω, and that of u and b.
        """
        row_count, config = len(data.features), self._config
        order, noise_starts = data.get_rows(rng.permutation(row_count)), np.empty(row_count, int)
        start_count = len(noise) - self._feature_count + 1
        noise_starts[data.get_rows(np.arange(row_count))] = rng.integers(
            start_count, size=row_count
        )
        log_likelihood, activity = kernel.run_epoch(
            data.features,
            data.targets,
            order,
            noise,
            noise_starts,
            self._weights,
            self._u,
            self._b,
            self._hidden,
            FORMS.index(config.form),
            float(config.sparsity),
            self._batch_size,
            learning_rates,
            config.optimizer == "adam",
            self._buffers,
            aligned_zeros(kernel.CHUNK_ROW_COUNT, self._weights[0].shape[1]),
            np.empty(self._b[0].size),
        )
        return log_likelihood / row_count, activity / row_count


def train(
    data: TrainingData, config: PipelineConfig, epoch_callback: EpochCallback | None = None
) -> Parameters:
    """Return the fitted parameters, and each epoch's loss KL(d ‖ p) + λ Σ d s as "losses"."""
    rng = np.random.default_rng(data.seed)
    row_count, feature_count = data.features.shape
    batch_size = min(_get_batch_size(config, row_count), row_count)
    step_count = -(-row_count // batch_size)
    trainer = Trainer(_initialize_parameters(data, config, rng), config, batch_size)
    # Rows take slices of one pool, since fresh random numbers would cost as much as the epoch.
    noise = rng.standard_normal(NOISE_POOL_SIZE + feature_count, np.float32)
    noise *= np.float32(config.noise)
    entropy = float(-(data.targets * np.log(np.maximum(data.targets, 1e-30))).sum(1).mean())
    losses = []
    for epoch in range(config.epochs):
        progress = epoch * step_count + np.arange(step_count), config.epochs * step_count
        learning_rates = _get_learning_rates(config, feature_count, *progress)
        log_likelihood, activity = trainer.run_epoch(data, learning_rates, noise, rng)
        losses.append(-log_likelihood - entropy + config.sparsity * activity)
        if epoch_callback:
            epoch_callback(epoch + 1, losses[-1])
        if not np.isfinite(losses[-1]):
            break
    parameters = {name: values.copy() for name, values in trainer.get_parameters().items()}
    is_finite = all(np.isfinite(values).all() for values in parameters.values())
    # Training has diverged if the cross-entropy exceeds that of a uniform distribution by 10 nats.
    if not (is_finite and -log_likelihood < np.log(len(data.age_bins)) + 10):
        raise AgecliError(
            f"training diverged (loss {losses[-1]:.3g} in epoch {len(losses)}) with "
            f"rate={config.learning_rate}; lower it"
        )
    return parameters | {"form": np.array(FORMS.index(config.form)), "losses": np.array(losses)}


def _get_batch_size(config: PipelineConfig, row_count: int) -> int:
    if config.batch_size != "auto":
        return int(config.batch_size)
    # A small set needs small batches to get enough steps, especially with SGD.
    if config.optimizer == "adam":
        return int(np.clip(row_count // 100 * 4, 2, 32))
    return int(np.clip(row_count // 512 * 4, 8, 32))


def _get_learning_rates(
    config: PipelineConfig, feature_count: int, steps: np.ndarray, total_step_count: int
) -> np.ndarray:
    default = SGD_LEARNING_RATE if config.optimizer == "sgd" else ADAM_LEARNING_RATE
    rate = default if config.learning_rate == "auto" else float(config.learning_rate)
    if config.optimizer == "sgd":
        return np.full((len(steps), 2), rate)
    cosine = 0.5 + 0.5 * np.cos(np.pi * steps / total_step_count)
    bias_correction = np.sqrt(1 - 0.99 ** (steps + 1)) / (1 - 0.9 ** (steps + 1))
    # Adam moves every weight by about the rate, so wide inputs need a lower one.
    return np.outer(cosine * bias_correction, [rate * min(1, 200 / feature_count), rate / 2])


def _initialize_parameters(
    data: TrainingData, config: PipelineConfig, rng: np.random.Generator
) -> Parameters:
    """Start each unit as a smooth curve over age, and b so that p is the mean target."""
    feature_count, hidden, age_count = data.features.shape[1], config.hidden, len(data.age_bins)
    if data.is_ordinal:
        position = np.linspace(0, 1, age_count)[:, None] ** 0.6  # young faces change fastest
        frequencies, phases = rng.uniform(0.3, 1.2, hidden), rng.uniform(0, 2, hidden)
        u = 0.7 * np.cos(np.pi * (position * frequencies + phases))
        weight_scale = 0.3
    else:
        u = rng.normal(0, UNORDERED_U_STD, (age_count, hidden))
        weight_scale = UNORDERED_WEIGHT_SCALE
    b = np.log(data.targets.mean(0) + 1e-6) - np.logaddexp(0, u).sum(1)
    weights = rng.normal(0, weight_scale / np.sqrt(feature_count), (feature_count, hidden))
    return {"weights": weights, "offsets": np.zeros(hidden), "u": u, "b": b - b.mean()}
