"""The progress bar of long operations, on standard error."""

import sys
import threading
from collections.abc import Iterable, Iterator, Sequence


def track_progress[T](
    results: Iterable[T], sizes: Sequence[int], title: str, unit: str
) -> Iterator[T]:
    """Yield `results`, with a progress bar that appears after one second.

    Parameters
    ----------
    results : iterable
    sizes : sequence of int
        The number of units that each result completes.
    title, unit : str
        The label of the bar, and the plural noun of what it counts.
    """
    if len(sizes) == 1:  # no intermediate progress exists, so skip the import
        yield from results
        return
    from tqdm import tqdm

    class ProgressBar(tqdm):
        monitor_interval = 0

    # The default lock includes a named semaphore, which leaks if the process exits abruptly.
    ProgressBar.set_lock(threading.RLock())
    with ProgressBar(
        total=sum(sizes),
        desc=title,
        unit=f" {unit}",
        mininterval=0.2 if sys.stderr.isatty() else 10,
        miniters=1,
        delay=1,
        leave=False,
    ) as bar:
        for result, size in zip(results, sizes, strict=True):
            yield result
            bar.update(size)
