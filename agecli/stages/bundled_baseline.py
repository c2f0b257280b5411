"""The bundled model's estimates for an experiment's rows, cached between runs."""

import contextlib
from pathlib import Path

import numpy as np

from agecli import __version__, bundled
from agecli.errors import AgecliError
from agecli.evaluation.results import ExperimentResults
from agecli.runtime.hashing import compute_fingerprint
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.stored_model import StoredModel
from agecli.store.artifact import Artifact
from agecli.store.header import Header
from agecli.store.model import BUNDLED
from agecli.store.work_directory import WorkDirectory
from agecli.store.writer import write_artifact

# This many rows give the MAE a standard error of about 0.06 years, and bound the time.
MAX_ROW_COUNT = 5000
CACHE_NAME, TEST_CACHE_NAME = ".bundled-ages.h5", ".bundled-test-ages.h5"


def predict_bundled_ages(
    work_directory: WorkDirectory,
    results: ExperimentResults,
    cache_path: Path,
    executor: ParallelExecutor,
) -> np.ndarray | None:
    """Return the bundled model's ages, `(row_count,)`; None for crops that it cannot take.

    They are NaN for the rows that are not scored, that it was trained on, or that are outside a
    sample of `MAX_ROW_COUNT` rows chosen by content hash.
    """
    header = work_directory.read_header("faces")
    if not header or header.config["detector"] == "aligned":
        return None
    with Artifact(bundled.MODEL) as file:
        checksum = file.header.metadata["checksum"]
    key = compute_fingerprint(__version__, checksum, header.fingerprint, header.metadata["rows_by"])

    model = None
    if not (arrays := _read_cache(cache_path, key)):
        model = StoredModel(BUNDLED, work_directory, None)
        overlap = model.find_training_rows(results.records, results.groups)
        arrays = {
            "ages": np.full(len(results.records), np.nan),
            "is_new": ~(overlap.is_image | overlap.is_subject),
        }
    ages, rows = arrays["ages"], np.flatnonzero(results.selection.is_scored & arrays["is_new"])
    rows = np.sort(rows[np.argsort(results.records.hash[rows], kind="stable")[:MAX_ROW_COUNT]])
    if len(uncached_rows := rows[np.isnan(ages[rows])]):
        model = model or StoredModel(BUNDLED, work_directory, None)
        for batch_rows, estimates in model.iter_estimates(uncached_rows, executor):
            ages[batch_rows] = estimates.ages
    if model:
        write_artifact(cache_path, Header("cache", {}, "", "", key), arrays)
    return np.where(np.isin(np.arange(len(ages)), rows), ages, np.nan)


def _read_cache(path: Path, key: str) -> dict[str, np.ndarray] | None:
    with contextlib.suppress(AgecliError), Artifact(path, "cache") as file:
        if file.header.input_fingerprint == key:
            return {name: file.read_array(name) for name in ("ages", "is_new")}
    path.unlink(missing_ok=True)
    return None
