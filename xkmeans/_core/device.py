"""Where an array lives, and moving arrays between such places."""

import ctypes
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from xkmeans._core.guest import cached_property
from xkmeans._core.quirks import cupy_cast, cupy_upload
from xkmeans._core.storage import BFLOAT16, is_bfloat16

Array: TypeAlias = Any  # The Array API has no static type.

CACHE_LINE = 64  # bytes
# Cells in one temporary. NumPy's should fit a core's own cache. Other libraries on a CPU take longer over each call,
# and a GPU's temporary must take longer to fill than its launch takes.
_NUMPY_SLAB, _CPU_SLAB, _GPU_SLAB = 1 << 17, 1 << 20, 1 << 24
_NUMPY_TYPES = np.ndarray, np.generic
_SHORTEST_PADDED = 256  # JAX computes this many rows as fast as one.


@dataclass(frozen=True, eq=False)
class Device:
    """An array library and one of its devices."""

    name: str  # of the library
    xp: Any  # its Array API namespace
    handle: Any  # the library's own object for the device

    @cached_property
    def _dtypes(self) -> dict[str, Any]:
        return dict(self.xp.__array_namespace_info__().dtypes(device=self.handle))

    @cached_property
    def widest_float(self) -> Any:
        return self._dtypes.get("float64", self.xp.float32)

    @cached_property
    def index_dtype(self) -> Any:
        return self._dtypes.get("int64", self.xp.int32)

    @cached_property
    def on_cpu(self) -> bool:
        """Whether arrays here are in main memory, so that NumPy can view them without a copy."""
        return self is HOST or "cpu" in (getattr(self.handle, "type", None), getattr(self.handle, "platform", None))

    @cached_property
    def on_accelerator(self) -> bool:
        """Whether each operation here is a launch, and each look at a result a wait."""
        return self.name in ("cupy", "torch", "jax") and not self.on_cpu

    @cached_property
    def compute_device(self) -> "Device":
        """Where exact arithmetic and per-row state go: here, given float64 and mutable arrays, else the host."""
        return self if "float64" in self._dtypes and self.name != "jax" else HOST

    @cached_property
    def slab_cells(self) -> int:
        """How many cells one temporary should have."""
        if self is HOST:
            return _NUMPY_SLAB
        return _CPU_SLAB if self.on_cpu else _GPU_SLAB

    def slabs(self, n: int, width: int = 1) -> Iterator[slice]:
        """Cut `n` rows of `width` cells into slices of about `slab_cells`."""
        return slices(n, max(1, self.slab_cells // width))

    def put(self, array: Array, dtype: Any = None) -> Array:
        """Bring an array of any library here, without a copy where it is here already."""
        if self is HOST:
            return np.asarray(to_host(array), dtype=dtype)
        if device_of(array).name == self.name:
            array = array if compat.device(array) == self.handle else compat.to_device(array, self.handle)
            if dtype is None or dtype == array.dtype:
                return array
            return cupy_cast(array, dtype) if self.name == "cupy" else self.xp.astype(array, dtype)
        array = to_host(array)
        if array.dtype.kind == "V":  # Few libraries take bfloat16 from NumPy.
            array = array.astype(np.float32)
        if self.name == "cupy":
            return cupy_upload(array, array.dtype if dtype is None else dtype, self.handle)
        if self.name == "torch":  # It takes neither read-only memory nor negative strides.
            array = np.require(array, requirements=["C", "W"])
        if dtype is None and array.dtype == np.float64:
            dtype = self.widest_float
        return self.xp.asarray(array, dtype=dtype, device=self.handle)

    def put_cells(self, array: Array) -> Array:
        """`put` for a table, which keeps bfloat16 as it is where the library has that."""
        if self.name not in ("torch", "cupy") or device_of(array).name == self.name or not is_bfloat16(array):
            return self.put(array)
        bits = self.put(to_host(array).view(np.int16))
        return bits.view(self.xp.bfloat16 if self.name == "torch" else BFLOAT16.host_dtype)

    def padded(self, array: Array) -> Array:
        """An array of the compute device, brought here. JAX compiles for each shape, so for it the array grows to a
        length that is a power of four."""
        if self.name == "jax" and isinstance(array, np.ndarray):
            bits = round_up((len(array) - 1).bit_length(), 2)
            array = np.resize(array, (max(_SHORTEST_PADDED, 2**bits), *array.shape[1:]))
        is_index = self.compute_device.xp.isdtype(array.dtype, "integral")
        return self.put(array, self.index_dtype if is_index else None)

    def scatter(self, vector: Array, part: slice, mask: Array, places: Array, values: Array) -> None:
        """`vector[part][places] = values`, where `places` lists the true entries of `mask`.

        The standard assigns only by a mask, for which a GPU must be waited on, and does not promise that a slice is a
        view. So libraries that can do better take the indices.
        """
        some = vector[part]
        if self.name in ("numpy", "cupy", "torch"):
            some[places] = values
        else:
            some[mask] = values
            vector[part] = some

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype=dtype, device=self.handle)

    def full(self, shape: int | tuple[int, ...], value: float, dtype: Any) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.handle)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.index_dtype, device=self.handle)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "HOST" if self is HOST else (device_of, (self.zeros(0, self.xp.float32),))


HOST = Device("numpy", np, "cpu")


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float64) -> np.ndarray:
    """Host zeros that start on a cache line. A SIMD vector that straddles two is slow to load and to store."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # Several times as fast as `memory.ctypes`.
    return np.ndarray(shape, dtype, memory, offset=-address % CACHE_LINE)


def round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def length(array: Array) -> int:
    """`len`, which the standard leaves out."""
    return int(array.shape[0])


def slices(n: int, step: int) -> Iterator[slice]:
    """Consecutive slices over `n` items. None runs past the end, which the standard leaves undefined."""
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def device_of(array: object) -> Device:
    """The device of an array; the host for lists, frames and anything else that NumPy converts."""
    if isinstance(array, _NUMPY_TYPES) or not compat.is_array_api_obj(array):
        return HOST
    xp = compat.array_namespace(array)
    return Device(xp.__name__.removeprefix("array_api_compat.").partition(".")[0], xp, compat.device(array))


def to_host(array: Array) -> np.ndarray:
    """An array of any library as a NumPy array: a view of main memory, a copy of device memory."""
    if isinstance(array, np.ndarray):
        return array
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        array, torch = array.detach().cpu(), sys.modules["torch"]
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).numpy().view(BFLOAT16.host_dtype)
        return array.numpy()
    if compat.is_jax_array(array) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")
