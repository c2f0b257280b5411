"""The rows of another work directory as the test set, for `--test`. That directory is only read."""

from pathlib import Path

import numpy as np

from agecli.config import PipelineConfig, is_precomputed
from agecli.datasets.records import Records
from agecli.datasets.subjects import normalize_subject_ids
from agecli.datasets.training_set import TrainingOverlap, TrainingSubjects, find_known_images
from agecli.errors import AgecliError
from agecli.learning.pipeline import Labels, PreprocessedTrainingSet
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.features import iter_feature_batches, require_faces
from agecli.store.artifact import Artifact
from agecli.store.extractor import read_extractor
from agecli.store.header import Header
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import ArtifactWriter

BATCH_SIZE = 128


def open_test_set(test_directory: WorkDirectory, features_file: Artifact) -> Artifact:
    """Open the test directory's features if they match `features_file`'s, else its faces.

    Raises
    ------
    AgecliError
        If it is out of date, or cannot give features of the same kind.
    """
    option, settings = f"--test {test_directory.root}", features_file.header.config
    header = test_directory.read_header("features")
    if is_precomputed(settings):
        if not header or not is_precomputed(header.config):
            raise AgecliError(f"{option} must hold imported features, as the training data does")
        test_directory.check_up_to_date("features")
        with test_directory.open("features") as file:
            actual, expected = (f.open_dataset("features").shape[1] for f in (file, features_file))
        if actual != expected:
            raise AgecliError(f"{option} must have {expected:,} feature columns, got {actual:,}")
        return test_directory.open("features")

    if header and not test_directory.find_stale_artifact("features"):
        ignored = {"detector": None}
        is_same_alignment = _is_pre_aligned(header) == _is_pre_aligned(features_file.header)
        if header.config | ignored == settings | ignored and is_same_alignment:
            return test_directory.open("features")
    require_faces(test_directory)
    faces_header = test_directory.read_header("faces")
    assert faces_header
    if _is_pre_aligned(faces_header) != _is_pre_aligned(features_file.header):
        raise AgecliError(f"{option}: either both datasets or neither must use `align --aligned`")
    return test_directory.open("faces")


def prepare_test_features(
    test_file: Artifact, features_file: Artifact, temporary_path: Path, executor: ParallelExecutor
) -> Path:
    """Return the path of the test features, extracted into `temporary_path` if there are none."""
    if test_file.header.artifact_type == "features":
        return test_file.path.absolute()
    extractor, row_count = read_extractor(features_file), test_file.open_dataset("images").shape[0]
    columns = {"features": ((extractor.feature_count,), "float32")}
    batches = executor.split_batches(range(row_count), BATCH_SIZE)
    test_directory = WorkDirectory(test_file.path.parent)
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    with ArtifactWriter(temporary_path, row_count, columns) as writer:
        for features in iter_feature_batches(test_directory, extractor, batches, executor):
            writer.append({"features": features})
        writer.finish(Header("features", {}, "", ""), {})
    return temporary_path.absolute()


def find_training_overlap(
    test_records: Records,
    test_groups: np.ndarray,
    test_features_path: Path,
    features_file: Artifact,
    labels: Labels,
    training_rows: np.ndarray,
    config: PipelineConfig,
) -> TrainingOverlap:
    """Return the test rows that are training images, or other images of training subjects."""
    records = features_file.read_records().select_rows(training_rows)
    is_image = find_known_images(test_records, records.truncated_hashes, records.signature)
    has_id = is_ambiguous = np.zeros(len(test_records), bool)
    training_ids, test_ids = (normalize_subject_ids(r.subject) for r in (records, test_records))
    if set(training_ids) & set(test_ids) - {""}:
        # Whether a generic ID such as `1` names the same subject is decided from the features.
        matrix = features_file.open_dataset("features")
        training = PreprocessedTrainingSet.prepare(matrix, labels, training_rows, config)
        subjects = TrainingSubjects.from_records(records, training.features)
        assert subjects
        with Artifact(test_features_path) as file:
            has_id, is_ambiguous = subjects.match_ids(
                test_records,
                lambda rows: training.preprocessor.transform(file.open_dataset("features"), rows),
            )
    is_known = np.isin(test_groups, test_groups[is_image | has_id])
    return TrainingOverlap(is_image, is_known & ~is_image, is_ambiguous & ~is_known)


def _is_pre_aligned(header: Header) -> bool:
    return bool(header.config["detector"] == "aligned")
