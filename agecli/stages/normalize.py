"""`reduced.h5` in, `normalized.h5` out."""

import numpy as np

from agecli.config import PipelineConfig
from agecli.datasets.groups import compute_duplicate_groups
from agecli.learning.pipeline import Preprocessor
from agecli.learning.reduction import fit_scaling
from agecli.learning.splits import select_distinct_rows
from agecli.runtime.parallel import ParallelExecutor
from agecli.runtime.rows import Matrix
from agecli.stages.row_transform import write_transformed_rows
from agecli.store.preprocessor import read_projection, serialize_preprocessor
from agecli.store.work_directory import WorkDirectory


def normalize_features(
    work_directory: WorkDirectory, config: PipelineConfig, executor: ParallelExecutor
) -> dict[str, int]:
    """Fit the scaling on the training rows, apply it to all rows, and return the shape."""
    work_directory.read_header("normalized")
    with work_directory.open("reduced") as source:
        records = source.read_records()
        duplicate_groups = compute_duplicate_groups(records)
        rows = select_distinct_rows(records.get_training_rows(), duplicate_groups, records.age)
        scaling = fit_scaling(source.open_dataset("features"), rows, config.normalize)
        arrays = serialize_preprocessor(Preprocessor(read_projection(source), scaling))

        def scale_rows(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
            return scaling.transform(matrix[rows[0] : rows[-1] + 1])

        return write_transformed_rows(
            work_directory, source, "normalized", config, scale_rows, arrays, executor
        )
