"""`FacePrediction`: the result for one face, and its row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agecli.errors import AgecliError
from agecli.inference.thresholds import Decision, ThresholdModel
from agecli.model import MAX_COMPLETE_LOW_AGE

type Box = tuple[float, float, float, float]
type Landmarks = tuple[tuple[float, float], ...]
type PredictionRow = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class FacePrediction:
    """The age estimate for one face, or the reason why there is none.

    Attributes
    ----------
    path : str or None
        The input's path; None for an image in memory.
    model : str
        The model's path, or "bundled".
    age, low, high : float or None
        The estimate and its calibrated interval, in years. None if there is a `reason_code`.
    range_limited : bool or None
        Whether the estimate may be cut off by the range of the model's training ages.
    box : (x, y, width, height) or None
        In pixels of the upright image.
    score : float or None
        The detector's confidence.
    landmarks : five (x, y) pairs or None
        Eye centers, nose tip and mouth corners.
    quality_flags : tuple of str
        Conditions that make the estimate less reliable.
    reason_code, reason : str or None
        Why `age` is None: a stable identifier, and a message.
    frame : int or None
        The index of the frame or page that `box` refers to; None in a single image.
    track : int or None
        In a video, the number of the face's track, from 1.
    start, end : float or None
        In a video, the times of the first and last sampled frame, in seconds.
    frame_count : int or None
        In a video, the number of frames that the estimate combines.
    distribution : ndarray of shape (age_count,) or None
        The calibrated probability of each of `age_bins`; read-only.
    """

    path: str | None = None
    model: str
    age: float | None = None
    low: float | None = None
    high: float | None = None
    range_limited: bool | None = None
    box: Box | None = None
    score: float | None = None
    landmarks: Landmarks | None = None
    quality_flags: tuple[str, ...] = ()
    reason_code: str | None = None
    reason: str | None = None
    frame: int | None = None
    track: int | None = None
    start: float | None = None
    end: float | None = None
    frame_count: int | None = None
    distribution: np.ndarray | None = field(default=None, repr=False, compare=False)
    _thresholds: ThresholdModel = field(repr=False, compare=False)

    @property
    def age_bins(self) -> np.ndarray:
        """The whole ages that `distribution` spans, with shape `(age_count,)`."""
        return self._thresholds.age_bins.astype(int)

    def probability_over(self, threshold: float) -> float | None:
        """Return the probability that the subject is at least `threshold` years old.

        Parameters
        ----------
        threshold : float
            An age within the model's age range.

        Returns
        -------
        float or None
            None if the face has no age.
        """
        self._thresholds.check_threshold(threshold)
        if self.distribution is None:
            return None
        return round(self._thresholds.compute_probability(self.distribution, threshold), 4)

    def decide(self, threshold: float, max_false_accept: float) -> Decision:
        """Return the age gate's decision. An estimate is no proof of age.

        Parameters
        ----------
        threshold : float
            An age within the model's age range.
        max_false_accept : float
            The fraction of faces in the five years below `threshold` that may be "over", such as
            0.02, as measured on the model's held-out faces.

        Returns
        -------
        {"over", "under", "unsure"}
            "unsure" for a face without an age, or with a quality flag.

        Raises
        ------
        AgecliError
            If the model has too few held-out faces to support `max_false_accept`.
        """
        gate = self._thresholds.get_gate(threshold, max_false_accept)
        if self.distribution is None or self.age is None or self.quality_flags:
            return "unsure"
        decision = gate.get_decision(
            self._thresholds.compute_probability(self.distribution, threshold)
        )
        # Below the model's range, the subject may be any amount younger than the estimate.
        if decision == "over" and self.range_limited and self.age_bins[0] > MAX_COMPLETE_LOW_AGE:
            return "unsure"
        return decision

    def to_dict(
        self,
        *,
        over: float | None = None,
        max_false_accept: float | None = None,
        distribution: bool = False,
    ) -> PredictionRow:
        """Return the row that `agecli predict --json` prints.

        Parameters
        ----------
        over : float, optional
            The threshold of `p_over` and `decision`.
        max_false_accept : float, optional
            With `over`, fills `decision`; see `decide`.
        distribution : bool, default=False
            Whether to fill `distribution` with the probability of each age.

        Returns
        -------
        dict
            The same keys for every prediction, with None where a value is unknown.
        """
        decision = probabilities = None
        if max_false_accept is not None:
            if over is None:
                raise AgecliError("max_false_accept requires over, got over=None")
            decision = self.decide(over, max_false_accept)
        if distribution and self.distribution is not None:
            values = self.distribution.round(6).tolist()
            probabilities = dict(zip(self.age_bins.tolist(), values, strict=True))
        return {
            "path": self.path,
            "model": self.model,
            "age": self.age,
            "low": self.low,
            "high": self.high,
            "p_over": None if over is None else self.probability_over(over),
            "decision": decision,
            "range_limited": self.range_limited,
            "box": self.box and list(self.box),
            "score": self.score,
            "landmarks": self.landmarks and [list(landmark) for landmark in self.landmarks],
            "quality_flags": list(self.quality_flags),
            "reason_code": self.reason_code,
            "reason": self.reason,
            "frame": self.frame,
            "track": self.track,
            "start": self.start,
            "end": self.end,
            "frame_count": self.frame_count,
            "distribution": probabilities,
        }
