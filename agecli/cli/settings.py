"""The configuration of a command, from its options and the work directory."""

import shlex
from typing import TYPE_CHECKING, Any

from agecli.cli.context import get_global_option
from agecli.cli.options import setting_to_arguments
from agecli.config import OPTION_ORIGIN, PipelineConfig, resolve_config

if TYPE_CHECKING:
    from agecli.store.work_directory import WorkDirectory


def get_config(
    work_directory: WorkDirectory, options: dict[str, Any], last: str = "model"
) -> PipelineConfig:
    """Resolve `options`, their preset, and the stored settings of the stages up to `last`."""
    from agecli.store.settings import read_stored_settings

    settings = options | {"seed": get_global_option("seed")}
    preset = settings.pop("preset", None)
    return resolve_config(settings, preset, read_stored_settings(work_directory, last))


def format_recipe(config: PipelineConfig) -> str:
    """Return the `Recipe:` line: the pipeline, then each non-default setting with its origin."""
    arguments_by_origin: dict[str, list[str]] = {}
    for name, value in config.get_non_default_settings().items():
        if arguments := setting_to_arguments(name, value):
            origin = config.origins.get(name, OPTION_ORIGIN)
            arguments_by_origin.setdefault(origin, []).extend(arguments)
    groups = [f"{shlex.join(words)} (from {key})" for key, words in arguments_by_origin.items()]
    return "; ".join([f"Recipe: {config.describe()}", *groups])
