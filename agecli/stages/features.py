"""The features stage: `faces.h5` in, `features.h5` out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from agecli import bundled
from agecli.config import PipelineConfig
from agecli.errors import AgecliError
from agecli.features.base import FeatureExtractor, create_extractor
from agecli.runtime.hashing import compute_fingerprint
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.runtime.rows import read_rows
from agecli.store.artifact import Artifact
from agecli.store.extractor import read_extractor, serialize_extractor
from agecli.store.records import serialize_records
from agecli.store.row_cache import RowCache
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import ArtifactWriter

BATCH_SIZE = 256


def require_faces(work_directory: WorkDirectory) -> None:
    """Raise `AgecliError` unless `faces.h5` exists and is up to date."""
    if not work_directory.read_header("faces"):
        path, command = work_directory.get_path("faces"), work_directory.format_command("align")
        raise AgecliError(f"{path} does not exist; run `{command}`")
    work_directory.check_up_to_date("faces")


def extract_features(
    work_directory: WorkDirectory,
    config: PipelineConfig,
    executor: ParallelExecutor,
    extractor_arrays: dict[str, np.ndarray] | None = None,
    command: str | None = None,
) -> dict[str, int]:
    """Write `features.h5`, reusing the rows that earlier runs computed.

    Parameters
    ----------
    work_directory : WorkDirectory
    config : PipelineConfig
    executor : ParallelExecutor
    extractor_arrays : dict of str to ndarray, optional
        The arrays of an extractor that requires the user's; by default, the stored ones.
    command : str, optional
        The arguments that supplied `extractor_arrays`, stored for reports and messages.

    Returns
    -------
    dict
        The matrix's `rows` and `columns`, and the number of rows `processed` in this run.
    """
    require_faces(work_directory)
    previous_header = work_directory.read_header("features")
    extractor = create_extractor(config, extractor_arrays or {})
    if extractor.uses_bundled_arrays():
        with Artifact(bundled.MODEL) as bundled_model:
            extractor.arrays = read_extractor(bundled_model).arrays
    elif extractor.requires_user_arrays() and not extractor_arrays:
        if not previous_header or previous_header.config["extractor"] != config.extractor:
            example = work_directory.format_command(f"features {config.extractor} FILE")
            raise AgecliError(f"the extractor {config.extractor} has no network; run `{example}`")
        with work_directory.open("features") as previous:
            extractor.arrays = read_extractor(previous).arrays
        command = previous_header.metadata.get("command")

    with work_directory.open("faces") as faces:
        keys = faces.read_array("key").astype(str).tolist()
        arrays = serialize_records(faces.read_records(), faces.read_errors())
        cache_key = compute_fingerprint(
            faces.header.metadata["rows_by"],
            config.get_stage_settings("features"),
            *extractor.get_identity() or [np.empty(0)],
        )
        metadata = {"rows_by": cache_key} | ({"command": command} if command else {})
        header = faces.header.derive("features", extractor.get_stored_settings(), **metadata)
    summary = {"rows": len(keys), "columns": extractor.feature_count, "processed": 0}
    if previous_header == header:
        return summary

    path = work_directory.get_path("features")
    columns = {"features": ((extractor.feature_count,), "float32")}
    with (
        RowCache(path, cache_key) as cache,
        ArtifactWriter(path, len(keys), columns, cache_key) as writer,
    ):
        batches = executor.split_batches(range(len(keys)), BATCH_SIZE)
        new_batches = [
            [row for row in batch if keys[row] not in cache.row_locations] for batch in batches
        ]
        results = iter_feature_batches(work_directory, extractor, new_batches, executor)
        for batch, new_rows, features in zip(batches, new_batches, results, strict=True):
            if cached_rows := [row for row in batch if keys[row] in cache.row_locations]:
                merged = [*features, *cache.read("features", [keys[i] for i in cached_rows])]
                features = np.array(merged)[np.argsort(new_rows + cached_rows)]
            writer.append({"features": features}, [keys[row] for row in batch])
            summary["processed"] += len(new_rows)
        cache.close()
        writer.finish(header, arrays | serialize_extractor(extractor))
    return summary


def iter_feature_batches(
    work_directory: WorkDirectory,
    extractor: FeatureExtractor,
    batches: Sequence[Sequence[int]],
    executor: ParallelExecutor,
) -> Iterator[np.ndarray]:
    """Yield the features `(len(batch), feature_count)` of each batch of rows of `faces.h5`."""
    shared = (work_directory.get_path("faces").absolute(), extractor)
    results = executor.map(_extract_batch, shared, batches)
    return track_progress(results, [len(batch) for batch in batches], "Extracting", "faces")


def _extract_batch(shared: tuple[Path, FeatureExtractor], rows: Sequence[int]) -> np.ndarray:
    path, extractor = shared
    expected_shape = (len(rows), extractor.feature_count)
    if not len(rows):
        return np.empty(expected_shape, np.float32)
    with Artifact(path) as faces:
        crops = read_rows(faces.open_dataset("images"), np.asarray(rows))
    features = np.asarray(extractor.extract(crops), np.float32)
    if features.shape != expected_shape or not np.isfinite(features).all():
        raise AgecliError(
            f"the extractor {extractor.config.extractor} must return finite features of shape "
            f"{expected_shape}, got shape {features.shape} with "
            f"{(~np.isfinite(features)).sum():,} non-finite values"
        )
    return features
