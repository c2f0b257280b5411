"""`agecli sweep`."""

from dataclasses import replace
from typing import Any

import click

from agecli.cli import context, experiment, options
from agecli.cli.settings import get_config
from agecli.config import PipelineConfig

# Each setting that can be varied, with its symbol in the table.
AXIS_SYMBOLS = {"hidden": "R", "sparsity": "lambda", "form": "form"}
PAPER_AXES: dict[str, list[Any]] = {
    "hidden": [50, 75, 100, 125, 150, 175],
    "sparsity": [0.001, 0.005, 0.01],
}


@click.command("sweep")
@options.config_options(*AXIS_SYMBOLS)
@experiment.protocol_options
@experiment.report_options
@context.global_options
def command(**params: Any) -> None:
    """Vary R, lambda or the form of f_r, one at a time.

    Give lists, as in `-R 50,100 --lambda 0,0.01`; without any, the paper's are used. A single
    value, as in `-R 40 -R 50,100`, holds while the other settings vary.
    """
    if params["method"] not in (None, "sce-ldl"):
        raise click.UsageError("sweep varies SCE-LDL's settings; for other methods use compare")
    value_lists = [(name, values) for name in AXIS_SYMBOLS for values in params.pop(name)]
    constants = {name: values[0] for name, values in value_lists if len(values) == 1}
    axes = {name: values for name, values in value_lists if len(values) > 1}
    axes = axes or {name: [value] for name, value in constants.items()} or PAPER_AXES
    experiment_options = experiment.pop_report_options("sweep", params)
    work_directory = context.lock_work_directory()
    config = replace(get_config(work_directory, params | constants), method="sce-ldl")

    variants: dict[str, PipelineConfig] = {}
    arguments: list[str] = []
    for name, values in axes.items():
        arguments += [options.SETTING_OPTIONS[name][0].split()[0], ",".join(map(str, values))]
        for value in values:
            variants[f"{AXIS_SYMBOLS[name]}={value}"] = replace(config, **{name: value})
    experiment.run_and_print(work_directory, experiment_options, config, variants, tuple(arguments))
