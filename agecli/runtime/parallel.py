"""The ordered parallel map, on local threads or on a Dask cluster."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

BUFFERED_BATCHES_PER_THREAD = 4


def get_cpu_count() -> int:
    """Return the number of usable CPUs, within the affinity mask and a container's CPU quota."""
    import cv2  # `os.process_cpu_count` ignores the cgroup quota

    return cv2.getNumberOfCPUs()


@dataclass(frozen=True)
class ParallelExecutor:
    """Runs a function over batches.

    Local work runs in threads: the kernels release the GIL, and no process outlives a kill.

    Attributes
    ----------
    jobs : int
        The number of local CPUs to use.
    scheduler : str or None
        The address of a Dask scheduler, whose workers then run `map`.
    """

    jobs: int
    scheduler: str | None = None

    def map[Shared, Batch, Result](
        self,
        function: Callable[[Shared, Batch], Result],
        shared: Shared,
        batches: Sequence[Batch],
        max_concurrency: int | None = None,
    ) -> Iterator[Result]:
        """Yield `function(shared, batch)` for each batch, in order, buffering few results.

        Parameters
        ----------
        function : callable
            On a cluster, it and its arguments must be picklable.
        shared : object
            The first argument of every call, which a cluster receives once.
        batches : sequence
        max_concurrency : int, optional
            The maximum number of local threads; BLAS uses the remaining CPUs.
        """
        if not batches:
            return
        if self.scheduler:
            from agecli.runtime.cluster import map_on_cluster

            yield from map_on_cluster(
                self.scheduler, function, shared, batches, BUFFERED_BATCHES_PER_THREAD
            )
            return
        thread_count = min(self.jobs, len(batches), max_concurrency or self.jobs)
        buffer_size = BUFFERED_BATCHES_PER_THREAD * thread_count
        pool = ThreadPoolExecutor(thread_count)
        try:
            with threadpool_limits(self.jobs // thread_count):
                yield from pool.map(partial(function, shared), batches, buffersize=buffer_size)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def limit_blas_threads(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which BLAS uses `jobs` threads, for large matrix products."""
        return threadpool_limits(self.jobs)

    def split_batches[T](self, items: Sequence[T], max_size: int) -> list[Sequence[T]]:
        """Split `items` into batches of at most `max_size`, with several for each thread."""
        size = max(min(max_size, len(items) // (BUFFERED_BATCHES_PER_THREAD * self.jobs)), 1)
        return [items[start : start + size] for start in range(0, len(items), size)]
