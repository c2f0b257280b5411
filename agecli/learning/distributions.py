"""Conversions between ages and distributions over whole ages.

Distributions have shape `(n, age_count)`. Quantiles and the CDF treat each bin's probability as
uniform over ± half a year.
"""

import numpy as np

MIN_TARGET_STD = 0.5  # labels with a standard deviation of 0 occur


def get_target_std(ages: np.ndarray, age_std: np.ndarray | None, sigma: float | str) -> np.ndarray:
    """Return each row's `age_std` where it is not NaN, else `sigma`; "auto" is `1 + age / 20`."""
    default_std = 1 + np.abs(ages) / 20 if sigma == "auto" else np.full(len(ages), float(sigma))
    if age_std is None:
        return default_std
    return np.where(np.isnan(age_std), default_std, np.maximum(age_std, MIN_TARGET_STD))


def create_gaussian_targets(
    ages: np.ndarray, sigmas: np.ndarray, age_bins: np.ndarray
) -> np.ndarray:
    """Return float32 distributions `d_j ∝ exp(-(j - age)² / 2σ²)` for `ages` and `sigmas` (n,)."""
    distance = age_bins.astype(np.float32) - ages.astype(np.float32)[:, None]
    return softmax(-0.5 * np.square(distance / sigmas.astype(np.float32)[:, None]))


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of each row."""
    # The floor keeps denormal numbers, which are slow, out of the products that follow.
    weights = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -60))
    weights /= weights.sum(1, keepdims=True)
    return weights


def sigmoid(x: np.ndarray) -> np.ndarray:
    """Return the logistic function of `x`, without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def kl_divergence(targets: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return KL(target ‖ predicted) of each row, `(n,)`, without validating the inputs."""
    ratio = np.maximum(targets, 1e-26) / np.maximum(predicted, 1e-26)
    return (targets * np.log(ratio)).sum(1)


def compute_quantile(
    distributions: np.ndarray, age_bins: np.ndarray, probability: float
) -> np.ndarray:
    """Return the age at which each row's CDF reaches `probability`, `(n,)`."""
    cdf = distributions.cumsum(1, dtype=np.float64)
    rows, bins = np.arange(len(cdf)), np.minimum((cdf < probability).sum(1), len(age_bins) - 1)
    excess = (cdf[rows, bins] - probability) / np.maximum(distributions[rows, bins], 1e-30)
    return (age_bins[bins] + 0.5 - excess.clip(0, 1)).clip(age_bins[0], age_bins[-1])


def compute_point_estimate(
    distributions: np.ndarray, age_bins: np.ndarray, rule: str
) -> np.ndarray:
    """Return each row's "median" (which minimizes MAE), "mean" or "mode", `(n,)`."""
    if rule == "mode":
        return age_bins[distributions.argmax(1)]
    if rule == "mean":
        return distributions @ age_bins
    return compute_quantile(distributions, age_bins, 0.5)


def compute_cdf(distributions: np.ndarray, age_bins: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return each row's CDF at its entry of `ages`, `(n,)`."""
    return (distributions * (ages[:, None] - age_bins + 0.5).clip(0, 1)).sum(-1)
