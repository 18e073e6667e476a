"""The threads of one call: how many a kernel gets, and when they wake. `sharing` is the compiled side.

Numba's own parallel loops are not safe after a fork or under several calling threads. Threads that end with the
call leave nothing behind for a fork to inherit.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

import numpy as np

from xkmeans._core.device import aligned_zeros
from xkmeans._kernels.numba.compiling import MetricTag
from xkmeans._kernels.numba.jobs import CLOSED, START, STEP, STOP, THREADS, YIELD, job_size, serve

# Work is counted in multiply-adds, or their like in time.
_WORK_PER_THREAD = 1.5e6  # Less does not repay sharing, even with a helper that is awake.
_WORK_TO_WAKE = 1e7  # Sleeping helpers are woken once this much has been done without them.
# Threads take half a millisecond to start and end, which only a call that goes on for long can repay. The larger a job,
# the sooner that shows: they start once its work, times the call's seconds so far and that half, reaches this.
_WORK_SECONDS_TO_START = 5e4
_WORK_PER_CALL = 4e9  # A thread's share of one call. Ctrl-C gets through between calls.
_LONGEST_SLEEP = 1.0  # seconds after which a helper ends, so that none outlives a team that was not closed

if sys.platform == "win32":
    _GIVE_WAY = ctypes.windll.kernel32.SwitchToThread
else:
    _GIVE_WAY = ctypes.CDLL(None).sched_yield
_GIVE_WAY_AT = ctypes.cast(_GIVE_WAY, ctypes.c_void_p).value or 0


class ThreadPool:
    def __init__(self, tag: MetricTag, size: int) -> None:
        self.tag, self.size = tag, size
        self._job = aligned_zeros((job_size(size),), np.int64)
        self._entries = self._job.data  # Quicker to write to than the array.
        self._entries[YIELD], self._entries[THREADS] = _GIVE_WAY_AT, 1
        # Each helper has a bell to sleep on. There is no lock, as Ctrl-C could leave one held.
        self._helpers: dict[int, tuple[Thread, SimpleQueue[None]]] = {}
        self._awake: set[int] = set()
        self._unaided, self._since = 0.0, monotonic() - 0.0005

    def threads_for(self, work: float) -> int:
        return 1 if work < _WORK_PER_THREAD else min(self.size, int(work / _WORK_PER_THREAD))

    def run(self, call: Callable[..., object], threads: int, n: int, step: int, work: float, *arguments: Any) -> None:
        """Share out `n` items, at most `step` at a time, to a kernel: `call(tag, 0, job, *arguments)`.

        `work` is the most that all of them could take.
        """
        entries = self._entries
        if threads == 1 and work < _WORK_PER_CALL:
            entries[START], entries[STOP], entries[STEP] = 0, n, step
            call(self.tag, 0, self._job, *arguments)
            return
        per_call = min(n, max(1, int(n * _WORK_PER_CALL / work)) * threads)
        try:
            entries[STEP], entries[THREADS] = min(step, -(-per_call // threads)), threads
            if threads > 1:
                self._wake(threads, work)
            for start in range(0, n, per_call):
                entries[START], entries[STOP] = start, min(start + per_call, n)
                call(self.tag, 0, self._job, *arguments)
        finally:
            entries[THREADS] = 1

    def _wake(self, threads: int, work: float) -> None:
        if not self._helpers and work * (monotonic() - self._since) < _WORK_SECONDS_TO_START:
            return
        asleep = set(range(1, threads)) - self._awake
        self._unaided += work * bool(asleep)
        if self._unaided < _WORK_TO_WAKE:
            return
        self._unaided = 0.0
        for thread in asleep:
            if thread in self._helpers and self._helpers[thread][0].is_alive():
                self._helpers[thread][1].put(None)
                continue
            bell: SimpleQueue[None] = SimpleQueue()
            helper = Thread(None, self._help, "xkmeans", (thread, bell), daemon=True)
            self._helpers[thread] = helper, bell
            with suppress(RuntimeError):  # None can start as Python exits, or past a limit. The others make up for it.
                helper.start()

    def _help(self, thread: int, bell: SimpleQueue[None]) -> None:
        with suppress(Empty):
            while not self._entries[CLOSED]:
                self._awake.add(thread)
                serve(self.tag, thread, self._job)
                self._awake.discard(thread)
                if thread >= self._entries[THREADS]:  # Otherwise a job that counts on it came just as it gave up.
                    bell.get(timeout=_LONGEST_SLEEP)

    def close(self) -> None:
        """End the helpers, for good."""
        self._entries[CLOSED] = 1
        for _, bell in self._helpers.values():
            bell.put(None)
        for helper, _ in self._helpers.values():
            if helper.is_alive():
                helper.join()
