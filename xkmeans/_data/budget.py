"""The `memory` budget, and arrays that move to disk once it is spent."""

import math
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from xkmeans._core.machine import container_memory
from xkmeans._core.option_names import option_name

LEAST_BUDGET = 64 << 10  # A smaller number is more likely meant as megabytes than as bytes.
_DEFAULT_SHARE = 4  # One part in this many: the rest is for the user's own data, and for other programs.
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d{1,2})?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_PREFIX_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# Places in Linux's /proc/self/statm, which counts this process's pages.
_ALL_PAGES = 0
_DATA_PAGES = 5


def memory_budget(memory: Any) -> int:
    """A user's `memory` in bytes. None is a quarter of what this process may use."""
    if memory is None:
        return max(LEAST_BUDGET, _usable_memory() // _DEFAULT_SHARE)
    size = _in_bytes(memory)
    if not LEAST_BUDGET <= size < math.inf:
        raise ValueError(
            f"{option_name('memory')} must be a number of bytes, or a size such as '2GB', of 64KiB or more; "
            f"got {memory!r}."
        )
    return int(size)


def _in_bytes(memory: Any) -> float:
    """The bytes in a number, or in text such as "2GB" or "1.5GiB". NaN for anything else."""
    if isinstance(memory, Real):
        return float(memory)
    match = _SIZE.fullmatch(memory) if isinstance(memory, str) else None
    if match is None:
        return math.nan
    number, prefix, binary = match.groups("")
    base = 1024 if binary else 1000
    return float(number) * base ** _PREFIX_POWERS[prefix.lower()]


def _usable_memory() -> int:
    """The least of the machine's memory, the container's limit, and what is left of the process's."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.virtual_memory().total)
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for kind, place in ((resource.RLIMIT_AS, _ALL_PAGES), (resource.RLIMIT_DATA, _DATA_PAGES)):
        soft_limit, _ = resource.getrlimit(kind)
        # These count what is merely reserved, and Arrow's allocator reserves a gibibyte.
        limits.append(soft_limit - _pages_in_use(place) * resource.getpagesize())
    limits += container_memory()
    return min(limit for limit in limits if limit > 0)  # "No limit" is -1.


def _pages_in_use(place: int) -> int:
    """One of this process's counts of pages, or 0 on a system that does not publish them."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[place])
    except OSError:
        return 0


class Store:
    """Makes arrays: in memory while `allowance` bytes last, and then in temporary files that go when they do."""

    def __init__(self, allowance: int) -> None:
        self.left = allowance

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """An array that is not filled in. Its bytes return to the allowance when it is dropped."""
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
    """An array mapped to a temporary file, which the system deletes once the array is dropped."""
    try:
        with tempfile.TemporaryFile(prefix="xkmeans-") as file:
            if hasattr(os, "posix_fallocate"):  # On a full disk, writing to a mapped hole would kill the process.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    except OSError as error:
        advice = f"Raise {option_name('memory')}, or set TMPDIR to a disk with room"
        message = f"{size:,} bytes are past the memory budget, and {tempfile.gettempdir()} cannot take them. {advice}"
        raise OSError(error.errno, f"{message} ({error.strerror})") from error
