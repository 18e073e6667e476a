"""Rows that are visited a block at a time, within a memory budget.

Half of the budget is for the blocks in hand and their temporaries. The other half holds what lasts between
passes, first the labels and bounds and then the decoded rows; what does not fit there goes to a temporary file.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.changes import ChangedInputError, spot_rows
from xkmeans._core.device import HOST, Array, Device, slices, to_host
from xkmeans._core.guest import cached_property
from xkmeans._data.budget import Store
from xkmeans._data.rows import BlockStates, Rows, T
from xkmeans._data.sources import ArraySource, Source, column_names, even_blocks, float_type
from xkmeans._data.survey import BlockFacts, Survey, join_surveys, survey_block
from xkmeans._data.upload import uploaded
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import Engine, Route
from xkmeans._kernels.records import AssignmentState, ClusterSums

_SCRATCH_BYTES = 64  # for each row of a block, while an operation runs
_STATE_BYTES = 8  # for each row: its label and its gap
_RESULT_COPIES = 4  # of a per-row result at one time, counting the temporaries that make it
_MOST_COPIED = 1 << 26  # Bytes in a block that is copied. More would gain no speed.


def block_rows(source: Source, device: Device, budget: int) -> int:
    """The most rows in a block that the budget allows."""
    in_hand = budget // 2
    if device is HOST and isinstance(source, ArraySource) and not source.converts:  # A view takes no memory.
        return in_hand // _SCRATCH_BYTES
    size = row_bytes(source)
    return max(1, min(in_hand // (_SCRATCH_BYTES + Route.COPIES * size), _MOST_COPIED // size, source.n))


def row_bytes(source: Source) -> int:
    return source.d * np.dtype(float_type(source)).itemsize


class StreamedRows(Rows):
    """A `Source` on the host, whose blocks visit the kernels' device in turn. Per-row state stays on the host."""

    def __init__(
        self,
        source: Source,
        route: Route,
        engine: Engine,
        kernels: Kernels,
        weights: np.ndarray | None,
        budget: int,
        output_device: Device,
    ) -> None:
        self.n, self.d = source.n, source.d
        self.dtype, self.columns = float_type(source), column_names(source)
        self.output_device, self.device = output_device, route.device
        self.engine, self.kernels = engine, kernels
        self.store = Store(budget // 2)
        self._source, self._route, self._weights = source, route, weights
        self._given = source  # `_source` may give way to the decoded rows.
        self._spots: dict[int, int] = {}  # a hash of some rows of each block, by its first row
        self._resident: list[Array] = []  # every block's cells, if they stay on the device
        self._facts: dict[int, BlockFacts] = {}  # of each block that has been surveyed, by its first row
        self._factors = _RowVector(self, np.float64)

    @cached_property
    def survey(self) -> Survey:
        """Only a fit asks for this. As more passes follow, the rows that it decodes are kept, if there is room."""
        decoded = self._room_for_decoded_rows()
        surveys, resident = [], []
        with closing(self._unchecked_blocks(decoded)) as blocks:
            for block in blocks:
                surveys.append(self._survey_block(block)[1])
                if self._route.resident:
                    resident.append(block.cells.array)
        self._resident = resident
        if decoded is not None:
            self._source = ArraySource(decoded)
            self._spots.clear()  # They may be in a wider dtype now.
        survey, largest = join_surveys(surveys, self.metric)
        self._facts = {start: each._replace(largest=largest) for start, each in self._facts.items()}
        return survey

    def source(self) -> Any:
        return self._given._as_given()

    def check_unchanged(self) -> None:
        self._source._check_unchanged()

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        with closing(self._unchecked_blocks()) as blocks:
            return [operation(self.kernels, self._checked(block), *arguments) for block in blocks]

    def new_states(self, centers: Array) -> BlockStates:
        return _StoredStates(self, centers)

    def take(self, indices: np.ndarray) -> Array:
        with self._source._reading():
            return self.device.put(self._source.take(to_host(indices)))

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        joined = None

        def write(kernels: Kernels, block: Block) -> None:
            nonlocal joined
            for start, values in _in_pieces(kernels, block, operation, arguments):
                if joined is None:
                    joined = self.store.empty((self.n, *values.shape[1:]), values.dtype)
                joined[start : start + len(values)] = values

        self.map(write)
        return self.output_device.put(joined)

    def _room_for_decoded_rows(self) -> np.ndarray | None:
        """An array for them, unless they are one already. The states of a partition have first call on the memory."""
        if isinstance(self._source, ArraySource):
            return None
        with self.store.reserving(self.n * _STATE_BYTES):
            size = self.n * row_bytes(self._source)
            has_room = self.store.has_room(size) if self._source._is_slow_to_decode else size <= self.store.left
            if not has_room:
                return None
            return self.store.empty((self.n, self.d), self.dtype)

    def _unchecked_blocks(self, decoded: np.ndarray | None = None) -> Generator[Block, None, None]:
        """Each block on the device, with its weights. Its rows are written to `decoded` on their way."""
        source, size = self._source, self._route.block_rows

        def read() -> Iterator[np.ndarray]:
            for rows, values in zip(slices(self.n, size), even_blocks(source, size), strict=True):
                self._check_block(rows.start, values)
                if decoded is not None:
                    decoded[rows] = values
                yield values

        with source._reading(), closing(uploaded(read(), self.device)) as arrays:
            for rows, values in zip(slices(self.n, size), self._resident or arrays, strict=True):
                yield Block.dense(values, self.device, self._weights_of(rows), rows.start)
            source._check_unchanged()

    def _check_block(self, start: int, values: np.ndarray) -> None:
        self._source._check_unchanged()
        spots = hash(spot_rows(values))
        if self._spots.setdefault(start, spots) != spots:
            raise ChangedInputError("a pass found other rows than the first one did")

    def _weights_of(self, rows: slice) -> Array | None:
        if self._weights is None:
            return None
        return self.compute_device.put(HOST.put(self._weights[rows], np.float64))

    def _checked(self, block: Block) -> Block:
        if block.start in self._facts:
            return self._facts[block.start].added_to(block)
        return self._survey_block(block)[0]

    def _survey_block(self, block: Block) -> tuple[Block, Survey]:
        block, survey = survey_block(self.kernels, block, "X", self.columns)
        factors = None if block.factors is None else self._factors.keep(block, block.factors)
        self._facts[block.start] = BlockFacts.of(block)._replace(factors=factors)
        return block, survey


class _RowVector:
    """A value for each row of a table, in its store. It takes no room until a block's values are first kept."""

    def __init__(self, rows: StreamedRows, dtype: type) -> None:
        self._store, self._n, self._dtype = rows.store, rows.n, dtype

    @cached_property
    def values(self) -> np.ndarray:
        return self._store.empty((self._n,), self._dtype)

    def keep(self, block: Block, values: Array) -> np.ndarray:
        """Bring a block's part up to date with `values`, and return it."""
        values = to_host(values)
        part = self.values[block.start : block.start + block.n]
        if not np.may_share_memory(part, values):
            part[...] = values
        return part


class _StoredStates(BlockStates):
    """Between visits, the labels and gaps of all blocks lie in two vectors of the store."""

    def __init__(self, rows: StreamedRows, centers: Array) -> None:
        self._rows, self._first_centers = rows, centers
        self._labels = _RowVector(rows, np.int32)
        self._gaps = _RowVector(rows, np.float32)
        self._states: dict[int, AssignmentState] = {}  # by the block's first row

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        return self._rows.map(lambda kernels, block: operation(kernels, block, self._state_of(block), *arguments))

    def update(self, operation: Callable[..., None], sums: ClusterSums, *arguments: Any) -> None:
        def update_block(kernels: Kernels, block: Block) -> None:
            state = self._state_of(block)
            operation(kernels, block, state, sums, *arguments)
            labels = self._labels.keep(block, state.labels)
            gaps = self._gaps.keep(block, state.gaps)
            self._states[block.start] = replace(state, labels=labels, gaps=gaps)

        self._rows.map(update_block)

    def labels(self, find_again: Callable[..., Array], *arguments: Any) -> Array:
        return self._rows.output_device.put(self._labels.values)

    def _state_of(self, block: Block) -> AssignmentState:
        if block.start not in self._states:
            return AssignmentState.unassigned(block, self._first_centers)
        state, device = self._states[block.start], block.compute_device
        return replace(state, labels=device.put(state.labels), gaps=device.put(state.gaps))


def _in_pieces(
    kernels: Kernels, block: Block, operation: Callable[..., Array], arguments: tuple[Any, ...]
) -> Iterator[tuple[int, np.ndarray]]:
    """A per-row operation on a block, in pieces whose results fit its scratch memory, each with its first row.

    The first piece is one row, which shows how wide the results are.
    """
    start, step = 0, 1
    while start < block.n:
        stop = min(start + step, block.n)
        values = to_host(operation(kernels, block.subset(slice(start, stop)), *arguments))
        yield block.start + start, values
        start = stop
        step = max(1, block.n * _SCRATCH_BYTES // (_RESULT_COPIES * values[:1].nbytes))
