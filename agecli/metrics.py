"""Metrics of age estimates, and of label distributions (Geng, TKDE 2016).

Every function takes the true values first and the predicted values second, as in scikit-learn.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from agecli.errors import AgecliError

CS_LEVELS = np.arange(11)
# Clark, Canberra and KL are undefined at 0, so they raise probabilities to this, as PyLDL does.
MIN_PROBABILITY = float(np.finfo(np.float64).eps)
SUM_TOLERANCE = 1e-2

type Score = float | np.ndarray


def mean_absolute_error(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Compute the mean absolute error (MAE) in years.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)

    Returns
    -------
    float
    """
    return float(_compute_absolute_errors(y_true, y_pred).mean())


def cumulative_score(
    y_true: ArrayLike, y_pred: ArrayLike, levels: ArrayLike = CS_LEVELS
) -> np.ndarray:
    """Compute CS(m), the fraction of absolute errors that are at most m years.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
    levels : float or array-like of shape (level_count,), default 0 to 10
        The values of m.

    Returns
    -------
    float or ndarray of shape (level_count,)
    """
    errors, limits = _compute_absolute_errors(y_true, y_pred), _to_floats("levels", levels)
    return (errors <= limits[..., None] + 1e-9).mean(-1)


def epsilon_error(
    y_true: ArrayLike, y_pred: ArrayLike, age_std: ArrayLike, average: bool = True
) -> Score | None:
    """Compute ChaLearn's ε-error, the mean of `1 - exp(-error² / 2σ²)`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
    age_std : array-like of shape (n,)
        Each label's standard deviation σ. Rows where it is NaN are skipped.
    average : bool, default True
        Whether to return the mean over rows.

    Returns
    -------
    float, None, or ndarray of shape (n,)
        The mean is None if every σ is NaN; a row's value is NaN if its σ is.
    """
    errors, std = _compute_absolute_errors(y_true, y_pred), _to_floats("age_std", age_std)
    if std.shape != errors.shape:
        raise AgecliError(f"age_std must have shape {errors.shape}, got {std.shape}")
    if (std < 0).any():
        raise AgecliError(f"age_std must be at least 0, got {np.nanmin(std):g}")
    values = 1 - np.exp(-0.5 * (errors / std.clip(1e-6)) ** 2)
    if not average:
        return values
    return None if np.isnan(values).all() else float(np.nanmean(values))


def chebyshev(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the Chebyshev distance, `max_j |d_j - p_j|`.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n, label_count)
        The distributions d and p; each row sums to 1.
    average : bool, default True
        Whether to return the mean over rows.

    Returns
    -------
    float or ndarray of shape (n,)
    """
    d, p = _check_distributions(y_true, y_pred)
    return _reduce_rows(np.abs(d - p).max(1), average)


def clark(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the Clark distance, `√Σ ((d - p) / (d + p))²`. Arguments are as in `chebyshev`."""
    d, p = _check_distributions(y_true, y_pred, MIN_PROBABILITY)
    return _reduce_rows(np.linalg.norm((d - p) / (d + p), axis=1), average)


def canberra(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the Canberra distance, `Σ |d - p| / (d + p)`. Arguments are as in `chebyshev`."""
    d, p = _check_distributions(y_true, y_pred, MIN_PROBABILITY)
    return _reduce_rows((np.abs(d - p) / (d + p)).sum(1), average)


def kl_divergence(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the Kullback-Leibler divergence, `Σ d ln(d / p)`. Arguments are as in `chebyshev`."""
    d, p = _check_distributions(y_true, y_pred, MIN_PROBABILITY)
    return _reduce_rows((d * np.log(d / p)).sum(1), average)


def cosine(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the cosine similarity, `d·p / ‖d‖‖p‖`. Arguments are as in `chebyshev`."""
    d, p = _check_distributions(y_true, y_pred)
    return _reduce_rows(np.vecdot(d, p) / np.sqrt(np.vecdot(d, d) * np.vecdot(p, p)), average)


def intersection(y_true: ArrayLike, y_pred: ArrayLike, average: bool = True) -> Score:
    """Compute the intersection similarity, `Σ min(d, p)`. Arguments are as in `chebyshev`."""
    d, p = _check_distributions(y_true, y_pred)
    return _reduce_rows(np.minimum(d, p).sum(1), average)


DISTRIBUTION_METRICS: dict[str, Callable[..., Score]] = {
    "chebyshev": chebyshev,
    "clark": clark,
    "canberra": canberra,
    "kl": kl_divergence,
    "cosine": cosine,
    "intersection": intersection,
}
GREATER_IS_BETTER = frozenset({"cosine", "intersection"})


def _to_floats(name: str, values: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise AgecliError(f"{name} must be an array of numbers: {error}") from error


def _check_pair(y_true: ArrayLike, y_pred: ArrayLike, ndim: int) -> dict[str, np.ndarray]:
    arrays = {"y_true": _to_floats("y_true", y_true), "y_pred": _to_floats("y_pred", y_pred)}
    true_shape, predicted_shape = (array.shape for array in arrays.values())
    if true_shape != predicted_shape or len(true_shape) != ndim or 0 in true_shape:
        raise AgecliError(
            f"y_true and y_pred must be non-empty and share one shape "
            f"{'(n,)' if ndim == 1 else '(n, label_count)'}, got {true_shape} and {predicted_shape}"
        )
    for name, array in arrays.items():
        if not (is_finite := np.isfinite(array)).all():
            raise AgecliError(f"{name} must be finite, got {array[~is_finite][0]}")
    return arrays


def _compute_absolute_errors(y_true: ArrayLike, y_pred: ArrayLike) -> np.ndarray:
    true_ages, predicted_ages = _check_pair(y_true, y_pred, 1).values()
    return np.abs(predicted_ages - true_ages)


def _check_distributions(
    y_true: ArrayLike, y_pred: ArrayLike, floor: float = 0.0
) -> list[np.ndarray]:
    arrays = _check_pair(y_true, y_pred, 2)
    for name, array in arrays.items():
        if (is_invalid := (array < 0).any(1) | (np.abs(array.sum(1) - 1) > SUM_TOLERANCE)).any():
            row = int(is_invalid.argmax())
            raise AgecliError(
                f"each row of {name} must be non-negative and sum to 1, got a minimum of "
                f"{array[row].min():g} and a sum of {array[row].sum():g} in row {row}"
            )
    return [np.maximum(array, floor) for array in arrays.values()]


def _reduce_rows(values: np.ndarray, average: bool) -> Score:
    return float(values.mean()) if average else values
