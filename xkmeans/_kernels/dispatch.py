"""The one place that decides where a call computes, and with which kernels."""

import sys
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from xkmeans._core.checks import check_choice, check_count, check_options
from xkmeans._core.device import HOST, Array, Device, device_of
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import option_set_to
from xkmeans._kernels import cuda
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.cpu import CpuKernels
from xkmeans._kernels.sparse.kernels import SparseKernels
from xkmeans._kernels.sparse.loops import HotLoops
from xkmeans._kernels.triton import availability
from xkmeans._kernels.urgency import Urgency

# Work is counted in multiply-adds.
# What a CPU does while CUDA starts, while a small job waits for its launches, and while a byte goes to the GPU.
_GPU_START, _GPU_CALL, _GPU_BYTE = 2e11, 5e9, 30
_SMALL_PASS = 2e8  # A CPU is through a pass of this much work before a GPU's has been set up, launched and read.
_GPU_SCRATCH = 3 << 29  # bytes: work lists, and the temporaries of a slab
_GPU_ROW_BYTES = 16  # a row's label and gap, and its place in two lists of rows in doubt
_TEMPORARY_COPIES = 8  # of a table that is smaller than a slab
_LEAST_BLOCK_ON_GPU = 64  # rows. A GPU without room for these is full.
_CHOOSING_COLUMNS = 16  # Choosing the least of a row's costs is worth this many columns more.
EXACT_COMPARISON = 4  # A float64 distance takes as long as this many screened comparisons.


@dataclass(frozen=True)
class Engine:
    """A user's `backend`, `kernels`, `n_threads` and `memory`."""

    backend: str | None = None
    kernels: str = "auto"
    n_threads: int | None = None
    memory: int | str | None = None  # the budget of a streamed table; `_data` checks and applies it

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, (None, "numpy", "cupy", "auto"))
        check_choice("kernels", self.kernels, ("auto", "portable", "tuned"))
        if self.n_threads is not None:
            check_count("n_threads", self.n_threads)

    @classmethod
    def for_call(cls, function: str, backend: str | None, options: dict[str, Any]) -> "Engine":
        """From the further keywords of a public function."""
        if options:
            check_options(function, options, [each.name for each in fields(cls)])
        return cls(backend, **options)

    def place(self, X: Array, work: float) -> Device:
        """Where to compute on `X`, for a call of about `work` multiply-adds."""
        device = device_of(X)
        if self.backend == "cupy":
            return device if device.name == "cupy" else _cupy_device()
        if self.backend == "auto" and device.on_cpu and _gpu_pays(X, work):
            return cuda.cupy_device()
        if self.backend == "numpy" or (device.on_cpu and self.kernels != "portable"):
            return HOST
        if device.on_accelerator and self.kernels == "auto" and work + _GPU_BYTE * X.nbytes < _GPU_CALL:
            return HOST
        return device

    def uploads_whole(self, X: Array) -> bool:
        """Whether a host array that is placed on a GPU is copied there at once. Otherwise it is streamed through."""
        return self.memory is None and fits_gpu(X.nbytes, X.shape[0])

    def for_chunks(self) -> "Engine":
        """For a Dask table. A GPU here says nothing of the workers', so under "auto" each chunk stays where it is."""
        return replace(self, backend=None) if self.backend == "auto" else self

    def for_tasks(self, device: Device, threads: int) -> "Engine":
        """For each Dask task of a call that chose this device. All kernel sets can read one another's states."""
        backend = device.name if device.name in ("numpy", "cupy") else None
        return Engine(backend, self.kernels, self.n_threads or threads)

    def sample_goes_to_host(self, device: Device, work: float) -> bool:
        """Whether to take a sample of a table in `device` to the host, if one pass over it is this much work."""
        return device.on_accelerator and self.kernels != "portable" and work < _SMALL_PASS

    def kernels_for_sample(self, metric: Metric, work: float) -> Kernels:
        """The host's kernels, whatever the table's own are."""
        return replace(self, kernels="auto").kernels_for(HOST, metric, work)

    def kernels_for(self, device: Device, metric: Metric, work: float) -> Kernels:
        """The kernels for rows in `device`. On a GPU they keep it current until closed."""
        if cuda.is_cuda(device):
            return availability.open_kernels(metric, device, self.kernels, self._urgency(work))
        if self.kernels != "portable" and device is HOST:
            return CpuKernels(metric, self.n_threads, self._urgency(work))
        if self.kernels == "tuned":
            other = option_set_to("kernels", "auto")
            raise ValueError(f"There are no tuned kernels for {device.name} arrays on {device.handle}; use {other}.")
        return ArrayApiKernels(metric, device)

    def place_sparse(self, source: Device, work: float) -> Device:
        """Where to multiply sparse rows that came from `source`. All other work on them is the host's."""
        if self.backend == "cupy":
            return source if source.name == "cupy" else _cupy_device()
        stays = source.on_accelerator and self.backend != "numpy" and (self.kernels != "auto" or work >= _GPU_CALL)
        return source if stays else HOST

    def sparse_kernels(self, source: Device, metric: Metric, work: float) -> SparseKernels:
        urgency = None if self.kernels == "portable" else self._urgency(work)
        return SparseKernels(metric, HotLoops(self.place_sparse(source, work), self.n_threads, urgency))

    def _urgency(self, work: float) -> Urgency:
        return Urgency(work, waits=self.kernels == "tuned")


@dataclass(frozen=True)
class Route:
    """How the blocks of a streamed table reach the kernels."""

    COPIES: ClassVar[int] = 3  # of a block's rows at one time: the last, this one and the next

    device: Device
    block_rows: int
    resident: bool = False  # whether blocks stay on the device after the first pass

    @classmethod
    def plan(cls, device: Device, n: int, row_bytes: int, block_rows: int, may_stay: bool) -> "Route":
        """For blocks of at most `block_rows`: on a GPU, as large as it has room for."""
        if device.name != "cupy":
            return cls(device, block_rows)
        while block_rows > _LEAST_BLOCK_ON_GPU and not fits_gpu(cls.COPIES * block_rows * row_bytes, block_rows):
            block_rows //= 2
        return cls(device, block_rows, may_stay and fits_gpu(n * row_bytes, block_rows))


def is_upload(source: Device, target: Device) -> bool:
    """Whether a table in main memory has been placed on a GPU."""
    return source.on_cpu and target.name == "cupy"


def reference_kernels(metric: Metric) -> Kernels:
    """For a few rows on the host, whatever the call's own kernels are. They need no closing."""
    return ArrayApiKernels(metric, HOST)


def work_of(n: int, d: int, comparisons: float) -> float:
    """The multiply-adds of a call that compares each row with `comparisons` centres."""
    return n * (d + _CHOOSING_COLUMNS) * comparisons


def _cupy_device() -> Device:
    if obstacle := cuda.cupy_obstacle():
        asked, other = option_set_to("backend", "cupy"), option_set_to("backend", "numpy")
        raise RuntimeError(f"{asked} cannot run. {obstacle} To use the CPU, pass {other} or 'auto'.")
    return cuda.cupy_device()


def _gpu_pays(X: Array, work: float) -> bool:
    """Whether a GPU works, holds `X`, and would save more than it costs. A small job does not even import CuPy."""
    overhead = _GPU_CALL if sys.modules.get("cupy") else _GPU_START
    return work > overhead + _GPU_BYTE * X.nbytes and not cuda.cupy_obstacle() and fits_gpu(X.nbytes, X.shape[0])


def fits_gpu(n_bytes: int, n_rows: int = 0) -> bool:
    """Whether CuPy's current device has room for a table of this size and for the work on it. CuPy must work."""
    scratch = _GPU_ROW_BYTES * n_rows + min(_GPU_SCRATCH, _TEMPORARY_COPIES * n_bytes)
    return n_bytes + scratch <= cuda.free_bytes()
