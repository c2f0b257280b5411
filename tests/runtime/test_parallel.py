import os
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agecli.runtime.parallel import BUFFERED_BATCHES_PER_THREAD, ParallelExecutor


def test_map_keeps_order_and_bounds_its_buffer():
    def record_start(started, index):
        started.append(index)
        time.sleep(0.002 * (index % 3))
        return index

    started = []
    for expected, actual in enumerate(ParallelExecutor(3).map(record_start, started, range(60))):
        assert actual == expected
        assert len(started) <= expected + 2 + 3 * BUFFERED_BATCHES_PER_THREAD
    assert len(started) == 60


@given(st.integers(0, 500), st.integers(1, 9), st.integers(1, 50))
def test_batches_partition_items(item_count, jobs, max_size):
    batches = ParallelExecutor(jobs).split_batches(range(item_count), max_size)
    assert [item for batch in batches for item in batch] == list(range(item_count))
    assert all(0 < len(batch) <= max_size for batch in batches)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires CPU affinity")
def test_cpu_count_follows_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from agecli.runtime.parallel import get_cpu_count; print(get_cpu_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120) == "1\n"
