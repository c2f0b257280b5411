"""The `sample` command."""

import click

from agecli.cli import context


@click.command("sample")
@click.argument("directory", default="images", type=click.Path(file_okay=False))
@click.option("-n", "--count", default=600, type=click.IntRange(1, 2_000_000), help="[600]")
@context.global_options
def command(directory: str, count: int) -> None:
    """Generate labeled synthetic portraits in an empty directory."""
    from pathlib import Path

    from agecli.stages.sample import generate_samples

    seed, jobs = context.get_global_option("seed") or 0, context.create_executor().jobs
    generate_samples(Path(directory), count, seed, jobs)
    text = f"{count:,} synthetic portraits -> {directory} (their ages are in labels.csv)"
    context.print_result({"count": count, "folder": directory}, text)
