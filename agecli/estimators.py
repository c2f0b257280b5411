"""scikit-learn estimators over the same functions that the command line uses."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from agecli import metrics
from agecli.config import SETTINGS, PipelineConfig
from agecli.constraints import Constraint, Interval, check_parameter
from agecli.errors import AgecliError
from agecli.learning.fitting import fit_estimator, load_method
from agecli.learning.reduction import fit_projection
from agecli.learning.training_data import TrainingData
from agecli.limits import MAX_AGE, MAX_FEATURE_VALUE

type Seed = int | np.random.RandomState | None

MAX_AGE_SPAN = 10 * MAX_AGE  # allows ages in months
_DEFAULT_NOISE = float(PipelineConfig.noise)
_POSITIVE = Interval(0, excludes_low=True)
_POSITIVE_INTEGER = Interval(1, is_integer=True)
# The command line's upper limits assume years and scaled features; here `X` and `y` may have any
# unit, so only the limit on `hidden`, which bounds memory, applies.
_CONSTRAINTS: dict[str, Constraint] = {
    **{
        name: replace(constraint, high=math.inf)
        if isinstance(constraint, Interval) and name != "hidden"
        else constraint
        for name, setting in SETTINGS.items()
        if (constraint := setting.constraint)
    },
    **dict.fromkeys(["n_components", "iterations", "components"], _POSITIVE_INTEGER),
    **dict.fromkeys(["width", "cost"], _POSITIVE),
    "graph_rows": Interval(2, is_integer=True),
    "sigma": replace(_POSITIVE, keyword="auto"),
    **dict.fromkeys(["noise", "penalty"], Interval(0)),
}


class InputTypeError(AgecliError, TypeError):
    """Input of an unusable type; scikit-learn's conventions require a `TypeError`."""


@contextlib.contextmanager
def _translate_input_errors() -> Iterator[None]:
    try:
        with np.errstate(over="ignore"):  # overflow in the cast to float32 is reported as inf
            yield
    except TypeError as error:
        raise InputTypeError(str(error)) from error
    except ValueError as error:
        raise AgecliError(str(error)) from error


def _validate_features(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    check_is_fitted(estimator)
    with _translate_input_errors():
        return _check_magnitude(validate_data(estimator, X, dtype=np.float32, reset=False))


def _validate_training_data(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, **options: Any
) -> tuple[np.ndarray, np.ndarray]:
    with _translate_input_errors():
        features, targets = validate_data(estimator, X, y, dtype=np.float32, **options)
        targets = check_array(targets, dtype=float, ensure_2d=False, input_name="y")
    # The compiled kernels are specialized for writable arrays.
    return np.require(_check_magnitude(features), requirements="W"), targets


def _check_magnitude(X: np.ndarray) -> np.ndarray:
    if (largest := max(X.max(), -X.min())) > MAX_FEATURE_VALUE:
        raise AgecliError(f"X must be within ±{MAX_FEATURE_VALUE:g}, got {largest:g}")
    return X


def _validate_age_std(age_std: ArrayLike | None, row_count: int) -> np.ndarray | None:
    if age_std is None:
        return None
    expected = f"age_std must be a number or have shape ({row_count},)"
    try:
        values = np.broadcast_to(np.asarray(age_std, float), row_count)
    except (TypeError, ValueError) as error:
        raise AgecliError(f"{expected}, got {age_std!r:.60}") from error
    if (is_invalid := (values < 0) | np.isinf(values)).any():
        raise AgecliError(
            f"age_std must be finite and at least 0, or NaN if unknown, got {values[is_invalid][0]}"
        )
    return values


def _validate_parameters(estimator: BaseEstimator) -> dict[str, Any]:
    """Return the checked parameters as settings, with `random_state` converted to a seed."""
    settings, class_name = estimator.get_params(), type(estimator).__name__
    for name, value in settings.items():
        if name in _CONSTRAINTS:
            check_parameter(f"{class_name}: {name}", value, _CONSTRAINTS[name])
    state = settings.pop("random_state", 0)
    if isinstance(state, int) and state >= 0:
        return settings | {"seed": state}
    try:
        return settings | {"seed": check_random_state(state).randint(2**31)}
    except ValueError as error:
        raise AgecliError(
            f"{class_name}: random_state must be a non-negative integer, a RandomState or None, "
            f"got {state!r}"
        ) from error


def _store_parameters(estimator: BaseEstimator, arguments: dict[str, Any]) -> None:
    """Store each constructor argument unchanged under its own name, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


class MFA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """PCA, then marginal Fisher analysis with whole ages as classes.

    Parameters
    ----------
    n_components : int, default 200
        Dimensions to keep; the rank of `X` caps it.
    k1 : int, default 5
        Neighbors of the same age in the intrinsic graph.
    k2 : int, default 20
        Neighbors of other ages in the penalty graph.
    gap : float, default 10.0
        The penalty graph joins ages that differ by more years than this.
    ridge : float, default 0.5
        Added to the intrinsic scatter's diagonal, as a multiple of its mean.
    graph_rows : int, default 20000
        With more rows, the graphs use a random sample of this size.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    mean_ : ndarray of shape (n_features,)

    References
    ----------
    Yan et al., "Graph Embedding and Extensions", TPAMI 2007.
    """

    def __init__(
        self,
        n_components: int = PipelineConfig.dims,
        *,
        k1: int = PipelineConfig.k1,
        k2: int = PipelineConfig.k2,
        gap: float = PipelineConfig.gap,
        ridge: float = PipelineConfig.ridge,
        graph_rows: int = PipelineConfig.graph_rows,
        random_state: Seed = 0,
    ) -> None:
        _store_parameters(self, locals())

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on features `X` `(n_samples, n_features)` and ages `y` `(n_samples,)`."""
        settings = _validate_parameters(self)
        features, ages = _validate_training_data(self, X, y, ensure_min_samples=2)
        settings |= {"root": False, "dims": settings["n_components"]}
        config = PipelineConfig.from_settings(settings)
        self.projection_ = fit_projection(features, np.arange(len(features)), ages, config)
        assert self.projection_.components is not None
        self.components_, self.mean_ = self.projection_.components.T, self.projection_.mean
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Project `X` `(n_samples, n_features)` to float32 `(n_samples, n_components)`."""
        features = _validate_features(self, X)
        return self.projection_.transform(features)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.transformer_tags.preserves_dtype = True, ["float32"]
        return tags


class _AgeRegressor(RegressorMixin, BaseEstimator):
    _method_name: ClassVar[str]

    def fit(self, X: ArrayLike, y: ArrayLike, age_std: ArrayLike | None = None) -> Self:
        """Fit on ages.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        age_std : float or array-like of shape (n_samples,), optional
            Each age's standard deviation; NaN where it is unknown.

        Returns
        -------
        self
        """
        settings = _validate_parameters(self)
        features, ages = _validate_training_data(self, X, y)
        if np.ptp(ages) > MAX_AGE_SPAN:
            raise AgecliError(f"y must span at most {MAX_AGE_SPAN} years, got {np.ptp(ages):g}")
        if settings.get("root") and ages.min() < 0:
            raise AgecliError(f"y must be at least 0 with root=True, got {ages.min():g}")
        std, sigma = _validate_age_std(age_std, len(ages)), settings.get("sigma", "auto")
        data = TrainingData.from_ages(features, ages, std, sigma, settings["seed"])
        return self._fit_data(data, settings)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return an age `(n_samples,)` for each row of `X` `(n_samples, n_features)`."""
        features = _validate_features(self, X)
        return self.estimator_.predict_age(features)[0]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination R² of `predict(X)` for the ages `y`."""
        check_is_fitted(self)
        with _translate_input_errors():
            return super().score(X, y, sample_weight)

    def _fit_data(self, data: TrainingData, settings: dict[str, Any]) -> Self:
        names = load_method(self._method_name).param_grid
        hyperparameters = {name: settings.pop(name) for name in names}
        config = PipelineConfig.from_settings(settings | {"method": self._method_name})
        self.estimator_ = fit_estimator(data, config, hyperparameters)
        self.ages_ = data.age_bins
        if "losses" in self.estimator_.parameters:
            self.loss_curve_ = self.estimator_.parameters["losses"]
        return self


class _DistributionRegressor(_AgeRegressor):
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        age_std: ArrayLike | None = None,
        first_age: int | None = 0,
    ) -> Self:
        """Fit on ages or on label distributions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Ages, or non-negative label distributions, whose rows are normalized.
        age_std : float or array-like of shape (n_samples,), optional
            With ages, each one's standard deviation; NaN where `sigma` applies.
        first_age : int or None, default 0
            With distributions, the age of the first column. None means that the labels have no
            order; `ages_` then holds their indices.

        Returns
        -------
        self
        """
        if not _is_matrix(y):
            return super().fit(X, y, age_std)
        settings = _validate_parameters(self)
        if first_age is not None:
            check_parameter("first_age", first_age, Interval(-1e6, 1e6))
        features, targets = _validate_training_data(self, X, y, multi_output=True)
        distributions = _normalize_distributions(targets)
        data = TrainingData.from_distributions(features, distributions, first_age, settings["seed"])
        return self._fit_data(data, settings)

    def predict_distribution(self, X: ArrayLike) -> np.ndarray:
        """Return probabilities `(n_samples, len(ages_))` for `X` `(n_samples, n_features)`."""
        features = _validate_features(self, X)
        return self.estimator_.predict_distribution(features)[1]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² if `y` holds ages, and the negative mean KL divergence if distributions."""
        if not _is_matrix(y):
            return super().score(X, y, sample_weight)
        predicted = self.predict_distribution(X)
        with _translate_input_errors():
            targets = _normalize_distributions(check_array(y, dtype=float, input_name="y"))
            divergences = metrics.kl_divergence(targets, predicted, average=False)
            weights = None if sample_weight is None else np.asarray(sample_weight, float)
            return -float(np.average(divergences, weights=weights))


def _is_matrix(y: ArrayLike) -> bool:
    with _translate_input_errors():
        return np.asarray(y).shape[1:] not in ((), (1,))


def _normalize_distributions(y: np.ndarray) -> np.ndarray:
    sums = y.sum(1)
    if (is_invalid := (y < 0).any(1) | (sums <= 0)).any():
        row = int(is_invalid.argmax())
        raise AgecliError(
            "each row of y must be non-negative with a positive sum, got a minimum of "
            f"{y[row].min():g} and a sum of {sums[row]:g} in row {row}"
        )
    return y / sums[:, None]


class SCELDL(_DistributionRegressor):
    """Sparsity conditional energy label distribution learning.

    Parameters
    ----------
    hidden : int, default 150
        The number of hidden units, R in the paper.
    sparsity : float, default 0.005
        The weight of the sparsity term, λ in the paper.
    form : {"linear", "quadratic", "sigmoid"}, default "linear"
        The function f_r of each unit's input.
    epochs : int, default 30
    batch_size : int or "auto", default "auto"
        "auto" grows with the row count, up to 32.
    optimizer : {"adam", "sgd"}, default "adam"
    rate : float or "auto", default "auto"
        The learning rate; "auto" is 0.002 for Adam and 0.1 for SGD.
    noise : float, default 0.4
        The standard deviation of the noise added to `X` in training, which assumes scaled features.
    sigma : float or "auto", default "auto"
        The standard deviation of targets without an `age_std`; "auto" is `1 + age / 20`.
    answer : {"median", "mean", "mode"}, default "median"
        The point estimate that `predict` returns.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)
        The age of each column of `predict_distribution`.
    loss_curve_ : ndarray of shape (epochs,)

    References
    ----------
    Yang, Geng and Zhou, "Sparsity Conditional Energy Label Distribution Learning for Age
    Estimation", IJCAI 2016.
    """

    _method_name = "sce-ldl"

    def __init__(
        self,
        hidden: int = PipelineConfig.hidden,
        sparsity: float = PipelineConfig.sparsity,
        *,
        form: str = PipelineConfig.form,
        epochs: int = PipelineConfig.epochs,
        batch_size: int | str = PipelineConfig.batch_size,
        optimizer: str = PipelineConfig.optimizer,
        rate: float | str = PipelineConfig.learning_rate,
        noise: float = _DEFAULT_NOISE,
        sigma: float | str = PipelineConfig.sigma,
        answer: str = PipelineConfig.point_estimate,
        random_state: Seed = 0,
    ) -> None:
        _store_parameters(self, locals())


class CELDL(_DistributionRegressor):
    """Conditional energy label distribution learning: `SCELDL` with `sparsity=0`.

    Parameters
    ----------
    hidden, form, epochs, batch_size, optimizer, rate, noise, sigma, answer, random_state
        As in `SCELDL`.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)
    loss_curve_ : ndarray of shape (epochs,)
    """

    _method_name = "ce-ldl"

    def __init__(
        self,
        hidden: int = PipelineConfig.hidden,
        *,
        form: str = PipelineConfig.form,
        epochs: int = PipelineConfig.epochs,
        batch_size: int | str = PipelineConfig.batch_size,
        optimizer: str = PipelineConfig.optimizer,
        rate: float | str = PipelineConfig.learning_rate,
        noise: float = _DEFAULT_NOISE,
        sigma: float | str = PipelineConfig.sigma,
        answer: str = PipelineConfig.point_estimate,
        random_state: Seed = 0,
    ) -> None:
        _store_parameters(self, locals())


class IISLDL(_DistributionRegressor):
    """The maximum-entropy model `softmax(θx)`, fitted by improved iterative scaling.

    Parameters
    ----------
    iterations : int, default 450
        Fewer iterations regularize more.
    sigma, answer
        As in `SCELDL`.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)

    References
    ----------
    Geng, Yin and Zhou, TPAMI 2013.
    """

    _method_name = "iis-ldl"

    def __init__(
        self, iterations: int = 450, *, sigma: float | str = "auto", answer: str = "median"
    ) -> None:
        _store_parameters(self, locals())


class BFGSLDL(_DistributionRegressor):
    """The maximum-entropy model `softmax(θx)`, fitted by L-BFGS.

    Parameters
    ----------
    penalty : float, default 1.0
        The loss is `Σ KL + penalty ‖θ‖² / 2`.
    iterations : int, default 100
        The maximum number of L-BFGS iterations.
    sigma, answer
        As in `SCELDL`.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)

    References
    ----------
    Geng, TKDE 2016.
    """

    _method_name = "bfgs-ldl"

    def __init__(
        self,
        penalty: float = 1.0,
        iterations: int = 100,
        *,
        sigma: float | str = "auto",
        answer: str = "median",
    ) -> None:
        _store_parameters(self, locals())


class CPNN(_DistributionRegressor):
    """The conditional probability neural network: 400 sigmoid units on `(x, age)`.

    Parameters
    ----------
    penalty : float, default 3.0
        The loss is `Σ KL + penalty ‖w‖² / 2`.
    epochs : int, default 40
        Full-batch RPROP steps.
    sigma, answer, random_state
        As in `SCELDL`.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)

    References
    ----------
    Geng, Yin and Zhou, TPAMI 2013.
    """

    _method_name = "cpnn"

    def __init__(
        self,
        penalty: float = 3.0,
        epochs: int = 40,
        *,
        sigma: float | str = "auto",
        answer: str = "median",
        random_state: Seed = 0,
    ) -> None:
        _store_parameters(self, locals())


class OHRank(_AgeRegressor):
    """Ordinal hyperplanes ranking: a cost-weighted RBF SVM for each age threshold.

    Parameters
    ----------
    cost : float, default 15.0
        The SVMs' C.
    width : float, default 0.6
        The kernel is `exp(-width ‖x - y‖² / m)`, where m is the mean of `‖x - y‖²`.
    random_state : int, RandomState or None, default 0
        Selects the Nyström components when there are over 2,000 rows.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)
        The whole ages that it can predict.

    References
    ----------
    Chang, Chen and Hung, CVPR 2011.
    """

    _method_name = "ohrank"

    def __init__(self, cost: float = 15.0, width: float = 0.6, *, random_state: Seed = 0) -> None:
        _store_parameters(self, locals())


class KPLS(_AgeRegressor):
    """Partial least squares regression with an RBF kernel.

    Parameters
    ----------
    components : int, default 11
    width : float, default 0.4
        As in `OHRank`.
    root : bool, default False
        Whether to regress the square root of age.
    random_state : int, RandomState or None, default 0
        As in `OHRank`.

    Attributes
    ----------
    ages_ : ndarray of shape (n_labels,)
        The whole ages that span its predictions.

    References
    ----------
    Guo and Mu, CVPR 2011.
    """

    _method_name = "kpls"

    def __init__(
        self,
        components: int = 11,
        width: float = 0.4,
        *,
        root: bool = False,
        random_state: Seed = 0,
    ) -> None:
        _store_parameters(self, locals())
