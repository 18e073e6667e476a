"""The `memory` budget, and arrays that move to disk once it is spent."""

import math
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

LEAST_BUDGET = 1 << 16
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_budget(memory: Any) -> int:
    """A user's `memory` in bytes. None is a quarter of what this process may use."""
    if memory is None:
        return max(LEAST_BUDGET, _usable_memory() // 4)
    size = math.nan
    if isinstance(memory, str) and (match := _SIZE.fullmatch(memory)):
        number, prefix, binary = match.groups()
        size = float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
    elif isinstance(memory, Real):
        size = float(memory)
    if not LEAST_BUDGET <= size < math.inf:
        raise ValueError(
            f"memory must be a number of bytes, or a size such as '2GB', of 64KiB or more; got {memory!r}."
        )
    return int(size)


def _usable_memory() -> int:
    """The least of the machine's memory, the container's limit, and what is left of the process's."""
    if sys.platform == "win32":
        return 4 << 30
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for kind, field in ((resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5)):
        limit = resource.getrlimit(kind)[0]
        with suppress(OSError):  # These count what is merely reserved, and Arrow's allocator reserves a gibibyte.
            limit -= int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()
        limits.append(limit)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)


class Store:
    """Makes arrays: in memory while `allowance` bytes last, and then in temporary files that go when they do."""

    def __init__(self, allowance: int) -> None:
        self.left = allowance

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > self.left:
            return _on_disk(shape, dtype, size)
        array = np.empty(shape, dtype)
        self.left -= size
        weakref.finalize(array, self._refund, size)
        return array

    def has_room(self, size: int) -> bool:
        """Whether `size` bytes that are not essential fit in memory, or in half of the free disk."""
        return size <= self.left or size <= shutil.disk_usage(tempfile.gettempdir()).free // 2

    @contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Meanwhile, keep that many bytes of the allowance back for later."""
        reserved = min(size, self.left)
        self.left -= reserved
        try:
            yield
        finally:
            self.left += reserved

    def _refund(self, size: int) -> None:
        self.left += size


def _on_disk(shape: tuple[int, ...], dtype: Any, size: int) -> np.ndarray:
    try:
        with tempfile.TemporaryFile(prefix="xkmeans-") as file:
            if hasattr(os, "posix_fallocate"):  # On a full disk, writing to a mapped hole would kill the process.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    except OSError as error:
        advice = "Raise memory, or set TMPDIR to a disk with room"
        message = f"{size:,} bytes are past the memory budget, and {tempfile.gettempdir()} cannot take them. {advice}"
        raise OSError(error.errno, f"{message} ({error.strerror})") from error
