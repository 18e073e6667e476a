"""The threads of one call: how many a kernel gets, and when they wake. `jobs` is the compiled side.

Numba's own parallel loops are not safe after a fork or under several calling threads. Threads that end with the
call leave nothing behind for a fork to inherit.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.device import aligned_zeros
from xkmeans._core.guest import cached_property
from xkmeans._core.machine import default_threads
from xkmeans._kernels.numba import jobs
from xkmeans._kernels.numba.jobs import CLOSED, PER_CLAIM, SAVED_CALL, START, STOP, THREADS, YIELD
from xkmeans._kernels.numba.variants import Entries

_CORES = os.cpu_count() or 1
_WORK_TO_WAKE = 1e7  # Sleeping helpers are woken once this much has been done without them.
_START_SECONDS = 0.0005  # what threads take to start and end, which only a call that goes on for long can repay
# The larger a job, the sooner that shows: threads start once its work, times the call's seconds so far, reaches this.
_WORK_SECONDS_TO_START = 5e4
_LONGEST_SLEEP = 1.0  # seconds after which a helper ends, so that none outlives a pool that was not closed

if sys.platform == "win32":
    _GIVE_WAY = ctypes.windll.kernel32.SwitchToThread
else:
    _GIVE_WAY = ctypes.CDLL(None).sched_yield
_GIVE_WAY_AT = ctypes.cast(_GIVE_WAY, ctypes.c_void_p).value or 0


class Share(NamedTuple):
    """How a kernel's items are shared out."""

    items: int
    per_claim: int  # the most that a thread claims at a time
    work: float  # the most that all of them could take
    threads: int


class _Helper(NamedTuple):
    thread: Thread
    bell: SimpleQueue[None]  # It sleeps on this. There is no lock, as Ctrl-C could leave one held.


class ThreadPool:
    """Up to `size` threads, counting the caller's. `compiled` must hold `jobs.serve` before any is woken."""

    def __init__(self, n_threads: int | None, compiled: Entries) -> None:
        self._n_threads, self._compiled = n_threads, compiled
        self.job = aligned_zeros((jobs.job_size(n_threads or _CORES),), np.int64)
        self._entries = self.job.data  # Quicker to write to than the array.
        self._entries[YIELD] = _GIVE_WAY_AT
        self._entries[THREADS] = 1
        self._helpers: dict[int, _Helper] = {}
        self._awake: set[int] = set()
        self._unaided_work = 0.0
        self._since = monotonic() - _START_SECONDS

    @cached_property
    def size(self) -> int:
        return self._n_threads or min(default_threads(), _CORES)

    def threads_for(self, work: float) -> int:
        """A job for one thread does not ask how many there may be, which takes as long as a small pass."""
        return 1 if jobs.threads_for(work, 2) == 1 else jobs.threads_for(work, self.size)

    def share(self, items: int, per_claim: int, work: float) -> Share:
        return Share(items, per_claim, work, self.threads_for(work))

    def run(self, kernel: Callable[..., object], share: Share, *arguments: Any) -> None:
        """Have the threads go through the items, each in `kernel(tag, thread, job, *arguments)`."""
        entries = self._entries
        items, per_claim, work, threads = share
        if threads == 1 and work < jobs.WORK_PER_CALL:
            entries[START], entries[STOP], entries[PER_CLAIM] = 0, items, per_claim
            kernel(None, 0, self.job, *arguments)
            return
        per_call = jobs.items_per_call(items, work, threads)
        entries[PER_CLAIM] = jobs.items_per_claim(per_claim, per_call, threads)
        try:
            self.expect(threads, work)
            for start in range(0, items, per_call):
                entries[START], entries[STOP] = start, min(start + per_call, items)
                kernel(None, 0, self.job, *arguments)
        finally:
            entries[THREADS] = 1

    def save_call(self, place: np.ndarray, kernel: Callable[..., object], *arguments: Any) -> None:
        """Save a call in `place`, for `jobs.repeat_call`. The caller must keep the arguments' arrays alive."""
        try:
            self._entries[THREADS] = 0
            kernel(None, 0, self.job, *arguments)
        finally:
            self._entries[THREADS] = 1
        place[:] = self.job[SAVED_CALL : SAVED_CALL + jobs.CALL_WORDS]

    def expect(self, threads: int, work: float) -> None:
        """Announce a call for this many threads, and wake them if that pays."""
        self._entries[THREADS] = threads
        asleep = set(range(1, threads)) - self._awake
        if not asleep:
            return
        if not self._helpers and work * (monotonic() - self._since) < _WORK_SECONDS_TO_START:
            return
        self._unaided_work += work
        if self._unaided_work >= _WORK_TO_WAKE:
            self._unaided_work = 0.0
            for number in asleep:
                self._wake(number)

    def close(self) -> None:
        """End the helpers, for good."""
        self._entries[CLOSED] = 1
        for helper in self._helpers.values():
            helper.bell.put(None)
        for helper in self._helpers.values():
            if helper.thread.is_alive():
                helper.thread.join()

    def _wake(self, number: int) -> None:
        if number in self._helpers and self._helpers[number].thread.is_alive():
            self._helpers[number].bell.put(None)
            return
        bell: SimpleQueue[None] = SimpleQueue()
        thread = Thread(target=self._help, name="xkmeans", args=(number, bell), daemon=True)
        self._helpers[number] = _Helper(thread, bell)
        with suppress(RuntimeError):  # None can start as Python exits, or past a limit. The others make up for it.
            thread.start()

    def _help(self, number: int, bell: SimpleQueue[None]) -> None:
        with suppress(Empty):
            while not self._entries[CLOSED]:
                self._awake.add(number)
                self._compiled[jobs.serve](None, number, self.job)
                self._awake.discard(number)
                if number >= self._entries[THREADS]:  # Otherwise a call that counts on it came just as it gave up.
                    bell.get(timeout=_LONGEST_SLEEP)
