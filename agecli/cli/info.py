"""The `info` command."""

from typing import Any

import click

from agecli.cli import context


@click.command("info")
@click.argument("path", required=False)
@click.option("--faults", "list_errors", is_flag=True, help="List skipped images and label errors.")
@context.global_options
def command(path: str | None, list_errors: bool) -> None:
    """Describe an artifact or a work directory, and what is out of date."""
    from pathlib import Path

    from agecli import bundled
    from agecli.runtime.messages import escape_control_characters
    from agecli.stages.info import describe_directory, describe_file

    target = bundled.MODEL if path == "bundled" else Path(path or context.get_work_directory().root)
    if target.is_dir() or not path:
        result = describe_directory(target, list_errors)
        lines = [line for file in result["files"].values() for line in _format_lines(file, False)]
    else:
        result = describe_file(target, list_errors)
        lines = _format_lines(result, True)
    context.print_result(result, "\n".join(map(escape_control_characters, lines)))


def _format_lines(description: dict[str, Any], is_detailed: bool) -> list[str]:
    if "error" in description:
        return [description["error"]]
    lines = [f"{description['path']}: {description['summary']}"]
    if description.get("out_of_date"):
        lines.append(f"  out of date: {description['out_of_date']}")
    if is_detailed:
        settings = ", ".join(f"{name}={value}" for name, value in description["recipe"].items())
        lines.append(
            f"  {description['kind']} file, format version {description['format_version']}"
        )
        lines.append(f"  recipe: {settings}")
        lines += [f"  /{name} {tuple(shape)}" for name, shape in description["datasets"].items()]
    return lines + [f"  {error}" for error in description.get("faults", [])]
