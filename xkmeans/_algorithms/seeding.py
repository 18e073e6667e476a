"""Where a descent starts."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import Sample, sample_by_importance, sample_by_weight, weights_of
from xkmeans._core.device import HOST, to_host
from xkmeans._core.inputs import Columns, as_matrix
from xkmeans._core.metrics import Metric
from xkmeans._data.memory import MemoryRows
from xkmeans._data.rows import Rows
from xkmeans._data.survey import survey_block
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Block

INITS = ("k-means++", "random", "uniform")
_MOST_CANDIDATES = 512  # screened in one pass
_FEW_CELLS = 30_000  # So few differences are quicker to compute than to screen.


def sample_size(n: int, k: int) -> int:
    return max(8192 + 100 * k, min(n // 10, 400 * k))


def working_sample(
    rows: Rows, k: int, rng: np.random.Generator, look: Callable[[Partition], object] | None = None
) -> Sample:
    """The rows that seeding and refinement work on: all of a small table, an importance sample of a large one.

    `look` is shown the rough partition of all rows that the sample is drawn by.
    """
    size = sample_size(rows.n, k)
    if rows.n <= 2 * size:
        return Sample.whole(rows, k)
    pilot = sample_by_weight(rows, size // 4, k, rng).rows
    rough = Partition(rows, centers_at(pilot, greedy_seeds(pilot, min(k, pilot.n), rng, trials=2)))
    if look:
        look(rough)
    return sample_by_importance(rough, size, rng)


def centers_at(rows: Rows, indices: np.ndarray) -> np.ndarray:
    """Centres on some of the rows, as float64 on the host."""
    return rows.metric.positions(HOST.put(rows.take(indices), np.float64), np)


def draw_rows(mass: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn with replacement, in proportion to `mass`; none if it is all zero."""
    running = mass.cumsum()
    return (
        running.searchsorted((1 - rng.random(count)) * running[-1]) if running[-1] > 1e-290 else np.empty(0, np.int64)
    )


class _Captures:
    """Finds every candidate and row whose reference cost is below the row's present one.

    On a hard table the screen lets most pairs through, so candidates go in groups sized by the last group's yield.
    """

    def __init__(self, rows: MemoryRows) -> None:
        self.rows, self.group = rows, 16

    def __call__(self, centers: np.ndarray, costs: np.ndarray) -> list[np.ndarray]:
        """The candidates, in order, the rows, and their costs."""
        parts, start = [], 0
        while start < len(centers):
            some = centers[start : start + self.group]
            owners, which, found = self._screened(some, costs)
            lower = found < costs[which]
            parts.append((owners[lower] + start, which[lower], found[lower]))
            start, self.group = start + len(some), max(16, len(some) * (16 * self.rows.n + 2**16) // (len(which) + 1))
        return list(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True)))

    def _screened(self, centers: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, count = self.rows, len(centers)
        work, placed = rows.compute_device, rows.compute_device.put(centers)
        if count * rows.n * rows.d <= _FEW_CELLS:
            owners, which = map(work.put, np.indices((count, rows.n)).reshape(2, -1))
        else:
            owners, which = rows.kernels.closer(rows.block, placed, work.put(costs))
        return to_host(owners), to_host(which), to_host(rows.kernels.costs(rows.block, which, placed, owners))


def greedy_seeds(
    rows: MemoryRows,
    k: int,
    rng: np.random.Generator,
    trials: int | None = None,
    costs: np.ndarray | None = None,
    existing: int = 0,
) -> np.ndarray:
    """Greedy k-means++: for each centre, draw a few rows by their cost and keep the one that saves most.

    One pass over the rows serves many centres. Candidates are drawn ahead, by the costs as they were, and each is
    later accepted with the probability that its cost has kept. That is the same as drawing it afresh.

    Returns the rows of the new centres. To go on from `existing` centres, pass the rows' `costs` at those.
    """
    trials = trials or 2 + int(math.log(k))
    weights, captures = weights_of(rows), _Captures(rows)
    chosen = [0] * existing or draw_rows(weights, 1, rng).tolist()
    costs = _costs_at(rows, chosen) if costs is None else costs.copy()
    while len(chosen) < k:
        ahead = max(1, min(k - len(chosen) + 1, 2 * len(chosen) // 3, _MOST_CANDIDATES // trials))
        candidates = draw_rows(costs * weights, ahead * trials, rng)
        if not len(candidates):  # Every distinct row is a centre already.
            chosen += chosen[:1] * (k - len(chosen))
            break
        gates = rng.random(len(candidates)) * costs[candidates]
        owners, which, found = captures(centers_at(rows, candidates), costs)
        edges = owners.searchsorted(np.arange(len(candidates) + 1)).tolist()
        tried = 0
        while len(chosen) < k:
            accepted = tried + (gates[tried:] < costs[candidates[tried:]]).nonzero()[0][:trials]
            if len(accepted) < trials and tried:
                break
            span = slice(edges[tried], edges[(tried := int(accepted[-1]) + 1)])
            savings = np.maximum(costs[which[span]] - found[span], 0) * weights[which[span]]
            best = accepted[np.bincount(owners[span], savings, tried)[accepted].argmax()]
            won = slice(edges[best], edges[best + 1])
            costs[which[won]] = np.minimum(costs[which[won]], found[won])
            chosen.append(int(candidates[best]))
    return np.array(chosen[existing:], np.int64)


def extended(rows: MemoryRows, centers: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """`centers`, and greedy k-means++ seeds to make up `k`."""
    work = rows.compute_device
    positions = work.put(rows.metric.positions(centers, np))
    labels = rows.kernels.nearest(rows.block, positions)
    costs = to_host(rows.kernels.costs(rows.block, slice(0, rows.n), positions, labels))
    return np.concatenate([centers, centers_at(rows, greedy_seeds(rows, k, rng, costs=costs, existing=len(centers)))])


def _costs_at(rows: MemoryRows, index: list[int]) -> np.ndarray:
    slabs = passes.own_costs(rows.kernels, rows.block, centers_at(rows, np.array(index)))
    return np.concatenate([to_host(costs) for _, costs in slabs])


def random_rows(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Centres on k different rows, drawn by weight."""
    size = 4 * k + 256
    pool = (Sample.whole(rows, 1) if rows.n <= 2 * size else sample_by_weight(rows, size, 1, rng)).rows
    chances = weights_of(pool) / weights_of(pool).sum()
    drawn = rng.choice(pool.n, min(k, int(np.count_nonzero(chances))), replace=False, p=chances)
    return centers_at(pool, np.resize(drawn, k))  # A repeated centre is empty, and so gets repaired.


def uniform_points(rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    return rows.metric.positions(rng.uniform(*passes.bounding_box(rows), size=(k, rows.d)), np)


def called_centers(init: Callable[..., Any], rows: Rows, k: int, rng: np.random.Generator) -> np.ndarray:
    """Call `init(X, n_clusters, random_state)` as scikit-learn does, whatever it names the last argument."""
    state = np.random.RandomState(rng.integers(1 << 32))
    by_name = "random_state" in (names := inspect.signature(init).parameters) or len(names) < 3 or "kwargs" in names
    X = rows.source()
    return given_centers(init(X, k, random_state=state) if by_name else init(X, k, state), rows, k)


def given_centers(init: Any, rows: Rows, k: int) -> np.ndarray:
    """Check the centres that a user supplied."""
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


def checked_points(points: Any, name: str, metric: Metric, columns: Columns | None) -> np.ndarray:
    """A float64 host copy of a small table, checked as rows are."""
    values = np.array(to_host(as_matrix(points, name, columns).values), np.float64, order="C")
    survey_block(ArrayApiKernels(metric, HOST), Block(values, HOST), name)
    return values
