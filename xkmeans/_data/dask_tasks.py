"""What runs on a Dask worker. No task changes its inputs, so the scheduler can repeat any whose result it lost.

A task takes a group of chunks. One that makes something to stay on its worker returns a pair: that, and its results.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, device_of
from xkmeans._core.frames import Columns
from xkmeans._core.guest import own_error_state
from xkmeans._core.inputs import as_matrix, as_weights
from xkmeans._core.metrics import Metric
from xkmeans._core.sparse import is_sparse
from xkmeans._data.survey import BlockFacts, Survey, survey_block
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.records import AssignmentState, ClusterSums, SumLayout

Surveyed: TypeAlias = tuple[list[BlockFacts | None], list[Survey | ValueError]]
Updated: TypeAlias = tuple[list[AssignmentState], list[ClusterSums]]


@dataclass(frozen=True)
class Setup:
    """What every task of a call must agree on."""

    metric: Metric
    engine: Engine
    columns: Columns | None
    work: float  # of the whole call

    @contextmanager
    def kernels(self, chunk: Any) -> Iterator[Kernels]:
        matrix = as_matrix(chunk)
        if is_sparse(matrix.values):
            opened: Kernels = self.engine.sparse_kernels(matrix.device, self.metric, self.work)
        else:
            opened = self.engine.kernels_for(self._place(matrix.values), self.metric, self.work)
        with closing(opened) as kernels:
            yield kernels

    def unchecked_block(self, chunk: Any, weights: Any, start: int) -> Block:
        values = as_matrix(chunk).values
        device = self._place(values)
        weights = as_weights(weights, None, values.shape[0], device.compute_device)
        return Block.of(values, device, weights, start)

    def _place(self, values: Array) -> Device:
        """The client has judged the size of the whole job, so no chunk may count as too small for its GPU."""
        return HOST if is_sparse(values) else self.engine.place(values, work=math.inf)


@own_error_state
def floats(chunk: Any) -> Any:
    """A partition or chunk as an array that the kernels take. An empty one is never used."""
    return as_matrix(chunk).values if chunk.shape[0] else np.empty((0, 0))


@own_error_state
def survey(setup: Setup, chunks: Sequence[Any], weights: Sequence[Any], starts: list[int]) -> Surveyed:
    """A refusal is a result, so that the client raises that of the first bad row, whichever task ends first."""
    facts: list[BlockFacts | None] = []
    surveys: list[Survey | ValueError] = []
    with setup.kernels(chunks[0]) as kernels:
        for unchecked in map(setup.unchecked_block, chunks, weights, starts):
            try:
                block, found = survey_block(kernels, unchecked, "X", setup.columns)
            except ValueError as refusal:
                facts.append(None)
                surveys.append(refusal)
            else:
                facts.append(BlockFacts.of(block))
                surveys.append(found)
    return facts, surveys


@dataclass(frozen=True)
class Pass:
    """One operation over every block. Each method takes a group's chunks, weights, first rows and survey."""

    setup: Setup
    largest: float  # of the whole table
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]

    @own_error_state
    def map(self, chunks: Any, weights: Any, starts: list[int], surveyed: Surveyed) -> list[Any]:
        with self.setup.kernels(chunks[0]) as kernels:
            blocks = self._blocks(chunks, weights, starts, surveyed)
            return [self.operation(kernels, block, *self.arguments) for block in blocks]

    @own_error_state
    def map_states(self, chunks: Any, weights: Any, starts: list[int], surveyed: Surveyed, last: Updated) -> list[Any]:
        with self.setup.kernels(chunks[0]) as kernels:
            pairs = zip(self._blocks(chunks, weights, starts, surveyed), last[0], strict=True)
            return [self.operation(kernels, block, state, *self.arguments) for block, state in pairs]

    def _blocks(self, chunks: Any, weights: Any, starts: list[int], surveyed: Surveyed) -> Iterator[Block]:
        for block, facts in zip(map(self.setup.unchecked_block, chunks, weights, starts), surveyed[0], strict=True):
            assert facts is not None, "a refused table gets no pass"
            yield facts._replace(largest=self.largest).added_to(block)


@dataclass(frozen=True)
class Update(Pass):
    """A pass that changes the states."""

    first_centers: np.ndarray
    layout: SumLayout

    @own_error_state
    def run(self, chunks: Any, weights: Any, starts: list[int], surveyed: Surveyed, last: Updated | None) -> Updated:
        """The new states, and what each block adds to the sums. `last` is what the group's last update returned."""
        states, changes = [], []
        with self.setup.kernels(chunks[0]) as kernels:
            for place, block in enumerate(self._blocks(chunks, weights, starts, surveyed)):
                state = AssignmentState.unassigned(block, self.first_centers) if last is None else last[0][place].copy()
                change = ClusterSums.empty(self.layout, len(self.first_centers), kernels.centers_device)
                self.operation(kernels, block, state, change, *self.arguments)
                states.append(state)
                changes.append(change.on_host())
        return states, changes


def take(places: list[np.ndarray], chunks: Sequence[Any]) -> list[Any]:
    """Some rows of each chunk, on the host."""
    blocks = (Block.of(matrix.values, matrix.device) for matrix in map(as_matrix, chunks))
    return [block.cells.subset(rows).on_host().array for block, rows in zip(blocks, places, strict=True)]


@dataclass(frozen=True)
class PerRow:
    """An operation that returns an entry for each row, on a chunk that no pass need have seen."""

    setup: Setup
    operation: Callable[..., Array]
    arguments: tuple[Any, ...]
    meta: Array  # its result for no rows

    @own_error_state
    def __call__(self, chunk: Any, start: int | None, number: int) -> Array:
        if not chunk.shape[0]:
            return self.meta
        chunk = floats(chunk)
        name = f"Chunk {number} of X" if start is None else "X"
        with self.setup.kernels(chunk) as kernels:
            unchecked = self.setup.unchecked_block(chunk, None, start or 0)
            block, _ = survey_block(kernels, unchecked, name, self.setup.columns)
            return device_of(self.meta if is_sparse(chunk) else chunk).put(
                self.operation(kernels, block, *self.arguments)
            )
