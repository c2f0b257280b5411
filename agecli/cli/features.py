"""The `features` commands."""

import shlex
from typing import Any

import click

from agecli.cli import context, import_features, options
from agecli.cli.help_sections import enable_help_sections, option_group
from agecli.cli.settings import get_config
from agecli.registry import EXTRACTORS


class _ExtractorGroup(click.Group):
    """Adds a subcommand for each plug-in extractor."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*self.commands, *EXTRACTORS.list_names()]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in EXTRACTORS.list_names():
            return self.commands.get(cmd_name)

        @click.command(cmd_name, help="Features from a plug-in extractor.")
        @context.global_options
        def plugin_command() -> None:
            _run_extractor({"extractor": cmd_name})

        enable_help_sections(plugin_command)
        return plugin_command


@click.group("features", cls=_ExtractorGroup)
@context.global_options
def command() -> None:
    """Extract a feature vector from each face, or import features."""


def _run_extractor(settings: dict[str, Any], **stage_arguments: Any) -> None:
    from agecli.stages.features import extract_features

    work_directory = context.lock_work_directory()
    config = get_config(work_directory, settings, "features")
    shape = extract_features(work_directory, config, context.create_executor(), **stage_arguments)
    context.print_matrix_shape(work_directory, "features", shape)


@command.command("bif")
@options.create_setting_option("pool")
@options.preset
@context.global_options
def extract_bif(**params: Any) -> None:
    """The paper's 7,152 biologically inspired features."""
    _run_extractor(params | {"extractor": "bif"})


@command.command("cnn")
@context.global_options
def extract_cnn() -> None:
    """Features from the bundled age network."""
    _run_extractor({"extractor": "cnn"})


class _ChannelValues(click.ParamType):
    """One finite number, or one for each channel, separated by commas."""

    name = "x|x,y,z"

    def __init__(self, is_positive: bool) -> None:
        self._number = options.Number(0, 255, min_open=is_positive)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [self._number.convert(item.strip(), param, ctx) for item in value.split(",")]


@command.command("onnx")
@click.argument("file")
@click.option(
    "--output", "output_name", metavar="TENSOR", help="The tensor to take.  [the only output]"
)
@option_group(
    "Network input, (pixel - mean) / std",
    click.option(
        "--input-size",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Height and width, unless the network fixes them.",
    ),
    click.option("--mean", type=_ChannelValues(False), help="ImageNet: 0.485,0.456,0.406."),
    click.option("--std", type=_ChannelValues(True), help="ImageNet: 0.229,0.224,0.225."),
    click.option(
        "--pixel-range", type=click.Choice([1, 255]), default=1, help="The value of white.  [1]"
    ),
    click.option("--bgr", is_flag=True, help="The channel order is BGR, not RGB."),
)
@context.global_options
def extract_onnx(file: str, **params: Any) -> None:
    """Features from your own image network, which its models then carry."""
    if params["mean"] is None or params["std"] is None:
        raise click.UsageError(
            "--mean and --std are required, since an ONNX file does not state its normalization. "
            "For ImageNet networks pass --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; "
            "for pixels in [0, 1] pass --mean 0 --std 1"
        )
    from pathlib import Path

    from agecli.features.onnx import create_onnx_arrays

    arguments = ["features", "onnx", file]
    for name in ("mean", "std"):
        arguments += [f"--{name}", ",".join(map(str, params[name]))]
    arguments += ["--pixel-range", str(params["pixel_range"]), *["--bgr"] * params["bgr"]]
    for flag, name in (("--input-size", "input_size"), ("--output", "output_name")):
        arguments += [flag, str(params[name])] if params[name] else []
    _run_extractor(
        {"extractor": "onnx"},
        extractor_arrays=create_onnx_arrays(Path(file), **params),
        command=shlex.join(arguments),
    )


command.add_command(import_features.command)
