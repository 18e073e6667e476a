"""Rows that sit in one array, in main memory or on a device."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xkmeans._base.arrays import Array, Space
from xkmeans._base.inputs import Matrix
from xkmeans._kernels.contract import Block, Kernels, Tally
from xkmeans._rows.base import Rows, T
from xkmeans._rows.survey import survey_block


class MemoryRows(Rows):
    def __init__(
        self, matrix: Matrix, space: Space, kernels: Kernels, weights: Array | None = None, name: str = "X"
    ) -> None:
        self.n, self.d = matrix.values.shape
        self.dtype, self.columns, self.home, self._matrix = matrix.dtype, matrix.columns, matrix.space, matrix
        self.space, self.kernels = space, kernels
        self.block = Block(space.put(matrix.values), space, weights)
        self.survey = survey_block(kernels, self.block, name, matrix.columns)

    @classmethod
    def subset(cls, rows: Rows, indices: np.ndarray, weights: np.ndarray | None = None) -> "MemoryRows":
        """A copy of some of `rows`, with new weights, that shares their kernels."""
        matrix = Matrix(rows.take(indices), rows.space, rows.dtype)
        return cls(matrix, rows.space, rows.kernels, None if weights is None else rows.work.put(weights))

    def source(self) -> Array:
        return self._matrix.in_floats().values

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return [operation(self.kernels, self.block, *arguments)]

    def assign(self, centers: Array, tally: Tally) -> None:
        self.kernels.assign(self.block, centers, tally)

    def forget(self) -> None:
        self.block.marks = None

    def take(self, indices: np.ndarray) -> Array:
        return self.block.raw(indices)

    def labels(self) -> Array:
        return self.home.put(self.block.marked.labels)

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        return self.home.put(operation(self.kernels, self.block, *arguments))
