import contextlib
import io
import json
import re
import shlex
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from agecli.cli import run_command_line
from agecli.faces.synthetic import generate_face

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SHARED = REPOSITORY_ROOT.parent / "shared"
PROGRAM = [sys.executable, "-m", "agecli"]


@dataclass
class CommandOutput:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def invoke_cli(command, *arguments, cwd=".", status=0):
    """Run a command in this process, with the program's own error handling."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        actual_status = run_command_line([*shlex.split(command), *map(str, arguments)])
    assert actual_status == status, stderr.getvalue()
    return CommandOutput(stdout.getvalue(), stderr.getvalue())


def run_cli_subprocess(command, *arguments, status=0, timeout=300, **options):
    """Run a command in a new process; `options` go to `subprocess.run`."""
    process = subprocess.run(
        [*PROGRAM, *shlex.split(command), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )
    assert process.returncode == status and "Traceback" not in process.stderr, process.stderr
    return CommandOutput(process.stdout, process.stderr)


def wait_until(condition, timeout=120):
    """Poll `condition` until it is true; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def read_dataset(path, name):
    with h5py.File(path) as file:
        dataset = file[name]
        string_type = h5py.check_string_dtype(dataset.dtype)
        is_text = string_type and string_type.encoding == "utf-8"
        return dataset.asstr()[()].tolist() if is_text else dataset[()]


def read_artifact_files():
    """Return the content of every visible file in `artifacts/`, by name."""
    return {path.name: path.read_bytes() for path in Path("artifacts").glob("[!.]*.*")}


@dataclass
class CodeBlock:
    language: str
    source: str
    is_runnable: bool


def read_code_blocks(page):
    """Return the fenced and the indented code blocks of a Markdown file."""
    pattern = r"(?m)^(<!-- not run -->\n+)?(?:```(\w*)\n((?s:.*?))^```|((?:    .*\n)+))"
    return [
        CodeBlock(language, fenced or textwrap.dedent(indented), not marker)
        for marker, language, fenced, indented in re.findall(pattern, page.read_text())
    ]


def read_config(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["recipe"])


def make_portrait(index=0):
    return Image.fromarray(generate_face(7, index)[0])


def make_age_features(count=300, columns=12, seed=0):
    """Return features `(count, columns)`, of which two depend on age, and the ages."""
    rng = np.random.default_rng(seed)
    ages = rng.integers(5, 70, count).astype(float)
    features = rng.normal(size=(count, columns))
    features[:, 0] = (ages - 37) / 19 + 0.15 * features[:, 0]
    features[:, 1] = np.sin(ages / 15) + 0.3 * features[:, 1]
    return features.astype(np.float32), ages


def import_rows(features, ages, **columns):
    np.save("x.npy", features)
    rows = zip(ages, *columns.values(), strict=True)
    lines = [["age", *columns], *rows]
    Path("y.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return invoke_cli("features import x.npy --labels y.csv")
