"""What a fit returns, and applying its centres to new rows."""

import os
from dataclasses import dataclass, field
from typing import Any

from array_api_compat import array_namespace

from xkmeans._algorithms.lloyd import StopReason
from xkmeans._algorithms.passes import (
    center_distances,
    cost_at_nearest,
    labels_and_distances,
    labels_of_few,
    positions_for,
    reported_labels,
)
from xkmeans._core.checks import check_count
from xkmeans._core.device import Array, to_host
from xkmeans._core.frames import Columns
from xkmeans._core.guest import own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import EXACT_COMPARISON, Engine


class ConvergenceWarning(UserWarning):
    """A fit ran out of iterations, or of distinct rows."""


@dataclass(frozen=True, eq=False)
class Clustering:
    """The result of `kmeans`. Its arrays are of the input's library, and on its device.

    Attributes:
        centers: One row for each cluster.
        labels: Each row's nearest centre, as int32. Equal to `predict(X)`.
        inertia: The weighted sum of the rows' costs at their centres.
        sizes: The number of rows in each cluster.
        n_iter: The iterations of the last descent.
        stop_reason: Why it ended: "converged" (no label changed), "tol" (the centres all but stopped),
            "settled" (a refined fit all but stopped gaining), "max_iter" (raise it),
            "few_distinct_rows" (lower `n_clusters`) or "cycle" (the centres came round again).
        history: The inertia after each of those iterations.
        restarts: The inertia of each restart, before refinement.
        backend: The array library that computed the fit.
        kernels: The kernels that ran: "portable", "numba" or "triton".
        columns: The names of the columns, if X was a frame. `predict` matches a frame's columns to them.
        metric: The distance: its `name`, `p` and `center`.
        occupied: The number of clusters that hold a row of positive weight.
        skipped: The number of rows that are all zeros under the cosine metric. They get the label -1.
    """

    centers: Array = field(repr=False)
    labels: Array = field(repr=False)
    inertia: float
    sizes: Array
    n_iter: int
    stop_reason: StopReason
    history: tuple[float, ...] = field(repr=False)
    restarts: tuple[float, ...] = field(repr=False)
    backend: str
    kernels: str
    columns: Columns | None = field(default=None, repr=False)
    metric: Metric = field(default=Metric(), repr=False)
    occupied: int = field(default=0, repr=False)
    skipped: int = field(default=0, repr=False)

    def predict(self, X: Any, *, backend: str | None = None, **options: Any) -> Array:
        """The label of each row's nearest centre. `kernels`, `n_threads` and `memory` are as in `kmeans`."""
        return predict(X, self.centers, self.metric, Engine.for_call("predict", backend, options), self.columns)

    @own_error_state
    def nearest(self, X: Any, m: int, *, backend: str | None = None, **options: Any) -> tuple[Array, Array]:
        """The labels of each row's `m` nearest centres, and its distances to them: two arrays of n by m.

        The nearest comes first, and of equally near ones the lowest label. Options are as in `predict`.
        """
        k, m = self.centers.shape[0], check_count("m", m)
        if m > k:
            raise ValueError(f"m is {m:,}, but there are only {k:,} centres.")
        with open_rows(X, self.metric, Engine.for_call("nearest", backend, options), k, columns=self.columns) as rows:
            both = rows.per_row(labels_and_distances, positions_for(rows, self.centers), m, rows.dtype)
        xp = array_namespace(both)
        return xp.astype(both[:, :m], xp.int32), xp.astype(both[:, m:], both.dtype, copy=True)

    def transform(self, X: Any, *, backend: str | None = None, **options: Any) -> Array:
        """The distance from each row to each centre. Options are as in `predict`."""
        return transform(X, self.centers, self.metric, Engine.for_call("transform", backend, options), self.columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that `xkmeans.load` opens, on any machine."""
        from xkmeans._api.model_file import write_model

        write_model(path, vars(self))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds NumPy arrays, so that it opens without the library or device of the fit."""
        arrays = ("centers", "labels", "sizes")
        return {
            name: to_host(value) if name in arrays and value is not None else value
            for name, value in vars(self).items()
        }


@own_error_state
def predict(X: Any, centers: Array, metric: Metric, engine: Engine, columns: Columns | None = None) -> Array:
    with open_rows(X, metric, engine, centers.shape[0], columns=columns) as rows:
        labels = labels_of_few(rows, centers)
        return rows.per_row(reported_labels, positions_for(rows, centers)) if labels is None else labels


@own_error_state
def inertia(X: Any, centers: Array, metric: Metric, engine: Engine, weights: Any = None) -> float:
    """The weighted cost of any rows at their nearest centres."""
    with open_rows(X, metric, engine, centers.shape[0], weights=weights) as rows:
        return metric.reported(cost_at_nearest(rows, positions_for(rows, centers)))


@own_error_state
def transform(X: Any, centers: Array, metric: Metric, engine: Engine, columns: Columns | None = None) -> Array:
    with open_rows(X, metric, engine, EXACT_COMPARISON * centers.shape[0], columns=columns) as rows:
        return rows.per_row(center_distances, positions_for(rows, centers), rows.dtype)
