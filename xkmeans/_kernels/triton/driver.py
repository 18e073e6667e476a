"""Loading compiled kernels and launching them, through the CUDA driver's own interface.

Triton's launcher needs a C compiler and a CUDA build of PyTorch, and takes ten times as long as this one to start a
kernel. The driver comes with every GPU, and its interface does not change.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache, partial
from typing import Any

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # a CUfunction_attribute


@cache
def _library() -> Any:
    library = ctypes.CDLL("libcuda.so.1")
    shape = [c_uint] * 6  # of the grid of programs, then of a program's threads
    shared = c_uint
    library.cuLaunchKernel.argtypes = [c_void_p, *shape, shared, c_void_p, c_void_p, c_void_p]
    return library


def _check(status: int) -> None:
    if status:
        name = c_char_p()
        _library().cuGetErrorName(status, byref(name))
        what = name.value.decode() if name.value else f"error {status}"
        raise RuntimeError(f"The CUDA driver reported {what}.")


@cache
def _primary_context(ordinal: int) -> c_void_p:
    """The context that CuPy and PyTorch use."""
    device = c_int()
    context = c_void_p()
    _check(_library().cuDeviceGet(byref(device), ordinal))
    _check(_library().cuDevicePrimaryCtxRetain(byref(context), device))
    return context


def attach_thread(ordinal: int) -> None:
    """Give this thread the GPU's context, if it has none. Libraries leave that until they first call CUDA."""
    current = c_void_p()
    _check(_library().cuCtxGetCurrent(byref(current)))
    if not current:
        _check(_library().cuCtxSetCurrent(_primary_context(ordinal)))


class Function:
    """A kernel, loaded on the current GPU for the life of the process."""

    def __init__(self, cubin: bytes, name: str, threads: int, shared: int) -> None:
        library = _library()
        self._threads = threads
        self._shared = shared
        self._handle = c_void_p()
        module = c_void_p()
        _check(library.cuModuleLoadData(byref(module), cubin))
        _check(library.cuModuleGetFunction(byref(self._handle), module, name.encode()))
        _check(library.cuFuncSetAttribute(self._handle, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared))

        resident = c_int()
        occupancy = library.cuOccupancyMaxActiveBlocksPerMultiprocessor
        _check(occupancy(byref(resident), self._handle, threads, c_size_t(shared)))
        self.resident = resident.value  # how many programs one processor runs at a time

    def starter(self, programs: int, stream: int, addresses: Sequence[int]) -> Callable[[], None]:
        """A call that queues the kernel, with whatever its parameters' `addresses` hold at that moment."""
        parameters = (c_void_p * len(addresses))(*addresses)
        shape = programs, 1, 1, self._threads, 1, 1
        launch = partial(_library().cuLaunchKernel, self._handle, *shape, self._shared, stream, parameters, None)
        return lambda: _check(launch())
