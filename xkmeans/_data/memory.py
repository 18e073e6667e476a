"""Rows that sit in one array, in main memory or on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.changes import ChangedInputError, spot_rows
from xkmeans._core.device import HOST, Array, Device, to_host
from xkmeans._core.inputs import Matrix
from xkmeans._core.sparse import is_nearly_dense, is_sparse
from xkmeans._data.rows import BlockStates, Rows, T
from xkmeans._data.survey import survey_block
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.records import AssignmentState, ClusterSums


class MemoryRows(Rows):
    """A table of one block."""

    def __init__(
        self,
        matrix: Matrix,
        engine: Engine,
        device: Device,
        kernels: Kernels,
        weights: Array | None = None,
        name: str = "X",
    ) -> None:
        self.n, self.d = matrix.values.shape
        self.dtype, self.columns, self.output_device = matrix.dtype, matrix.columns, matrix.device
        self.engine, self.device, self.kernels = engine, device, kernels
        self._matrix = matrix
        weights = None if weights is None else self.compute_device.put(weights)
        unchecked = Block.of(matrix.values, device, weights)
        self._spots = self._spot_rows()
        self.block, self.survey = survey_block(kernels, unchecked, name, matrix.columns)

    def check_unchanged(self) -> None:
        if self._spot_rows() != self._spots:
            raise ChangedInputError("some of its cells have other values now")

    def _spot_rows(self) -> bytes:
        """Of a table that is read in place, in main memory. A look at a GPU's would be a wait."""
        is_watched = self.device is HOST and self.output_device.on_cpu
        values = self._matrix.values
        return spot_rows(values.data if is_sparse(values) else to_host(values)) if is_watched else b""

    def source(self) -> Array:
        return self._matrix.floats

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return [operation(self.kernels, self.block, *arguments)]

    def new_states(self, centers: Array) -> BlockStates:
        return SoleState(self, AssignmentState.unassigned(self.block, centers))

    def take(self, indices: np.ndarray) -> Array:
        return self.block.cells.tile(indices)

    def values_at(self, indices: np.ndarray) -> Any:
        return self.block.cells.subset(indices).array

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        return self.output_device.put(operation(self.kernels, self.block, *arguments))


class SampledRows(MemoryRows):
    """Values that stand in for `rows`, placed for comparing with `k` centres. They serve while `rows` is open."""

    def __init__(self, rows: Rows, values: Array, weights: Array | None, k: int) -> None:
        if is_sparse(values) and is_nearly_dense(values.shape[0], values.shape[1], values.nnz):
            values = values.toarray()
        if is_sparse(values):
            device, kernels = HOST, rows.kernels
        else:
            device, kernels = rows.place_sample(values.shape[0], k)
            values = device.put_cells(values)
        super().__init__(Matrix(values, device, rows.dtype), rows.engine, device, kernels, weights)
        self._table = rows

    def place_sample(self, n: int, k: int) -> tuple[Device, Kernels]:
        """Any other kernels are the table's, which closes them."""
        if self.device is self._table.device:
            return self._table.place_sample(n, k)
        return self.device, self.kernels

    def _spot_rows(self) -> bytes:
        """It is a copy, which nobody else can change."""
        return b""

    def source(self) -> Array:
        """In the library of the user's table, wherever the sample was placed."""
        return super().source() if self.is_sparse else self._table.output_device.put(super().source())


class SoleState(BlockStates):
    """The state of a table of one block."""

    def __init__(self, rows: MemoryRows, state: AssignmentState) -> None:
        self._rows, self.state = rows, state

    def copy(self) -> "SoleState":
        return SoleState(self._rows, self.state.copy())

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return [operation(self._rows.kernels, self._rows.block, self.state, *arguments)]

    def update(self, operation: Callable[..., None], sums: ClusterSums, *arguments: Any) -> None:
        operation(self._rows.kernels, self._rows.block, self.state, sums, *arguments)

    def labels(self, find_again: Callable[..., Array], *arguments: Any) -> Array:
        return self._rows.output_device.put(self.state.labels)

    def sole(self) -> tuple[Block, AssignmentState]:
        return self._rows.block, self.state
