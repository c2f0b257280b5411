"""From located faces to predictions, with one call of the network and the model for a batch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from agecli.features.cnn import CnnExtractor
from agecli.inference.age_range import find_faces_outside_range
from agecli.inference.localization import LocatedFace
from agecli.inference.prediction import FacePrediction
from agecli.inference.quality import assess_quality
from agecli.inference.thresholds import ThresholdModel
from agecli.model import AgeEstimates, AgeModel
from agecli.store.model import load_bundled_model

MAX_CROP_BATCH_SIZE = 64  # bounds the network's memory on an image of a crowd


class AgeEstimator:
    """A model with the name and the interval `coverage` that its predictions carry."""

    def __init__(self, model: AgeModel, model_name: str, coverage: float) -> None:
        self.model, self.coverage = model, coverage
        self.thresholds = ThresholdModel(model_name, model.estimator.age_bins, model.calibration)

    def predict_crops(self, crops: np.ndarray) -> AgeEstimates:
        """Return the estimates for uint8 RGB crops of shape `(n, 144, 144, 3)`."""
        return self.model.predict(self.model.extractor.extract(crops), self.coverage)

    def predict_faces(self, faces: Sequence[LocatedFace]) -> list[FacePrediction]:
        """Return a prediction for each of `faces`, in order."""
        indices = [index for index, face in enumerate(faces) if face.crop is not None]
        fields: dict[int, dict[str, Any]] = {}
        for start in range(0, len(indices), MAX_CROP_BATCH_SIZE):
            batch = indices[start : start + MAX_CROP_BATCH_SIZE]
            fields.update(zip(batch, self._estimate([faces[i] for i in batch]), strict=True))
        return [self.create_prediction(face, **fields.get(i, {})) for i, face in enumerate(faces)]

    def create_prediction(self, face: LocatedFace, **fields: Any) -> FacePrediction:
        """Return the prediction of `face` with the given `FacePrediction` fields."""
        landmarks = None if face.landmarks is None else face.landmarks.round(1).tolist()
        fields = {"reason_code": face.reason_code, "reason": face.reason} | fields
        return FacePrediction(
            path=face.path,
            model=self.thresholds.model_name,
            box=face.box,
            score=face.score,
            landmarks=landmarks and tuple(map(tuple, landmarks)),
            frame=face.frame,
            _thresholds=self.thresholds,
            **fields,
        )

    def combine_frames(
        self, age: float, distribution: np.ndarray, is_range_limited: bool
    ) -> dict[str, Any]:
        """Return the age fields for a calibrated `distribution` and its point estimate `age`."""
        low, high = self.model.calibration.interval(
            distribution[None], self.thresholds.age_bins, self.coverage
        )
        estimates = AgeEstimates(
            np.array([age]),
            np.minimum(low, age),
            np.maximum(high, age),
            distribution[None],
            np.array([is_range_limited]),
        )
        return self._list_age_fields(estimates)[0]

    def _estimate(self, faces: Sequence[LocatedFace]) -> list[dict[str, Any]]:
        """Return the age and quality fields of faces that have a crop."""
        crops = np.array([face.crop for face in faces])
        extractor = self.model.extractor
        # Quality and the age range are assessed by the bundled network, whatever the model's own.
        shares_network = isinstance(extractor, CnnExtractor) and extractor.is_current
        bundled_extractor = extractor if shares_network else load_bundled_model().extractor
        assert isinstance(bundled_extractor, CnnExtractor)
        bundled_features, condition_logits = np.hsplit(
            bundled_extractor.compute_outputs(crops), [bundled_extractor.feature_count]
        )
        features = bundled_features if shares_network else extractor.extract(crops)
        estimates = self.model.predict(features, self.coverage)
        estimates.is_range_limited |= find_faces_outside_range(self.model, bundled_features)
        qualities = assess_quality(
            crops,
            condition_logits,
            np.array([face.landmarks for face in faces]),
            np.array([face.image_size for face in faces]),
            extractor.pre_aligned,
        )
        age_fields = self._list_age_fields(estimates)
        return [
            (
                {"reason_code": code, "reason": quality.reason}
                if (code := quality.reason_code)
                else fields
            )
            | {"quality_flags": quality.quality_flags}
            for quality, fields in zip(qualities, age_fields, strict=True)
        ]

    def _list_age_fields(self, estimates: AgeEstimates) -> list[dict[str, Any]]:
        estimates.distributions.flags.writeable = False
        columns = (
            estimates.ages.tolist(),
            estimates.low.tolist(),
            estimates.high.tolist(),
            estimates.is_range_limited.tolist(),
        )
        return [
            {
                "age": round(age, 2),
                "low": math.floor(low * 10) / 10,
                "high": math.ceil(high * 10) / 10,
                "range_limited": is_limited,
                "distribution": distribution,
            }
            for age, low, high, is_limited, distribution in zip(
                *columns, estimates.distributions, strict=True
            )
        ]
