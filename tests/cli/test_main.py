import re
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import click
import pytest
from helpers import PROGRAM, invoke_cli, wait_until

from agecli.cli import cli


def iter_commands(command=cli, names=()):
    yield " ".join(names), command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*names, name))


@pytest.mark.parametrize(("name", "command"), list(iter_commands()), ids=dict(iter_commands()))
def test_help_lists_every_option_once(name, command):
    text = invoke_cli(f"{name} --help").out
    options = [p for p in command.params if isinstance(p, click.Option) and not p.hidden]
    for option in options:
        flag = re.escape(option.opts[-1])
        assert len(re.findall(rf"(?m)^  (-\w, )?{flag}(?![\w-])", text)) == 1, flag
    assert re.findall(r"(?m)^(\w[\w ]*):$", text)[-1] == "Global options"


def test_help_groups_settings_by_stage():
    sections = invoke_cli("train --help").out.split("\n\n")
    (method_section,) = (section for section in sections if section.startswith("Method:"))
    assert "--lambda" in method_section and "--dims" not in method_section


def test_help_does_not_import_numpy():
    arguments = [sys.executable, "-X", "importtime", "-m", "agecli", "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert "predict" in process.stdout and "numpy" not in process.stderr


def test_interrupt_prints_one_line_and_leaks_no_semaphore(empty_directory):
    command = [*PROGRAM, "sample", "-n", "100000"]
    # A background job inherits SIGINT as ignored.
    reset_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=reset_sigint
    ) as process:
        try:
            wait_until(lambda: len(list(Path("images").glob("*.jpg"))) > 20)
            process.send_signal(signal.SIGINT)
            # The pipe stays open until multiprocessing's resource tracker, if any, has exited.
            stderr = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert stderr.splitlines()[-1].startswith("Error: interrupted") and "semaphore" not in stderr
