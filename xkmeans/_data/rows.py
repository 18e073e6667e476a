"""What an algorithm may ask of a table, wherever its rows live. An algorithm passes in *operations* on one block."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import HOST, Array, Device
from xkmeans._core.frames import Columns
from xkmeans._core.guest import cached_property
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import for_caller, option_set_to
from xkmeans._data.survey import Survey, limbs_in_use, with_limbs
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.cuda import is_out_of_memory
from xkmeans._kernels.dispatch import Engine, work_of
from xkmeans._kernels.records import AssignmentState, ClusterSums, SumLayout
from xkmeans._kernels.sparse.kernels import SparseKernels

T = TypeVar("T")

_USUAL_LIMBS = 6  # Weighted float64 rows may need so many. More are worth a pass to find those that stay empty.
_SAMPLE_PASSES = 40  # about what seeding and a short search take. It only sizes the job.


class BlockStates(ABC):
    """A state for each block of a table, kept wherever the block is. Whoever asked for them owns them, and any number
    of sets can be alive at once."""

    @abstractmethod
    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        """`operation(kernels, block, state, *arguments)` for each block, in order. It must not change the state."""

    @abstractmethod
    def update(self, operation: Callable[..., None], sums: ClusterSums, *arguments: Any) -> None:
        """`operation(kernels, block, state, sums, *arguments)` for each block. It may change the state, and add to
        the sums but not read them: on a cluster, it is given empty ones."""

    @abstractmethod
    def labels(self, find_again: Callable[..., Array], *arguments: Any) -> Array:
        """The states' labels, as the user receives them. A lazy table gives `per_row(find_again, *arguments)`."""

    def sole(self) -> tuple[Block, AssignmentState] | None:
        """The block and its state, if the table is one block in this process."""
        return None


class Rows(ABC):
    """A checked table, as a sequence of blocks that never change."""

    n: int
    d: int
    dtype: type[np.floating]  # of centres and distances
    columns: Columns | None
    output_device: Device  # where results go
    device: Device  # where the blocks are when kernels read them
    engine: Engine
    kernels: Kernels
    survey: Survey
    column_means: np.ndarray | None = None  # once they have been wanted, to fill gaps
    _host_kernels: Kernels | None = None

    @property
    def metric(self) -> Metric:
        return self.kernels.metric

    @property
    def compute_device(self) -> Device:
        return self.device.compute_device

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.kernels, SparseKernels)

    @property
    def backend(self) -> str:
        """The library that multiplies rows and centres."""
        return (self.kernels.loops.device if isinstance(self.kernels, SparseKernels) else self.device).name

    @property
    def row_cells(self) -> int:
        """How many cells a row has stored, on average."""
        return self.survey.stored // self.n + 1 if self.is_sparse else self.d

    @cached_property
    def sum_layout(self) -> SumLayout:
        layout = self.survey.sum_layout(self.d, self.metric)
        if len(layout.grid) <= _USUAL_LIMBS:
            return layout
        return with_limbs(layout, set().union(*self.map(limbs_in_use, layout)))

    @abstractmethod
    def source(self) -> Any:
        """The table as a callable `init` receives it."""

    @abstractmethod
    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        """`operation(kernels, block, *arguments)` for each block that has rows, in order. Results must be small."""

    @abstractmethod
    def new_states(self, centers: Array) -> BlockStates:
        """States in which no row has a label yet. They must be updated before they are read."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> Array:
        """The rows at `indices`, in their storage type, as one dense array on `device`."""

    def values_at(self, indices: np.ndarray) -> Any:
        """The same in the table's own format, which a sample keeps."""
        return self.take(indices)

    @abstractmethod
    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        """An operation that returns an entry for each row, joined as the user receives them.

        It may run later, and on any run of rows, so it cannot use weights.
        """

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise `ChangedInputError` if there is a sign that the rows are no longer those that were surveyed."""

    def place_sample(self, n: int, k: int) -> tuple[Device, Kernels]:
        """The device and the kernels for a dense copy of `n` of the rows, that will meet `k` centres many times."""
        work = work_of(n, self.d, k)
        if not self.is_sparse and not self.engine.sample_goes_to_host(self.device, work):
            return self.device, self.kernels
        if self._host_kernels is None:
            open_kernels = partial(self.engine.kernels_for, HOST) if self.is_sparse else self.engine.kernels_for_sample
            self._host_kernels = open_kernels(self.metric, _SAMPLE_PASSES * work)
        return HOST, self._host_kernels

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.kernels.close()
        if self._host_kernels is not None:
            self._host_kernels.close()
        explain_full_gpu(error)
        if error is None or (isinstance(error, Exception) and not isinstance(error, ChangedInputError)):
            self.check_unchanged()  # A change is the likely cause of whatever went wrong.


def explain_full_gpu(error: BaseException | None) -> None:
    """Raise a `MemoryError` that says what to do, if `error` is the GPU's own."""
    if is_out_of_memory(error):
        source = for_caller(python="X as a NumPy array with backend='cupy' and ", command_line="")
        raise MemoryError(
            f"The GPU ran out of memory. Free some, or pass {source}a budget such as {option_set_to('memory', '1GB')}, "
            f"which streams it through the GPU, or pass {option_set_to('backend', 'numpy')}."
        ) from error
