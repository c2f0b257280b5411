"""The `predict` command."""

import io
import logging
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from agecli.cli import context, options
from agecli.cli.help_sections import option_group
from agecli.cli.input_options import aligned_option, detector_option
from agecli.errors import AgecliError
from agecli.limits import MAX_AGE

if TYPE_CHECKING:
    from agecli.inference.prediction import PredictionRow
    from agecli.inference.predictor import AgePredictor
    from agecli.reporting.prediction_formats import RowFormat
    from agecli.stages.predict_inputs import PredictInputs

logger = logging.getLogger(__name__)

ERASE_LINE = "\r\x1b[K"
DEFAULT_COVERAGE = 0.9
OUTPUT_FORMATS = {".jsonl": "json", ".ndjson": "json", ".csv": "csv"}


class Coverage(click.ParamType):
    """A fraction from 5% to below 100%; 0.9, 90 and 90% are equal."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from agecli.datasets.parsing import parse_number

        number = parse_number(value.removesuffix("%")) or 0
        fraction = number / 100 if value.endswith("%") or number > 1 else number
        if not 0.05 <= fraction < 1:
            self.fail(f"must be from 5% to below 100%, got {value!r}", param, ctx)
        return fraction


class FalseAcceptRate(click.ParamType):
    """A fraction up to 50%. A bare 0.5 could mean 0.5% or 50%, so above 0.1 it needs the sign."""

    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from agecli.datasets.parsing import parse_number

        number, is_percent = parse_number(value.removesuffix("%")) or 0, value.endswith("%")
        if not (0 < number <= 50 if is_percent else 0 < number < 0.1):
            self.fail(
                f"must be a percentage up to 50%, such as 2%, or below 0.1, got {value!r}",
                param,
                ctx,
            )
        return number / 100 if is_percent else number


def _get_single_value(ctx: click.Context, param: click.Parameter, values: tuple[Any, ...]) -> Any:
    if len(set(values)) > 1:
        listed = " and ".join(map(str, dict.fromkeys(values)))
        raise click.BadParameter(f"takes one value in a run, got {listed}", ctx, param)
    return values[0] if values else None


def _create_single_option(name: str, **details: Any) -> Any:
    """Return an option that rejects a second value, where click would drop the first."""
    return click.option(name, multiple=True, callback=_get_single_value, **details)


@click.command("predict")
@click.argument("sources", nargs=-1, metavar="[IMAGE|VIDEO|DIRECTORY|-]...")
@option_group(
    "Inputs and faces",
    _create_single_option(
        "--files-from", metavar="FILE", help="A list of paths, one on each line; - reads stdin."
    ),
    click.option(
        "--faces", type=click.Choice(["all", "largest"]), help="Which faces of an image.  [all]"
    ),
    _create_single_option(
        "--boxes", metavar="TABLE", help="Your own faces: path, x, y, width, height."
    ),
    click.option("--sheet", metavar="NAME", help="The sheet, if --boxes is a workbook."),
    detector_option,
    aligned_option,
)
@option_group(
    "Estimates",
    _create_single_option(
        "--model", metavar="FILE|bundled", help="[the work directory's, else bundled]"
    ),
    click.option("--coverage", type=Coverage(), help="Of the interval.  [90%]"),
    click.option("--distribution", is_flag=True, help="Add the probability of every age."),
)
@option_group(
    "Age gate (an estimate is no proof of age)",
    _create_single_option(
        "--over",
        type=options.Number(0, MAX_AGE),
        metavar="AGE",
        help="Add the probability of at least this age.",
    ),
    _create_single_option(
        "--max-false-accept",
        type=FalseAcceptRate(),
        help="Add a decision that accepts at most this fraction of the five years below --over.",
    ),
)
@option_group(
    "Video",
    click.option(
        "--every",
        type=options.Number(0),
        default=0.5,
        metavar="SECONDS",
        help="The interval between sampled frames; 0 takes every frame.  [0.5]",
    ),
    click.option("--per-frame", is_flag=True, help="A row for each frame, not for each person."),
)
@option_group(
    "Output",
    click.option("--csv", is_flag=True, help="Print CSV."),
    _create_single_option("--output", metavar="FILE", help="Write rows to a .jsonl or .csv file."),
    click.option("--resume", is_flag=True, help="Continue --output after an interruption."),
    click.option(
        "--annotate",
        type=click.Path(file_okay=False),
        help="Write annotated images and videos into this directory.",
    ),
)
@context.global_options
def command(**params: Any) -> None:
    """Estimate the age of every face in images and videos."""
    format_name = _get_format_name(params)
    _check_usage(params)
    params["coverage"] = params["coverage"] or DEFAULT_COVERAGE
    if "numpy" not in sys.modules:  # idle BLAS threads would spin while the imports run
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    from dataclasses import asdict
    from pathlib import Path

    import cv2

    from agecli.runtime.messages import format_count
    from agecli.stages.predict import PredictOptions, predict_inputs

    cv2.setNumThreads(1)  # images run in parallel instead
    predictor = _create_predictor(params)
    row_options = PredictOptions(
        *(
            params[name]
            for name in ("over", "max_false_accept", "distribution", "every", "per_frame")
        )
    )
    inputs, executor = _collect_inputs(params), context.create_executor()
    row_format = _create_row_format(format_name, params, predictor)
    annotation_path = Path(params["annotate"]) if params["annotate"] else None
    arguments = inputs, predictor, row_options, annotation_path, executor
    if params["output"]:
        from agecli.stages.annotation_directory import hash_source
        from agecli.stages.prediction_file import PredictionFile

        settings = asdict(row_options) | {
            "model checksum": predictor.header.metadata["checksum"],
            "detector": getattr(predictor.locator.detector_spec, "name", None),
            "coverage": params["coverage"],
            "faces": params["faces"] or "all",
            "sheet": params["sheet"],
            "boxes checksum": params["boxes"] and hash_source(params["boxes"]),
        }
        file = PredictionFile(Path(params["output"]), row_format, settings)
        with file.lock():
            if completed_paths := file.prepare(inputs.paths, params["resume"]):
                logger.info(f"Resuming after {format_count(len(completed_paths), 'file')}")
            row_count = file.append(predict_inputs(*arguments, completed_paths))
        logger.info(f"{format_count(row_count, 'row')} -> {file.path}")
    else:
        _print_rows(predict_inputs(*arguments), row_format, is_exact=format_name == "csv")
    if missing := inputs.missing_paths:
        others = f" (and {format_count(len(missing) - 1, 'other path')})" if missing[1:] else ""
        raise AgecliError(f"{missing[0]}: no such file or directory{others}")


def _get_format_name(params: dict[str, Any]) -> str:
    requested = ["csv"] * params["csv"] + ["json"] * bool(context.get_global_option("json"))
    if len(requested) > 1:
        raise click.UsageError("give either --csv or --json")
    if (output := params["output"]) is None:
        return requested[0] if requested else "table"
    implied = [name for suffix, name in OUTPUT_FORMATS.items() if output.lower().endswith(suffix)]
    if len({*requested, *implied}) != 1:
        raise click.UsageError(
            f"--output must end in .jsonl or .csv, and agree with --json or --csv, got {output!r}"
        )
    return (requested or implied)[0]


def _check_usage(params: dict[str, Any]) -> None:
    if not (params["sources"] or params["files_from"] or params["boxes"]):
        raise click.UsageError("give an image, a video, a directory, --files-from or --boxes")
    for first, second in (("aligned", "detector"), ("aligned", "boxes"), ("boxes", "faces")):
        if params[first] and params[second]:
            raise click.UsageError(f"give either --{first} or --{second}")
    if params["max_false_accept"] and params["over"] is None:
        raise click.UsageError("--max-false-accept requires --over")
    if params["sheet"] and not params["boxes"]:
        raise click.UsageError("--sheet requires --boxes")
    if params["resume"] and not params["output"]:
        raise click.UsageError("--resume requires --output")
    if "-" in params["sources"] and (params["files_from"] == "-" or params["resume"]):
        raise click.UsageError("an image from standard input excludes --files-from - and --resume")


def _create_predictor(params: dict[str, Any]) -> AgePredictor:
    from agecli.inference.predictor import AgePredictor
    from agecli.stages.predict import select_default_model

    model, detector = params["model"], None
    if model is None:
        model, detector = select_default_model(context.get_work_directory())
    predictor = AgePredictor(
        model,
        params["coverage"],
        detector=params["detector"] or detector,
        faces=params["faces"] or "all",
        aligned=params["aligned"],
    )
    min_age, max_age = predictor.age_model.age_range
    faces = "synthetic faces" if predictor.age_model.is_synthetic else "faces"
    logger.info(f"Model: {model} (trained on {faces} aged {min_age:g} to {max_age:g})")
    if params["over"] is not None:
        predictor.age_model.check_threshold(params["over"], "--over")
        predictor.check_threshold(params["over"], params["max_false_accept"])
    return predictor


def _collect_inputs(params: dict[str, Any]) -> PredictInputs:
    from agecli.limits import MAX_IMAGE_BYTES
    from agecli.stages.predict_inputs import collect_inputs

    sources, content = list(params["sources"]), None
    if "-" in sources:
        content = sys.stdin.buffer.read(MAX_IMAGE_BYTES + 1)
    if (list_name := params["files_from"]) is not None:
        from agecli.datasets.path_list import read_path_list

        with click.open_file(list_name, "rb") as file:
            sources += read_path_list(file, list_name)
    return collect_inputs(sources, content, params["boxes"], params["sheet"])


def _create_row_format(name: str, params: dict[str, Any], predictor: AgePredictor) -> RowFormat:
    from agecli.reporting.prediction_formats import CsvFormat, JsonFormat, TableFormat

    if name == "csv":
        age_bins = predictor.age_model.estimator.age_bins.astype(int).tolist()
        is_terminal = not params["output"] and sys.stdout.isatty()
        return CsvFormat(age_bins if params["distribution"] else (), is_terminal)
    if name == "json":
        return JsonFormat()
    return TableFormat(params["coverage"], params["over"], bool(params["max_false_accept"]))


def _print_rows(
    batches: Iterable[list[PredictionRow]], row_format: RowFormat, is_exact: bool
) -> None:
    """Write to standard output directly: `click.echo` strips escape sequences from a pipe."""
    if is_exact and isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", newline="")
    header = row_format.format_header()
    shares_terminal = sys.stdout.isatty() and sys.stderr.isatty()
    for rows in filter(None, batches):
        if shares_terminal:
            click.echo(ERASE_LINE, nl=False, err=True)  # the progress bar
        sys.stdout.write(header + "".join(map(row_format.format_row, rows)))
        sys.stdout.flush()
        header = ""
