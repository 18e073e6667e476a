"""A progress line for a pass over a table."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def with_progress(
    batches: Iterable[T], task: str, enabled: bool, rows_in: Callable[[Any], int] = lambda batch: len(batch[0])
) -> Iterator[T]:
    """Pass batches on, counting their rows on standard error once that has taken a second."""
    if not enabled:
        yield from batches
        return
    from tqdm import tqdm

    class RowCounter(tqdm):
        monitor_interval = 0  # tqdm's watcher thread would outlive the call.

    with RowCounter(desc=task, unit=" rows", unit_scale=True, delay=1, leave=False, file=sys.stderr) as counter:
        for batch in batches:
            yield batch
            counter.update(rows_in(batch))
