"""The `align` command."""

from typing import Any

import click

from agecli.cli import context
from agecli.cli.input_options import image_options, pop_align_inputs


@click.command("align")
@image_options
@context.global_options
def command(**params: Any) -> None:
    """Detect and align the primary face of each image.

    SOURCE is an image or a directory: `images/` by default. Ages come from file names or a table.
    """
    from agecli.runtime.messages import format_count
    from agecli.stages.align import align_images
    from agecli.stages.align_inputs import resolve_sources
    from agecli.stages.contact_sheet import CONTACT_SHEET_NAME

    inputs, work_directory = pop_align_inputs(params), context.lock_work_directory()
    inputs = resolve_sources(work_directory, inputs, params["detector"])
    counts = align_images(work_directory, inputs, params["detector"], context.create_executor())
    summary = f"{format_count(counts['found'], 'face')} found, {counts['skipped']:,} skipped"
    sheet_path = work_directory.root / CONTACT_SHEET_NAME
    context.print_result(
        counts, f"{summary} -> {work_directory.get_path('faces')} (see {sheet_path})"
    )
