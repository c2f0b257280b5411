import json
import operator
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import PROGRAM, invoke_cli, read_dataset, run_cli_subprocess, wait_until

from agecli.runtime.parallel import ParallelExecutor

distributed = pytest.importorskip("distributed", reason="requires the `cluster` extra")
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask_cluster(tmp_path):
    """A scheduler and two workers on loopback, in another directory than the client."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
    scheduler_file = str(tmp_path / "scheduler.json")
    common = [*LOOPBACK, "--scheduler-file", scheduler_file]
    scheduler = subprocess.Popen([*DASK, "scheduler", *common, "--port", "0"], **options)
    worker_command = [*DASK, "worker", *common, "--nthreads", "1", "--no-nanny"]
    workers = [subprocess.Popen(worker_command, **options) for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=scheduler_file, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
            yield SimpleNamespace(
                client=client, address=address, scheduler=scheduler, workers=workers
            )
    finally:
        for process in (scheduler, *workers):
            process.kill()
            process.wait()


def start_align(dask_cluster):
    """Start `align` on the cluster, and return its process once both workers have tasks."""
    arguments = ["align", "--workdir", "remote", "--json", "--scheduler", dask_cluster.address]
    process = subprocess.Popen(
        [*PROGRAM, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    wait_until(lambda: process.poll() is not None or all(dask_cluster.client.processing().values()))
    assert process.poll() is None, process.stderr.read()
    return process


def test_results_equal_local_results_after_worker_is_killed(pipeline_copy, dask_cluster):
    process = start_align(dask_cluster)
    dask_cluster.workers[0].kill()
    assert json.loads(process.communicate(timeout=300)[0])["processed"] == 120

    remote = f"--workdir remote --scheduler {dask_cluster.address}"
    run_cli_subprocess(f"{remote} features bif")
    run_cli_subprocess(f"{remote} evaluate --folds 3")
    for file, name in (("faces", "images"), ("features", "features"), ("evaluation", "predicted")):
        expected = read_dataset(f"artifacts/{file}.h5", name)
        np.testing.assert_allclose(read_dataset(f"remote/{file}.h5", name), expected, atol=0.05)
    for command, key in (
        ("compare --methods sce-ldl,kpls", "methods"),
        ("sweep -R 5,9", "settings"),
    ):
        actual = run_cli_subprocess(f"{remote} {command} --folds 2 --json").json[key]
        expected = invoke_cli(f"{command} --folds 2 --json").json[key]
        for name, score in expected.items():
            assert actual[name]["mae"] == pytest.approx(score["mae"], abs=0.02)
    command = ("predict --json --model bundled", *sorted(Path("images").glob("*0.jpg")))
    actual = run_cli_subprocess(*command, "--scheduler", dask_cluster.address).lines
    assert actual == invoke_cli(*command).lines


def test_map_survives_loss_of_all_initial_workers(dask_cluster):
    results = ParallelExecutor(1, dask_cluster.address).map(operator.add, 100, range(40))
    assert next(results) == 100
    for worker in dask_cluster.workers:
        worker.kill()
    with subprocess.Popen(dask_cluster.workers[0].args, stderr=subprocess.DEVNULL) as new_worker:
        try:
            assert list(results) == list(range(101, 140))
        finally:
            new_worker.kill()


def test_lost_scheduler_gives_one_line_error(pipeline_copy, dask_cluster):
    process = start_align(dask_cluster)
    dask_cluster.client.close()
    dask_cluster.scheduler.kill()
    stderr = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Traceback" not in stderr, stderr
    assert "the connection to the Dask scheduler was lost" in stderr.splitlines()[-1]


def test_unreachable_scheduler_gives_one_line_error(pipeline_copy):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        output = run_cli_subprocess("predict images --scheduler", address, status=1, timeout=60)
    assert f"{address}: no Dask scheduler" in output.err
