"""Intervals, threshold probabilities and the age gate, calibrated on held-out faces.

`docs/calibration.md` describes the method. F is the CDF of a distribution after temperature
scaling, and the score of an age is |2 F(age) - 1|.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from agecli.errors import AgecliError
from agecli.learning.distributions import compute_cdf, softmax
from agecli.limits import AGE_BANDS

# Coverage is calibrated within each band of true age, or the young and the old would get less.
BAND_EDGES = np.array([-1.0, *AGE_BANDS.values()])
MIN_BAND_SIZE = 30
MAX_INFANT_AGE = 3.5
TEMPERATURES = np.geomspace(0.25, 16, 37)
GATE_WINDOW_YEARS = 5
GATE_OFFSETS = np.arange(-GATE_WINDOW_YEARS, GATE_WINDOW_YEARS + 1)


@dataclass(frozen=True)
class AgeGate:
    """Cut-offs on the probability of being at least one threshold age."""

    under_cutoff: float
    over_cutoff: float

    def get_decision(self, probability_over: float) -> Literal["over", "under", "unsure"]:
        """Return the decision for an unrounded result of `compute_probability_over`."""
        if probability_over > self.over_cutoff:
            return "over"
        return "under" if probability_over < self.under_cutoff else "unsure"


@dataclass
class Calibration:
    """Split conformal calibration within bands of true age.

    Attributes
    ----------
    temperature : ndarray of shape ()
    scores : ndarray of shape (band_sizes.sum(),)
        Scores of the held-out faces' true ages, sorted within each band in turn.
    band_sizes, band_edges : ndarray of shape (bands,) and (bands + 1,)
    gate_ages : ndarray of shape (n,)
        The true age of each held-out face.
    gate_probabilities : ndarray of shape (n, 11)
        Its probability of being at least `floor(age) + GATE_OFFSETS` years old.
    """

    temperature: np.ndarray
    scores: np.ndarray
    band_sizes: np.ndarray
    band_edges: np.ndarray
    gate_ages: np.ndarray
    gate_probabilities: np.ndarray

    @classmethod
    def fit(
        cls,
        distributions: np.ndarray,
        age_bins: np.ndarray,
        ages: np.ndarray,
        sources: np.ndarray | None = None,
    ) -> Self:
        """Calibrate on faces that the model was not fitted on.

        Parameters
        ----------
        distributions : ndarray of shape (n, bins)
            The model's outputs, before temperature scaling.
        age_bins : ndarray of shape (bins,)
        ages : ndarray of shape (n,)
        sources : ndarray of shape (n,), optional
            The dataset of each face. Each band is then calibrated for its hardest dataset.
        """
        indices = np.rint(ages - age_bins[0]).clip(0, len(age_bins) - 1).astype(int)
        rows = np.arange(len(ages))
        losses = [
            -np.log(_apply_temperature(distributions, t)[rows, indices] + 1e-5).sum()
            for t in TEMPERATURES
        ]
        temperature = TEMPERATURES[np.argmin(losses)]
        tempered = _apply_temperature(distributions, temperature)
        scores = np.abs(2 * compute_cdf(tempered, age_bins, ages) - 1)
        by_band = _group_scores(scores, ages, np.zeros(len(ages)) if sources is None else sources)
        calibration = cls(
            np.array(temperature),
            np.concatenate(by_band),
            np.array([len(band_scores) for band_scores in by_band]),
            BAND_EDGES,
            np.asarray(ages, float),
            np.empty((len(ages), len(GATE_OFFSETS))),
        )
        for column, offset in enumerate(GATE_OFFSETS):
            calibration.gate_probabilities[:, column] = calibration.compute_probability_over(
                tempered, age_bins, np.floor(ages) + offset
            )
        return calibration

    def apply_temperature(self, distributions: np.ndarray) -> np.ndarray:
        """Return the tempered distributions (n, bins) that the other methods take."""
        return _apply_temperature(distributions, float(self.temperature))

    def interval(
        self, tempered: np.ndarray, age_bins: np.ndarray, coverage: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest age (n,) whose score is within its band's limit."""
        limits = self._get_score_limits(coverage)
        levels = np.concatenate([[0.5], 0.5 - limits / 2, 0.5 + limits / 2])
        quantiles = _compute_quantiles(tempered, age_bins, levels)
        median = quantiles[:, :1]
        first = np.maximum(quantiles[:, 1 : 1 + len(limits)], self.band_edges[:-1])
        last = np.minimum(quantiles[:, 1 + len(limits) :], self.band_edges[1:])
        low = np.where(first <= last, np.minimum(first, median), median).min(1)
        return low, np.where(first <= last, np.maximum(last, median), median).max(1)

    def compute_probability_over(
        self, tempered: np.ndarray, age_bins: np.ndarray, threshold: float | np.ndarray
    ) -> np.ndarray:
        """Return each face's probability (n,) of being at least `threshold` years old.

        It inverts `interval`: the result is (1 + c) / 2 where the interval of coverage c starts at
        `threshold`, and (1 - c) / 2 where that interval ends there.
        """
        thresholds = np.broadcast_to(threshold, len(tempered))[:, None]
        # The most plausible age of a band beyond the threshold is the one nearest to it.
        nearest = thresholds.clip(self.band_edges[:-1], self.band_edges[1:])
        cdf = np.einsum("nl,nbl->nb", tempered, (nearest[..., None] - age_bins + 0.5).clip(0, 1))
        scores = np.abs(2 * cdf - 1)
        coverages = np.stack(
            [np.interp(scores[:, b], y, x) for b, (x, y) in enumerate(self._score_curves)], 1
        )
        is_over = compute_cdf(tempered, age_bins, thresholds[:, 0]) <= 0.5
        is_beyond = np.where(
            is_over[:, None], self.band_edges[:-1] < thresholds, self.band_edges[1:] > thresholds
        )
        coverage = np.where(is_beyond, coverages, 1).min(1)
        return 0.5 + np.where(is_over, coverage, -coverage) / 2

    def create_gate(self, threshold: float, max_false_accept: float) -> AgeGate:
        """Return cut-offs that err on at most `max_false_accept` of faces near `threshold`.

        `over` is calibrated on the held-out faces in the five years below `threshold`, and `under`
        on those in the five years from it. With too few of the latter, `under` requires a
        probability below `max_false_accept`.

        Raises
        ------
        AgecliError
            If the faces below `threshold` are too few to support `max_false_accept`.
        """
        if not 0 < max_false_accept < 1:
            raise AgecliError(f"max_false_accept must be between 0 and 1, got {max_false_accept}")

        def select_probabilities(start: float, whole_threshold: int) -> tuple[np.ndarray, int]:
            ages = self.gate_ages
            rows = np.flatnonzero((start <= ages) & (ages < start + GATE_WINDOW_YEARS))
            columns = whole_threshold - np.floor(ages[rows]).astype(int) + GATE_WINDOW_YEARS
            rank = math.floor(max_false_accept * (len(rows) + 1) + 1e-9)
            return np.sort(self.gate_probabilities[rows, columns]), min(rank, len(rows))

        # Rounding a fractional threshold outwards only makes each cut-off stricter.
        start = threshold - GATE_WINDOW_YEARS
        younger, younger_rank = select_probabilities(start, math.floor(threshold))
        if not younger_rank:
            raise AgecliError(
                f"max_false_accept={100 * max_false_accept:g}% needs at least "
                f"{math.ceil(1 / max_false_accept - 1 - 1e-9):,} held-out faces aged "
                f"{max(start, 0):g} to under {threshold:g}, and the model has {len(younger):,}"
            )
        older, older_rank = select_probabilities(threshold, math.ceil(threshold))
        under_cutoff = older[older_rank - 1] if older_rank else max_false_accept
        return AgeGate(min(float(under_cutoff), 0.5), max(float(younger[-younger_rank]), 0.5))

    @cached_property
    def _band_scores(self) -> list[np.ndarray]:
        by_band = np.split(self.scores, self.band_sizes.cumsum()[:-1])
        return [s if len(s) >= MIN_BAND_SIZE else np.sort(self.scores) for s in by_band]

    @cached_property
    def _score_curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [_create_score_curve(scores) for scores in self._band_scores]

    def _get_score_limits(self, coverage: float) -> np.ndarray:
        return np.array([np.interp(coverage, *curve) for curve in self._score_curves])


class Version1Calibration(Calibration):
    """The calibration of a model stored in format version 1, which has no data for a gate."""

    def compute_probability_over(
        self, tempered: np.ndarray, age_bins: np.ndarray, threshold: float | np.ndarray
    ) -> np.ndarray:
        thresholds = np.broadcast_to(threshold, len(tempered))
        return np.clip(1 - compute_cdf(tempered, age_bins, thresholds - 0.5), 0, 1)

    def create_gate(self, threshold: float, max_false_accept: float) -> AgeGate:
        raise AgecliError(
            "max_false_accept needs held-out faces, which models from agecli 0.1 do not store; "
            "run `agecli train` again"
        )

    def _get_score_limits(self, coverage: float) -> np.ndarray:
        limits = []
        for scores in self._band_scores:
            if len(scores) < coverage / (1 - coverage):
                scores = np.sort(self.scores)
            rank = math.ceil((len(scores) + 1) * coverage)
            limits.append(scores[rank - 1] if rank <= len(scores) else 1.0)
        return np.array(limits)


def _group_scores(scores: np.ndarray, ages: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """Return each band's sorted scores, raised rank by rank to those of its hardest source."""
    bands = np.searchsorted(BAND_EDGES, ages) - 1
    is_infant = ages <= MAX_INFANT_AGE
    infants, children = scores[is_infant], scores[(bands == 0) & ~is_infant]
    if len(infants) and len(children) >= MIN_BAND_SIZE and infants.mean() < children.mean():
        bands[is_infant] = -1  # easy infants would hide the misses among older children
    by_band = []
    for band in range(len(BAND_EDGES) - 1):
        band_scores, band_sources = scores[bands == band], sources[bands == band]
        envelope = np.sort(band_scores)
        coverages = _create_score_curve(envelope)[0][1:-1]
        for source in np.unique(band_sources):
            source_scores = np.sort(band_scores[band_sources == source])
            if MIN_BAND_SIZE <= len(source_scores) < len(band_scores):
                source_limits = np.interp(coverages, *_create_score_curve(source_scores))
                envelope = np.maximum(envelope, source_limits)
        by_band.append(envelope)
    return by_band


def _create_score_curve(sorted_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return coverages and score limits: the k-th of n scores covers k / (n + 1) of new faces."""
    return np.linspace(0, 1, len(sorted_scores) + 2), np.concatenate([[0], sorted_scores, [1]])


def _compute_quantiles(
    distributions: np.ndarray, age_bins: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return `compute_quantile` for several levels at once, of shape (n, levels)."""
    cdf, rows = distributions.cumsum(1), np.arange(len(distributions))[:, None]
    indices = np.minimum((cdf[:, None] < levels[:, None]).sum(2), len(age_bins) - 1)
    excess = (cdf[rows, indices] - levels) / np.maximum(distributions[rows, indices], 1e-30)
    return (age_bins[indices] + 0.5 - excess.clip(0, 1)).clip(age_bins[0], age_bins[-1])


def _apply_temperature(distributions: np.ndarray, temperature: float) -> np.ndarray:
    return softmax(np.log(np.maximum(distributions, 1e-30, dtype=float)) / temperature)
