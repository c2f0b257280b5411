"""The `run` command."""

import logging
from functools import partial
from typing import Any

import click

from agecli.cli import context, experiment, options
from agecli.cli.input_options import image_options, pop_align_inputs
from agecli.cli.settings import get_config
from agecli.cli.train import format_training_summary

logger = logging.getLogger(__name__)


@click.command("run")
@image_options
@options.config_options()
@experiment.report_options
@context.global_options
def command(**params: Any) -> None:
    """Run the whole pipeline: align, features, train and evaluate."""
    from agecli.stages.run import align_and_train

    inputs, detector = pop_align_inputs(params), params.pop("detector")
    report_options = experiment.pop_report_options("evaluation", params)
    work_directory = context.lock_work_directory()
    resolve_config, executor = partial(get_config, work_directory), context.create_executor()
    config, summary = align_and_train(
        work_directory, inputs, detector, params, resolve_config, executor
    )
    logger.info(format_training_summary(summary))
    experiment.run_and_print(work_directory, report_options, config, {config.method: config})
