"""`model.h5`: plain arrays that hold all that `predict` needs."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from agecli import bundled
from agecli.datasets.training_set import TrainingSet, TrainingSubjects
from agecli.errors import AgecliError
from agecli.learning.correction import Correction
from agecli.learning.fitting import FittedEstimator
from agecli.limits import MAX_MODEL_BYTES
from agecli.model import AgeModel
from agecli.registry import METHODS
from agecli.runtime.hashing import compute_fingerprint
from agecli.store.artifact import Artifact
from agecli.store.calibration import read_calibration, serialize_calibration
from agecli.store.extractor import read_extractor, serialize_extractor
from agecli.store.header import Header
from agecli.store.preprocessor import read_preprocessor, serialize_preprocessor
from agecli.store.writer import prefix_keys, write_artifact

BUNDLED = "bundled"


class _LoadedArtifact(Artifact):
    """Reads each dataset once: the checksum and the deserializers need the same arrays."""

    arrays: dict[str, np.ndarray]

    def read_group(self, group: str) -> dict[str, np.ndarray]:
        paths = ((name.rpartition("/"), array) for name, array in self.arrays.items())
        return {name: array for (parent, _, name), array in paths if parent == group}


def save_model(path: Path, header: Header, model: AgeModel) -> None:
    """Write `model` atomically, with a checksum of its settings and arrays."""
    arrays = {
        "ages": model.estimator.age_bins,
        "seen": model.training_hashes,
        **serialize_extractor(model.extractor),
        **serialize_preprocessor(model.preprocessor),
        **prefix_keys("learner", dict(model.estimator.parameters)),
        **_serialize_correction(model.estimator.correction),
        **serialize_calibration(model.calibration),
        **_serialize_training_set(model.training_set),
    }
    metadata = header.metadata | {
        "chosen": model.estimator.best_params,
        "synthetic": model.is_synthetic,
        "checksum": _compute_checksum(header.config, arrays),
    }
    write_artifact(path, replace(header, metadata=metadata), arrays)


def load_model(path: Path) -> tuple[AgeModel, Header]:
    """Read and verify a model. No code is imported but that of registered methods and extractors.

    Raises
    ------
    AgecliError
        If the file is not a model, is damaged, or exceeds `MAX_MODEL_BYTES`.
    """
    file = _LoadedArtifact(path, "model")
    with file:
        datasets, header = file.list_datasets(), file.header
        if sum(size for _, size in datasets.values()) > MAX_MODEL_BYTES:
            raise AgecliError(f"{path}: over the limit of {MAX_MODEL_BYTES // 10**6:,} MB")
        arrays = file.arrays = {name: file.read_array(name) for name in datasets}
        if _compute_checksum(header.config, arrays) != header.metadata.get("checksum"):
            raise AgecliError(f"{path}: damaged or edited: its checksum differs")
        try:
            config, parameters = header.config, file.read_group("learner")
            METHODS.load(config["method"])  # rejects an import path
            model = AgeModel(
                config["detector"],
                read_extractor(file),
                read_preprocessor(file),
                FittedEstimator(
                    config["method"],
                    parameters,
                    arrays["ages"],
                    config["answer"],
                    correction=_read_correction(file),
                ),
                read_calibration(file),
                arrays["seen"],
                _read_training_set(file),
            )
            model.extractor.validate()
            model.predict(np.ones((1, model.feature_count), np.float32), 0.9)
        except AgecliError as error:
            raise AgecliError(f"{path}: {error}") from error
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise AgecliError(f"{path}: its datasets do not form a valid model") from error
    return model, header


def open_model(name: str) -> tuple[AgeModel, Header]:
    """Load the bundled model, or the model at the path `name`."""
    return load_model(bundled.MODEL if name == BUNDLED else Path(name))


def _compute_checksum(config: dict[str, object], arrays: dict[str, np.ndarray]) -> str:
    parts = [part for name in sorted(arrays) for part in (name, arrays[name])]
    return compute_fingerprint(config, *parts)


def _serialize_correction(correction: Correction | None) -> dict[str, np.ndarray]:
    if correction is None:
        return {}
    return {
        "adaptation/knots": correction.knots,
        "adaptation/offsets": correction.offsets,
        "adaptation/gains": correction.gains,
        "adaptation/weights": correction.weights,
    }


def _read_correction(file: Artifact) -> Correction | None:
    if not (arrays := file.read_group("adaptation")):
        return None
    return Correction(arrays["knots"], arrays["offsets"], arrays["gains"], arrays["weights"])


def _serialize_training_set(training_set: TrainingSet) -> dict[str, np.ndarray]:
    arrays = {"signatures": training_set.signatures, "median_age": training_set.median_age}
    if subjects := training_set.subjects:
        arrays |= {
            "salt": subjects.salt,
            "subject_digests": subjects.digests,
            "image_digests": subjects.image_digests,
            "subject_centroids": subjects.centroids,
        }
    return prefix_keys("training", arrays)


def _read_training_set(file: Artifact) -> TrainingSet:
    arrays, subjects = file.read_group("training"), None
    if "salt" in arrays:
        subjects = TrainingSubjects(
            salt=arrays["salt"],
            digests=arrays["subject_digests"],
            image_digests=arrays["image_digests"],
            centroids=arrays["subject_centroids"],
        )
    return TrainingSet(
        signatures=arrays.get("signatures"),
        median_age=float(arrays["median_age"]) if "median_age" in arrays else None,
        is_synthetic=bool(file.header.metadata.get("synthetic")),
        subjects=subjects,
    )


@cache
def load_bundled_model() -> AgeModel:
    """Return the bundled model, which is read once in a process."""
    return open_model(BUNDLED)[0]
