"""What a call does about tuned kernels that are not compiled yet: wait for them, order them, or neither."""

import time

# In multiply-adds. The portable kernels are through less than this in a tenth of a second or so, and a process that
# does no more is not worth a compiler.
_TINY_WORK = 5e7
_TINY_CALLS = 20  # However little they do, this many calls are a loop, which will go on.
_TINY_SECONDS = 2.0  # Work is only an estimate. A call that has lasted this long is not tiny.


class Urgency:
    """Of one call."""

    work_so_far = 0.0  # of all calls in this process

    def __init__(self, work: float, waits: bool = False) -> None:
        Urgency.work_so_far += max(work, _TINY_WORK / _TINY_CALLS)
        self.waits = waits
        self._since = time.monotonic()

    @property
    def orders(self) -> bool:
        return Urgency.work_so_far > _TINY_WORK or time.monotonic() - self._since > _TINY_SECONDS
