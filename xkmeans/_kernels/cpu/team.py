"""The threads of one call: how many a kernel gets, and when they wake. `sharing` is the compiled side.

Numba's own parallel loops are not safe after a fork or under several calling threads. A pool that ends with the
call leaves nothing behind for a fork to inherit.
"""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from time import monotonic
from typing import Any

import numpy as np

from xkmeans._base.arrays import aligned_zeros
from xkmeans._kernels.cpu.compiling import Kind
from xkmeans._kernels.cpu.sharing import CLOSED, START, STEP, STOP, THREADS, YIELD, board_size, serve

# Work is counted in multiply-adds, or their like in time.
_WORK_PER_THREAD = 1.5e6  # Less does not repay sharing, even with a helper that is awake.
_WORK_TO_WAKE = 1e7  # Sleeping helpers are woken once this much has been done without them.
# Threads take half a millisecond to start and to end. That needs a job of this size, or a call as old as these seconds.
_WORK_TO_START, _AGE_TO_START = 1e8, 0.003
_WORK_PER_CALL = 4e9  # A thread's share of one call. Ctrl-C gets through between calls.

if sys.platform == "win32":
    _GIVE_WAY = ctypes.windll.kernel32.SwitchToThread
else:
    _GIVE_WAY = ctypes.CDLL(None).sched_yield
_GIVE_WAY_AT = ctypes.cast(_GIVE_WAY, ctypes.c_void_p).value or 0


class Team:
    def __init__(self, kind: Kind, size: int) -> None:
        self.kind, self.size = kind, size
        self._board = aligned_zeros((board_size(size),), np.int64)
        self._entries = self._board.data  # Quicker to write to than the array.
        self._entries[YIELD], self._entries[THREADS] = _GIVE_WAY_AT, 1
        self._pool: ThreadPoolExecutor | None = None
        self._helpers: dict[int, Future[None]] = {}  # those that are awake, by thread
        self._lock, self._unaided, self._due = Lock(), 0.0, monotonic() + _AGE_TO_START

    def threads_for(self, work: float) -> int:
        return max(1, min(self.size, int(work / _WORK_PER_THREAD)))

    def run(self, call: Callable[..., object], threads: int, n: int, step: int, work: float, *arguments: Any) -> None:
        """Share out `n` items, at most `step` at a time, to a kernel: `call(kind, 0, board, *arguments)`.

        `work` is the most that all of them could take.
        """
        entries = self._entries
        if threads == 1 and work < _WORK_PER_CALL:
            entries[START], entries[STOP], entries[STEP] = 0, n, step
            call(self.kind, 0, self._board, *arguments)
            return
        per_call = min(n, max(1, int(n * _WORK_PER_CALL / work)) * threads)
        try:
            entries[STEP], entries[THREADS] = min(step, -(-per_call // threads)), threads
            if threads > 1:
                self._wake(threads, work)
            for start in range(0, n, per_call):
                entries[START], entries[STOP] = start, min(start + per_call, n)
                call(self.kind, 0, self._board, *arguments)
        finally:
            entries[THREADS] = 1

    def _wake(self, threads: int, work: float) -> None:
        with self._lock:
            asleep = [thread for thread in range(1, threads) if thread not in self._helpers]
            self._unaided += work * bool(asleep)
            if self._unaided >= _WORK_TO_WAKE and (self._pool or work >= _WORK_TO_START or monotonic() > self._due):
                self._pool, self._unaided = self._pool or ThreadPoolExecutor(self.size - 1, "xkmeans"), 0.0
                self._helpers |= {thread: self._pool.submit(self._help, thread) for thread in asleep}

    def _help(self, thread: int) -> None:
        while True:
            serve(self.kind, thread, self._board)
            with self._lock:  # A job that counts on this helper may have come just as it gave up.
                if thread >= self._entries[THREADS] or self._entries[CLOSED]:
                    self._helpers.pop(thread, None)
                    return

    def close(self) -> None:
        if self._pool is not None:
            self._entries[CLOSED] = 1
            self._pool.shutdown()
            self._pool, self._entries[CLOSED] = None, 0
            for failed in self._helpers.values():
                failed.result()
