"""Where an array library's defaults would change a result or keep memory, and what is done instead."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import numpy as np

LEAST_NORMAL = 2.0**-126  # of float32. Magnitudes below it are subnormal.
_SUBNORMAL_STEP = 2.0**-149
_MAGNITUDE_BITS = 0x7FFFFFFF
_LARGE_ARRAY_BYTES = 1 << 24  # more than all temporaries of a slab. It is never touched, so it takes no memory.
_UPLOAD_BYTES = 1 << 24  # in a slab: enough to hide the cost of a call, and little to keep if it must be converted


def full_precision(library: str, device: Any) -> AbstractContextManager[Any]:
    """Within this, float32 products of this thread are neither autocast by PyTorch nor cut to TF32 by JAX."""
    if library == "torch" and sys.modules["torch"].amp.is_autocast_available(device.type):
        return sys.modules["torch"].autocast(device.type, enabled=False)
    if library == "jax":
        return sys.modules["jax"].default_matmul_precision("highest")
    return nullcontext()


def cupy_upload(values: np.ndarray, dtype: Any, device: Any) -> Any:
    """A row-major copy on a GPU. `cupy.asarray` would stage all of it in page-locked memory, and keep that."""
    cupy = sys.modules["cupy"]
    with device:
        target = cupy.empty(values.shape, dtype)
        if not values.ndim or not values.size:
            target.set(values.astype(dtype))
            return target
        step = max(1, _UPLOAD_BYTES * len(values) // target.nbytes)
        for start in range(0, len(values), step):
            slab, place = values[start : start + step], target[start : start + step]
            if slab.ndim == 2 and abs(slab.strides[0]) < abs(slab.strides[1]):  # The GPU transposes far faster.
                columns = cupy.empty(slab.shape[::-1], dtype)
                columns.set(np.ascontiguousarray(slab.T, dtype))
                place[...] = columns.T
            else:
                place.set(np.ascontiguousarray(slab, dtype))
    return target


def cupy_cast(values: Any, dtype: Any) -> Any:
    """`astype` that keeps float32 subnormals. CuPy compiles its casts to flush them, so they go as integers."""
    cupy = sys.modules["cupy"]
    plain = values.astype(dtype, copy=False)
    if (values.dtype, plain.dtype) == (np.float32, np.float64):
        bits = values.view(np.int32)
        sizes = (bits & _MAGNITUDE_BITS).astype(np.float64) * _SUBNORMAL_STEP
        return cupy.where(plain == 0, cupy.where(bits < 0, -sizes, sizes), plain)
    if (values.dtype, plain.dtype) == (np.float64, np.float32):
        sizes = cupy.abs(values)
        steps = cupy.rint(cupy.minimum(sizes, LEAST_NORMAL) * (1 / _SUBNORMAL_STEP)).astype(np.int32)
        bits = plain.view(np.int32)  # A flushed value has kept its sign bit.
        return cupy.where(sizes < LEAST_NORMAL, bits | steps, bits).view(np.float32)
    return plain


def cupy_extent(values: Any) -> tuple[float, float]:
    """The largest magnitude of float32 values, and the least above zero, or 0. Their bits order as they do."""
    bits = values.view(np.uint32) & _MAGNITUDE_BITS
    ends = sys.modules["cupy"].stack([bits.max(), (bits - 1).min() + 1])  # Zero wraps round to the top, and back.
    largest, least = ends.get().view(np.float32).tolist()
    return largest, least


@cache
def keep_temporaries_in_heap() -> None:
    """glibc gives freed megabytes back to the system until it has seen a larger array freed, so show it one.

    Otherwise each of NumPy's temporaries has fresh pages, and their faults are half of a first portable fit.
    """
    np.empty(_LARGE_ARRAY_BYTES, np.uint8)
