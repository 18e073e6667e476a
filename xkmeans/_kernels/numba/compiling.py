"""The options that kernels are compiled with, and the metric as an argument that is known at compile time."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import NativeValue, models, register_model, unbox

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.numba_internals import NO_REFERENCE_COUNTS

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True} | NO_REFERENCE_COUNTS

at = np.uint64  # An unsigned index spares Numba its test for a negative one.
inlined = njit(inline="always", **_OPTIONS)  # A real call would copy every array of its bundles to the stack.
called = njit(no_cpython_wrapper=True, **_OPTIONS)  # For all other functions, as these compile sooner.
called_in_any_order = njit(no_cpython_wrapper=True, fastmath={"reassoc"}, **_OPTIONS)  # Its sums may be vectorised.
kernel = njit(**_OPTIONS)  # An entry point, listed in `signatures`. Its first argument must be a `MetricTag`.


class MetricTag(types.Dummy):
    """The type of an argument that `@emitted` functions receive as a `Metric`. Callers pass None for it."""

    def __init__(self, p: float, gaps: bool = False) -> None:
        self.value = Metric("minkowski", p, gaps=gaps)
        super().__init__(f"metric_{p}_{gaps}")


register_model(MetricTag)(models.OpaqueModel)


@unbox(MetricTag)
def _unbox_tag(tag_type: Any, tag: Any, call: Any) -> Any:
    return NativeValue(call.context.get_dummy_value())
