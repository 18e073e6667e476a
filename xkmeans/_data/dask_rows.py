"""Rows in the chunks of a Dask array or DataFrame. Only centres, small records and samples travel."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from xkmeans._core.device import Array, device_of, to_host
from xkmeans._core.inputs import Columns, Matrix, as_matrix, check_shape, match_columns, refuse_sparse
from xkmeans._core.metrics import Metric
from xkmeans._data import dask_tasks as tasks
from xkmeans._data.budget import memory_budget
from xkmeans._data.dask_runners import active_runner
from xkmeans._data.rows import Rows, T, block_labels
from xkmeans._data.sources import checked_weights
from xkmeans._data.survey import Survey, join_surveys, survey_block
from xkmeans._kernels.contract import Block, ClusterSums
from xkmeans._kernels.dispatch import Engine, work_of

_USUAL_CHUNK = 100_000  # rows, as a guess at the work before sizes are known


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
        self, X: Any, metric: Metric, engine: Engine, reach: float, weights: Any, columns: Columns | None
    ) -> None:
        self._table, self._weights = X, weights
        self._table, example, self._known = _describe(X, columns)
        self.d, self.dtype, self.columns = example.values.shape[1], example.dtype, example.columns
        self.output_device, self._example = example.device, example.values
        work = work_of(sum(self._known or [_USUAL_CHUNK * self._table.npartitions]), self.d, reach)
        if engine.backend == "auto":  # A GPU here says nothing of the workers', so each chunk stays where it is.
            engine = replace(engine, backend=None)
        self.engine, self.device = engine, engine.place(example.values, work)
        self._runner = active_runner(X, memory_budget(engine.memory))
        self.kernels = engine.kernels_for(example.values, self.device, metric, work)
        backend = self.device.name if self.device.name in ("numpy", "cupy") else None
        # Numba's marks are its own, so no task may stand in for it. Triton's are the portable ones, so any may.
        kernels = {"portable": "portable", "numba": "tuned", "triton": engine.kernels}[self.kernels.name]
        threads = engine.n_threads or self._runner.threads(self._table.npartitions)
        self._setup = tasks.Setup(metric, Engine(backend, kernels, threads), self.columns)
        self._held: list[Any] = []  # each group's last result, which has its memos
        self._largest, self._forget = 0.0, False
        self._centers: np.ndarray | None = None  # of the last assignment

    @cached_property
    def n(self) -> int:  # type: ignore[override]
        check_shape((sum(self._lengths), self.d), "X")
        return sum(self._lengths)

    @cached_property
    def survey(self) -> Survey:  # type: ignore[override]
        calls = ((tasks.survey, self._setup, each.starts, each.chunks, each.weights) for each in self._groups)
        surveys = self._step(calls)
        if refusals := [each for each in surveys if isinstance(each, ValueError)]:
            raise refusals[0]
        if [each.n for each in surveys] != [length for length in self._lengths if length]:
            raise ValueError("The chunks of X do not have the sizes that it declares. Call X.compute_chunk_sizes().")
        survey, self._largest = join_surveys(surveys, self.metric)
        return survey

    def source(self) -> Any:
        return self._table

    def map(self, operation: Callable[..., T], *arguments: Any) -> list[T]:
        _ = self.survey
        task = tasks.Pass(self._setup, operation, arguments, self._largest, self._forget)
        pairs = zip(self._groups, self._held, strict=True)
        results = self._step((task.run, each.starts, each.chunks, each.weights, held) for each, held in pairs)
        self._forget = False
        return results

    def assign(self, centers: Array, tally: ClusterSums) -> None:
        self._centers = np.array(to_host(centers))
        for change in self.map(tasks.assign, self._centers, tally.layout):
            tally.add(replace(change, table=self.kernels.centers_device.put(change.table)))

    def forget(self) -> None:
        self._forget = True

    def take(self, indices: np.ndarray) -> Array:
        indices = to_host(indices)
        order = np.argsort(indices, kind="stable")
        edges = indices[order].searchsorted(self._edges)
        slots = [order[first:last] for first, last in pairwise(edges)]
        wanted = [numbers for each in self._groups if (numbers := [at for at in each.numbers if len(slots[at])])]
        calls = (
            (tasks.take, [indices[slots[at]] - self._edges[at] for at in numbers], [self._chunks[at] for at in numbers])
            for numbers in wanted
        )
        found = np.empty((len(indices), self.d), to_host(self._example).dtype)
        for numbers, pieces in zip(wanted, self._runner.run(calls), strict=True):
            for number, piece in zip(numbers, pieces, strict=True):
                found[slots[number]] = piece
        return self.device.put(found)

    def labels(self) -> Array:
        """Labels are exact, so they can be found again from X and the centres. That way they outlive the cluster."""
        return self.per_row(block_labels, self._centers)

    def per_row(self, operation: Callable[..., Array], *arguments: Any) -> Array:
        block = Block(self.device.put(self._example), self.device)
        survey_block(self.kernels, block)
        meta = self.output_device.put(operation(self.kernels, block, *arguments))[:0, ...]
        task = tasks.PerRow(self._setup, operation, arguments, meta)
        name = f"kmeans-{dask.base.tokenize(task, self._table)}"
        lengths: list[Any] = self._known or [math.nan] * self._table.npartitions
        starts = np.cumsum([0, *lengths]).tolist() if self._known else [None] * len(lengths)
        others = (0,) * (meta.ndim - 1)
        parts = self._parts(optimize=False)
        layer = {(name, at, *others): (task, part.key, starts[at], at) for at, part in enumerate(parts)}
        # They share one graph. A frame's own would be named by the frame's `id`, which a later frame can have too.
        graph = HighLevelGraph.from_collections(name, layer, parts[:1])
        return da.Array(graph, name, (tuple(lengths), *((size,) for size in meta.shape[1:])), meta=meta)

    def __exit__(self, *outcome: Any) -> None:
        """Let go of the workers' memory now, even if a traceback keeps this object."""
        self._held = []
        for name in ("_chunks", "_groups"):
            self.__dict__.pop(name, None)
        super().__exit__(*outcome)

    def _step(self, calls: Any) -> list[Any]:
        """Run a task for each group, and return the results of its blocks in the table's order."""
        self._held, results = self._runner.step(calls)
        numbers = [number for each in self._groups for number in each.numbers]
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
        if self.columns is not None or self._table.dtype != self._example.dtype:
            parts = [dask.delayed(tasks.floats, pure=False)(part) for part in parts]
        if self._known is None:
            parts, self._known = self._runner.measure(parts)
        return self._runner.hold(parts, sum(self._known) * self._example.nbytes)

    @cached_property
    def _lengths(self) -> list[int]:
        if self._known is None:
            _ = self._chunks
        assert self._known is not None
        return self._known

    @cached_property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *self._lengths]).tolist()

    @cached_property
    def _groups(self) -> list[Group]:
        filled = [number for number, length in enumerate(self._lengths) if length]
        parts = _weight_chunks(self._weights, self.n, tuple(self._lengths[number] for number in filled))
        weights = dict(zip(filled, self._runner.hold(parts, 8 * self.n), strict=True)) if parts else {}
        sizes = [length * self._example.nbytes for length in self._lengths]
        return [
            Group(
                some, [self._edges[at] for at in some], [self._chunks[at] for at in some], list(map(weights.get, some))
            )
            for some in self._runner.groups({number: self._chunks[number] for number in filled}, sizes)
        ]


def _describe(X: Any, columns: Columns | None) -> tuple[Any, Matrix, list[int] | None]:
    """The table with each row in one chunk, a row of ones like its own, and its chunks' lengths if they are known."""
    if isinstance(X, da.Array):
        refuse_sparse(X._meta, "X")
        check_shape(X.shape, "X")
        if math.isnan(X.shape[1]):
            X = X.copy().compute_chunk_sizes()
        device = device_of(X._meta)
        ones = np.ones((1, X.shape[1]), X.dtype)
        return X.rechunk({1: -1}), as_matrix(device.put(ones)), None if math.isnan(X.shape[0]) else list(X.chunks[0])
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a 2-D Dask array or a Dask DataFrame, got a {type(X).__name__}.")
    if columns is not None:
        X = X.iloc[:, match_columns(tuple(X.columns), columns, "X")]
    example = as_matrix(X._meta_nonempty.iloc[:1])
    return X.simplify(), replace(example, values=np.ones_like(example.values, order="C")), None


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
