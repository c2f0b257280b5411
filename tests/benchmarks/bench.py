"""Timing utilities of the benchmarks. `docs/speed.md` describes their method."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
ROOT = BENCHMARK_DIRECTORY.parents[1]
DATA = Path(os.environ.get("DATA", ROOT.parent / "shared/data")).resolve()
PEER_PYTHON = Path(os.environ.get("PEER_PYTHON", ROOT / ".venv-peers/bin/python")).absolute()
AGECLI = Path(sys.executable).with_name("agecli")
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class BenchmarkError(Exception):
    """A timed process failed."""


class TimedProcess:
    """Runs a process, and holds its output, wall time and peak memory."""

    def __init__(self, *arguments, **environment):
        start_time = time.perf_counter()
        with open("stderr.log", "w") as stderr:
            process = subprocess.Popen(
                list(map(str, arguments)),
                env=os.environ | environment,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
            self.out = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        self.seconds, self.gigabytes = time.perf_counter() - start_time, usage.ru_maxrss / 2**20
        if status:
            raise BenchmarkError(f"{arguments} failed:\n{Path('stderr.log').read_text()}")

    @property
    def json(self):
        return json.loads(self.out.splitlines()[-1])

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run_agecli(command, *arguments, **environment):
    return TimedProcess(AGECLI, *shlex.split(command), *arguments, **environment)


def run_peer(name, *arguments, **environment):
    script = BENCHMARK_DIRECTORY / "peers.py"
    return TimedProcess(PEER_PYTHON, script, name, *arguments, **environment)


def measure_min_seconds(function, repeat_count=5):
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def select_fastest(run_process, repeat_count=3):
    return min((run_process() for _ in range(repeat_count)), key=lambda process: process.seconds)


def print_row(title, value, reference_value, unit, note=""):
    """Print a Markdown row, with the ratio `reference_value / value`."""
    cells = (
        f"{value:.3g} {unit}",
        f"{reference_value:.3g} {unit}",
        f"{reference_value / value:.2f}x",
    )
    print(f"| {title} | {' | '.join(cells)} | {note} |", flush=True)


def require_data():
    if not DATA.is_dir():
        raise FileNotFoundError(f"requires the real faces in {DATA}")


def link_images(directory, paths):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for path in paths:
        if not (link := Path(directory, path.name)).exists():
            link.symlink_to(path)
    return directory
