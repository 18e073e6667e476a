"""Distances between all pairs of rows."""

from typing import Any

import numpy as np

from xkmeans._algorithms.passes import center_distances, positions_for
from xkmeans._core.device import Array, device_of, to_host
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._core.sparse import is_sparse
from xkmeans._data.opening import open_in_memory
from xkmeans._kernels.dispatch import EXACT_COMPARISON, Engine


@own_error_state
def pairwise_distances(
    X: Any,
    Y: Any = None,
    *,
    metric: str = "euclidean",
    p: float = 2,
    backend: str | None = None,
    kernels: str = "auto",
    n_threads: int | None = None,
) -> Array:
    """The distance from each row of X to each row of Y, or of X if Y is None.

    Distances are computed in float64, in batches, and stay right far from the origin. The result is of X's
    library and on its device: float32 if both tables are, otherwise float64. Options are those of `kmeans`.
    """
    measure, engine = Metric.named(metric, p), Engine(backend, kernels, n_threads)
    if is_sparse(Y) and not is_sparse(X):  # Dense rows can be the centres of sparse ones, but not the reverse.
        return device_of(X).put(to_host(_distances(Y, X, measure, engine, names="YX")).T)
    return _distances(X, Y, measure, engine, names="XY")


def _distances(X: Any, Y: Any, metric: Metric, engine: Engine, names: str) -> Array:
    work = EXACT_COMPARISON * _guess_rows(X if Y is None else Y)
    with open_in_memory(X, metric, engine, work, name=names[0]) as rows:
        others = rows
        if Y is not None:
            with open_in_memory(
                Y, metric, Engine(kernels="portable"), 0, columns=rows.columns, name=names[1]
            ) as others:
                pass  # Opening checks Y, which then serves as the centres.
        if others.d != rows.d:
            raise ValueError(f"{names[0]} has {rows.d} columns, but {names[1]} has {others.d}.")
        dtype = np.float32 if rows.dtype is others.dtype is np.float32 else np.float64
        block, whole = others.block, slice(0, others.n)
        if others.is_sparse:
            points = block.compared_runs(whole).as_array(others.d)
        else:
            points = positions_for(rows, block.float_tile(whole))
        distances = rows.per_row(center_distances, points, dtype)
    if not block.blank:
        return distances
    device = rows.output_device
    return device.xp.where(device.put(block.factors == 0), device.full(1, 1.0, distances.dtype), distances)


def _guess_rows(table: Any) -> int:
    """The length of a table that has not been checked. It only sizes the job, so a bad table counts as one row."""
    shape = (len(table),) if isinstance(table, list | tuple) else getattr(table, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else 1
