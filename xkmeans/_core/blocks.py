"""A block of rows: how its cells are stored, and how kernels read them a tile at a time.

Code outside the tuned kernels never indexes a block's cells. It asks for a *tile*, which is some of the rows as a dense
array. Passes over all rows of a sparse block ask for its stored cells instead.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkmeans._core.device import HOST, Array, Device, slices, to_host
from xkmeans._core.quirks import LEAST_NORMAL
from xkmeans._core.sparse import CellRuns, SparseCells, is_sparse, runs_of
from xkmeans._core.storage import StorageType, storage_of

RowIndex: TypeAlias = slice | Array  # A run of rows, or their indices on the compute device.

_MOST_SLAB_ROWS = 1 << 22  # Enough to keep a GPU busy for longer than a launch and a read take.
_SLABS_IN_VECTOR = 4  # A vector may be this much longer than a slab, as few are alive at once.


class DenseCells(NamedTuple):
    """The format in which every cell is stored: a two-dimensional array with any strides."""

    array: Array
    device: Device

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    @property
    def stored(self) -> int:
        return math.prod(self.shape)

    @property
    def storage(self) -> StorageType:
        return storage_of(self.array)

    def tile(self, rows: RowIndex) -> Array:
        """Some rows in their storage type, on their own device."""
        if isinstance(rows, slice):
            return self.array[rows, :]
        if self.device is HOST and not self.array.flags.c_contiguous:
            return self.array[rows, :]  # NumPy's `take` would first copy all of an array that is not row-major.
        return self.device.xp.take(self.array, self.device.put(rows, self.device.index_dtype), axis=0)

    def subset(self, rows: RowIndex) -> "DenseCells":
        return DenseCells(self.tile(rows), self.device)

    def on_host(self) -> "DenseCells":
        """A view, if the cells are in main memory."""
        return DenseCells(to_host(self.array), HOST)


Cells: TypeAlias = DenseCells | SparseCells


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows of a table. Nothing in a block ever changes: what a fit learns of it is an `AssignmentState`.

    The fields from `factors` on are filled in by `survey_block`, which returns a new block.
    """

    cells: Cells
    weights: Array | None = None  # float64, on the compute device
    start: int = 0  # the place of the first row in the whole table
    factors: Array | None = None  # float64; under cosine, what scales each row to length 1
    factor_range: tuple[float, float] = (1.0, 1.0)  # no factor lies outside it
    largest: float = 0.0  # at least the largest magnitude in the rows as they are compared
    smallest: float = 0.0  # at most the least magnitude above zero among the cells
    blank: int = 0  # rows with no direction, under cosine. Their factors and weights are zero.

    @classmethod
    def of(cls, values: Any, device: Device, weights: Array | None = None, start: int = 0) -> "Block":
        """Of the values of a `Matrix`, brought to `device` unless they are sparse."""
        cells = SparseCells(values) if is_sparse(values) else DenseCells(device.put_cells(values), device)
        return cls(cells, weights, start)

    @classmethod
    def dense(
        cls, array: Array, device: Device, weights: Array | None = None, start: int = 0, largest: float = 0.0
    ) -> "Block":
        return cls(DenseCells(array, device), weights, start, largest=largest)

    @property
    def device(self) -> Device:
        return self.cells.device

    @property
    def compute_device(self) -> Device:
        return self.cells.device.compute_device

    @property
    def n(self) -> int:
        return int(self.cells.shape[0])

    @property
    def d(self) -> int:
        return int(self.cells.shape[1])

    @property
    def fits_float32(self) -> bool:
        return self.cells.storage.fits_float32

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.cells, SparseCells)

    def compared_runs(self, rows: RowIndex) -> CellRuns:
        """The stored cells of some rows of a sparse block, as they are compared with centres."""
        return runs_of(self.cells.array, rows).scaled(None if self.factors is None else self.factors[rows])

    def float_tile(self, rows: RowIndex) -> Array:
        """Some rows as float32 or float64, on their own device."""
        tile, xp = self.cells.tile(rows), self.device.xp
        return xp.astype(tile, xp.float32) if self.cells.storage.is_narrow else tile

    def wide_tile(self, rows: RowIndex) -> Array:
        """Some rows as float64, on the compute device."""
        device, compute = self.device, self.compute_device
        if device.name == "jax" and device.on_cpu:  # JAX would compile for each new shape, and a view is free.
            return self.cells.on_host().tile(rows).astype(np.float64, copy=False)
        if device.name == "jax" and not isinstance(rows, slice):
            padded = compute.put(self.float_tile(device.padded(rows)))
            return padded[: len(rows)].astype(np.float64)
        if compute is device and self.smallest >= LEAST_NORMAL:  # There is nothing that a plain cast could flush.
            return compute.xp.astype(self.cells.tile(rows), compute.xp.float64, copy=False)
        return compute.put(self.float_tile(rows), compute.xp.float64)

    def compared_tile(self, rows: RowIndex) -> Array:
        """Some rows as they are compared with centres: a `wide_tile`, whose rows have length 1 under cosine."""
        values = self.wide_tile(rows)
        if self.factors is None:
            return values
        return values * self.pick(self.factors, rows)[:, None]

    def vector_slabs(self) -> Iterator[slice]:
        """Runs of rows, for passes that make a few numbers a row."""
        return slices(self.n, min(_SLABS_IN_VECTOR * self.compute_device.slab_cells, _MOST_SLAB_ROWS))

    def pick(self, values: Array, rows: RowIndex) -> Array:
        """Some entries of a vector that has one for each row."""
        return values[rows] if isinstance(rows, slice) else self.compute_device.xp.take(values, rows)

    def subset(self, rows: RowIndex) -> "Block":
        """A block of some of the rows, without their weights."""
        factors = None if self.factors is None else self.pick(self.factors, rows)
        return replace(self, cells=self.cells.subset(rows), weights=None, factors=factors)
