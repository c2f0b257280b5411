import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
from helpers import PROGRAM, read_dataset, run_cli_subprocess

from agecli.store.work_directory import WorkDirectory

KILL_COUNT = int(os.environ.get("KILLS", 6))
MAX_ATTEMPTS = 8
STAGES = [
    ("align", "faces", "images"),
    ("features bif", "features", "features"),
    ("reduce", "reduced", "features"),
    ("normalize", "normalized", "features"),
    ("train", "model", "learner/weights"),
    ("evaluate --folds 3", "evaluation", "predicted"),
]


def kill_command(command, initial_directory, delay_seconds):
    """Kill `command` after `delay_seconds`; shorten the delay while the command finishes first."""
    for attempt in range(MAX_ATTEMPTS):
        shutil.rmtree("artifacts")
        shutil.copytree(initial_directory, "artifacts")
        process = subprocess.Popen(
            [*PROGRAM, *command.split()], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )
        time.sleep(delay_seconds * 0.6**attempt)
        process.kill()
        if (status := process.wait(timeout=60)) != 0:
            assert status == -9
            return
    raise AssertionError(f"`{command}` finished before each of {MAX_ATTEMPTS} kills")


def test_rerun_after_kill_equals_uninterrupted_run(pipeline_copy):
    """Each stage is killed while it replaces the artifact of an earlier set of images."""
    for path in Path("images").glob("*[0-4].jpg"):
        path.write_bytes(path.read_bytes() + b"changed")
    shutil.copytree("artifacts", "reference")
    durations = {}
    for command, artifact_type, _ in STAGES:
        shutil.copytree("reference", f"before-{artifact_type}")
        start_time = time.monotonic()
        run_cli_subprocess(command, "--workdir", "reference")
        durations[artifact_type] = time.monotonic() - start_time

    rng = random.Random(0)
    for index in range(KILL_COUNT):
        command, artifact_type, name = STAGES[index % len(STAGES)]
        initial_directory = f"before-{artifact_type}"
        kill_command(command, initial_directory, rng.uniform(0.3, 1) * durations[artifact_type])
        previous, expected, actual = (
            read_dataset(f"{directory}/{artifact_type}.h5", name)
            for directory in (initial_directory, "reference", "artifacts")
        )
        assert np.array_equal(actual, previous) or np.array_equal(actual, expected)
        run_cli_subprocess(command)
        assert np.array_equal(read_dataset(f"artifacts/{artifact_type}.h5", name), expected)
        actual_header, expected_header = (
            WorkDirectory(Path(directory)).read_header(artifact_type)
            for directory in ("artifacts", "reference")
        )
        assert actual_header.fingerprint == expected_header.fingerprint
