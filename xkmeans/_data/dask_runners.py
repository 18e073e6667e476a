"""Running tasks on whichever Dask scheduler is active, and holding their results where they were made."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import call, itemgetter
from typing import Any

import dask
from dask.base import get_scheduler

from xkmeans._core.machine import default_threads

GROUP_BYTES = 1 << 28  # A task's chunks are all in memory at once.

Call = tuple[Any, ...]  # a function and its arguments, among which chunks are held results or lists of them


class LocalRunner:
    """The threaded, synchronous and process schedulers. They hold a table in this process, if it fits the budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def hold(self, parts: list[Any], size: int) -> list[Any]:
        """Compute delayed parts of `size` bytes ahead of the passes that will use them."""
        return list(dask.persist(*parts, optimize_graph=False)) if size <= self.budget else parts

    def measure(self, parts: list[Any]) -> tuple[list[Any], list[int]]:
        """Parts to use in place of these, and their lengths."""
        return parts, self.run((len, part) for part in parts)

    def groups(self, chunks: dict[int, Any], sizes: list[int]) -> list[list[int]]:
        """The chunks that each task of a pass will take."""
        return list(_grouped(chunks, sizes, min(GROUP_BYTES, self.budget // 4 // self.slots), self.slots))

    @property
    def slots(self) -> int:
        return default_threads()

    def threads(self, tasks: int) -> int:
        """For the kernels of each of that many tasks."""
        return max(1, self.slots // tasks)

    def run(self, calls: Iterable[Call]) -> list[Any]:
        return list(dask.compute(*self._delayed(calls), optimize_graph=False))

    def step(self, calls: Iterable[Call]) -> tuple[list[Any], list[Any]]:
        """Run calls that return a pair. Gives each pair, to pass to a later call, and its second item."""
        pairs = self.run(calls)
        return [dask.delayed(pair, traverse=False) for pair in pairs], [pair[1] for pair in pairs]

    def _delayed(self, calls: Iterable[Call]) -> list[Any]:
        return [dask.delayed(function, pure=False, traverse=False)(*arguments) for function, *arguments in calls]


class ClusterRunner(LocalRunner):
    """A `distributed.Client`. Chunks and states stay on the workers, which spill to disk as they see fit."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def hold(self, parts: list[Any], size: int) -> list[Any]:
        return list(self.client.compute(parts, optimize_graph=False))

    def measure(self, parts: list[Any]) -> tuple[list[Any], list[int]]:
        return super().measure(self.hold(parts, 0))

    def groups(self, chunks: dict[int, Any], sizes: list[int]) -> list[list[int]]:
        """A task takes several chunks that one worker holds, as a pass over one can cost less than scheduling it."""
        from distributed import wait

        wait(list(chunks.values()))
        holders, threads = self.client.who_has(list(chunks.values())), self.client.nthreads()
        by_worker = defaultdict(list)
        for number, chunk in chunks.items():
            by_worker[min(holders.get(chunk.key) or [""])].append(number)
        return [
            group
            for worker, numbers in by_worker.items()
            for group in _grouped(numbers, sizes, GROUP_BYTES, threads.get(worker, 1))
        ]

    def threads(self, tasks: int) -> int:
        return 1

    def run(self, calls: Iterable[Call]) -> list[Any]:
        return list(self.client.gather(self._submit(calls)))

    def step(self, calls: Iterable[Call]) -> tuple[list[Any], list[Any]]:
        pairs = self._submit(calls)
        return pairs, self.run((itemgetter(1), pair) for pair in pairs)

    def _submit(self, calls: Iterable[Call]) -> list[Any]:
        """The scheduler takes longer over each message than over a task in it, so they all go in one."""
        functions, *arguments = list(zip(*calls, strict=True)) or [()]
        return list(self.client.map(call, functions, *arguments, pure=False))


def active_runner(collection: Any, budget: int) -> LocalRunner:
    client = getattr(get_scheduler(collections=[collection]), "__self__", None)
    if "distributed" in sys.modules and isinstance(client, sys.modules["distributed"].Client):
        return ClusterRunner(client)
    return LocalRunner(budget)


def _grouped(numbers: Iterable[int], sizes: list[int], most: int, threads: int) -> Iterator[list[int]]:
    """Runs of chunks with about equal bytes, and about `most` at most, for that many threads to share evenly."""
    numbers = list(numbers)
    total = sum(sizes[number] for number in numbers)
    count = threads * math.ceil(total / (max(1, most) * threads))
    groups, before = defaultdict(list), 0
    for number in numbers:
        groups[(before + sizes[number] // 2) * count // total].append(number)
        before += sizes[number]
    yield from groups.values()
