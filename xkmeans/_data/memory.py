"""Rows that sit in one array, in main memory or on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkmeans._core.device import Array, Device
from xkmeans._core.inputs import Matrix
from xkmeans._data.rows import Rows, T
from xkmeans._data.survey import survey_block
from xkmeans._kernels.contract import Block, ClusterSums, Kernels, StepPlan, StepsTaken
from xkmeans._kernels.dispatch import Engine


class MemoryRows(Rows):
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
        self.dtype, self.columns, self.output_device, self._matrix = matrix.dtype, matrix.columns, matrix.device, matrix
        self.engine, self.device, self.kernels = engine, device, kernels
        self.block = Block(device.put(matrix.values), device, None if weights is None else self.compute_device.put(weights))
        self.survey = survey_block(kernels, self.block, name, matrix.columns)

    def source(self) -> Array:
        return self._matrix.in_floats().values

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return [operation(self.kernels, self.block, *arguments)]

    def assign(self, centers: Array, tally: ClusterSums) -> None:
        self.kernels.assign(self.block, centers, tally)

    def descend(self, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        return self.kernels.descend(self.block, tally, start, step_plan)

    def forget(self) -> None:
        self.block.marks = None

    def take(self, indices: np.ndarray) -> Array:
        return self.block.raw(indices)

    def labels(self) -> Array:
        return self.output_device.put(self.block.marked.labels)

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        return self.output_device.put(operation(self.kernels, self.block, *arguments))


class SampledRows(MemoryRows):
    """Values that stand in for `rows`, placed for comparing with `k` centres. They serve while `rows` is open."""

    def __init__(self, rows: Rows, values: Array, weights: Array | None, k: int) -> None:
        device, kernels = rows.place_sample(values.shape[0], k)
        super().__init__(Matrix(device.put(values), device, rows.dtype), rows.engine, device, kernels, weights)
        self._table_home = rows.output_device

    def source(self) -> Array:
        """In the library of the user's table, wherever the sample was placed."""
        return self._table_home.put(super().source())
