"""Options that several commands share. An omitted one is None, so `resolve_config` decides."""

import math
from typing import Any

import click

from agecli.cli.context import Decorator, compose_decorators
from agecli.config import (
    BOOLEAN,
    PRESETS,
    SETTINGS,
    PipelineConfig,
    is_precomputed,
)
from agecli.constraints import Choices, Constraint, Interval
from agecli.errors import AgecliError
from agecli.registry import EXTRACTORS, METHODS, Registry


class Number(click.FloatRange):
    """A float in a range; unlike `click.FloatRange`, it rejects NaN."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return self.fail(f"{value} is not a number.", param, ctx) if math.isnan(number) else number


class NumberOrKeyword(click.ParamType):
    """A number, the constraint's keyword, or a name after its prefix."""

    def __init__(self, number_type: click.ParamType, constraint: Interval) -> None:
        self._number_type, self._constraint = number_type, constraint
        self.name = f"N|{constraint.keyword}"
        self.name += f"|{constraint.prefix}NAME" if constraint.prefix else ""

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in self._constraint:
            return value
        try:
            return self._number_type.convert(value, param, ctx)
        except click.BadParameter:
            self.fail(f"must be {self._constraint}, got {value!r}", param, ctx)


class CommaSeparatedList(click.ParamType):
    """Distinct values, separated by the commas that are outside parentheses."""

    name = "a,b,..."

    def __init__(self, item_type: click.ParamType) -> None:
        self._item_type = item_type

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        items: list[str] = []
        for part in value.split(","):
            if items and items[-1].count("(") > items[-1].count(")"):
                items[-1] += f",{part}"
            else:
                items.append(part)
        values = (self._item_type.convert(item.strip(), param, ctx) for item in items)
        return list(dict.fromkeys(values))


class MethodName(click.ParamType):
    """A registered method, a scikit-learn regressor's import path, or one of the `extra` names."""

    name = "name"

    def __init__(self, extra: tuple[str, ...] = ()) -> None:
        self._extra = extra

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from agecli.learning.fitting import load_method

        if value not in self._extra:
            try:
                load_method(value)
            except AgecliError as error:
                self.fail(str(error), param, ctx)
        return value


class RegisteredName(click.ParamType):
    """The name of a built-in or plug-in component."""

    name = "name"

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            self._registry.load(value)
        except AgecliError as error:
            self.fail(str(error), param, ctx)
        return value


def create_param_type(constraint: Constraint) -> click.ParamType:
    """Return the click type that accepts what `constraint` allows."""
    if isinstance(constraint, Choices):
        return click.Choice(constraint.values)
    high = None if math.isinf(constraint.high) else constraint.high
    param_type: click.ParamType = Number(constraint.low, high, min_open=constraint.excludes_low)
    if constraint.is_integer:
        param_type = click.IntRange(int(constraint.low), None if high is None else int(high))
    return NumberOrKeyword(param_type, constraint) if constraint.keyword else param_type


# The flags and the help text of each setting; `config.py` has its default and its range.
SETTING_OPTIONS = {
    "extractor": ("--features", "The feature extractor: bif, cnn, onnx or a plug-in."),
    "pool": ("--pool", "BIF's pooling function."),
    "reduce": ("--reduce", "The dimensionality reduction; pca with cnn."),
    "dims": ("--dims", "Dimensions to keep."),
    "root": ("--root/--no-root", "Take square roots of BIF first."),
    "k1": ("--k1", "MFA: neighbors of the same age."),
    "k2": ("--k2", "MFA: neighbors of other ages."),
    "gap": ("--gap", "MFA: other ages differ by more years than this."),
    "ridge": ("--ridge", "MFA: ridge on the intrinsic scatter."),
    "graph_rows": ("--graph-rows", "MFA: maximum row count of its graphs."),
    "normalize": ("--normalize", "center keeps relative scales, and is the default with cnn."),
    "method": (
        "--method",
        f"{', '.join(METHODS.built_ins)}, a plug-in, or (not for train) a scikit-learn regressor "
        "such as sklearn.svm:SVR.",
    ),
    "sparsity": ("--lambda", "The weight of the sparsity term."),
    "hidden": ("-R --hidden", "Hidden units."),
    "form": ("--form", "The form of f_r."),
    "optimizer": ("--optimizer", "sgd is the paper's."),
    "rate": ("--rate", "The learning rate."),
    "epochs": ("--epochs", "Training epochs."),
    "batch_size": ("--batch-size", "Rows in a mini-batch."),
    "noise": ("--noise", "Standard deviation of the input noise; auto tunes it."),
    "sigma": ("--sigma", "Standard deviation of targets whose label has none."),
    "answer": ("--answer", "The point estimate of a distribution."),
    "folds": (
        "--folds",
        "N folds, one for each subject, or those of a label column.  [10, or the data's split]",
    ),
    "random_folds": (
        "--random-folds/--no-random-folds",
        "The paper's folds, which split a subject's images across folds.",
    ),
}
_NAME_TYPES = {"extractor": RegisteredName(EXTRACTORS), "method": MethodName()}


def create_setting_option(name: str, as_list: bool = False) -> Decorator:
    """Return the option of the setting `name`; with `as_list`, it takes several values."""
    (flags, help_text), setting = SETTING_OPTIONS[name], SETTINGS[name]
    if setting.default is not None and setting.default is not False:
        help_text += f"  [{setting.default}]"
    if setting.constraint is BOOLEAN:
        return click.option(flags, name, default=None, is_flag=True, help=help_text)
    constraint = setting.constraint
    param_type = create_param_type(constraint) if constraint else _NAME_TYPES[name]
    param_type = CommaSeparatedList(param_type) if as_list else param_type
    return click.option(*flags.split(), name, type=param_type, multiple=as_list, help=help_text)


preset = click.option("--preset", type=click.Choice(list(PRESETS)), help="A named configuration.")
split = click.option(
    "--split", is_flag=False, flag_value="", metavar="[NAME]", help="Train on `train`, score NAME."
)
reduction_options = compose_decorators(
    *map(
        create_setting_option, ("reduce", "dims", "root", "k1", "k2", "gap", "ridge", "graph_rows")
    )
)


def config_options(*as_lists: str) -> Decorator:
    """Return the options of all settings; those named in `as_lists` take several values."""
    return compose_decorators(
        preset, *(create_setting_option(name, name in as_lists) for name in SETTING_OPTIONS), split
    )


def check_protocol(options: dict[str, Any]) -> None:
    """Raise a usage error if the protocol options contradict each other."""
    if options["split"] is not None and (options["folds"] or options["random_folds"]):
        raise click.UsageError("give either --split or folds, not both")
    if isinstance(options["folds"], str) and options["random_folds"]:
        raise click.UsageError(f"--random-folds needs a number of folds, got {options['folds']!r}")


def setting_to_arguments(name: str, value: Any) -> list[str]:
    """Return the arguments that set `name` to `value`; none if no shared option can."""
    if name == "seed":
        return ["--seed", str(value)]
    if name == "split":
        return (
            [f"--split={value}"] if value.startswith("-") else ["--split", *filter(None, [value])]
        )
    if name not in SETTING_OPTIONS or is_precomputed({name: value}):
        return []
    flags = SETTING_OPTIONS[name][0].split()[0].split("/")
    return [flags[0 if value else -1]] if isinstance(value, bool) else [flags[0], str(value)]


def config_to_arguments(config: PipelineConfig) -> list[str]:
    """Return the arguments that give `config` whatever a work directory has stored."""
    # `--preset default` keeps the stored settings of the features, so those are always named.
    settings = {"seed": config.seed, "extractor": config.extractor}
    if config.extractor == PipelineConfig.extractor:
        settings |= config.get_stage_settings("features")
    arguments = ["--preset", "default"]
    for name, value in (settings | config.get_non_default_settings()).items():
        arguments += setting_to_arguments(name, value)
    return arguments
