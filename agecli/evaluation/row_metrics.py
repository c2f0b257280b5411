"""Every metric as one value per scored row, so that each is the mean of its values."""

import numpy as np

from agecli.evaluation.predictions import Predictions
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.thresholds import compute_gate_errors, compute_threshold_errors
from agecli.metrics import DISTRIBUTION_METRICS, epsilon_error

RATE_METRICS = {"cs5_whole", "coverage", "false_accept_rate", "false_reject_rate", "challenge_25"}
RATE_METRICS |= {"gate_false_accept_rate", "gate_false_reject_rate", "gate_unsure_rate"}


def compute_row_metrics(results: ExperimentResults, variant: Predictions) -> dict[str, np.ndarray]:
    """Return the metrics that apply to `variant`, under their JSON keys.

    Each has shape `(repeat_count, scored_row_count)`, with NaN for the rows that it excludes.
    """
    rows, records = results.scored_rows, results.records
    columns = {name: values[:, rows] for name, values in variant.columns.items()}
    metrics = {name: columns[name] for name in DISTRIBUTION_METRICS if name in columns}
    if "age" not in columns:
        return metrics

    true_ages, estimates = records.age[rows], columns["age"]
    metrics = {
        "mae": np.abs(estimates - true_ages),
        "bias": estimates - true_ages,
        "cs5_whole": (np.abs(np.rint(estimates) - np.rint(true_ages)) <= 5).astype(float),
        **metrics,
    }
    if not np.isnan(age_std := records.age_std[rows]).all():
        metrics["epsilon"] = np.array(
            [epsilon_error(true_ages, repeat, age_std, average=False) for repeat in estimates]
        )
    if "low" in columns:
        low, high = columns["low"], columns["high"]
        metrics["coverage"] = ((low <= true_ages) & (true_ages <= high)).astype(float)
        metrics["width"] = high - low
    if (threshold_age := results.options.threshold_age) is not None:
        metrics |= compute_threshold_errors(true_ages, estimates, threshold_age)
        if "p_over" in columns:
            metrics["brier"] = np.square(columns["p_over"] - (true_ages >= threshold_age))
        if "decision" in columns:
            metrics |= compute_gate_errors(true_ages, columns["decision"], threshold_age)
    return metrics
