"""From the outputs of a fit or a model to the columns of `Predictions`."""

import numpy as np

from agecli.evaluation.predictions import Predictions
from agecli.evaluation.results import ExperimentResults
from agecli.learning.calibration import Calibration
from agecli.learning.distributions import create_gaussian_targets, get_target_std, kl_divergence
from agecli.metrics import DISTRIBUTION_METRICS
from agecli.model import AgeEstimates


def compute_calibrated_columns(
    estimates: AgeEstimates,
    calibration: Calibration,
    age_bins: np.ndarray,
    threshold_age: float | None,
) -> dict[str, np.ndarray]:
    """Return the columns `low`, `high` and, with a `threshold_age`, `p_over`; each `(n,)`."""
    columns = {"low": estimates.low, "high": estimates.high}
    if threshold_age is not None:
        columns["p_over"] = calibration.compute_probability_over(
            estimates.distributions, age_bins, threshold_age
        )
    return columns


def record_age_distributions(
    results: ExperimentResults,
    variant: Predictions,
    repeat: int | slice,
    rows: np.ndarray,
    distributions: np.ndarray,
    age_bins: np.ndarray,
    sigma: float | str,
) -> None:
    """Store the KL divergence of `distributions` `(len(rows), bin_count)`, and keep examples."""
    ages = results.records.age[rows]
    target_std = get_target_std(ages, results.records.age_std[rows], sigma)
    targets = create_gaussian_targets(ages, target_std, age_bins)
    variant.set_rows(repeat, rows, kl=kl_divergence(targets, distributions))
    variant.add_examples(results.example_rows, rows, distributions, age_bins)


def compute_distribution_columns(
    targets: np.ndarray, distributions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each of `DISTRIBUTION_METRICS` per row, for `targets` `(n, label_count)`."""
    distributions = np.broadcast_to(distributions, targets.shape)
    return {
        name: np.asarray(metric(targets, distributions, average=False))
        for name, metric in DISTRIBUTION_METRICS.items()
    }
