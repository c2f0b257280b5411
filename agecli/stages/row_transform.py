"""Writing a transformed copy of a feature matrix, in chunks."""

from collections.abc import Callable

import numpy as np

from agecli.config import PipelineConfig
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.progress import track_progress
from agecli.runtime.rows import Matrix
from agecli.store.artifact import Artifact
from agecli.store.records import serialize_records
from agecli.store.settings import record_overrides
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import ArtifactWriter

CHUNK_ROW_COUNT = 1024


def write_transformed_rows(
    work_directory: WorkDirectory,
    source: Artifact,
    artifact_type: str,
    config: PipelineConfig,
    transform: Callable[[Matrix, np.ndarray], np.ndarray],
    arrays: dict[str, np.ndarray],
    executor: ParallelExecutor,
) -> dict[str, int]:
    """Write `transform(matrix, rows)` of all rows of `source` with `arrays`; return its shape."""
    matrix = source.open_dataset("features")
    row_count, feature_count = matrix.shape[0], transform(matrix, np.arange(1)).shape[1]
    chunks = np.split(np.arange(row_count), range(CHUNK_ROW_COUNT, row_count, CHUNK_ROW_COUNT))
    with ArtifactWriter(
        work_directory.get_path(artifact_type),
        row_count,
        {"features": ((feature_count,), "float32")},
    ) as writer:
        results = ParallelExecutor(executor.jobs).map(transform, matrix, chunks)
        for chunk in track_progress(
            results, [len(chunk) for chunk in chunks], artifact_type, "rows"
        ):
            writer.append({"features": chunk})
        header = record_overrides(
            source.header.derive(artifact_type, config.get_stage_settings(artifact_type)), config
        )
        writer.finish(header, serialize_records(source.read_records()) | arrays)
    return {"rows": row_count, "columns": feature_count}
