"""What the kernels ask of CUDA through CuPy or PyTorch: devices, streams and memory."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from xkmeans._core.device import Device, device_of

_INSTALL = "Install xkmeans with its cuda12 or cuda13 extra, whichever CUDA version nvidia-smi shows."
_ADVICE = {  # by cudaError_t
    35: "The NVIDIA driver is missing, or older than this build of CuPy needs. Install or update it",
    100: "No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
}
_OUT_OF_MEMORY_SIGNS = (
    "out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "cudaErrorMemoryAllocation",
)
_BRIEF_LENGTH = 300  # characters, from the end of a message: a compiler's puts the cause after the source


class Specs(NamedTuple):
    """What choosing and compiling kernels needs to know of a card."""

    name: str
    arch: int  # 90 for compute capability 9.0, and 0 for a card that is not NVIDIA's
    shared: int  # the most bytes of shared memory that one program may use
    processors: int


def cupy_obstacle() -> str | None:
    """Why CuPy cannot compute here and what to do about it, or None if it can."""
    try:
        import cupy
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return f"CuPy is not installed. {_INSTALL}"
        return f"CuPy cannot be imported ({brief(error.__cause__ or error)}). {_INSTALL}"
    try:
        cupy.cuda.runtime.getDeviceCount()
        ones = cupy.ones((2, 2))
        float((ones @ ones).sum())  # This needs the compiler and cuBLAS, which CuPy loads only on first use.
    except Exception as error:
        advice = _ADVICE.get(getattr(error, "status", 0), "CuPy cannot compute on the GPU")
        return f"{advice} ({brief(error)})."
    return None


def brief(error: BaseException) -> str:
    """An error in one line."""
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message[-_BRIEF_LENGTH:]}"


def cupy_device() -> Device:
    """CuPy's current device."""
    import cupy

    return device_of(cupy.empty(0))


def torch_device() -> Device | None:
    """PyTorch's current GPU, if the user has imported PyTorch and it has one."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_available():
        return None
    return device_of(torch.empty(0, device="cuda"))


def is_cuda(device: Device) -> bool:
    return device.name == "cupy" or (device.name == "torch" and device.handle.type == "cuda")


def ordinal(device: Device) -> int:
    """CUDA's number for a device's GPU."""
    return int(device.handle.id if device.name == "cupy" else device.handle.index)


def made_current(device: Device) -> AbstractContextManager[Any]:
    """Makes a device's GPU the current one, on which CuPy allocates and Triton launches."""
    if not is_cuda(device):
        return nullcontext()
    cuda = sys.modules[device.name].cuda
    if device.name == "torch":
        return cuda.device(ordinal(device))
    return nullcontext() if cuda.runtime.getDevice() == ordinal(device) else cuda.Device(ordinal(device))


def current_stream(device: Device) -> int:
    """The handle of the stream on which the device's own library queues its work."""
    cuda = sys.modules[device.name].cuda
    if device.name == "cupy":
        return int(cuda.get_current_stream(ordinal(device)).ptr)
    return int(cuda.current_stream(ordinal(device)).cuda_stream)


def specs_of(device: Device) -> Specs:
    return _specs(device.name, ordinal(device))


@cache
def _specs(library: str, number: int) -> Specs:
    cuda = sys.modules[library].cuda
    if library == "cupy":
        card = cuda.runtime.getDeviceProperties(number)
        arch = 0 if cuda.runtime.is_hip else 10 * card["major"] + card["minor"]
        return Specs(card["name"].decode(), arch, card["sharedMemPerBlockOptin"], card["multiProcessorCount"])
    card = cuda.get_device_properties(number)
    arch = 0 if sys.modules[library].version.hip else 10 * card.major + card.minor
    return Specs(card.name, arch, getattr(card, "shared_memory_per_block_optin", 0), card.multi_processor_count)


def free_bytes() -> int:
    """What CuPy can still allocate on its current device."""
    import cupy

    pool = cupy.get_default_memory_pool()
    unreserved, _ = cupy.cuda.runtime.memGetInfo()
    free = unreserved + pool.free_bytes()
    if pool.get_limit():
        free = min(free, pool.get_limit() - pool.used_bytes())
    return int(free)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether CuPy, PyTorch, Triton or a CUDA library raised this because the GPU's memory is full."""
    if not isinstance(error, MemoryError | RuntimeError):
        return False
    return type(error).__name__ == "OutOfMemoryError" or any(sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS)
