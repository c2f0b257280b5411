"""Titled sections of options in `--help`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click

from agecli.config import SETTINGS

type Decorator = Callable[[Any], Any]

DEFAULT_SECTION = "Options"
GLOBAL_SECTION = "Global options"
_STAGE_SECTIONS = {
    "features": "Features and preprocessing",
    "reduced": "Features and preprocessing",
    "normalized": "Features and preprocessing",
    "model": "Method",
    "protocol": "Evaluation protocol",
}
_section_titles: dict[click.Parameter, str] = {}


def option_group(title: str, *decorators: Decorator) -> Decorator:
    """Return a decorator that applies option `decorators` and lists their options under `title`.

    An option outside every group is listed under the section of its setting's stage, or else
    under "Options". With nested groups, the innermost title applies.
    """

    def apply(function: Any) -> Any:
        earlier_count = len(getattr(function, "__click_params__", []))
        for decorator in reversed(decorators):
            function = decorator(function)
        for parameter in function.__click_params__[earlier_count:]:
            _section_titles.setdefault(parameter, title)
        return function

    return apply


def enable_help_sections(command: click.Command) -> None:
    """Make `command` and its subcommands print their options in sections."""
    command.format_options = partial(_format_sections, command)  # type: ignore[method-assign]
    for subcommand in getattr(command, "commands", {}).values():
        enable_help_sections(subcommand)


def _get_section_title(parameter: click.Parameter) -> str:
    if parameter in _section_titles:
        return _section_titles[parameter]
    if "--help" in parameter.opts:
        return GLOBAL_SECTION
    setting = SETTINGS.get(parameter.name or "")
    if setting is None:
        return DEFAULT_SECTION
    return _STAGE_SECTIONS.get(setting.stage, DEFAULT_SECTION)


def _format_sections(
    command: click.Command, context: click.Context, formatter: click.HelpFormatter
) -> None:
    if isinstance(command, click.Group):
        command.format_commands(context, formatter)
    sections: dict[str, list[tuple[str, str]]] = {DEFAULT_SECTION: []}
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            sections.setdefault(_get_section_title(parameter), []).append(record)
    for title in sorted(sections, key=lambda title: title == GLOBAL_SECTION):
        if sections[title]:
            with formatter.section(title):
                formatter.write_dl(sections[title])
