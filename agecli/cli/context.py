"""The options that every command takes, before or after its name, and the objects they select."""

import logging
from typing import TYPE_CHECKING, Any

import click

from agecli.cli.help_sections import GLOBAL_SECTION, Decorator, option_group

if TYPE_CHECKING:
    from agecli.runtime.parallel import ParallelExecutor
    from agecli.store.work_directory import WorkDirectory


def compose_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that is equivalent to stacking `decorators` from top to bottom."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _create_global_option(name: str, **attributes: Any) -> Decorator:
    def store_value(context: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value is not None:
            context.meta[name] = value

    return click.option(f"--{name}", expose_value=False, callback=store_value, **attributes)


global_options = option_group(
    GLOBAL_SECTION,
    _create_global_option(
        "workdir", type=click.Path(file_okay=False), help="The work directory.  [artifacts]"
    ),
    _create_global_option(
        "jobs", type=click.IntRange(1, 1024), metavar="N", help="CPUs to use.  [all available]"
    ),
    _create_global_option(
        "seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="The random seed."
    ),
    _create_global_option("scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    _create_global_option("json", is_flag=True, default=None, help="Print results as JSON."),
)


def get_global_option(name: str) -> Any:
    """Return the value of the global option `name`; None if it was not passed."""
    return click.get_current_context().meta.get(name)


def get_work_directory() -> WorkDirectory:
    """Return the work directory that `--workdir` selects."""
    from pathlib import Path

    from agecli.store.work_directory import WorkDirectory

    return WorkDirectory(Path(get_global_option("workdir") or "artifacts"))


def lock_work_directory() -> WorkDirectory:
    """Return the work directory, locked against other writers until the command ends."""
    work_directory = get_work_directory()
    click.get_current_context().with_resource(work_directory.lock())
    return work_directory


def create_executor() -> ParallelExecutor:
    """Return the executor that `--jobs` and `--scheduler` select."""
    from agecli.runtime.parallel import ParallelExecutor, get_cpu_count

    if scheduler := get_global_option("scheduler"):
        # The Dask client logs tracebacks for failures that the executor reports in one line.
        logging.getLogger("distributed.client").disabled = True
    return ParallelExecutor(get_global_option("jobs") or get_cpu_count(), scheduler)


def print_result(result: Any, text: str) -> None:
    """Print `result` as JSON with `--json`, and otherwise `text`."""
    import json

    click.echo(json.dumps(result) if get_global_option("json") else text)


def print_matrix_shape(
    work_directory: WorkDirectory, artifact_type: str, shape: dict[str, int]
) -> None:
    """Print the `rows` and `columns` of the feature matrix that a stage wrote."""
    path = work_directory.get_path(artifact_type)
    print_result(shape, f"{shape['rows']:,} x {shape['columns']:,} features -> {path}")
