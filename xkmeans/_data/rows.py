"""What the fit may ask of a table, wherever its rows live."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from xkmeans._core.device import HOST, Array, Device
from xkmeans._core.inputs import Columns
from xkmeans._core.metrics import Metric
from xkmeans._data.survey import Survey
from xkmeans._kernels.contract import Block, ClusterSums, Kernels, StepPlan, StepsTaken, SumLayout
from xkmeans._kernels.dispatch import Engine, is_gpu_out_of_memory, work_of

T = TypeVar("T")


class Rows(ABC):
    """A checked table, as a sequence of blocks. Each block keeps its `marks` from one pass to the next."""

    n: int
    d: int
    dtype: type[np.floating]  # of centres and distances
    columns: Columns | None
    output_device: Device  # where results go
    device: Device  # where the kernels compute
    engine: Engine
    kernels: Kernels
    survey: Survey
    _host_kernels: Kernels | None = None

    @property
    def metric(self) -> Metric:
        return self.kernels.metric

    @cached_property
    def layout(self) -> SumLayout:
        return self.survey.layout(self.d, self.metric)

    @cached_property
    def compute_device(self) -> Device:
        """Where exact arithmetic on the rows is done, and their state is kept."""
        return self.device.compute_device

    @abstractmethod
    def source(self) -> Any:
        """The table as a callable `init` receives it."""

    @abstractmethod
    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        """`operation(kernels, block, *arguments)` for each block that has rows, in order. Results must be small.

        It may replace `block.marks`, but write into them only if it is declared with `changes_marks`.
        """

    @abstractmethod
    def assign(self, centers: Array, tally: ClusterSums) -> None:
        """`Kernels.assign` on each block."""

    def descend(self, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        """`Kernels.descend`, where the table is one block."""
        return None

    @abstractmethod
    def forget(self) -> None:
        """Drop the marks of every block."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> Array:
        """The rows at `indices`, as they are stored, in one array of `device`."""

    @abstractmethod
    def labels(self) -> Array:
        """The labels in the marks, as the user receives them."""

    @abstractmethod
    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        """An operation that returns an entry for each row, joined as the user receives them.

        It may run later, and on any run of rows, so it cannot use weights or marks.
        """

    def place_sample(self, n: int, k: int) -> tuple[Device, Kernels]:
        """Where a copy of `n` of the rows is cheapest to compare with `k` centres, many times, and its kernels."""
        if not self.engine.sample_goes_to_host(self.device, work_of(n, self.d, k)):
            return self.device, self.kernels
        if self._host_kernels is None:
            outline = np.broadcast_to(self.dtype(0), (n, self.d))
            self._host_kernels = self.engine.kernels_for_sample(outline, self.metric)
        return HOST, self._host_kernels

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.kernels.close()
        if self._host_kernels is not None:
            self._host_kernels.close()
        explain_full_gpu(error)


def changes_marks(operation: Callable[..., T]) -> Callable[..., T]:
    """Declare that an operation writes into a block's marks, so that a source which must keep them copies first."""
    vars(operation)["changes_marks"] = True
    return operation


def block_labels(kernels: Kernels, block: Block, centers: Array) -> Array:
    return kernels.nearest(block, block.device.compute_device.put(centers))


def explain_full_gpu(error: BaseException | None) -> None:
    """Raise a `MemoryError` that says what to do, if `error` is the GPU's own."""
    if is_gpu_out_of_memory(error):
        raise MemoryError(
            "The GPU ran out of memory. Free some, or pass X as a NumPy array with backend='cupy' and a budget such "
            "as memory='1GB', which streams it through the GPU, or pass backend='numpy'."
        ) from error
