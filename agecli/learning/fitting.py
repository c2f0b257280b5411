"""Fitting, tuning and applying any `Method`."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np

from agecli.config import PipelineConfig, get_defaults, is_import_path
from agecli.errors import AgecliError
from agecli.learning.correction import Correction
from agecli.learning.distributions import (
    compute_point_estimate,
    create_gaussian_targets,
    kl_divergence,
)
from agecli.learning.methods.base import EpochCallback, Hyperparameters, Method
from agecli.learning.training_data import Parameters, TrainingData
from agecli.registry import METHODS


@cache
def load_method(name: str) -> Method:
    """Return a registered method, or a scikit-learn regressor such as `sklearn.svm:SVR(C=10)`.

    An import path runs its module's code, so `name` must never come from a stored file unchecked.
    """
    if is_import_path(name):
        from agecli.learning.methods.sklearn_adapter import ScikitLearnMethod

        return ScikitLearnMethod.from_specification(name)
    return METHODS.load(name)


@dataclass
class FittedEstimator:
    """A method with its fitted parameters.

    Attributes
    ----------
    method_name : str
        The name that `load_method` takes.
    parameters : dict of str to ndarray
    age_bins : ndarray of shape (age_count,)
        The whole ages that its distributions span.
    point_estimate : {"median", "mean", "mode"}
    best_params : dict
        The hyperparameters that were selected from the method's parameter grid.
    correction : Correction or None
        The shift of the method's distributions in an adapted model.
    """

    method_name: str
    parameters: Parameters
    age_bins: np.ndarray
    point_estimate: str
    best_params: Hyperparameters = field(default_factory=dict)
    correction: Correction | None = None

    @property
    def method(self) -> Method:
        return load_method(self.method_name)

    def predict_age(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return ages `(n,)`, and distributions `(n, age_count)` if the method predicts them."""
        output = self.method.predict(self.parameters, features)
        if output.ndim == 1:
            return output.clip(self.age_bins[0], self.age_bins[-1]), None
        if self.correction:
            output = self.correction.apply(features, output, self.age_bins)
        return compute_point_estimate(output, self.age_bins, self.point_estimate), output

    def predict_distribution(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return ages `(n,)` and distributions `(n, age_count)`, for any method.

        Where a method predicts only an age, the distribution is a Gaussian around it with standard
        deviation `3 + age / 8`, which calibration widens or narrows.
        """
        ages, distributions = self.predict_age(features)
        if distributions is None:
            distributions = create_gaussian_targets(ages, 3 + ages / 8, self.age_bins)
        return ages, distributions

    def get_messages(self) -> list[str]:
        """Return what a user should know about this fit."""
        return [f"{self.method_name} {text}" for text in self.method.get_messages(self.parameters)]


def requires_tuning(method_name: str, is_ordinal: bool = True) -> bool:
    """Return whether the method selects hyperparameters under its default settings."""
    defaults = PipelineConfig.from_settings(get_defaults(None, not is_ordinal))
    return bool(load_method(method_name).get_param_grid(defaults, is_ordinal))


def check_label_support(method_name: str, is_ordinal: bool) -> None:
    """Raise `AgecliError` if the labels are unordered and the method needs ages."""
    if not (is_ordinal or load_method(method_name).supports_unordered_labels):
        raise AgecliError(
            f"method must be one that learns general label distributions, got {method_name!r}, "
            "which needs ages"
        )


def compute_validation_losses(
    data: TrainingData, config: PipelineConfig, features: np.ndarray, targets: np.ndarray
) -> list[tuple[Hyperparameters, float]]:
    """Fit each point of the method's parameter grid on `data`, and score it on validation rows.

    Parameters
    ----------
    data : TrainingData
    config : PipelineConfig
    features : ndarray of shape (m, d)
    targets : ndarray of shape (m,) or (m, label_count)
        Ages, scored by MAE; or unordered label distributions, scored by KL divergence.

    Returns
    -------
    list of (dict, float)
    """
    losses = []
    for hyperparameters, parameters in load_method(config.method).iter_fits(data, config):
        estimator = FittedEstimator(config.method, parameters, data.age_bins, config.point_estimate)
        ages, distributions = estimator.predict_distribution(features)
        errors = (
            np.abs(ages - targets) if data.is_ordinal else kl_divergence(targets, distributions)
        )
        losses.append((dict(hyperparameters), float(errors.mean())))
    return losses


def fit_estimator(
    data: TrainingData,
    config: PipelineConfig,
    hyperparameters: Hyperparameters,
    epoch_callback: EpochCallback | None = None,
) -> FittedEstimator:
    """Fit the method that `config` names on all of `data`."""
    parameters = load_method(config.method).fit(data, config, hyperparameters, epoch_callback)
    return FittedEstimator(
        config.method, parameters, data.age_bins, config.point_estimate, hyperparameters
    )
