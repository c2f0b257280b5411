"""The settings that a work directory's files carry over to later commands."""

import contextlib
from dataclasses import replace
from pathlib import Path

from agecli.config import SETTINGS, PipelineConfig, Settings, StoredSettings, get_defaults
from agecli.constraints import Choices, check_parameter
from agecli.errors import AgecliError
from agecli.registry import METHODS
from agecli.store.header import Header
from agecli.store.work_directory import PIPELINE_STAGES, WorkDirectory

# The settings of these stages describe the data itself, so all of them carry over.
DATA_STAGES = ("faces", "features")
DISTRIBUTIONS_DATASET = "target_distributions"


def record_overrides(header: Header, config: PipelineConfig) -> Header:
    """Return `header` with the settings that were chosen explicitly, even if equal to a default."""
    settings = config.to_settings()
    overrides = {name: settings[name] for name in config.origins}
    return replace(header, metadata=header.metadata | {"overrides": overrides})


def read_stored_settings(work_directory: WorkDirectory, last: str = "model") -> StoredSettings:
    """Return the explicit choices of the stages up to `last`; the model's include the protocol.

    A stage's choices come from the newest file that was made with that stage's current values,
    since choosing the value that the stage's own file already has does not rewrite that file.
    """
    stages = PIPELINE_STAGES[: PIPELINE_STAGES.index(last) + 1]
    headers = {stage: work_directory.read_header(stage) for stage in stages}
    for stage in PIPELINE_STAGES[len(stages) :] if last not in DATA_STAGES else ():
        with contextlib.suppress(AgecliError):  # the command does not need this file
            headers[stage] = work_directory.read_header(stage)

    stored = StoredSettings()
    for stage in stages:
        if not (source := _find_source(work_directory, stage, headers)):
            continue
        path, header = source
        own_stages = (stage, "protocol") if stage == "model" else (stage,)
        for name, value in _read_choices(header, stage).items():
            if name in SETTINGS and SETTINGS[name].stage in own_stages:
                _check_stored_value(f"{path}: {name}", name, value)
                stored.values[name], stored.origins[name] = value, path.name
    if headers.get("features"):
        with work_directory.open("features") as file:
            stored.has_distributions = DISTRIBUTIONS_DATASET in file
    return stored


def _find_source(
    work_directory: WorkDirectory, stage: str, headers: dict[str, Header | None]
) -> tuple[Path, Header] | None:
    """Return the path and the header of the file that holds the choices of `stage`."""
    own, names = headers[stage], [name for name in SETTINGS if SETTINGS[name].stage == stage]
    candidates = [(work_directory.get_path(stage), own)] if own else []
    later_stages = PIPELINE_STAGES[PIPELINE_STAGES.index(stage) + 1 :]
    for later_stage in later_stages if stage not in DATA_STAGES else ():
        later = headers.get(later_stage)
        if not later or "overrides" not in later.metadata:
            continue
        if not own or all(later.config.get(name) == own.config.get(name) for name in names):
            candidates.append((work_directory.get_path(later_stage), later))
    return max(candidates[::-1], key=lambda source: source[0].stat().st_mtime_ns, default=None)


def _read_choices(header: Header, stage: str) -> Settings:
    if stage in DATA_STAGES:
        return header.config
    if isinstance(overrides := header.metadata.get("overrides"), dict):
        return overrides
    # Format version 1 stores only the values, so a choice that equals a default is lost.
    defaults = get_defaults(header.config.get("extractor"))
    return {name: value for name, value in header.config.items() if value != defaults.get(name)}


def _check_stored_value(label: str, name: str, value: object) -> None:
    setting = SETTINGS[name]
    if name == "method" and str(value) not in METHODS.built_ins:
        # An import path from a file would run code.
        check_parameter(label, value, Choices(tuple(METHODS.list_names())))
    elif setting.constraint and value != setting.default:
        check_parameter(label, value, setting.constraint)
