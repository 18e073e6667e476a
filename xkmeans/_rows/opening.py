"""From whatever a user passes as X to checked `Rows`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from xkmeans._base.inputs import Columns, as_matrix, as_weights
from xkmeans._base.metrics import Metric
from xkmeans._kernels.dispatch import Engine
from xkmeans._rows.base import Rows
from xkmeans._rows.budget import Store, memory_budget
from xkmeans._rows.memory import MemoryRows
from xkmeans._rows.sources import ArraySource, Source, checked_weights, map_npy
from xkmeans._rows.streamed import StreamedRows, rows_in_block


def open_rows(
    X: Any, metric: Metric, engine: Engine, reach: float, *, weights: Any = None, columns: Columns | None = None
) -> Rows:
    """Open a table for a call that will compare each row with about `reach` centres, over all its passes."""
    if is_dask(X):
        from xkmeans._rows.dask_rows import DaskRows

        return DaskRows(X, metric, engine, reach, weights, columns)
    if engine.memory is not None:
        memory_budget(engine.memory)
    if is_streamed(X) or (engine.memory is not None and isinstance(X, np.ndarray)):
        return _open_streamed(as_source(X, columns), metric, engine, reach, weights)
    return open_in_memory(X, metric, engine, reach, weights=weights, columns=columns)


def open_in_memory(
    X: Any,
    metric: Metric,
    engine: Engine,
    reach: float,
    *,
    weights: Any = None,
    columns: Columns | None = None,
    name: str = "X",
) -> MemoryRows:
    matrix = as_matrix(X, name, columns)
    n, d = matrix.values.shape
    work = _work(n, d, reach)
    space = engine.place(matrix.values, work)
    weights = as_weights(weights, X, n, space.workspace)
    return MemoryRows(matrix, space, engine.kernels_for(matrix.values, space, metric, work), weights, name)


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask")


def is_streamed(X: Any) -> bool:
    return isinstance(X, Source | np.memmap | str | os.PathLike)


def as_source(X: Any, columns: Columns | None = None) -> Source:
    """A path, an array or a source as a source. `columns` picks and orders those that have names."""
    if isinstance(X, np.ndarray):
        return ArraySource(X)
    if isinstance(X, Source):
        if None not in (columns, X.columns) and tuple(X.columns or ()) != columns:
            raise ValueError(f"X has the columns {list(X.columns or ())}, but the fit's are {list(columns or ())}.")
        return X
    path = Path(X).expanduser()
    if path.suffix.lower() == ".npy" and not path.is_dir():
        return ArraySource(map_npy(path))
    from xkmeans._rows.parquet import ParquetSource

    return ParquetSource(path, columns)


def _open_streamed(source: Source, metric: Metric, engine: Engine, reach: float, weights: Any) -> StreamedRows:
    weights = source.weights if weights is None else weights
    weights = None if weights is None else checked_weights(weights, source.n)
    budget, work = memory_budget(engine.memory), _work(source.n, source.d, reach)
    example = np.ones((1, source.d), source.dtype)
    space = engine.place(example, work)
    stride = rows_in_block(source, space, budget // 2)
    if isinstance(source, ArraySource) and not source.converts:
        example = source.array[:stride]
    kernels = engine.kernels_for(example, space, metric, work)
    return StreamedRows(source, space, kernels, weights, stride, Store(budget // 2))


def _work(n: int, d: int, reach: float) -> float:
    return n * (d + 16) * reach  # Choosing the least of a row's costs is worth some columns more.
