"""The examples and links of the README and of every page in `docs/`."""

import os
import re
import shlex
import subprocess
import sys

import click
import pytest
import skimage.data
from helpers import REPOSITORY_ROOT, read_code_blocks
from PIL import Image

from agecli.cli import cli

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]


def read_python_examples(page):
    blocks = read_code_blocks(page)
    return [block.source for block in blocks if block.language == "python" and block.is_runnable]


def read_commands(page):
    """Return the arguments of every `agecli` command in the page's code blocks."""
    text = "\n".join(block.source for block in read_code_blocks(page) if block.is_runnable)
    commands = []
    for line in re.findall(r"(?m)(?:^|\| |&& )(?:\$ )?agecli (.*)", text.replace("\\\n", " ")):
        lexer = shlex.shlex(line, posix=True, punctuation_chars="|&<>")
        lexer.whitespace_split, arguments = True, []
        for token in lexer:
            if token[:1] in "|&<>" and token:
                break
            arguments.append(token)
        commands.append(arguments)
    return commands


def parse_arguments(command, arguments, parent=None):
    """Validate `arguments` as the program does, without running the command."""
    if not isinstance(command, click.Group):
        return command.make_context(command.name, list(arguments), parent)
    context = click.Context(command, parent)
    remaining = command.make_parser(context).parse_args(list(arguments))[1]
    _, subcommand, remaining = command.resolve_command(context, remaining)
    return parse_arguments(subcommand, remaining, context)


@pytest.mark.parametrize("page", [*filter(read_python_examples, PAGES)], ids=lambda page: page.name)
def test_python_examples_run(pipeline_copy, page):
    Image.fromarray(skimage.data.astronaut()).save("photo.jpg")
    script = pipeline_copy / "example.py"
    script.write_text("\n".join(read_python_examples(page)))
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", [*filter(read_commands, PAGES)], ids=lambda page: page.name)
def test_commands_have_valid_options(empty_directory, monkeypatch, page):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)  # example paths
    for arguments in read_commands(page):
        if {"--help", "--version"}.isdisjoint(arguments):
            try:
                parse_arguments(cli, arguments)
            except click.UsageError as error:
                has_placeholder = any(re.fullmatch("[A-Z]+", word) for word in arguments)
                if isinstance(error, click.NoSuchOption) or not has_placeholder:
                    pytest.fail(f"agecli {shlex.join(arguments)}: {error.format_message()}")


def test_invalid_command_is_detected():
    with pytest.raises(click.NoSuchOption):
        parse_arguments(cli, ["--jobs", "2", "features", "bif", "--no-such-option"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert os.path.exists(target), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            anchors = [re.sub(r"[^\w\- ]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{path}#{anchor}"
