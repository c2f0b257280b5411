"""Rebuilding the artifacts that a stage depends on."""

import logging
from collections.abc import Callable

from agecli.config import PipelineConfig, is_precomputed
from agecli.runtime.parallel import ParallelExecutor
from agecli.stages.features import extract_features, require_faces
from agecli.stages.normalize import normalize_features
from agecli.stages.reduce import reduce_features
from agecli.store.work_directory import PIPELINE_STAGES, WorkDirectory

logger = logging.getLogger(__name__)


def ensure_artifact(
    work_directory: WorkDirectory,
    artifact_type: str,
    config: PipelineConfig,
    executor: ParallelExecutor,
) -> None:
    """Rebuild this artifact and its predecessors where they are missing, stale or differ."""
    header = work_directory.read_header(artifact_type)
    if artifact_type != "features":
        upstream_type = PIPELINE_STAGES[PIPELINE_STAGES.index(artifact_type) - 1]
        ensure_artifact(work_directory, upstream_type, config, executor)
    elif header and is_precomputed(header.config) and is_precomputed(config.to_settings()):
        work_directory.check_up_to_date(artifact_type)
        return
    elif not header or work_directory.read_header("faces"):
        require_faces(work_directory)

    if header is None:
        reason = "is missing"
    elif work_directory.find_stale_artifact(artifact_type):
        reason = "is out of date"
    elif not config.get_stage_settings(artifact_type).items() <= header.config.items():
        reason = "has other settings"
    else:
        return
    stages: dict[str, tuple[str, Callable[..., object]]] = {
        "features": (f"features {config.extractor}", extract_features),
        "reduced": ("reduce", reduce_features),
        "normalized": ("normalize", normalize_features),
    }
    (command, run_stage), path = stages[artifact_type], work_directory.get_path(artifact_type)
    logger.info(f"Running `{command}`, since {path.name} {reason}")
    run_stage(work_directory, config, executor)
