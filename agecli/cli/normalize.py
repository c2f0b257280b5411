"""The `normalize` command."""

from typing import Any

import click

from agecli.cli import context, options
from agecli.cli.settings import get_config


@click.command("normalize")
@options.preset
@options.create_setting_option("normalize")
@context.global_options
def command(**params: Any) -> None:
    """Scale the reduced features to zero mean and unit variance."""
    from agecli.stages.dependencies import ensure_artifact
    from agecli.stages.normalize import normalize_features

    work_directory, executor = context.lock_work_directory(), context.create_executor()
    config = get_config(work_directory, params, "normalized")
    ensure_artifact(work_directory, "reduced", config, executor)
    context.print_matrix_shape(
        work_directory, "normalized", normalize_features(work_directory, config, executor)
    )
