"""`agecli compare`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from agecli.cli import context, experiment, options
from agecli.cli.help_sections import option_group
from agecli.cli.settings import get_config
from agecli.config import is_precomputed
from agecli.registry import METHODS

if TYPE_CHECKING:
    from agecli.config import PipelineConfig
    from agecli.store.work_directory import WorkDirectory

REFERENCE_METHOD = "sce-ldl"
BUNDLED = "bundled"


@click.command("compare")
@option_group(
    "Rows of the table",
    click.option(
        "--methods",
        type=options.CommaSeparatedList(options.MethodName(extra=(BUNDLED,))),
        help=f"Of {', '.join(METHODS.built_ins)}, plug-ins, {BUNDLED}, and scikit-learn "
        "regressors as in 'sklearn.svm:SVR(C=10)'.  [the built-ins and plug-ins]",
    ),
    click.option(
        "--predictions",
        multiple=True,
        metavar="NAME=FILE",
        help="A table of path and age from another system.",
    ),
    click.option("--predictions-column", metavar="HEADER", help="Its column of ages.  [age]"),
)
@options.config_options()
@experiment.protocol_options
@experiment.report_options
@context.global_options
def command(
    methods: list[str] | None,
    predictions: tuple[str, ...],
    predictions_column: str | None,
    **params: Any,
) -> None:
    """Score several methods on the same folds, and test their differences.

    Differences are from SCE-LDL, or from the first of --methods if it is not among them.
    """
    if params["method"]:
        raise click.UsageError("compare takes --methods, not --method")
    experiment_options = experiment.pop_report_options("compare", params)
    work_directory = context.lock_work_directory()
    config = replace(get_config(work_directory, params), method=REFERENCE_METHOD)
    names = methods or _list_default_methods(work_directory, config)
    names = sorted(names, key=lambda name: name != REFERENCE_METHOD)

    experiment_options.prediction_tables = _parse_prediction_tables(predictions, names)
    experiment_options.prediction_column = predictions_column
    experiment_options.variant_names = [*names, *experiment_options.prediction_tables]
    arguments = ["--methods", ",".join(names)]
    arguments += [word for value in predictions for word in ("--predictions", value)]
    arguments += ["--predictions-column", predictions_column] if predictions_column else []
    variants = {name: replace(config, method=name) for name in names if name != BUNDLED}
    experiment.run_and_print(work_directory, experiment_options, config, variants, tuple(arguments))


def _list_default_methods(work_directory: WorkDirectory, config: PipelineConfig) -> list[str]:
    """Return the registered methods that can learn the work directory's labels."""
    from agecli.learning.fitting import load_method

    names = METHODS.list_names()
    if is_precomputed(config.to_settings()) and work_directory.read_header("features"):
        with work_directory.open("features") as file:
            if "target_distributions" in file:
                return [name for name in names if load_method(name).supports_unordered_labels]
    return names


def _parse_prediction_tables(values: tuple[str, ...], method_names: list[str]) -> dict[str, str]:
    from agecli.reporting.csv_files import RESERVED_COLUMNS

    tables: dict[str, str] = {}
    for value in values:
        name, _, path = value.partition("=")
        if not (name.strip() and path and name.isprintable()) or "/" in name or name == ".":
            raise click.UsageError(
                f"--predictions must be NAME=FILE, with no / in NAME, got {value!r}"
            )
        if name in (*tables, *method_names, *RESERVED_COLUMNS, BUNDLED):
            raise click.UsageError(
                f"--predictions NAME must differ from the methods, the other names, {BUNDLED} and "
                f"{', '.join(RESERVED_COLUMNS)}, got {name!r}"
            )
        tables[name] = path
    return tables
