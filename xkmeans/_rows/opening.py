"""From whatever a user passes as X to checked `Rows`."""

from typing import Any

from xkmeans._base.inputs import Columns, as_matrix, as_weights
from xkmeans._base.metrics import Metric
from xkmeans._kernels.dispatch import Engine
from xkmeans._rows.base import Rows
from xkmeans._rows.memory import MemoryRows


def open_rows(
    X: Any, metric: Metric, engine: Engine, reach: float, *, weights: Any = None, columns: Columns | None = None
) -> Rows:
    """Open a table for a call that will compare each row with about `reach` centres, over all its passes."""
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
    work = n * (d + 16) * reach  # Choosing the least of a row's costs is worth some columns more.
    space = engine.place(matrix.values, work)
    weights = as_weights(weights, X, n, space.workspace)
    return MemoryRows(matrix, space, engine.kernels_for(matrix.values, space, metric, work), weights, name)
