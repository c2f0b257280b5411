"""The protocol of learning methods."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from agecli.config import PipelineConfig
from agecli.learning.training_data import Parameters, TrainingData

type EpochCallback = Callable[[int, float], None]
type Hyperparameters = dict[str, Any]
type ParamGrid = Mapping[str, Sequence[Any]]
type Fits = Iterator[tuple[Hyperparameters, Parameters]]


class Method(Protocol):
    """A learning algorithm. A subclass defines `display_name`, `fit` and `predict`.

    Attributes
    ----------
    display_name : str
        The name in tables and figures.
    param_grid : mapping of str to sequence
        Candidate hyperparameters, selected on a validation split of the training rows: by MAE, or
        by KL divergence for general label distributions.
    supports_unordered_labels : bool
        Whether it learns general label distributions, from `data.targets` alone.
    """

    display_name: str
    param_grid: ParamGrid = {}
    supports_unordered_labels: bool = False

    def fit(
        self,
        data: TrainingData,
        config: PipelineConfig,
        hyperparameters: Hyperparameters,
        epoch_callback: EpochCallback | None = None,
    ) -> Parameters:
        """Return the fitted parameters as plain arrays, which a model file stores by name."""
        ...

    def predict(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        """Return ages `(n,)` or distributions `(n, age_count)` for features `(n, d)`."""
        ...

    def get_param_grid(self, config: PipelineConfig, is_ordinal: bool) -> ParamGrid:
        """Return the candidate hyperparameters for ages, or for unordered labels."""
        return self.param_grid

    def iter_fits(self, data: TrainingData, config: PipelineConfig) -> Fits:
        """Yield the hyperparameters and fitted parameters of each point of the grid."""
        param_grid = self.get_param_grid(config, data.is_ordinal)
        for values in itertools.product(*param_grid.values()):
            hyperparameters = dict(zip(param_grid, values, strict=True))
            yield hyperparameters, self.fit(data, config, hyperparameters)

    def compute_active_fraction(
        self, parameters: Parameters, features: np.ndarray, distributions: np.ndarray
    ) -> np.ndarray:
        """Return each row's expected fraction of active hidden units, `(n,)`; NaN if undefined."""
        return np.full(len(features), np.nan)

    def describe(self, config: PipelineConfig) -> str:
        """Return a suffix for the method's name that lists its main settings."""
        return ""

    def get_messages(self, parameters: Parameters) -> list[str]:
        """Return what a user should know about this fit, such as an approximation."""
        return []


@dataclass
class PathMethod(Method):
    """A method whose fits over `param_grid` share work, such as warm starts or checkpoints.

    `iter_path(data, **param_grid)` yields a fit for each combination of its arguments. A method
    with an `unordered_param_grid` also learns general label distributions.
    """

    display_name: str
    iter_path: Callable[..., Fits]
    predict_function: Callable[[Parameters, np.ndarray], np.ndarray]
    param_grid: ParamGrid = field(default_factory=dict)
    unordered_param_grid: ParamGrid = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.supports_unordered_labels = bool(self.unordered_param_grid)

    def get_param_grid(self, config: PipelineConfig, is_ordinal: bool) -> ParamGrid:
        return self.param_grid if is_ordinal else self.unordered_param_grid

    def fit(
        self,
        data: TrainingData,
        config: PipelineConfig,
        hyperparameters: Hyperparameters,
        epoch_callback: EpochCallback | None = None,
    ) -> Parameters:
        single_point = {name: [value] for name, value in hyperparameters.items()}
        return next(self.iter_path(data, **single_point))[1]

    def iter_fits(self, data: TrainingData, config: PipelineConfig) -> Fits:
        return self.iter_path(data, **self.get_param_grid(config, data.is_ordinal))

    def predict(self, parameters: Parameters, features: np.ndarray) -> np.ndarray:
        return self.predict_function(parameters, features)
