"""Compiling a variant's kernels into the cache, and loading them from it. Each kernel has a file of its own.

Numba's own cache cannot be asked to load without compiling, trusts damaged files, and lets two processes that compile
at once overwrite each other's code.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import llvmlite
import numba
from numba.core import event

from xkmeans._kernels import cache
from xkmeans._kernels.numba import numba_internals
from xkmeans._kernels.numba.signatures import signatures_of
from xkmeans._kernels.numba.target import PROCESSOR
from xkmeans._kernels.numba.variants import CpuVariant, Entries

_CODE_SETTINGS = ("NUMBA_OPT", "NUMBA_BOUNDSCHECK", "NUMBA_DEBUGINFO")  # Code compiled under these is slower.

_entries: dict[str, Callable[..., Any]] = {}  # by file name, as variants share kernels


def load(variant: CpuVariant) -> Entries:
    """A variant's kernels. Raises `LookupError` unless all are in the cache."""
    names = {kernel: _file_name(kernel, types) for kernel, types in signatures_of(variant).items()}
    for name in names.values():
        if not _loaded(name):
            raise LookupError(name)
    return {kernel: _entries[name] for kernel, name in names.items()}


def load_or_compile(variant: CpuVariant, check: Callable[[], None]) -> Entries:
    """A variant's kernels, whether or not the cache works. `check` is called often, and may raise to stop this."""
    entries = {}
    with event.install_listener("numba:run_pass", _BeforeEachPass(check)):
        for kernel, types in signatures_of(variant).items():
            name = _file_name(kernel, types)
            if not _loaded(name):
                _entries[name] = numba_internals.compile_entry(kernel, types)
                with suppress(Exception):
                    cache.write(name, numba_internals.as_bytes(kernel, types))
            entries[kernel] = _entries[name]
    return entries


def store_all(variant: CpuVariant) -> None:
    """Compile what the cache lacks. It starts at the far end, to meet a process that is in `load_or_compile`."""
    for kernel, types in reversed(signatures_of(variant).items()):
        name = _file_name(kernel, types)
        if cache.read(name) is None:
            numba_internals.compile_entry(kernel, types)
            cache.write(name, numba_internals.as_bytes(kernel, types))


def _file_name(kernel: Any, types: tuple[Any, ...]) -> str:
    settings = [os.environ.get(name) for name in _CODE_SETTINGS]
    made_for = numba.__version__, llvmlite.__version__, PROCESSOR, settings, [str(each) for each in types]
    return f"{kernel.__name__}-{cache.short_hash(repr(made_for))}.kernel"


def _loaded(name: str) -> Callable[..., Any] | None:
    if name not in _entries and (stored := cache.read(name)):
        with suppress(Exception):
            _entries[name] = numba_internals.entry_from_bytes(stored)
    return _entries.get(name)


class _BeforeEachPass(event.Listener):
    """Numba's compiler can be left cleanly between two of its passes."""

    def __init__(self, check: Callable[[], None]) -> None:
        self._check = check

    def on_start(self, _: Any) -> None:
        self._check()

    def on_end(self, _: Any) -> None:
        pass
