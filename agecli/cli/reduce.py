"""The `reduce` command."""

from typing import Any

import click

from agecli.cli import context, options
from agecli.cli.settings import get_config


@click.command("reduce")
@options.preset
@options.reduction_options
@context.global_options
def command(**params: Any) -> None:
    """Reduce the features, by MFA to 200 dimensions."""
    from agecli.stages.dependencies import ensure_artifact
    from agecli.stages.reduce import reduce_features

    work_directory, executor = context.lock_work_directory(), context.create_executor()
    config = get_config(work_directory, params, "reduced")
    ensure_artifact(work_directory, "features", config, executor)
    context.print_matrix_shape(
        work_directory, "reduced", reduce_features(work_directory, config, executor)
    )
