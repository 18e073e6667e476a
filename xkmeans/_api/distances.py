"""Distances between all pairs of rows."""

from typing import Any

import numpy as np

from xkmeans._algorithms.passes import center_distances, positions_for
from xkmeans._core.device import Array
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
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
    with open_in_memory(X, measure, engine, EXACT_COMPARISON * _guess_rows(X if Y is None else Y)) as rows:
        others = rows
        if Y is not None:
            with open_in_memory(Y, measure, Engine(kernels="portable"), 0, columns=rows.columns, name="Y") as others:
                pass  # Opening checks Y, which then serves as the centres.
        dtype = np.float32 if rows.dtype is others.dtype is np.float32 else np.float64
        points = others.block.float_tile(slice(0, others.n))
        return rows.per_row(center_distances, positions_for(rows, points, "Y has"), dtype)


def _guess_rows(table: Any) -> int:
    """The length of a table that has not been checked. It only sizes the job, so a bad table counts as one row."""
    shape = (len(table),) if isinstance(table, list | tuple) else getattr(table, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else 1
