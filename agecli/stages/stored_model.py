"""A trained model's predictions for the rows of a work directory."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from agecli.config import is_precomputed
from agecli.datasets.records import Records
from agecli.datasets.training_set import TrainingOverlap
from agecli.errors import AgecliError
from agecli.evaluation.predictions import Predictions
from agecli.evaluation.recording import compute_calibrated_columns, record_age_distributions
from agecli.evaluation.results import ExperimentResults
from agecli.evaluation.thresholds import DECISION_CODES
from agecli.inference.localization import LocatedFace
from agecli.inference.predictor import AgePredictor
from agecli.limits import MAX_PIXELS
from agecli.model import AgeEstimates
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.runtime.rows import read_rows
from agecli.stages.features import require_faces
from agecli.store.artifact import Artifact
from agecli.store.model import open_model
from agecli.store.work_directory import WorkDirectory

BATCH_SIZE = 64
DEFAULT_COVERAGE = 0.9
# faces.h5 has no image sizes, so no face counts as cut off at the right or the bottom.
UNKNOWN_IMAGE_SIZE = (MAX_PIXELS, MAX_PIXELS)


class StoredModel:
    """A model file applied to `faces.h5`, or to `features.h5` if it takes imported features.

    Parameters
    ----------
    name : str
        A path, or "bundled".
    work_directory : WorkDirectory
    coverage : float or None

    Attributes
    ----------
    model : AgeModel
    header : Header
        The model's header.
    input_path : Path
        The artifact whose rows it predicts.

    Raises
    ------
    AgecliError
        If the work directory has no up-to-date input of the kind that the model takes.
    """

    def __init__(self, name: str, work_directory: WorkDirectory, coverage: float | None) -> None:
        self.model, self.header = open_model(name)
        self._coverage, self._predictor = coverage or DEFAULT_COVERAGE, None
        if self.model.extractor.reads_images:
            require_faces(work_directory)
            with work_directory.open("faces") as file:
                is_aligned = file.header.config["detector"] == "aligned"
            self._predictor = AgePredictor(name, self._coverage, detector=False, aligned=is_aligned)
            self.model = self._predictor.age_model
        else:
            work_directory.check_up_to_date("features")
            with work_directory.open("features") as file:
                column_count = file.open_dataset("features").shape[1]
            if not is_precomputed(file.header.config) or column_count != self.model.feature_count:
                raise AgecliError(
                    f"{name}: takes {self.model.feature_count:,} imported features, but "
                    f"{file.path} has {column_count:,} from `{file.header.config['extractor']}`"
                )
        self.input_path: Path = file.path.absolute()

    def find_training_rows(self, records: Records, groups: np.ndarray) -> TrainingOverlap:
        """Return the rows of the input that the model was trained on, by image or by subject."""

        def load_features(rows: np.ndarray) -> np.ndarray:
            inputs = self._read_inputs(rows)
            return self.model.extractor.extract(inputs) if self._predictor else inputs

        return self.model.find_training_rows(records, groups, load_features)

    def iter_estimates(
        self, rows: np.ndarray, executor: ParallelExecutor
    ) -> Iterator[tuple[np.ndarray, AgeEstimates]]:
        """Yield batches of the ascending `rows`, each with its estimates."""
        batches = executor.split_batches(rows.tolist(), BATCH_SIZE)
        estimates = executor.map(StoredModel._predict_batch, self, batches)
        estimates = track_progress(estimates, list(map(len, batches)), "Predicting", "faces")
        return zip(map(np.array, batches), estimates, strict=True)

    def predict_scored_rows(
        self, results: ExperimentResults, display_name: str, executor: ParallelExecutor
    ) -> Predictions:
        """Return the predictions for `results.scored_rows`, the same in every repeat."""
        variant, options = Predictions(display_name, results.folds.shape), results.options
        age_bins, all_repeats = self.model.estimator.age_bins, slice(None)
        for rows, estimates in self.iter_estimates(results.scored_rows, executor):
            variant.set_rows(all_repeats, rows, age=estimates.ages)
            if options.coverage:
                columns = compute_calibrated_columns(
                    estimates, self.model.calibration, age_bins, options.threshold_age
                )
                variant.set_rows(all_repeats, rows, **columns)
            sigma = self.header.config["sigma"]
            record_age_distributions(
                results, variant, all_repeats, rows, estimates.distributions, age_bins, sigma
            )
        return variant

    def check_gate(self, threshold_age: float, max_false_accept: float) -> None:
        """Raise `AgecliError` unless `predict` could make decisions with these values."""
        if not self._predictor:
            raise AgecliError("--max-false-accept requires a model of images, not of features")
        self._predictor.check_threshold(threshold_age, max_false_accept)

    def decide_rows(
        self, rows: np.ndarray, gate: tuple[float, float], executor: ParallelExecutor
    ) -> np.ndarray:
        """Return `predict`'s decisions as `DECISION_CODES`, `(len(rows),)`.

        `gate` is the threshold age and the maximum false accept rate.
        """
        batches = executor.split_batches(rows.tolist(), BATCH_SIZE)
        codes = executor.map(partial(StoredModel._decide_batch, gate=gate), self, batches)
        sizes = list(map(len, batches))
        return np.concatenate(list(track_progress(codes, sizes, "Deciding", "faces")))

    def _decide_batch(self, rows: Sequence[int], gate: tuple[float, float]) -> list[int]:
        assert self._predictor
        with Artifact(self.input_path) as file:
            crops, landmarks = (
                read_rows(file.open_dataset(name), np.asarray(rows))
                for name in ("images", "landmarks")
            )
        faces = [
            LocatedFace(crop=crop, landmarks=face_landmarks, image_size=UNKNOWN_IMAGE_SIZE)
            for crop, face_landmarks in zip(crops, landmarks, strict=True)
        ]
        predictions = self._predictor.estimator.predict_faces(faces)
        return [DECISION_CODES[prediction.decide(*gate)] for prediction in predictions]

    def _read_inputs(self, rows: np.ndarray) -> np.ndarray:
        with Artifact(self.input_path) as file:
            return read_rows(file.open_dataset("images" if self._predictor else "features"), rows)

    def _predict_batch(self, rows: Sequence[int]) -> AgeEstimates:
        inputs = self._read_inputs(np.asarray(rows))
        if self._predictor:
            return self._predictor.predict_crops(inputs)
        return self.model.predict(inputs, self._coverage)
