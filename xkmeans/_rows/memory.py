"""Rows that sit in one array, in main memory or on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkmeans._base.arrays import Array, Space
from xkmeans._base.inputs import Matrix
from xkmeans._kernels.contract import Block, Course, Kernels, Progress, Tally
from xkmeans._kernels.dispatch import Engine
from xkmeans._rows.base import Rows, T
from xkmeans._rows.survey import survey_block


class MemoryRows(Rows):
    def __init__(
        self,
        matrix: Matrix,
        engine: Engine,
        space: Space,
        kernels: Kernels,
        weights: Array | None = None,
        name: str = "X",
    ) -> None:
        self.n, self.d = matrix.values.shape
        self.dtype, self.columns, self.home, self._matrix = matrix.dtype, matrix.columns, matrix.space, matrix
        self.engine, self.space, self.kernels = engine, space, kernels
        self.block = Block(space.put(matrix.values), space, None if weights is None else self.work.put(weights))
        self.survey = survey_block(kernels, self.block, name, matrix.columns)

    def source(self) -> Array:
        return self._matrix.in_floats().values

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return [operation(self.kernels, self.block, *arguments)]

    def assign(self, centers: Array, tally: Tally) -> None:
        self.kernels.assign(self.block, centers, tally)

    def descend(self, tally: Tally, start: Progress, course: Course) -> Progress | None:
        return self.kernels.descend(self.block, tally, start, course)

    def forget(self) -> None:
        self.block.marks = None

    def take(self, indices: np.ndarray) -> Array:
        return self.block.raw(indices)

    def labels(self) -> Array:
        return self.home.put(self.block.marked.labels)

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        return self.home.put(operation(self.kernels, self.block, *arguments))


class SampledRows(MemoryRows):
    """Values that stand in for `rows`, placed for comparing with `k` centres. They serve while `rows` is open."""

    def __init__(self, rows: Rows, values: Array, weights: Array | None, k: int) -> None:
        space, kernels = rows.place_sample(values.shape[0], k)
        super().__init__(Matrix(space.put(values), space, rows.dtype), rows.engine, space, kernels, weights)
        self._table_home = rows.home

    def source(self) -> Array:
        """In the library of the user's table, wherever the sample was placed."""
        return self._table_home.put(super().source())
