"""From whatever a user passes as X to checked `Rows`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Device, to_host
from xkmeans._core.frames import Columns
from xkmeans._core.inputs import Matrix, as_matrix, as_weights, check_shape
from xkmeans._core.metrics import Metric
from xkmeans._core.sparse import is_sparse
from xkmeans._data.budget import memory_budget
from xkmeans._data.mapped import mapped_source, open_npy
from xkmeans._data.memory import MemoryRows
from xkmeans._data.rows import Rows, explain_full_gpu
from xkmeans._data.sources import ArraySource, Source, checked_weights, float_type
from xkmeans._data.streamed import StreamedRows, block_rows, row_bytes
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import Engine, Route, is_upload, work_of


def open_rows(
    X: Any, metric: Metric, engine: Engine, comparisons: float, *, weights: Any = None, columns: Columns | None = None
) -> Rows:
    """Open a table for a call that will compare each row with about `comparisons` centres, over all its passes."""
    if is_dask(X):
        from xkmeans._data.dask_rows import DaskRows

        return DaskRows(X, metric, engine, comparisons, weights, columns)
    if is_streamed(X):
        source = as_source(X, columns)
        return _stream(source, metric, engine, comparisons, source.weights if weights is None else weights, X)
    if engine.memory is not None and isinstance(X, np.ndarray):
        return _stream(ArraySource(X), metric, engine, comparisons, weights, X)
    if engine.memory is not None:
        memory_budget(engine.memory)

    matrix = as_matrix(X, "X", columns)
    if is_sparse(matrix.values):
        return _hold(matrix, HOST, metric, engine, comparisons, weights, X, "X")
    device = engine.place(matrix.values, _work_on(matrix, comparisons))
    if not is_upload(matrix.device, device):
        return _hold(matrix, device, metric, engine, comparisons, weights, X, "X")
    if engine.uploads_whole(matrix.values):
        with suppress(MemoryError):  # Another program has taken the room meanwhile.
            return _hold(matrix, device, metric, engine, comparisons, weights, X, "X")
    source = ArraySource(to_host(matrix.values))
    source.dtype, source.columns = matrix.dtype, matrix.columns
    return _stream(source, metric, engine, comparisons, weights, X, matrix.device)


def open_in_memory(
    X: Any,
    metric: Metric,
    engine: Engine,
    comparisons: float,
    *,
    weights: Any = None,
    columns: Columns | None = None,
    name: str = "X",
) -> MemoryRows:
    if is_dask(X) or (is_streamed(X) and not isinstance(X, np.ndarray)):
        kind = "Dask collection" if is_dask(X) else type(X).__name__
        raise TypeError(f"{name} must be an array or a frame in memory here, got a {kind}. Load it first.")
    matrix = as_matrix(X, name, columns)
    device = HOST if is_sparse(matrix.values) else engine.place(matrix.values, _work_on(matrix, comparisons))
    return _hold(matrix, device, metric, engine, comparisons, weights, X, name)


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__") and type(X).__module__.startswith("dask")


def is_streamed(X: Any) -> bool:
    return isinstance(X, Source | np.memmap | str | os.PathLike)


def as_source(X: Any, columns: Columns | None = None) -> Source:
    """A path, an array or a source as a source. `columns` picks and orders those that have names."""
    if isinstance(X, np.ndarray):
        return mapped_source(X) if isinstance(X, np.memmap) else ArraySource(X)
    if isinstance(X, Source):
        if columns and X.columns is not None and tuple(X.columns) != columns:
            raise ValueError(f"X has the columns {list(X.columns)}, but the fit's are {list(columns)}.")
        return X
    path = Path(X).expanduser()
    if path.suffix.lower() == ".npy" and not path.is_dir():
        return open_npy(path)
    if path.suffix.lower() == ".npz":
        raise ValueError(f"A path as X must be .npy or Parquet. For {path}, pass scipy.sparse.load_npz(path).")
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx", ".feather", ".json", ".jsonl"):
        raise ValueError(f"A path as X must be .npy or Parquet. For {path}, use xkmeans.cluster_table.")
    from xkmeans._data.parquet import ParquetSource

    return ParquetSource(path, columns)


def _work_on(matrix: Matrix, comparisons: float) -> float:
    n, d = matrix.values.shape
    return work_of(n, matrix.values.nnz // n if is_sparse(matrix.values) else d, comparisons)


def _hold(
    matrix: Matrix, device: Device, metric: Metric, engine: Engine, comparisons: float, weights: Any, X: Any, name: str
) -> MemoryRows:
    """The whole table on `device`. `X` is what the user passed, to which a series of weights is matched."""
    work = _work_on(matrix, comparisons)
    kernels: Kernels
    if is_sparse(matrix.values):
        kernels = engine.sparse_kernels(matrix.device, metric, work)
    else:
        kernels = engine.kernels_for(device, metric, work)  # This makes the array's GPU the current one.
    try:
        weights = as_weights(weights, X, matrix.values.shape[0], device.compute_device)
        return MemoryRows(matrix, engine, device, kernels, weights, name)
    except BaseException as error:
        kernels.close()
        explain_full_gpu(error)
        raise


def _stream(
    source: Source,
    metric: Metric,
    engine: Engine,
    comparisons: float,
    weights: Any,
    X: Any,
    output_device: Device | None = None,
) -> StreamedRows:
    """`output_device` is given for a table in host memory that is not to be copied whole to the GPU."""
    budget = memory_budget(engine.memory)
    check_shape((source.n, source.d), "X")
    weights = None if weights is None else checked_weights(weights, source.n, X)
    outline = np.broadcast_to(float_type(source)(1), (source.n, source.d))
    work = work_of(source.n, source.d, comparisons)
    device = engine.place(outline, work)
    may_stay = engine.memory is None and output_device is None
    route = Route.plan(device, source.n, row_bytes(source), block_rows(source, device, budget), may_stay)
    kernels = engine.kernels_for(route.device, metric, work)
    return StreamedRows(source, route, engine, kernels, weights, budget, output_device or HOST)
