"""Where a descent starts: the centres for each kind of `init`, and the sample that seeding works on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._algorithms.kmeans_plusplus import greedy_seeds
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import Sample, centers_at, sample_by_importance, sample_by_weight, weights_of
from xkmeans._core.device import to_host
from xkmeans._core.frames import Columns, match_columns
from xkmeans._core.sparse import is_nearly_dense
from xkmeans._data.memory import MemoryRows
from xkmeans._data.rows import Rows
from xkmeans._data.survey import checked_points
from xkmeans._kernels.records import Query

INITS = ("k-means++", "random", "uniform")

# A working sample has enough rows to tell good optima from better ones, and for each cluster enough to place its
# centre: more of them where that is still a small share of the table.
_SAMPLE_ROWS = 8192
_SAMPLE_CELLS = 1 << 23  # in those rows at most, as the sample is outside the memory budget
_LEAST_ROW_CELLS = 64  # Ranking the scores of a shorter row takes longer than finding them.
_LEAST_ROWS_PER_CLUSTER, _MOST_ROWS_PER_CLUSTER = 100, 400
_SMALL_SHARE = 6
_NEARLY_ALL = 1.5  # A table of at most this many times the sample's size is its own sample.
_PILOT_SHARE, _PILOT_TRIALS = 4, 2  # The partition that the sample is drawn by need only be rough,
_PILOT_ROWS, _MOST_CELLS = 2048, 64  # and have so many clusters at most.
# A pool for random rows has so many that it holds k distinct ones, unless the table is mostly repeats.
_POOL_ROWS_PER_CLUSTER, _POOL_ROWS = 4, 256


@dataclass(frozen=True)
class EarlierFit:
    """What a start from an earlier result takes of it."""

    centers: np.ndarray
    columns: Columns | None


def sample_size(n: int, d: int, k: int) -> int:
    least = min(_SAMPLE_ROWS, _SAMPLE_CELLS // d) + _LEAST_ROWS_PER_CLUSTER * k
    return max(least, min(n // _SMALL_SHARE, _MOST_ROWS_PER_CLUSTER * k))


def _usual_size(rows: Rows, k: int) -> int:
    """Sparse rows say little each, and are cheap, so their sample is as large as its memory allows."""
    size = sample_size(rows.n, rows.d, k)
    if not rows.is_sparse or is_nearly_dense(rows.n, rows.d, rows.survey.stored):
        return size
    return max(size, _SAMPLE_CELLS // max(rows.row_cells, _LEAST_ROW_CELLS))


def working_sample(
    rows: Rows, k: int, rng: np.random.Generator, look: Callable[[Partition], object] | None = None, size: int = 0
) -> Sample:
    """The rows that seeding and the search work on: all of a small table, an importance sample of a large one.

    `look` is shown the rough partition of all rows that the sample is drawn by. `size` replaces the usual one.
    """
    size = size or _usual_size(rows, k)
    if rows.n <= _NEARLY_ALL * size:  # Drawing would take longer than it saves.
        return Sample.whole(rows, k)
    cells = min(k, _MOST_CELLS)
    pilot = sample_by_weight(rows, max(min(size // _PILOT_SHARE, _PILOT_ROWS), _POOL_ROWS), cells, rng).rows
    seeds = greedy_seeds(pilot, min(cells, pilot.n), rng, _PILOT_TRIALS)
    rough = Partition(rows, centers_at(pilot, seeds))
    if look:
        look(rough)
    return sample_by_importance(rough, size, k, rng)


def pilot_sample(rows: MemoryRows, k: int, rng: np.random.Generator) -> MemoryRows:
    """Enough rows for `k` rough centres, which need not find the small groups."""
    size = _LEAST_ROWS_PER_CLUSTER * k // 2
    return rows if rows.n <= 2 * size else sample_by_weight(rows, size, k, rng).rows


def greedy_centers(rows: MemoryRows, k: int, rng: np.random.Generator) -> np.ndarray:
    centers = centers_at(rows, greedy_seeds(rows, k, rng))
    return centers[centers[:, 0].argsort(kind="stable")]  # Often they then end in order, which saves a pass.


def extended(rows: MemoryRows, centers: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """`centers`, and greedy k-means++ seeds to make up `k`."""
    positions = rows.compute_device.put(rows.metric.positions(centers, np))
    labels = rows.kernels.nearest(rows.block, Query(positions))
    costs = to_host(rows.kernels.costs(rows.block, slice(0, rows.n), positions, labels))
    seeds = greedy_seeds(rows, k, rng, costs=costs, existing=len(centers))
    return np.concatenate([centers, centers_at(rows, seeds)])


def random_rows(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Centres on k different rows, drawn by weight."""
    size = _POOL_ROWS_PER_CLUSTER * k + _POOL_ROWS
    pool = (Sample.whole(rows, 1) if rows.n <= 2 * size else sample_by_weight(rows, size, 1, rng)).rows
    weights = weights_of(pool)
    chances = weights / weights.sum()
    drawn = rng.choice(pool.n, min(k, int(np.count_nonzero(chances))), replace=False, p=chances)
    return centers_at(pool, np.resize(drawn, k))  # A repeated centre is empty, and so gets repaired.


def uniform_points(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Centres anywhere in the rows' bounding box."""
    return rows.metric.positions(rng.uniform(*passes.bounding_box(rows), size=(k, rows.d)), np)


def called_centers(init: Callable[..., Any], rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Call `init(X, n_clusters, random_state)` as scikit-learn does, whatever it names the last argument."""
    state = np.random.RandomState(rng.integers(1 << 32))
    names = inspect.signature(init).parameters
    by_name = "random_state" in names or "kwargs" in names or len(names) < 3
    X = rows.source()
    return given_centers(init(X, k, random_state=state) if by_name else init(X, k, state), rows, k)


def given_centers(init: Any, rows: Rows, k: int) -> np.ndarray:
    """Check the centres that a user supplied."""
    if isinstance(init, EarlierFit):
        earlier, init = init, init.centers
        if earlier.columns and rows.columns and earlier.columns != rows.columns:
            init = init[:, match_columns(earlier.columns, rows.columns, "init")]
    centers = checked_points(init, "init", rows.metric, rows.columns)
    for axis, (wanted, what) in enumerate([(k, "clusters"), (rows.d, "features of the data")]):
        if centers.shape[axis] != wanted:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} does not match the number of {what} {wanted}: "
                f"init must have shape ({k}, {rows.d})."
            )
    if np.abs(centers).max() > float(np.finfo(rows.dtype).max):
        raise ValueError(f"init has values that do not fit X's dtype, {rows.dtype.__name__}.")
    return centers
