"""`agecli evaluate`."""

from dataclasses import replace
from typing import Any

import click

from agecli.cli import context, experiment, options
from agecli.cli.predict import FalseAcceptRate
from agecli.cli.settings import get_config


@click.command("evaluate")
@click.option("--model", metavar="FILE|bundled", help="Score a trained model on images new to it.")
@click.option(
    "--max-false-accept",
    type=FalseAcceptRate(),
    help="With --model and --over: score the decisions of predict's age gate.",
)
@options.config_options()
@experiment.protocol_options
@experiment.report_options
@context.global_options
def command(model: str | None, max_false_accept: float | None, **params: Any) -> None:
    """Score the pipeline, fitting every learned stage inside each fold."""
    if max_false_accept is not None and (model is None or params["over"] is None):
        raise click.UsageError("--max-false-accept requires --model and --over")
    protocol = {name: params[name] for name in ("repeats", "fold_seed", "test")}
    experiment_options = experiment.pop_report_options("evaluation", params)
    if model is None:
        work_directory = context.lock_work_directory()
        config = get_config(work_directory, params)
        experiment.run_and_print(
            work_directory, experiment_options, config, {config.method: config}
        )
        return

    from agecli.stages.evaluate_model import evaluate_model

    split = params.pop("split")
    if any(value is not None for value in (params | protocol).values()):
        raise click.UsageError("--model takes no settings, and of the protocols only --split")
    split_arguments = [] if split is None else ["--split", *filter(None, [split])]
    experiment_options.command[:0] = ["evaluate", "--model", model, *split_arguments]
    if max_false_accept is not None:
        experiment_options.command += ["--max-false-accept", f"{100 * max_false_accept:g}%"]
        scoring = replace(experiment_options.scoring, max_false_accept=max_false_accept)
        experiment_options.scoring = scoring
    work_directory, executor = context.lock_work_directory(), context.create_executor()
    results, scores = evaluate_model(work_directory, model, split, experiment_options, executor)
    experiment.print_results(work_directory, experiment_options, results, scores)
