"""Getting a variant of the Numba kernels into this process: from the cache if it is there, or by compiling it.

Numba is imported only once there is something to load, as that takes longer than a small fit.
"""

import logging  # noqa: F401  See `_in_numba`.
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from threading import RLock
from typing import Any

from xkmeans._core.guest import shielded
from xkmeans._core.option_names import option_set_to
from xkmeans._kernels import background, cache, cuda
from xkmeans._kernels.background import READY
from xkmeans._kernels.numba.variants import CpuVariant, Entries
from xkmeans._kernels.urgency import Urgency

_MOST_LOADS = 4  # Kernels that were compiled this many times and still do not load never will.

loaded: dict[CpuVariant, Entries] = {}
_failed_loads: dict[CpuVariant, list[object]] = defaultdict(list)  # the stamps of the cache at each

# Held while Numba is imported, loads or compiles. A fork waits for it, or the child would inherit Numba's own locks
# held and its modules half imported. It must wait before it takes the lock of `logging`, which Numba needs, and hooks
# that were registered later run sooner.
_in_numba = RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_in_numba.acquire, after_in_parent=_in_numba.release, after_in_child=_in_numba.release)


def load(variant: CpuVariant, urgency: Urgency) -> bool:
    """Try to add a variant to `loaded`. Returns whether it is there."""
    if urgency.waits:
        _wait_for(variant)
    elif not _jit_is_off() and background.is_time_to_look(variant.name, urgency):
        _load_or_order(variant, urgency.orders)
    return variant in loaded


def obstacle() -> str | None:
    """Why the Numba kernels cannot run here, if that shows without compiling one."""
    if _jit_is_off():
        return "NUMBA_DISABLE_JIT is set"
    try:
        shielded(lambda _: _storing())
    except Exception as error:
        return cuda.brief(error)
    return None


def _load_or_order(variant: CpuVariant, orders: bool) -> None:
    stamps, failures = cache.stamps(variant.name + READY), _failed_loads[variant]
    if stamps and stamps not in failures:
        shielded(lambda _: _load_unless_busy(variant, stamps))
    if variant in loaded or not orders:
        return
    if len(failures) >= _MOST_LOADS:
        background.give_up(variant.name, "Numba cannot load them")
    elif find_spec("numba") is None:
        background.give_up(variant.name, "Numba is not installed")
    else:
        background.order(variant.name)


def _load_unless_busy(variant: CpuVariant, stamps: object) -> None:
    if not _in_numba.acquire(blocking=False):  # Another thread is compiling.
        return
    try:
        with suppress(Exception):  # If it is more than a damaged cache, the compiler will fail too, and say why.
            loaded[variant] = _storing().load(variant)
        if variant not in loaded:
            _failed_loads[variant].append(stamps)
    finally:
        _in_numba.release()


def _wait_for(variant: CpuVariant) -> None:
    """Compile what the cache lacks. The other process takes a share of that, where it may."""
    if reason := obstacle():
        raise _cannot_run(reason)
    is_flagged = bool(cache.stamps(variant.name + READY))
    if not is_flagged:
        background.order(variant.name)
    shielded(lambda check: _compile(variant, check))
    if not is_flagged:
        background.note_ready(variant.name)


def _compile(variant: CpuVariant, check: Callable[[], None]) -> None:
    try:
        with _in_numba:
            loaded[variant] = _storing().load_or_compile(variant, check)
    except Exception as error:
        raise _cannot_run(cuda.brief(error)) from error


def _storing() -> Any:
    with _in_numba:
        from xkmeans._kernels.numba import kernels, storing  # noqa: F401  `CpuKernels` will want the first.

    return storing


def _jit_is_off() -> bool:
    return os.environ.get("NUMBA_DISABLE_JIT", "0").strip() not in ("", "0")


def _cannot_run(reason: str) -> ValueError:
    asked, other = option_set_to("kernels", "tuned"), option_set_to("kernels", "auto")
    return ValueError(f"{asked} needs Numba, which cannot compile them here ({reason}). Use {other}.")
