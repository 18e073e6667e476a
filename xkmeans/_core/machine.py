"""How much of the machine this process may use, by the limits of its container and of the program that hosts it."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
# For each kind of pool that threadpoolctl knows, the variable that sets it alone. That says nothing of other threads.
_OWN_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS", "blis": "BLIS_NUM_THREADS"}


def default_threads() -> int:
    """The least of the cores in the CPU affinity, the CPU quota, OMP_NUM_THREADS and any `threadpool_limits`."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += _cpu_quotas()
    variable = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if variable.isdecimal() and int(variable) > 0:
        limits.append(int(variable))
    if "threadpoolctl" in sys.modules:  # Otherwise nobody can have used it.
        limits += _pool_sizes()
    return min(limits)


def _pool_sizes() -> Iterator[int]:
    """Of BLAS and OpenMP, which is where `threadpool_limits` leaves its mark."""
    for pool in _pools(len(sys.modules)):
        size = pool.num_threads
        if size and os.environ.get(_OWN_VARIABLES.get(pool.internal_api, "")) != str(size):
            yield size


@lru_cache(1)
def _pools(modules_loaded: int) -> list[Any]:
    """Finding them takes milliseconds, and only an import brings a new one."""
    try:
        return list(sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers)
    except Exception:  # It has failed on unusual builds of BLAS, and no result depends on it.
        return []


@cache
def _cpu_quotas() -> list[int]:
    """In cores, rounded up."""
    quotas = []
    for folder in _cgroup_folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # of versions 2 and 1
            with suppress(OSError, ValueError):  # "No limit" is "max" in the one, and -1 in the other.
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return quotas


@cache
def container_memory() -> list[int]:
    """The limits, in bytes, of the control groups that this process is in."""
    limits = []
    for folder in _cgroup_folders("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return limits


def _cgroup_folders(controller: str) -> set[Path]:
    """Those of this process's control groups and of all above them. A container sees its own as the top one."""
    tops = _CGROUPS, _CGROUPS / controller
    folders = set(tops)
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                folders |= {top / each for top in tops for each in (own, *own.parents)}
    return folders
