"""How kernels are compiled: once for each metric, and cached on disk."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import NativeValue, models, register_model, typeof_impl, unbox

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.numba_internals import NO_REFERENCE_COUNTS, direct_entry, load_quickly
from xkmeans._kernels.readiness import source_digest

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | NO_REFERENCE_COUNTS

at = np.uint64  # An unsigned index spares Numba its test for a negative one.
inlined = njit(inline="always", **_OPTIONS)  # A real call would copy every array of its bundles to the stack.
called = njit(no_cpython_wrapper=True, **_OPTIONS)  # For all other functions, as these compile sooner.
called_in_any_order = njit(no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)  # Its sums may be vectorised.


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point. Its first argument must be a `MetricTag`."""
    try:
        compiled = njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder for the cache is writable.
        return njit(**_OPTIONS)(function)
    load_quickly(compiled)
    return compiled


class EntryPoints(dict[Any, Callable[..., Any]]):
    """For each kernel, the quickest way to call it. That does not look at the types of the arguments, so the caller
    must keep one of these for each combination that it can pass: see `entry_points`."""

    def __missing__(self, kernel: Any) -> Callable[..., Any]:
        def first_call(*arguments: Any) -> Any:
            self[kernel] = direct_entry(kernel, arguments)
            return self[kernel](*arguments)

        return first_call


@cache
def entry_points(*variant: object) -> EntryPoints:
    """For one combination of the things that vary among the types of the arguments."""
    return EntryPoints()


class _MetricTagType(types.Dummy):
    def __init__(self, p: float) -> None:
        self.value = Metric("minkowski", p)
        super().__init__(f"metric_{p}_{source_digest()}")


class MetricTag:
    """A metric's term as a compile-time argument: `@emitted` functions receive it as a `Metric`.

    Its type also names the source code, so the cache notices edits in any file that a kernel draws on.
    """

    def __init__(self, p: float) -> None:
        self.numba_type = _MetricTagType(p)


tag_of = cache(MetricTag)
ANY_METRIC = tag_of(2.0)  # for kernels that are the same under all, so that they compile once
register_model(_MetricTagType)(models.OpaqueModel)


@typeof_impl.register(MetricTag)
def _type_of_tag(tag: MetricTag, context: Any) -> Any:
    return tag.numba_type


@unbox(_MetricTagType)
def _unbox_tag(tag_type: Any, tag: Any, call: Any) -> Any:
    return NativeValue(call.context.get_dummy_value())
