"""The `train` command."""

import logging
from typing import Any

import click

from agecli.cli import context, options
from agecli.cli.settings import format_recipe, get_config

logger = logging.getLogger(__name__)


@click.command("train")
@click.option(
    "--from",
    "initial_model",
    type=click.Choice(["bundled"]),
    help="Adapt the bundled model to these faces, instead of training from scratch.",
)
@options.config_options()
@context.global_options
def command(initial_model: str | None, **params: Any) -> None:
    """Train and calibrate a model, or adapt the bundled one.

    Earlier stages run first if their files are missing, out of date or have other settings.
    """
    from agecli.stages.adapt import adapt_bundled_model
    from agecli.stages.train import train_model

    options.check_protocol(params)
    if initial_model:
        _reject_settings(params)
    work_directory = context.lock_work_directory()
    config, executor = get_config(work_directory, params), context.create_executor()
    if initial_model:
        summary = adapt_bundled_model(work_directory, config, executor)
        text = _format_adaptation_summary(summary)
    else:
        logger.info(format_recipe(config))
        summary = train_model(work_directory, config, executor)
        text = format_training_summary(summary)
    context.print_result(summary, f"{text} -> {work_directory.get_path('model')}")


def format_training_summary(summary: dict[str, Any]) -> str:
    """Return the result of `train_model` as one line."""
    low, high = summary["age_range"]
    return (
        f"Trained on {_format_face_count(summary)} aged {low:g} to {high:g}; calibrated on "
        f"{summary['held_out']:,} held-out predictions (MAE {summary['held_out_mae']:.2f}; "
        f"the median age gives {summary['median_mae']:.2f})"
    )


def _format_adaptation_summary(summary: dict[str, Any]) -> str:
    faces = _format_face_count(summary)
    errors = (
        f"Held-out MAE: {summary['bundled_mae']:.2f} before, {summary['held_out_mae']:.2f} after"
    )
    if summary["corrected"]:
        return f"{errors}\nAdapted the bundled model to {faces}"
    return f"{errors}\nNo correction helped; only recalibrated the intervals on {faces}"


def _format_face_count(summary: dict[str, Any]) -> str:
    return f"{summary['rows']:,} {'synthetic ' * summary['synthetic']}faces"


def _reject_settings(params: dict[str, Any]) -> None:
    for parameter in click.get_current_context().command.params:
        if params.get(parameter.name or "") is not None:
            raise click.UsageError(
                f"--from bundled keeps the bundled model's settings, got {parameter.opts[0]}"
            )
