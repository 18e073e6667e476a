"""How kernels are compiled: once for each metric, and cached on disk."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from numba import njit, typeof, types
from numba.extending import NativeValue, models, register_model, unbox

from xkmeans._core.metrics import Metric
from xkmeans._kernels.readiness import source_digest

# Kernels allocate nothing, so they need no reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

at = np.uint64  # An unsigned index spares Numba its test for a negative one.
inlined = njit(inline="always", **_OPTIONS)  # A real call would copy every array of its bundles to the stack.
called = njit(no_cpython_wrapper=True, **_OPTIONS)  # For small functions that every kernel uses: compiled once.


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point. Its first argument must be a `MetricTag`."""
    try:
        compiled = njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder for the cache is writable.
        return njit(**_OPTIONS)(function)
    with suppress(AttributeError):
        compiled._cache.load_overload = partial(_load, compiled._cache._load_overload)
    return compiled


def _load(read: Callable[..., Any], wanted: tuple[Any, ...], context: Any) -> Any:
    """Read from the cache, without Numba's imports of all that it can compile, and SciPy, which no kernel uses.

    Two processes that compile at once can be given the same file name, so a file may hold code for other types.
    """
    found = read(wanted, context)
    return found if found is not None and found.signature.args == wanted else None


class EntryPoints(dict[Any, Callable[..., None]]):
    """For each kernel, a way to call it without Numba's look at every argument, which outlasts a small pass.

    The caller must keep one of these for each combination of types that it can pass.
    """

    def __missing__(self, kernel: Any) -> Callable[..., None]:
        def first_call(*arguments: Any) -> None:
            self[kernel] = kernel.compile(tuple(map(typeof, arguments)))
            self[kernel](*arguments)

        return first_call


class _KindType(types.Dummy):
    def __init__(self, p: float) -> None:
        self.value = Metric("minkowski", p)
        super().__init__(f"kind_{p}_{source_digest()}")


register_model(_KindType)(models.OpaqueModel)


@unbox(_KindType)
def _unbox_kind(kind: Any, obj: Any, call: Any) -> Any:
    return NativeValue(call.context.get_dummy_value())


class MetricTag:
    """A metric's term as a compile-time argument: `@emitted` functions receive it as a `Metric`.

    Its type also names the source code, so the cache notices edits in any file that a kernel draws on.
    """

    def __init__(self, p: float) -> None:
        self._numba_type_ = _KindType(p)


tag_of = cache(MetricTag)
