"""The options and the output that `evaluate`, `compare`, `sweep` and `run` share."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agecli.cli import context, options
from agecli.cli.help_sections import option_group
from agecli.cli.predict import Coverage
from agecli.cli.settings import format_recipe
from agecli.config import OPTION_ORIGIN, PipelineConfig
from agecli.limits import MAX_AGE

if TYPE_CHECKING:
    from agecli.evaluation.results import ExperimentResults
    from agecli.evaluation.scores import Scores
    from agecli.stages.experiment_options import ExperimentOptions
    from agecli.store.work_directory import WorkDirectory

logger = logging.getLogger(__name__)

DEFAULT_COVERAGE = 0.9
MAX_REPEAT_COUNT = 100
_RUN_NAME = re.compile(r"\w[\w.+=-]{0,99}")

protocol_options = option_group(
    "Evaluation protocol",
    click.option(
        "--repeats",
        type=click.IntRange(1, MAX_REPEAT_COUNT),
        metavar="N",
        help="Repeat with other folds and seeds, and average.  [1]",
    ),
    click.option(
        "--fold-seed",
        type=click.IntRange(0, 2**32 - 1),
        metavar="N",
        help="The seed of the folds alone.  [--seed]",
    ),
    click.option(
        "--test",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="WORKDIR",
        help="Train on this work directory, and score on that one.",
    ),
)
report_options = option_group(
    "Scores and report",
    click.option(
        "--over",
        type=options.Number(0, MAX_AGE, min_open=True),
        metavar="AGE",
        help="Add the error rates of this age threshold.",
    ),
    click.option("--by", multiple=True, metavar="COLUMN", help="Add every score by this label."),
    click.option("--coverage", type=Coverage(), help="The intervals' nominal coverage.  [90%]"),
    click.option("--no-intervals", is_flag=True, help="Skip the fits that calibrate intervals."),
    click.option("--no-bundled", is_flag=True, help="Skip the bundled model's baseline."),
    click.option("--name", metavar="NAME", help="Write the outputs to runs/NAME/."),
    click.option("--thumbnails", is_flag=True, help="Show faces in the report."),
)


def pop_report_options(experiment_type: str, params: dict[str, Any]) -> ExperimentOptions:
    """Remove `report_options` and `protocol_options` from `params`, and validate them."""
    from agecli.evaluation.results import ScoringOptions
    from agecli.stages.experiment_options import ExperimentOptions

    options.check_protocol(params)
    values = {name: params.pop(name, None) for name in ("repeats", "fold_seed", "test")}
    values |= {
        name: params.pop(name) for name in ("over", "coverage", "no_intervals", "no_bundled")
    }
    group_columns, run_name = tuple(dict.fromkeys(params.pop("by"))), params.pop("name")
    if values["test"] and (params["folds"] or params["random_folds"]):
        raise click.UsageError("give either --test or folds, not both")
    if values["coverage"] and values["no_intervals"]:
        raise click.UsageError("give either --coverage or --no-intervals, not both")
    if run_name is not None and not _RUN_NAME.fullmatch(run_name):
        raise click.UsageError(
            "--name must be 1 to 100 letters, digits or . _ + = -, starting with a letter or "
            f"digit, got {run_name!r}"
        )
    arguments = [word for column in group_columns for word in ("--by", column)]
    for name, value in values.items():
        if value is not None and value is not False:
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return ExperimentOptions(
        experiment_type,
        ScoringOptions(
            coverage=None if values["no_intervals"] else values["coverage"] or DEFAULT_COVERAGE,
            threshold_age=values["over"],
            group_columns=group_columns,
            includes_bundled=not values["no_bundled"],
        ),
        repeat_count=values["repeats"] or 1,
        fold_seed=values["fold_seed"],
        test_directory=values["test"],
        run_name=run_name,
        shows_thumbnails=params.pop("thumbnails"),
        command=arguments + (["--name", run_name] if run_name else []),
    )


def run_and_print(
    work_directory: WorkDirectory,
    experiment: ExperimentOptions,
    config: PipelineConfig,
    variants: dict[str, PipelineConfig],
    variant_arguments: tuple[str, ...] = (),
) -> None:
    """Run the experiment; `variant_arguments` are the options that define `variants`."""
    from agecli.stages.evaluate import run_experiment
    from agecli.store.work_directory import ARTIFACT_TYPES

    if experiment.test_directory:  # a protocol of the training data does not apply to another's
        split = config.split if config.origins.get("split") == OPTION_ORIGIN else None
        config = replace(config, folds=None, random_folds=False, split=split)
    logger.info(format_recipe(config))
    command_name = ARTIFACT_TYPES[experiment.experiment_type][1]
    arguments = [*options.config_to_arguments(config), *variant_arguments, *experiment.command]
    experiment.command = [command_name, *arguments]
    executor = context.create_executor()
    results, scores = run_experiment(work_directory, config, variants, experiment, executor)
    print_results(work_directory, experiment, results, scores)


def print_results(
    work_directory: WorkDirectory,
    experiment: ExperimentOptions,
    results: ExperimentResults,
    scores: Scores,
) -> None:
    """Log the messages, and print the scores as text or as JSON."""
    from agecli.evaluation.scores import collect_messages
    from agecli.reporting.summary import format_conclusions, format_summary

    messages = collect_messages(results, scores)
    for message in messages:
        logger.warning(message)
    if experiment.experiment_type == "evaluation":
        (result,) = scores.values()
    else:
        key = "methods" if experiment.experiment_type == "compare" else "settings"
        result = {key: scores, "conclusions": format_conclusions(scores)}
    report_path = work_directory.root / experiment.get_relative_path("report.html")
    context.print_result(
        result | {"protocol": results.protocol, "remarks": messages},
        f"{format_summary(results, scores, experiment.title)}\nReport: {report_path}",
    )
