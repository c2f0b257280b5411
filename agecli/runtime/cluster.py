"""The ordered parallel map on a Dask cluster."""

import copy
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from agecli.errors import AgecliError

CONNECT_TIMEOUT_SECONDS = 4
WORKER_TIMEOUT_SECONDS = 20


def map_on_cluster[Shared, Batch, Result](
    address: str,
    function: Callable[[Shared, Batch], Result],
    shared: Shared,
    batches: Iterable[Batch],
    buffered_batches_per_thread: int,
) -> Iterator[Result]:
    """Yield `function(shared, batch)` for each batch, in order, from the scheduler at `address`.

    Raises
    ------
    AgecliError
        If the scheduler is unreachable or is lost, has no workers, or its workers keep crashing.
    """
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError
    except ImportError as error:
        raise AgecliError("--scheduler requires Dask: install agecli's `cluster` extra") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AgecliError(f"{address}: no Dask scheduler responds there ({error})") from error
    with client:
        try:
            thread_count = _wait_for_workers(client, address)
            # The scheduler can rerun a task, whereas scattered data is lost with its workers.
            with warnings.catch_warnings(action="ignore"):  # Dask warns about large tasks
                shared_future = client.submit(copy.copy, _OpaqueValue(shared), pure=False)
            futures: deque[Any] = deque()
            for batch in batches:
                arguments = (function, shared_future, _OpaqueValue(batch))
                futures.append(client.submit(_call_unwrapped, *arguments, pure=False))
                if len(futures) > buffered_batches_per_thread * thread_count:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except KilledWorker as error:
            raise AgecliError(
                f"{address}: workers crash repeatedly on one task; give them more memory"
            ) from error
        except Exception as error:
            # The exception's type depends on which call the disconnection interrupts.
            connection_errors = (CancelledError, ClosedClientError, CommClosedError)
            if client.status == "running" and not isinstance(error, connection_errors):
                raise
            raise AgecliError(
                f"{address}: the connection to the Dask scheduler was lost; "
                "run the command again to resume"
            ) from error


def _wait_for_workers(client: Any, address: str) -> int:
    """Return the cluster's thread count, once it has a worker."""
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise AgecliError(
            f"{address}: no worker joined within {WORKER_TIMEOUT_SECONDS} s"
        ) from error
    return sum(client.nthreads().values())


class _OpaqueValue:
    """A wrapper that Dask does not search for task keys, which users' file names could equal."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call_unwrapped(function: Callable[..., Any], shared: _OpaqueValue, batch: _OpaqueValue) -> Any:
    return function(shared.value, batch.value)
