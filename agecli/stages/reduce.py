"""`features.h5` in, `reduced.h5` out."""

import logging

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_duplicate_groups
from agecli.datasets.training_rows import check_training_rows
from agecli.learning.reduction import fit_projection
from agecli.learning.splits import select_distinct_rows
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.row_transform import write_transformed_rows
from agecli.store.preprocessor import serialize_projection
from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)


def reduce_features(
    work_directory: WorkDirectory, config: PipelineConfig, executor: ParallelExecutor
) -> dict[str, int]:
    """Fit the projection on the training rows, apply it to all rows, and return the shape."""
    work_directory.read_header("reduced")
    with work_directory.open("features") as source:
        records, matrix = source.read_records(), source.open_dataset("features")
        rows = check_training_rows(records, records.get_training_rows())
        rows = select_distinct_rows(rows, compute_duplicate_groups(records), records.age)
        logger.info(f"Fitting the reduction on {len(rows):,} distinct faces")
        with executor.limit_blas_threads():
            projection = fit_projection(matrix, rows, records.age, config)
        arrays = serialize_projection(projection)
        shape = write_transformed_rows(
            work_directory, source, "reduced", config, projection.transform, arrays, executor
        )
    if config.reduce != "none" and shape["columns"] < config.dims:
        logger.info(f"The data allows only {shape['columns']} of the {config.dims} dimensions")
    return shape
