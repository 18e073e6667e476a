"""The threads of one call, and how they share out a kernel's work.

Kernels are serial and release the GIL. Numba's own parallel loops are not safe after a fork or under several
calling threads, and a pool that ends with the call leaves nothing behind for a fork to inherit.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import types

from xkmeans._kernels.cpu.simd import Memory, Value, builder, emitted

# A job is an int64 array: the next item, the number of items, items in a claim, and claims in one kernel call.
NEXT, END, STEP, QUOTA = range(4)

# Work is counted in multiply-adds, or their like in time.
_WORK_PER_THREAD = 4e6  # Less does not repay waking a thread.
_WORK_PER_CALL = 4e9  # A kernel returns to Python about this often, so that Ctrl-C gets through.


@emitted(types.int64)
def claim(job: Memory) -> Value:
    """The first of the next `job[STEP]` items, which no other thread will get."""
    return Value(builder().atomic_rmw("add", job.pointer, job[STEP].code, "monotonic"))


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        self._pool: ThreadPoolExecutor | None = None

    def run(
        self, call: Callable[[np.ndarray, int], object], n: int, step: int, work_per_item: float, share: float = 1.0
    ) -> int:
        """Repeat `call(job, thread)` until `n` items are claimed, at most `step` at a time.

        `share` is the part of the work that is expected to be needed. Returns the number of threads used.
        """
        if n * work_per_item < _WORK_PER_THREAD:
            call(np.array((0, n, step, n + 1), np.int64), 0)
            return 1
        threads = max(1, min(self.size, int(n * work_per_item * share / _WORK_PER_THREAD)))
        step = max(1, min(step, int(_WORK_PER_CALL / work_per_item), -(-n // threads)))
        job = np.array([0, n, step, max(1, int(_WORK_PER_CALL / (step * work_per_item)))], np.int64)

        def work(thread: int) -> None:
            while job[NEXT] < job[END]:
                call(job, thread)  # noqa: F821

        if threads == 1:
            work(0)
            return 1
        self._pool = self._pool or ThreadPoolExecutor(self.size - 1, "xkmeans")
        others = [self._pool.submit(work, thread) for thread in range(1, threads)]
        try:
            work(0)
        finally:
            job[NEXT] = max(job[NEXT], n)  # After an interrupt, this stops the others.
            for other in others:
                if not other.cancel():
                    other.result()
            del call  # A cancelled task stays in the pool's queue, and must not keep the arrays alive.
        return threads

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
