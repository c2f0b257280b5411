"""A trained model: from features to ages with calibrated intervals."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from agecli.constraints import Interval
from agecli.datasets.records import Records
from agecli.datasets.training_set import TrainingOverlap, TrainingSet, find_known_images
from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor
from agecli.learning.calibration import Calibration
from agecli.learning.fitting import FittedEstimator
from agecli.learning.pipeline import Preprocessor

# A training range that reaches these ages excludes almost no one at that end.
MAX_COMPLETE_LOW_AGE, MIN_COMPLETE_HIGH_AGE = 1, 90
# An estimate may be cut off if its interval, or this much probability, reaches the margin: this
# fraction of the range at either end.
RANGE_MARGIN_PROBABILITY, RANGE_MARGIN_FRACTION = 0.05, 0.15


@dataclass
class AgeEstimates:
    """A model's output for n faces.

    Attributes
    ----------
    ages, low, high : ndarray of shape (n,)
        The point estimates, and the ends of their intervals.
    distributions : ndarray of shape (n, age_count)
        Calibrated probabilities over the model's `age_bins`.
    is_range_limited : ndarray of bool, shape (n,)
        Whether the true age may lie beyond the training ages, which the model cannot predict.
    """

    ages: np.ndarray
    low: np.ndarray
    high: np.ndarray
    distributions: np.ndarray
    is_range_limited: np.ndarray


@dataclass
class AgeModel:
    """Everything that predicts an age from an aligned crop.

    Attributes
    ----------
    detector : str or None
        The detector of the training faces; None for imported features.
    extractor : FeatureExtractor
    preprocessor : Preprocessor
    estimator : FittedEstimator
    calibration : Calibration
    training_hashes : ndarray of shape (n,)
        Truncated content hashes of the images that it was fitted or calibrated on.
    training_set : TrainingSet
    """

    detector: str | None
    extractor: FeatureExtractor
    preprocessor: Preprocessor
    estimator: FittedEstimator
    calibration: Calibration
    training_hashes: np.ndarray
    training_set: TrainingSet = field(default_factory=TrainingSet)

    @property
    def feature_count(self) -> int:
        """The number of features that it takes."""
        components = self.preprocessor.projection.components
        return len(self.preprocessor.scaling.mean if components is None else components)

    @property
    def age_range(self) -> tuple[float, float]:
        """The lowest and the highest age that it can predict."""
        return float(self.estimator.age_bins[0]), float(self.estimator.age_bins[-1])

    @property
    def median_age(self) -> float | None:
        """The median training age; None for a model in format version 1."""
        return self.training_set.median_age

    @property
    def is_synthetic(self) -> bool:
        """Whether it was trained on the faces of `agecli sample`."""
        return self.training_set.is_synthetic

    def predict(self, features: np.ndarray, coverage: float) -> AgeEstimates:
        """Estimate ages from the extractor's `features` `(n, feature_count)`."""
        inputs = self.preprocessor.transform(features)
        return predict_calibrated(self.estimator, self.calibration, inputs, coverage)

    def check_threshold(self, age: float, name: str = "over") -> None:
        """Raise `AgecliError` unless the model can predict ages on both sides of `age`."""
        check_threshold(age, self.age_range, name)

    def find_training_rows(
        self,
        records: Records,
        groups: np.ndarray,
        load_features: Callable[[np.ndarray], np.ndarray],
    ) -> TrainingOverlap:
        """Find the rows of any dataset that the model or its extractor was trained on.

        Parameters
        ----------
        records : Records
        groups : ndarray of shape (n,)
            The result of `compute_groups(records)`.
        load_features : callable
            Returns the extractor's features `(m, feature_count)` of ascending rows `(m,)`. It is
            called at most once, and only if generic subject IDs match.

        Returns
        -------
        TrainingOverlap
        """
        is_image = find_known_images(records, self.training_hashes, self.training_set.signatures)
        is_image |= find_extractor_images(records, self.extractor)
        has_id = is_ambiguous = np.zeros(len(records), bool)
        if subjects := self.training_set.subjects:
            has_id, is_ambiguous = subjects.match_ids(
                records, lambda rows: self.preprocessor.transform(load_features(rows))
            )
        is_known = np.isin(groups, groups[is_image | has_id])
        return TrainingOverlap(is_image, is_known & ~is_image, is_ambiguous & ~is_known)


def check_threshold(age: float, age_range: tuple[float, float], name: str = "over") -> None:
    """Raise `AgecliError` unless a model with `age_range` can predict both sides of `age`."""
    low, high = age_range
    # No age is below 0, so a range that starts there cuts nothing off.
    if age not in Interval(low, high, excludes_low=low > 0):
        raise AgecliError(
            f"{name} must be a number {'above' if low > 0 else 'of at least'} {low:g} and at most "
            f"{high:g}, the range of the model's training ages, got {age!r}"
        )


def predict_calibrated(
    estimator: FittedEstimator, calibration: Calibration, features: np.ndarray, coverage: float
) -> AgeEstimates:
    """Estimate ages from preprocessed `features` `(n, k)`, with intervals of `coverage`."""
    ages, distributions = estimator.predict_distribution(features)
    return calibrate_estimates(ages, distributions, estimator.age_bins, calibration, coverage)


def calibrate_estimates(
    ages: np.ndarray,
    distributions: np.ndarray,
    age_bins: np.ndarray,
    calibration: Calibration,
    coverage: float,
) -> AgeEstimates:
    """Apply `calibration` to an estimator's `ages` `(n,)` and `distributions` `(n, age_count)`."""
    distributions = calibration.apply_temperature(distributions)
    low, high = calibration.interval(distributions, age_bins, coverage)
    low, high = np.minimum(low, ages), np.maximum(high, ages)
    is_limited = _find_range_limited(distributions, age_bins, low, high)
    return AgeEstimates(ages, low, high, distributions, is_limited)


def _find_range_limited(
    distributions: np.ndarray, age_bins: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    margin = min(max(round(RANGE_MARGIN_FRACTION * len(age_bins)), 2), len(age_bins))
    is_limited = np.zeros(len(distributions), bool)
    if age_bins[-1] < MIN_COMPLETE_HIGH_AGE:
        is_limited |= distributions[:, -margin:].sum(1) >= RANGE_MARGIN_PROBABILITY
        is_limited |= high >= age_bins[-margin]
    if age_bins[0] > MAX_COMPLETE_LOW_AGE:
        margin = min(margin, int(age_bins[0]))  # at most as wide as the ages that are missing
        is_limited |= distributions[:, :margin].sum(1) >= RANGE_MARGIN_PROBABILITY
        is_limited |= low <= age_bins[margin - 1]
    return is_limited


def find_extractor_images(records: Records, extractor: FeatureExtractor) -> np.ndarray:
    """Return which rows the extractor was trained on, near-duplicates included, `(n,)`."""
    return find_known_images(records, extractor.training_hashes, extractor.training_signatures)


def check_input_type(model: AgeModel, name: str, aligned: bool) -> None:
    """Raise `AgecliError` unless the model `name` takes images, or crops if `aligned`."""
    if not model.extractor.reads_images:
        raise AgecliError(
            f"{name}: trained on imported features, which agecli cannot compute from an image; "
            "use `--model bundled`, or score it with `agecli evaluate --model`"
        )
    if model.extractor.pre_aligned and not aligned:
        raise AgecliError(
            f"{name}: trained on pre-aligned crops; give it such crops, with --aligned"
        )
    if aligned and not model.extractor.pre_aligned:
        raise AgecliError(f"{name}: trained on faces that agecli aligned; leave out --aligned")
