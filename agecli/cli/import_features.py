"""The `features import` command."""

from typing import Any

import click

from agecli.cli import context
from agecli.cli.input_options import column_options, pop_column_overrides


@click.command("import")
@click.argument("source", metavar="FILE")
@click.option("--labels", metavar="TABLE", help="A table with a row for each face.  [FILE's own]")
@click.option("--key", metavar="NAME", help="The feature matrix in a .mat or .npz file.")
@click.option(
    "--distributions", metavar="KEY", help="The label distributions in a .mat or .npz file."
)
@column_options
@context.global_options
def command(**params: Any) -> None:
    """Import precomputed features: .npy, .npz, .mat or a table."""
    from agecli.stages.import_features import ImportInputs, import_features

    columns = pop_column_overrides(params)
    work_directory = context.lock_work_directory()
    shape = import_features(work_directory, ImportInputs(columns=columns, **params))
    context.print_matrix_shape(work_directory, "features", shape)
