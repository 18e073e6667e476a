"""What runs on a Dask worker. No task changes its inputs, so the scheduler can repeat any whose result it lost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xkmeans._core.device import Array, device_of, to_host
from xkmeans._core.inputs import Columns, as_matrix, as_weights
from xkmeans._core.metrics import Metric
from xkmeans._data.rows import changes_marks
from xkmeans._data.survey import Survey, survey_block
from xkmeans._kernels.contract import AssignmentState, Block, ClusterSums, Kernels, SumLayout
from xkmeans._kernels.dispatch import Engine


@dataclass(frozen=True)
class Setup:
    """What every task of a call must agree on. Whatever kernels the engine allows can read each other's marks."""

    metric: Metric
    engine: Engine
    columns: Columns | None

    @contextmanager
    def opened(self, chunk: Any) -> Iterator[Kernels]:
        values = as_matrix(chunk).values
        with closing(self.engine.kernels_for(values, self.engine.place(values, 0), self.metric, 0)) as kernels:
            yield kernels

    def block(self, chunk: Any, weights: Any, start: int) -> Block:
        values = as_matrix(chunk).values
        device = self.engine.place(values, 0)
        return Block(
            device.put(values), device, as_weights(weights, None, values.shape[0], device.compute_device), start
        )


@dataclass(frozen=True)
class Memo:
    """What a block remembers between passes."""

    factors: Array | None
    marks: AssignmentState | None = None


def floats(chunk: Any) -> Any:
    """A partition or chunk as an array that the kernels take. An empty one is never used."""
    return as_matrix(chunk).values if len(chunk) else np.empty((0, 0))


def survey(
    setup: Setup, starts: list[int], chunks: Sequence[Any], weights: Sequence[Any]
) -> tuple[list[Memo], list[Survey | ValueError]]:
    memos = []
    surveys: list[Survey | ValueError] = []
    with setup.opened(chunks[0]) as kernels:
        for block in map(setup.block, chunks, weights, starts):
            try:
                surveys.append(survey_block(kernels, block, "X", setup.columns))
            except ValueError as refusal:  # The client raises that of the first bad row, whichever task ends first.
                surveys.append(refusal)
            memos.append(Memo(block.factors))
    return memos, surveys


@dataclass(frozen=True)
class Pass:
    """One operation over every block."""

    setup: Setup
    operation: Callable[..., Any]
    arguments: tuple[Any, ...]
    largest: float
    forget: bool

    def run(
        self, starts: list[int], chunks: Sequence[Any], weights: Sequence[Any], held: tuple[list[Memo], Any]
    ) -> tuple[list[Memo], list[Any]]:
        """The blocks' new memos, and their results. `held` is what their last task returned."""
        memos, results = [], []
        with self.setup.opened(chunks[0]) as kernels:
            for block, memo in zip(map(self.setup.block, chunks, weights, starts), held[0], strict=True):
                block.largest, block.factors = self.largest, memo.factors
                block.marks = None if self.forget else memo.marks
                if hasattr(self.operation, "changes_marks"):  # A task's input must survive, to be run on again.
                    block.marks = deepcopy(block.marks)
                results.append(self.operation(kernels, block, *self.arguments))
                memos.append(Memo(block.factors, block.marks))
        return memos, results


@changes_marks
def assign(kernels: Kernels, block: Block, centers: np.ndarray, layout: SumLayout) -> ClusterSums:
    """What a pass over one block changes in the table's tally."""
    work = kernels.centers_device
    tally = ClusterSums.empty(layout, len(centers), work)
    kernels.assign(block, work.put(centers), tally)
    return replace(tally, table=to_host(tally.table))


def take(places: list[np.ndarray], chunks: Sequence[Any]) -> list[np.ndarray]:
    matrices = map(as_matrix, chunks)
    return [to_host(Block(each.values, each.device).raw(some)) for each, some in zip(matrices, places, strict=True)]


@dataclass(frozen=True)
class PerRow:
    """An operation that returns an entry for each row, on a chunk that no pass need have seen."""

    setup: Setup
    operation: Callable[..., Array]
    arguments: tuple[Any, ...]
    meta: Array  # its result for no rows

    def __call__(self, chunk: Any, start: int | None, number: int) -> Array:
        if not len(chunk):
            return self.meta
        chunk = floats(chunk)
        with self.setup.opened(chunk) as kernels:
            block = self.setup.block(chunk, None, start or 0)
            survey_block(kernels, block, f"Chunk {number} of X" if start is None else "X", self.setup.columns)
            return device_of(chunk).put(self.operation(kernels, block, *self.arguments))
