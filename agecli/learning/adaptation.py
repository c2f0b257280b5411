"""Adapting a finished model to new faces, as far as held-out error justifies.

`docs/adapt.md` describes the method.
"""

from dataclasses import dataclass, replace

import numpy as np

from agecli.learning.calibration import BAND_EDGES, GATE_OFFSETS, Calibration
from agecli.learning.correction import Correction, shift_ages, shift_distributions, to_log_age
from agecli.learning.distributions import compute_point_estimate, compute_quantile
from agecli.learning.fitting import FittedEstimator
from agecli.learning.splits import assign_group_folds, sample_groups

FOLD_COUNT = 8
KNOTS = np.array([0.0, 3, 7, 12, 18, 25, 34, 45, 60, 80, 110])
# The prior of the offsets, as a Gaussian process over log age, relative to the residuals' variance.
OFFSET_VARIANCE, OFFSET_LENGTH_SCALE = 0.5, 0.5
FEATURE_VARIANCES = (0.0, 0.1, 0.5)  # candidates for the prior variance of the features' term
FACTOR_KNOTS, FACTORS = np.array([7.0, 18, 34, 60]), np.linspace(0, 1, 6)
SUBJECT_CORRELATION = 0.25  # assumed between the errors of one subject's images
# An age gets half of the correction once this many independent labels lie near it.
HALF_GAIN_COUNT, SUPPORT_LENGTH_SCALE = 2.0, 0.12
# A band's held-out MAE may rise by MAX_BAND_LOSS years. Where labels are scarce, the original
# estimates are presumed right: BAND_PRIOR_COUNT more rows lose PRIOR_LOSS per year of shift.
MAX_BAND_LOSS, BAND_PRIOR_COUNT, PRIOR_LOSS = 0.4, 3.0, 0.3
STANDARD_ERROR_MARGIN, BAND_PENALTY = 0.5, 2.0
COVERAGE, COVERAGE_PRIOR_COUNT = 0.9, 10.0
TEMPERATURE_RATIOS = np.geomspace(1 / 4, 4, 33)
MAX_COVERAGE_ROWS = 4000


@dataclass
class Adaptation:
    """An adapted estimator with its calibration, and its predictions for held-out rows.

    Attributes
    ----------
    estimator : FittedEstimator
    calibration : Calibration
    ages_before, ages_after : ndarray of shape (n,)
        The estimates of the original model, and of adaptations fitted without each row's fold.
    """

    estimator: FittedEstimator
    calibration: Calibration
    ages_before: np.ndarray
    ages_after: np.ndarray

    @property
    def is_corrected(self) -> bool:
        """Whether a correction lowered the held-out MAE; if not, only the intervals changed."""
        return self.estimator.correction is not None


def adapt_estimator(
    estimator: FittedEstimator,
    calibration: Calibration,
    features: np.ndarray,
    ages: np.ndarray,
    groups: np.ndarray,
    seed: int = 0,
) -> Adaptation:
    """Fit a `Correction` to an estimator's errors, and recalibrate its intervals.

    Parameters
    ----------
    estimator : FittedEstimator
    calibration : Calibration
        The estimator's calibration.
    features : ndarray of shape (n, k)
        Preprocessed features of faces that the estimator was not trained on.
    ages : ndarray of shape (n,)
    groups : ndarray of int, shape (n,)
        At least two groups, each of which is held out as a whole.
    seed : int, default 0

    Returns
    -------
    Adaptation
    """
    age_bins = estimator.age_bins
    ages_before, distributions = estimator.predict_distribution(features)
    medians = compute_quantile(distributions, age_bins, 0.5)
    problem = _CorrectionProblem(features, medians, ages, groups, seed)
    all_folds = frozenset(range(len(problem.fold_rows)))
    correction = problem.select(all_folds)

    # The selection is repeated without each fold, so that the reported error is not optimistic.
    shifts = np.empty(len(ages))
    for fold, rows in enumerate(problem.fold_rows):
        shifts[rows] = problem.select(all_folds - {fold}).compute_shifts(
            features[rows], medians[rows]
        )
    held_out = shift_distributions(distributions, age_bins, shifts)
    ages_after = compute_point_estimate(held_out, age_bins, estimator.point_estimate)
    gain = np.abs(ages_before - ages).mean() - np.abs(ages_after - ages).mean()
    if gain > 0 and correction.gains.any():
        estimator = replace(estimator, correction=correction)
    else:
        held_out, ages_after = distributions, ages_before
    rows = sample_groups(groups, MAX_COVERAGE_ROWS, seed)
    return Adaptation(
        estimator,
        _recalibrate(calibration, held_out[rows], age_bins, ages[rows], problem.weights[rows]),
        ages_before,
        ages_after,
    )


class _CorrectionProblem:
    """Weighted ridge regression of the residuals, on any subset of the folds."""

    def __init__(
        self,
        features: np.ndarray,
        medians: np.ndarray,
        ages: np.ndarray,
        groups: np.ndarray,
        seed: int,
    ) -> None:
        self._features, self._medians, self._ages = features, medians, ages
        _, self._groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.weights = 1 / (1 + SUBJECT_CORRELATION * (sizes[self._groups] - 1))
        folds = assign_group_folds(groups, min(FOLD_COUNT, len(sizes)), seed)
        self.fold_rows = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]

        knots, positions = to_log_age(KNOTS), to_log_age(medians)
        self._mean, self._scale = features.mean(0), np.sqrt(features.var(0).sum()) or 1.0
        basis = _interpolate(KNOTS, medians).T
        covariance = _compute_similarity(knots, knots, OFFSET_LENGTH_SCALE) + 0.02 * np.eye(
            len(knots)
        )
        self._offset_precision = np.linalg.inv(OFFSET_VARIANCE * covariance)
        residuals = to_log_age(ages) - positions
        center = np.median(residuals)
        limit = 3 * np.median(np.abs(residuals - center))  # bounds the effect of wrong labels
        residuals = residuals.clip(center - limit, center + limit)
        self._grams, self._products, self._supports = [], [], []
        for rows in self.fold_rows:
            x = np.hstack([basis[rows], (features[rows] - self._mean) / self._scale])
            weighted = x.T * self.weights[rows]
            self._grams.append(weighted @ x)
            self._products.append(weighted @ residuals[rows])
            nearness = _compute_similarity(knots, to_log_age(ages[rows]), SUPPORT_LENGTH_SCALE)
            self._supports.append(nearness @ self.weights[rows])
        self._fits: dict[frozenset[int], list[Correction]] = {}

    def select(self, folds: frozenset[int]) -> Correction:
        """Return the correction of `folds`, scaled by the factors that cross-validation selects."""
        rows = np.concatenate([self.fold_rows[fold] for fold in sorted(folds)])
        shifts = np.hstack([self._predict_fold(folds - {fold}, fold) for fold in sorted(folds)])
        held_out = self._medians[rows], self._ages[rows], self.weights[rows]
        results = [_select_factors(candidate_shifts, *held_out) for candidate_shifts in shifts]
        index = min(range(len(results)), key=lambda index: results[index][0])
        correction, factors = self._fit_candidates(folds)[index], results[index][1]
        return replace(
            correction, gains=correction.gains * (factors @ _interpolate(FACTOR_KNOTS, KNOTS))
        )

    def _predict_fold(self, training_folds: frozenset[int], fold: int) -> np.ndarray:
        rows = self.fold_rows[fold]
        features, medians = self._features[rows], self._medians[rows]
        candidates = self._fit_candidates(training_folds)
        return np.array([candidate.compute_shifts(features, medians) for candidate in candidates])

    def _fit_candidates(self, folds: frozenset[int]) -> list[Correction]:
        """Return a correction for each of `FEATURE_VARIANCES`."""
        if folds not in self._fits:
            gram, product, support = (
                sum((parts[fold] for fold in folds), np.zeros_like(parts[0]))
                for parts in (self._grams, self._products, self._supports)
            )
            knot_count, gains = len(KNOTS), support / (support + HALF_GAIN_COUNT)
            gram[:knot_count, :knot_count] += self._offset_precision
            self._fits[folds] = []
            for variance in FEATURE_VARIANCES:
                size, solution = len(gram) if variance else knot_count, np.zeros(len(gram))
                ridge = np.diag((np.arange(size) >= knot_count) / (variance or 1))
                solution[:size] = np.linalg.solve(gram[:size, :size] + ridge, product[:size])
                weights = solution[knot_count:] / self._scale
                offsets = solution[:knot_count] - self._mean @ weights
                self._fits[folds].append(Correction(KNOTS, offsets, gains, weights))
        return self._fits[folds]


def _select_factors(
    shifts: np.ndarray, medians: np.ndarray, ages: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the lowest penalized change in MAE, and the factors at `FACTOR_KNOTS` that give it."""
    lower, upper = BAND_EDGES[:-1, None], BAND_EDGES[1:, None]
    in_band, near_band = (
        (lower < ages) & (ages <= upper),
        (lower - 5 < medians) & (medians <= upper),
    )
    band_counts = (in_band @ weights + BAND_PRIOR_COUNT)[:, None]
    band_weights = in_band * weights / band_counts
    prior_weights = near_band / near_band.sum(1, keepdims=True).clip(1) / band_counts
    prior_weights *= BAND_PRIOR_COUNT * PRIOR_LOSS
    components, errors = _interpolate(FACTOR_KNOTS, medians) * shifts, np.abs(medians - ages)

    def select_best(candidates: np.ndarray) -> tuple[float, np.ndarray]:
        estimates = shift_ages(medians, candidates @ components)
        losses = np.abs(estimates - ages) - errors
        mean = losses @ weights / weights.sum()
        standard_error = np.sqrt(np.square(losses - mean[:, None]) @ weights) / weights.sum()
        band_losses = losses @ band_weights.T + np.abs(estimates - medians) @ prior_weights.T
        excess = (band_losses - MAX_BAND_LOSS).clip(0).sum(1)
        objective = mean + STANDARD_ERROR_MARGIN * standard_error + BAND_PENALTY * excess
        return float(objective.min()), candidates[objective.argmin()]

    objective, factors = select_best(np.outer(FACTORS, np.ones(len(FACTOR_KNOTS))))
    for knot in [*range(len(FACTOR_KNOTS))] * 2:  # coordinate descent
        candidates = np.tile(factors, (len(FACTORS), 1))
        candidates[:, knot] = FACTORS
        objective, factors = select_best(candidates)
    return objective, factors


def _interpolate(knots: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Return each knot's weight `(knot_count, n)` in linear interpolation on the log scale."""
    positions, knot_positions = to_log_age(ages), to_log_age(knots)
    return np.array([np.interp(positions, knot_positions, unit) for unit in np.eye(len(knots))])


def _compute_similarity(first: np.ndarray, second: np.ndarray, length_scale: float) -> np.ndarray:
    return np.exp(-0.5 * np.square(np.subtract.outer(first, second) / length_scale))


def _recalibrate(
    calibration: Calibration,
    distributions: np.ndarray,
    age_bins: np.ndarray,
    ages: np.ndarray,
    weights: np.ndarray,
) -> Calibration:
    """Scale the temperature towards `COVERAGE`, and calibrate the age gate on these faces.

    The original scores are kept, since they cover age bands that these faces may lack.
    """

    def compute_coverage(ratio: float) -> float:
        candidate = replace(calibration, temperature=calibration.temperature * ratio)
        low, high = candidate.interval(
            candidate.apply_temperature(distributions), age_bins, COVERAGE
        )
        return float(np.average((low <= ages) & (ages <= high), weights=weights))

    coverages = np.maximum.accumulate([compute_coverage(ratio) for ratio in TEMPERATURE_RATIOS])
    target = COVERAGE * (1 + 1 / weights.sum())  # the conformal correction for a finite sample
    index = np.searchsorted(coverages, min(target, coverages[-1]) - 1e-9)
    ratio = TEMPERATURE_RATIOS[index] ** (weights.sum() / (weights.sum() + COVERAGE_PRIOR_COUNT))
    scaled = replace(calibration, temperature=np.asarray(calibration.temperature * ratio))
    tempered = scaled.apply_temperature(distributions)
    probabilities = [
        scaled.compute_probability_over(tempered, age_bins, np.floor(ages) + offset)
        for offset in GATE_OFFSETS
    ]
    return replace(scaled, gate_ages=ages, gate_probabilities=np.column_stack(probabilities))
