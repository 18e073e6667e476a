"""Rows that are visited a block at a time, within a memory budget.

Half of the budget is for the blocks in hand and their temporaries. The other half holds what lasts between
passes, first the labels and bounds and then the decoded rows; what does not fit there goes to a temporary file.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Array, Device, slices, to_host
from xkmeans._data.budget import Store
from xkmeans._data.rows import Rows, T
from xkmeans._data.sources import ArraySource, Source, column_names, even_blocks, float_type
from xkmeans._data.survey import Survey, join_surveys, survey_block
from xkmeans._data.upload import uploaded
from xkmeans._kernels.contract import Block, ClusterSums, Kernels
from xkmeans._kernels.dispatch import Engine, fits_gpu

_SCRATCH_BYTES = 64  # for each row of a block, while an operation runs
_COPIES = 3  # of a block's rows at one time: the last, this one and the next
_MOST_COPIED = 1 << 26  # Bytes in a block that is copied. More would gain no speed.
_LEAST_ON_GPU = 64  # rows in a block


@dataclass(frozen=True)
class Route:
    """How blocks reach the kernels."""

    device: Device
    stride: int  # rows in a block
    resident: bool = False  # whether blocks stay on the device after the first pass

    @classmethod
    def plan(cls, source: Source, device: Device, budget: int, may_stay: bool) -> "Route":
        if device is HOST and isinstance(source, ArraySource) and not source.converts:  # A view takes no memory.
            return cls(device, budget // 2 // _SCRATCH_BYTES)
        row = source.d * np.dtype(float_type(source)).itemsize
        stride = max(1, min(budget // 2 // (_SCRATCH_BYTES + _COPIES * row), _MOST_COPIED // row, source.n))
        if device.name != "cupy":
            return cls(device, stride)
        while stride > _LEAST_ON_GPU and not fits_gpu(_COPIES * stride * row, stride):
            stride //= 2
        return cls(device, stride, may_stay and fits_gpu(source.n * row, stride))


class StreamedRows(Rows):
    """A `Source` on the host, whose blocks visit the kernels' space in turn. Per-row state stays on the host."""

    def __init__(
        self,
        source: Source,
        route: Route,
        engine: Engine,
        kernels: Kernels,
        weights: np.ndarray | None,
        budget: int,
        home: Device,
    ) -> None:
        self.n, self.d, self.dtype, self.columns = source.n, source.d, float_type(source), column_names(source)
        self.output_device, self.engine, self.device, self.kernels = home, engine, route.device, kernels
        self._source, self._route, self._weights, self._store = source, route, weights, Store(budget // 2)
        self._table = source.array if isinstance(source, ArraySource) else source
        self._resident: list[Array] = []
        self._kept: dict[int, Block] = {}  # by first row, what each block remembers; it has no rows or weights
        self._vectors: dict[str, np.ndarray] = {}  # the per-row part of that, for the whole table
        self._labels_given = False

    @cached_property
    def survey(self) -> Survey:  # type: ignore[override]
        """Only a fit asks for this. As more passes follow, the rows that it decodes are kept, if there is room."""
        self._vector("labels", np.int32)
        self._vector("gaps", np.float32)
        size = self.n * self.d * np.dtype(self.dtype).itemsize
        decodes = not isinstance(self._source, ArraySource) and self._store.has_room(size)
        copy = self._store.empty((self.n, self.d), self.dtype) if decodes else None
        surveys, resident = [], []
        with closing(self._blocks(copy)) as blocks:
            for block in blocks:
                surveys.append(survey_block(self.kernels, block, "X", self.columns))
                self._keep(block)
                if self._route.resident:
                    resident.append(block.X)
        self._resident = resident
        if copy is not None:
            self._source = ArraySource(copy)
        survey, largest = join_surveys(surveys, self.metric)
        for block in self._kept.values():
            block.largest = largest
        return survey

    def source(self) -> Any:
        return self._table

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        results = []
        with closing(self._blocks()) as blocks:
            for block in blocks:
                if block.start not in self._kept:
                    survey_block(self.kernels, block, "X", self.columns)
                results.append(operation(self.kernels, block, *arguments))
                self._keep(block)
        return results

    def assign(self, centers: Array, tally: ClusterSums) -> None:
        self.map(lambda kernels, block: kernels.assign(block, centers, tally))

    def forget(self) -> None:
        for block in self._kept.values():
            block.marks = None
        if self._labels_given:
            del self._vectors["labels"]
            self._labels_given = False

    def take(self, indices: np.ndarray) -> Array:
        return self.device.put(self._source.take(to_host(indices)))

    def labels(self) -> Array:
        self._labels_given = True
        return self.output_device.put(self._vectors["labels"])

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        joined: list[np.ndarray] = []

        def write(kernels: Kernels, block: Block) -> None:
            for start, values in _in_pieces(kernels, block, operation, arguments):
                if not joined:
                    joined.append(self._store.empty((self.n, *values.shape[1:]), values.dtype))
                joined[0][start : start + len(values)] = values

        self.map(write)
        return self.output_device.put(joined[0])

    def _blocks(self, copy: np.ndarray | None = None) -> Generator[Block, None, None]:
        """Each block in `device`, with what it remembers. Its rows are written to `copy` on their way."""
        stride = self._route.stride

        def read() -> Iterator[np.ndarray]:
            for some, values in zip(slices(self.n, stride), even_blocks(self._source, stride), strict=True):
                if copy is not None:
                    copy[some] = values
                yield values

        with closing(uploaded(read(), self.device)) as arrays:
            for some, values in zip(slices(self.n, stride), self._resident or arrays, strict=True):
                yield self._recall(some, values)

    def _recall(self, some: slice, values: Array) -> Block:
        work = self.compute_device
        weights = None if self._weights is None else work.put(HOST.put(self._weights[some], np.float64))
        block = Block(values, self.device, weights, some.start)
        if kept := self._kept.get(some.start):
            block.largest, block.smallest, block.factor_range = kept.largest, kept.smallest, kept.factor_range
            block.factors = None if kept.factors is None else work.put(kept.factors)
            if marks := kept.marks:
                block.marks = replace(marks, labels=work.put(marks.labels), gaps=work.put(marks.gaps))
        return block

    def _keep(self, block: Block) -> None:
        some = slice(block.start, block.start + block.n)
        kept = self._kept.get(block.start)
        factors = kept.factors if kept else self._stored("factors", some, block.factors)
        if marks := block.marks:
            labels, gaps = self._stored("labels", some, marks.labels), self._stored("gaps", some, marks.gaps)
            marks = replace(marks, labels=labels, gaps=gaps)
        self._kept[block.start] = replace(block, X=None, weights=None, factors=factors, marks=marks)

    def _stored(self, name: str, some: slice, values: Array | None) -> Array:
        """A block's part of a per-row vector, brought up to date with `values`."""
        if values is None:
            return None
        values = to_host(values)
        place = self._vector(name, values.dtype)[some]
        if not np.may_share_memory(place, values):
            place[...] = values
        return place

    def _vector(self, name: str, dtype: Any) -> np.ndarray:
        if name not in self._vectors:
            self._vectors[name] = self._store.empty((self.n,), dtype)
        return self._vectors[name]


def _in_pieces(
    kernels: Kernels, block: Block, operation: Callable[..., Array], arguments: tuple[Any, ...]
) -> Iterator[tuple[int, np.ndarray]]:
    """A per-row operation on a block, in pieces whose results fit its scratch memory. The first finds their width."""
    start, step = 0, 1
    while start < block.n:
        some = slice(start, min(start + step, block.n))
        factors = None if block.factors is None else block.factors[some]
        piece = replace(block, X=block.X[some, :], weights=None, start=block.start + start, factors=factors, marks=None)
        values = to_host(operation(kernels, piece, *arguments))
        yield piece.start, values
        start, step = some.stop, max(1, block.n * _SCRATCH_BYTES // (4 * values[:1].nbytes))
