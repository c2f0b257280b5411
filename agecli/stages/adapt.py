"""`faces.h5` and the bundled model in, an adapted `model.h5` out."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_groups
from agecli.datasets.training_set import TrainingSet
from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor
from agecli.learning.adaptation import adapt_estimator
from agecli.limits import MIN_TRAINING_ROWS
from agecli.model import find_extractor_images
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.rows import read_rows
from agecli.stages.features import iter_feature_batches, require_faces
from agecli.store.model import BUNDLED, open_model, save_model
from agecli.store.settings import record_overrides
from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)

BATCH_SIZE = 128
COMMAND = f"train --from {BUNDLED}"


def adapt_bundled_model(
    work_directory: WorkDirectory, config: PipelineConfig, executor: ParallelExecutor
) -> dict[str, Any]:
    """Adapt the bundled model to the training rows, and return a summary for `--json`.

    Of `config`, only the seed applies; its explicit choices are stored for later commands.
    """
    work_directory.read_header("model")  # fails early on a file that must not be replaced
    require_faces(work_directory)
    original, original_header = open_model(BUNDLED)
    with work_directory.open("faces") as faces:
        records, faces_header = faces.read_records(), faces.header
    if faces_header.config["detector"] == "aligned":
        raise AgecliError(
            f"`{COMMAND}` needs faces that agecli aligned, but these came from `align --aligned`; "
            "run `agecli align` without it"
        )
    rows = records.get_training_rows()
    # The network's errors on its own training images say nothing about new ones.
    is_known = find_extractor_images(records, original.extractor)[rows]
    if is_known.any():
        logger.info(
            f"Left out {is_known.sum():,} of {len(rows):,} images: the network was trained on them"
        )
    rows = rows[~is_known]
    groups = compute_groups(records)[rows]
    if len(rows) < MIN_TRAINING_ROWS or len(np.unique(groups)) < 2:
        raise AgecliError(
            f"`{COMMAND}` needs at least {MIN_TRAINING_ROWS} labeled faces of at least 2 subjects "
            f"that are new to the bundled model, got {len(rows):,} of {len(np.unique(groups)):,}"
        )

    records = records.select_rows(rows)
    features = _load_features(work_directory, original.extractor, rows, executor)
    features = original.preprocessor.transform(features)
    with executor.limit_blas_threads():
        adaptation = adapt_estimator(
            original.estimator, original.calibration, features, records.age, groups, config.seed
        )
    training_set = TrainingSet.from_records(records, features)
    signatures = [s for s in (original.training_set.signatures, records.signature) if s is not None]
    model = replace(
        original,
        detector=faces_header.config["detector"],
        estimator=adaptation.estimator,
        calibration=adaptation.calibration,
        training_hashes=np.union1d(original.training_hashes, records.truncated_hashes),
        training_set=replace(
            training_set, signatures=np.vstack(signatures) if signatures else None
        ),
    )
    summary = {
        "rows": len(rows),
        "held_out": len(rows),
        "held_out_mae": float(np.abs(adaptation.ages_after - records.age).mean()),
        "bundled_mae": float(np.abs(adaptation.ages_before - records.age).mean()),
        "corrected": adaptation.is_corrected,
        "synthetic": model.is_synthetic,
        "age_range": list(model.age_range),
    }
    settings = original_header.config | faces_header.config
    header = faces_header.derive("model", settings, made_from="faces", command=COMMAND, **summary)
    save_model(work_directory.get_path("model"), record_overrides(header, config), model)
    return summary


def _load_features(
    work_directory: WorkDirectory,
    extractor: FeatureExtractor,
    rows: np.ndarray,
    executor: ParallelExecutor,
) -> np.ndarray:
    """Read `features.h5` if `extractor` made it; otherwise extract, and leave that file alone."""
    header = work_directory.read_header("features")
    is_same_extractor = header and extractor.get_stored_settings().items() <= header.config.items()
    if is_same_extractor and not work_directory.find_stale_artifact("features"):
        with work_directory.open("features") as source:
            return read_rows(source.open_dataset("features"), rows)
    batches = executor.split_batches(rows.tolist(), BATCH_SIZE)
    return np.concatenate(list(iter_feature_batches(work_directory, extractor, batches, executor)))
