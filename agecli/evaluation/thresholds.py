"""The errors of accepting a face as at least a given age."""

from dataclasses import dataclass

import numpy as np

from agecli.learning.calibration import GATE_WINDOW_YEARS
from agecli.limits import MAX_AGE

# NIST's FATE age estimation evaluation: 17-year-olds who are estimated at 25 or more.
CHALLENGE_TRUE_AGE, CHALLENGE_AGE = 17, 25
RELIABILITY_BIN_COUNT = 10
DECISION_CODES = {"under": -1, "unsure": 0, "over": 1}


@dataclass(frozen=True)
class ErrorCurve:
    """The error rates of accepting estimates of at least each of `cutoffs`; shapes `(m,)`."""

    cutoffs: np.ndarray
    false_accept_rates: np.ndarray
    false_reject_rates: np.ndarray


@dataclass(frozen=True)
class ReliabilityCurve:
    """The mean predicted probability and the observed rate in each non-empty bin; shapes `(m,)`."""

    probabilities: np.ndarray
    observed_rates: np.ndarray
    row_counts: np.ndarray


def compute_threshold_errors(
    true_ages: np.ndarray, estimates: np.ndarray, threshold_age: float
) -> dict[str, np.ndarray]:
    """Return 1 for each error and 0 otherwise, with NaN for the rows that a rate excludes.

    Parameters
    ----------
    true_ages : ndarray of shape (n,)
    estimates : ndarray of shape (repeat_count, n)
    threshold_age : float
        A face is accepted if its estimate is at least this.
    """
    is_over, is_accepted = true_ages >= threshold_age, estimates >= threshold_age
    is_challenged = np.floor(true_ages) == CHALLENGE_TRUE_AGE
    return {
        "false_accept_rate": np.where(is_over, np.nan, is_accepted),
        "false_reject_rate": np.where(is_over, ~is_accepted, np.nan),
        "challenge_25": np.where(is_challenged, estimates >= CHALLENGE_AGE, np.nan),
    }


def compute_gate_errors(
    true_ages: np.ndarray, decisions: np.ndarray, threshold_age: float
) -> dict[str, np.ndarray]:
    """As `compute_threshold_errors`, for `decisions` `(repeat_count, n)` in `DECISION_CODES`.

    Errors are counted in the years next to `threshold_age`, on which the gate is calibrated.
    """
    offsets = true_ages - threshold_age
    is_just_under = (offsets >= -GATE_WINDOW_YEARS) & (offsets < 0)
    is_just_over = (offsets >= 0) & (offsets < GATE_WINDOW_YEARS)
    return {
        "gate_false_accept_rate": np.where(is_just_under, decisions > 0, np.nan),
        "gate_false_reject_rate": np.where(is_just_over, decisions < 0, np.nan),
        "gate_unsure_rate": (decisions == 0).astype(float),
    }


def compute_error_curve(is_over: np.ndarray, estimates: np.ndarray) -> ErrorCurve:
    """Return the error rates of `estimates` `(repeat_count, n)` at every half year.

    `is_over` `(n,)` must hold both values.
    """
    cutoffs = np.arange(0, MAX_AGE + 1, 0.5)
    under, over = (np.sort(estimates[:, mask], axis=None) for mask in (~is_over, is_over))
    return ErrorCurve(
        cutoffs,
        1 - np.searchsorted(under, cutoffs) / len(under),
        np.searchsorted(over, cutoffs) / len(over),
    )


def compute_reliability_curve(is_over: np.ndarray, probabilities: np.ndarray) -> ReliabilityCurve:
    """Bin `probabilities` `(repeat_count, n)` evenly, against the outcomes `is_over` `(n,)`."""
    outcomes = np.broadcast_to(is_over, probabilities.shape).ravel()
    bins = np.minimum(probabilities.ravel() * RELIABILITY_BIN_COUNT, RELIABILITY_BIN_COUNT - 1)
    _, bins, counts = np.unique(bins.astype(int), return_inverse=True, return_counts=True)
    return ReliabilityCurve(
        np.bincount(bins, probabilities.ravel()) / counts,
        np.bincount(bins, outcomes) / counts,
        counts / len(probabilities),
    )
