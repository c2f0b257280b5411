"""The command line. Commands import their implementation when they run, so `--help` is fast."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Sequence

import click

from agecli import __version__
from agecli.cli import (
    align,
    compare,
    evaluate,
    features,
    info,
    normalize,
    predict,
    reduce,
    run,
    sample,
    sweep,
    train,
)
from agecli.cli.context import global_options
from agecli.cli.help_sections import enable_help_sections
from agecli.cli.log_handler import configure_logging
from agecli.errors import AgecliError

logger = logging.getLogger(__name__)

INTERRUPTED_STATUS = 130
# Imports allocate about a million long-lived objects, which the default threshold would rescan.
GC_THRESHOLD = 100_000


class _PipelineOrderGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_PipelineOrderGroup,
    commands=[
        align.command,
        features.command,
        reduce.command,
        normalize.command,
        train.command,
        evaluate.command,
        predict.command,
        run.command,
        compare.command,
        sweep.command,
        info.command,
        sample.command,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@global_options
@click.version_option(__version__, prog_name="agecli")
def cli() -> None:
    """Estimate age from face images.

    \b
    With images only:      agecli predict photo.jpg
    With labeled images:   agecli run DIRECTORY
    """


enable_help_sections(cli)


def run_command_line(arguments: Sequence[str] | None = None) -> int:
    """Run a command, log any failure in one line, and return the exit status.

    Parameters
    ----------
    arguments : sequence of str, optional
        The arguments after the program's name; `sys.argv[1:]` by default.
    """
    configure_logging()
    try:
        return cli.main(arguments, prog_name="agecli", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        logger.error("Error: interrupted; run the command again to resume")
        return INTERRUPTED_STATUS
    except AgecliError as error:
        message = str(error)
    except MemoryError:
        message = "out of memory; try fewer --jobs"
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    logger.error("Error: %s", message)
    return 1


def main() -> None:
    """Run the command in `sys.argv`, and exit the process with its status."""
    gc.set_threshold(GC_THRESHOLD)
    # The decoders warn about invalid metadata, which the commands handle or report themselves.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    # By default, idle OpenBLAS threads spin for 2^28 cycles on CPUs that agecli's threads need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if status := run_command_line():
        try:
            sys.stdout.flush()
        finally:
            os._exit(status)  # `sys.exit` would wait for worker threads to finish their batches
    gc.freeze()  # the collections at shutdown then skip the imported modules
    sys.exit()
