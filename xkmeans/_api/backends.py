"""What can run here, and why the rest cannot."""

from dataclasses import dataclass
from importlib import import_module

from xkmeans._core.guest import own_error_state
from xkmeans._core.machine import default_threads
from xkmeans._kernels import cuda, readiness
from xkmeans._kernels.triton import availability


@dataclass(frozen=True)
class Status:
    """Whether a backend or kernel set can run. `detail` gives its version and hardware, or the reason and the cure."""

    available: bool
    detail: str


@own_error_state
def backends() -> dict[str, Status]:
    """The status of the backends "numpy" and "cupy", and of the tuned kernel sets "numba" and "triton".

    Where there is a GPU, this starts CUDA and compiles and checks some kernels, which takes seconds.
    """
    cupy = _cupy()
    return {"numpy": Status(True, _version("NumPy")), "numba": _numba(), "cupy": cupy, "triton": _triton(cupy)}


def _version(library: str) -> str:
    return f"{library} {import_module(library.lower()).__version__}"


def _numba() -> Status:
    if obstacle := readiness.obstacle():
        return Status(False, f"Numba cannot be used ({obstacle}), so the CPU runs the portable kernels.")
    return Status(True, f"{_version('Numba')}, {default_threads()} threads")


def _cupy() -> Status:
    if obstacle := cuda.cupy_obstacle():
        return Status(False, obstacle)
    return Status(True, f"{_version('CuPy')} on {cuda.specs_of(cuda.cupy_device()).name}")


def _triton(cupy: Status) -> Status:
    device = cuda.cupy_device() if cupy.available else cuda.torch_device()
    if device is None:
        return Status(False, "The Triton kernels need a GPU that CuPy or PyTorch can use.")
    if fault := availability.triton_obstacle(device) or availability.sample_verdict(device):
        return Status(False, f"{fault} The GPU runs the portable kernels.")
    return Status(True, f"{_version('Triton')}, checked on {cuda.specs_of(device).name}")
