"""Options that name images, label tables and detectors."""

import os
from typing import TYPE_CHECKING, Any

import click

from agecli.cli.help_sections import option_group
from agecli.config import DETECTORS

if TYPE_CHECKING:
    from agecli.stages.align_inputs import AlignInputs

COLUMN_ROLES = {
    "path": "File names: a header, or a column number if the table has no header.",
    "age": "Ages.",
    "std": "Standard deviations of the ages, or `none`.",
    "subject": "Subject IDs, or `none`.",
    "split": "Split names, or `none`.",
}


class _SetOption(click.Option):
    """`--set SPLIT DIR [TABLE]`. click has no option with a variable number of values."""

    def add_to_parser(self, parser: Any, ctx: click.Context) -> None:
        super().add_to_parser(parser, ctx)
        parser_option = parser._long_opt["--set"]
        store_value = parser_option.process

        def consume_values(split: str, state: Any) -> None:
            arguments = state.rargs
            if not arguments or arguments[0].startswith("--"):
                raise click.UsageError(f"--set needs SPLIT and DIR; got only {split!r}", ctx)
            values = [split, arguments.pop(0)]
            if arguments and not arguments[0].startswith("-") and not os.path.isdir(arguments[0]):
                values.append(arguments.pop(0))
            store_value(values, state)

        parser_option.process = consume_values


detector_option = click.option(
    "--detector", type=click.Choice(DETECTORS), help="[yunet if it is available, else cascade]"
)

aligned_option = click.option(
    "--aligned", is_flag=True, help="The images are aligned crops already."
)

column_options = option_group(
    "Label table",
    click.option("--sheet", metavar="NAME", help="The sheet of an .xlsx workbook."),
    *(
        click.option(f"--{role}-column", metavar="NAME", help=description)
        for role, description in COLUMN_ROLES.items()
    ),
)

image_options = option_group(
    "Images and labels",
    click.argument("sources", nargs=-1, metavar="[SOURCE]..."),
    click.option(
        "--labels", metavar="TABLE", help="Ages: a table, or `folders` (a directory for each age)."
    ),
    click.option(
        "--set",
        "sets",
        cls=_SetOption,
        type=click.UNPROCESSED,
        multiple=True,
        metavar="SPLIT DIR [TABLE]",
        help="A split's images, and its table unless the names have the ages. Repeatable.",
    ),
    click.option("--pattern", metavar="REGEX", help=r"Ages in names, as in '_(?P<age>\d+)\.jpg'."),
    detector_option,
    click.option("--landmarks", metavar="PATH", help="Your own landmarks: a table, or .pts files."),
    aligned_option,
    column_options,
)


def pop_column_overrides(params: dict[str, Any]) -> dict[str, str]:
    """Remove the `--ROLE-column` options from `params`, and return the given ones by role."""
    return {role: name for role in COLUMN_ROLES if (name := params.pop(f"{role}_column"))}


def pop_align_inputs(params: dict[str, Any]) -> AlignInputs:
    """Remove `image_options`, except the detector, from `params`, and return them."""
    from agecli.stages.align_inputs import AlignInputs

    if sum(bool(params[name]) for name in ("detector", "landmarks", "aligned")) > 1:
        raise click.UsageError("give only one of --detector, --landmarks and --aligned")
    sources, sets = list(params.pop("sources")), [list(values) for values in params.pop("sets")]
    if params["labels"] and not sources and sets and all(len(values) == 3 for values in sets):
        raise click.UsageError("each --set names its own table; omit --labels")
    names = ("labels", "pattern", "landmarks", "aligned", "sheet")
    options = {name: params.pop(name) for name in names}
    return AlignInputs(sources, sets, columns=pop_column_overrides(params), **options)
