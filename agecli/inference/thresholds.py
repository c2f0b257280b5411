"""Probabilities of an age threshold, and decisions with a calibrated false accept rate."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from agecli.constraints import Interval, check_parameter
from agecli.errors import AgecliError
from agecli.learning.calibration import AgeGate, Calibration
from agecli.model import check_threshold

type Decision = Literal["over", "under", "unsure"]

FALSE_ACCEPT_RATES = Interval(0, 0.5, excludes_low=True)


@dataclass(frozen=True, eq=False)
class ThresholdModel:
    """The part of a model that a prediction keeps, to be compared with any threshold later."""

    model_name: str
    age_bins: np.ndarray
    calibration: Calibration
    _gates: dict[tuple[float, float], AgeGate] = field(default_factory=dict, repr=False)

    def check_threshold(self, threshold: float) -> None:
        """Raise `AgecliError` unless the model has ages on both sides of `threshold`."""
        check_threshold(threshold, (float(self.age_bins[0]), float(self.age_bins[-1])))

    def compute_probability(self, distribution: np.ndarray, threshold: float) -> float:
        """Return the unrounded probability of an age of at least `threshold`."""
        probabilities = self.calibration.compute_probability_over(
            distribution[None], self.age_bins, threshold
        )
        return float(probabilities[0])

    def get_gate(self, threshold: float, max_false_accept: float) -> AgeGate:
        """Return the cut-offs, or raise `AgecliError` if the calibration cannot support them."""
        self.check_threshold(threshold)
        check_parameter("max_false_accept", max_false_accept, FALSE_ACCEPT_RATES)
        if (key := (threshold, max_false_accept)) not in self._gates:
            try:
                self._gates[key] = self.calibration.create_gate(*key)
            except AgecliError as error:
                raise AgecliError(f"{self.model_name}: {error}") from error
        return self._gates[key]
