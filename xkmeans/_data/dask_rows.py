"""Rows in the chunks of a Dask array or DataFrame. Only centres, small records and samples travel."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, device_of, to_host
from xkmeans._core.frames import Columns, match_columns
from xkmeans._core.guest import cached_property
from xkmeans._core.inputs import MOST_COLUMNS, MOST_SPARSE_COLUMNS, Matrix, as_matrix, check_shape
from xkmeans._core.metrics import Metric
from xkmeans._core.sparse import is_sparse
from xkmeans._core.vector_columns import columns_behind
from xkmeans._data import dask_tasks as tasks
from xkmeans._data.budget import memory_budget
from xkmeans._data.dask_runners import Call, active_runner
from xkmeans._data.rows import BlockStates, Rows, T
from xkmeans._data.sources import checked_weights
from xkmeans._data.survey import Survey, join_surveys, survey_block
from xkmeans._kernels.dispatch import Engine, work_of
from xkmeans._kernels.records import ClusterSums

_USUAL_CHUNK = 100_000  # rows, as a guess at the work before sizes are known
_USUAL_SPARSE_ROW = 100  # stored cells, likewise


@dataclass(frozen=True)
class Group:
    """The chunks that one task of a pass takes. None is empty."""

    numbers: list[int]
    starts: list[int]
    chunks: list[Any]
    weights: list[Any]


class DaskRows(Rows):
    """Nothing is computed until a pass needs it, so `per_row` alone stays lazy."""

    def __init__(
        self, X: Any, metric: Metric, engine: Engine, comparisons: float, weights: Any, columns: Columns | None
    ) -> None:
        self._table, example, self._known_lengths = _describe(X, columns)
        self._weights = weights
        self._example = example.values
        self.d = example.values.shape[1]
        self.dtype, self.columns, self.output_device = example.dtype, example.columns, example.device
        self._runner = active_runner(X, memory_budget(engine.memory))

        guessed_rows = sum(self._known_lengths or [_USUAL_CHUNK * self._table.npartitions])
        width = min(self.d, _USUAL_SPARSE_ROW) if is_sparse(example.values) else self.d
        self._row_bytes = width * example.values.dtype.itemsize if is_sparse(example.values) else example.values.nbytes
        work = work_of(guessed_rows, width, comparisons)
        self.engine = engine.for_chunks()
        if is_sparse(example.values):
            self.device, placed = HOST, self.engine.place_sparse(example.device, work)
            self.kernels = self.engine.sparse_kernels(example.device, metric, work)
        else:
            self.device = placed = self.engine.place(example.values, work)
            self.kernels = self.engine.kernels_for(self.device, metric, work)
        threads = self._runner.threads(self._table.npartitions)
        self._setup = tasks.Setup(metric, self.engine.for_tasks(placed, threads), self.columns, work)

        self._surveyed: list[Any] = []  # for each group, the result of its survey, held where it was made
        self._largest = 0.0
        self._states: WeakSet[_HeldStates] = WeakSet()

    @cached_property
    def n(self) -> int:
        check_shape((sum(self._lengths), self.d), "X", widest=self.d)
        return sum(self._lengths)

    @cached_property
    def survey(self) -> Survey:
        calls = ((tasks.survey, self._setup, each.chunks, each.weights, each.starts) for each in self._groups)
        self._surveyed, results = self._runner.step(calls)
        surveys = self._in_order(results)
        if refusals := [each for each in surveys if isinstance(each, ValueError)]:
            raise refusals[0]
        if [each.n for each in surveys] != [length for length in self._lengths if length]:
            raise ValueError("The chunks of X do not have the sizes that it declares. Call X.compute_chunk_sizes().")
        survey, self._largest = join_surveys(surveys, self.metric)
        return survey

    def source(self) -> Any:
        return self._table

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        task = tasks.Pass(*self._pass_fields(operation, arguments))
        return self._in_order(self._runner.run((task.map, *inputs) for inputs in self._task_inputs()))

    def new_states(self, centers: Array) -> BlockStates:
        states = _HeldStates(self, centers)
        self._states.add(states)
        return states

    def take(self, indices: np.ndarray) -> Array:
        values = self.values_at(indices)
        return values.toarray() if is_sparse(values) else values

    def values_at(self, indices: np.ndarray) -> Any:
        indices = to_host(indices)
        order = np.argsort(indices, kind="stable")
        edges = indices[order].searchsorted(self._edges)
        slots = [order[first:last] for first, last in pairwise(edges)]  # for each chunk, the places that it fills
        wanted = [[number for number in group.numbers if len(slots[number])] for group in self._groups]
        wanted = [numbers for numbers in wanted if numbers]

        def call(numbers: list[int]) -> Call:
            places = [indices[slots[number]] - self._edges[number] for number in numbers]
            return tasks.take, places, [self._chunks[number] for number in numbers]

        pieces = [piece for some in self._runner.run(map(call, wanted)) for piece in some]
        filled = np.concatenate([slots[number] for numbers in wanted for number in numbers] or [order])
        if self.is_sparse:
            from scipy.sparse import vstack

            return vstack([self._example[:0], *pieces], "csr")[filled.argsort()]
        dense = (piece.toarray() if is_sparse(piece) else piece for piece in pieces)  # as if X's `meta` were right
        return self.device.put(np.concatenate([to_host(self._example)[:0], *dense])[filled.argsort()])

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        block, _ = survey_block(self.kernels, Block.of(self._example, self.device))
        meta = self.output_device.put(operation(self.kernels, block, *arguments))[:0, ...]
        task = tasks.PerRow(self._setup, operation, arguments, meta)
        name = f"kmeans-{dask.base.tokenize(task, self._table)}"
        lengths: list[Any] = self._known_lengths or [math.nan] * self._table.npartitions
        starts = np.cumsum([0, *lengths]).tolist() if self._known_lengths else [None] * len(lengths)
        others = (0,) * (meta.ndim - 1)
        parts = self._parts(optimize=False)
        layer = {(name, at, *others): (task, part.key, starts[at], at) for at, part in enumerate(parts)}
        # They share one graph. A frame's own would be named by the frame's `id`, which a later frame can have too.
        graph = HighLevelGraph.from_collections(name, layer, parts[:1])
        return da.Array(graph, name, (tuple(lengths), *((size,) for size in meta.shape[1:])), meta=meta)

    def __exit__(self, *outcome: Any) -> None:
        """Let go of the workers' memory now, even if a traceback keeps this object."""
        self._surveyed = []
        for states in self._states:
            states.held = []
        for name in ("_chunks", "_groups"):
            self.__dict__.pop(name, None)
        super().__exit__(*outcome)

    def _pass_fields(self, operation: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Those of a `tasks.Pass`. The table is surveyed first, if that is still to do."""
        _ = self.survey
        return self._setup, self._largest, operation, _on_host(arguments)

    def _task_inputs(self) -> list[tuple[Any, ...]]:
        """For each group, the first arguments of a `tasks.Pass`."""
        pairs = zip(self._groups, self._surveyed, strict=True)
        return [(group.chunks, group.weights, group.starts, surveyed) for group, surveyed in pairs]

    def _in_order(self, results: list[list[T]]) -> list[T]:
        """From the results of each group to those of each block, in the table's order."""
        numbers = [number for group in self._groups for number in group.numbers]
        flat = [result for some in results for result in some]
        return [flat[place] for place in np.argsort(numbers)]

    def _parts(self, optimize: bool) -> list[Any]:
        """A `Delayed` for each chunk. Optimising a frame could merge its partitions, which its labels must match."""
        if isinstance(self._table, da.Array):
            return list(self._table.to_delayed(optimize_graph=optimize).flat)
        return list(self._table.to_delayed(optimize_graph=False))

    @cached_property
    def _chunks(self) -> list[Any]:
        parts = self._parts(optimize=True)
        if self.columns is not None or self.is_sparse or self._table.dtype != self._example.dtype:
            parts = [dask.delayed(tasks.floats, pure=False)(part) for part in parts]
        if self._known_lengths is None:
            parts, self._known_lengths = self._runner.measure(parts)
        return self._runner.hold(parts, sum(self._known_lengths) * self._row_bytes)

    @cached_property
    def _lengths(self) -> list[int]:
        if self._known_lengths is None:
            _ = self._chunks
        assert self._known_lengths is not None
        return self._known_lengths

    @cached_property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *self._lengths]).tolist()

    @cached_property
    def _groups(self) -> list[Group]:
        filled = [number for number, length in enumerate(self._lengths) if length]
        parts = _weight_chunks(self._weights, self.n, tuple(self._lengths[number] for number in filled))
        weights = dict(zip(filled, self._runner.hold(parts, 8 * self.n), strict=True)) if parts else {}
        sizes = [length * self._row_bytes for length in self._lengths]
        return [
            Group(
                numbers=numbers,
                starts=[self._edges[number] for number in numbers],
                chunks=[self._chunks[number] for number in numbers],
                weights=[weights.get(number) for number in numbers],
            )
            for numbers in self._runner.groups({number: self._chunks[number] for number in filled}, sizes)
        ]


class _HeldStates(BlockStates):
    """States that stay on the workers that made them."""

    def __init__(self, rows: DaskRows, centers: Array) -> None:
        self._rows, self._first_centers = rows, to_host(centers)
        self.held: list[Any] = []  # for each group, the result of its last update

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        rows = self._rows
        task = tasks.Pass(*rows._pass_fields(operation, arguments))
        return rows._in_order(rows._runner.run(self._calls(task.map_states)))

    def update(self, operation: Callable[..., None], sums: ClusterSums, *arguments: Any) -> None:
        rows = self._rows
        setup, largest, operation, arguments = rows._pass_fields(operation, arguments)
        task = tasks.Update(setup, largest, operation, arguments, self._first_centers, sums.layout)
        self.held, changes = rows._runner.step(self._calls(task.run))
        for change in rows._in_order(changes):
            sums.add(change)

    def labels(self, find_again: Callable[..., Array], *arguments: Any) -> Array:
        """Labels are exact, so they can be found again from X and the centres. That way they outlive the cluster."""
        return self._rows.per_row(find_again, *_on_host(arguments))

    def _calls(self, task: Callable[..., Any]) -> list[Call]:
        inputs = self._rows._task_inputs()
        held = self.held or [None] * len(inputs)
        return [(task, *first, last) for first, last in zip(inputs, held, strict=True)]


def _on_host(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arrays travel to the workers as NumPy's, since a worker's GPU need not be this one."""
    return tuple(each if device_of(each) is HOST else to_host(each) for each in arguments)


def _describe(X: Any, columns: Columns | None) -> tuple[Any, Matrix, list[int] | None]:
    """The table with each row in one chunk, a row of ones like its own, and its chunks' lengths if they are known."""
    if isinstance(X, da.Array):
        check_shape(X.shape, "X", MOST_SPARSE_COLUMNS if is_sparse(X._meta) else MOST_COLUMNS)
        if math.isnan(X.shape[1]):
            X = X.copy().compute_chunk_sizes()
        return X.rechunk({1: -1}), _example_row(X), None if math.isnan(X.shape[0]) else list(X.chunks[0])
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a 2-D Dask array or a Dask DataFrame, got a {type(X).__name__}.")
    if columns is not None:
        X = X.iloc[:, match_columns(tuple(X.columns), columns_behind(columns, X.columns), "X")]
    example = as_matrix(first_row(X), "X", columns)
    return X.simplify(), replace(example, values=np.ones_like(example.values, order="C")), None


def first_row(frame: Any) -> Any:
    """A pandas frame of one row like those of a Dask frame. Only its cells can show how long a vector is."""
    may_have_vectors = any(dtype == np.dtype(object) or "list" in str(dtype) for dtype in frame.dtypes)
    parts = (part.compute() for part in frame.partitions) if may_have_vectors else ()
    return next((part for part in parts if len(part)), frame._meta_nonempty).iloc[:1]


def _example_row(X: da.Array) -> Matrix:
    if not is_sparse(X._meta):
        return as_matrix(device_of(X._meta).put_cells(np.ones((1, X.shape[1]), X.dtype)))
    from scipy.sparse import eye_array

    return replace(as_matrix(eye_array(1, X.shape[1], dtype=X.dtype)), device=device_of(getattr(X._meta, "data", None)))


def _weight_chunks(weights: Any, n: int, lengths: tuple[int, ...]) -> list[Any]:
    """Delayed weights, cut as the rows are. They are matched by position."""
    if weights is None:
        return []
    if not dask.is_dask_collection(weights):
        weights = checked_weights(weights, n)
        if not any(weights.strides):
            return list(da.full(n, weights[0], chunks=(lengths,)).to_delayed())
        return list(da.from_array(weights, (lengths,), name=False).to_delayed())
    if not isinstance(weights, da.Array):
        weights = weights.to_dask_array()
    if math.isnan(weights.size):
        weights = weights.copy().compute_chunk_sizes()
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have one value for each of {n} rows, got shape {weights.shape}.")
    return list(weights.rechunk((lengths,)).to_delayed())
