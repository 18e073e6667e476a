"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of all rows that were ever assigned to it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from xkmeans._algorithms import passes, seeding
from xkmeans._algorithms.fit import FitContext, fit
from xkmeans._algorithms.lloyd import Limits, descend, mean_variance, round_and_order
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.partition import Clusters, Partition
from xkmeans._algorithms.sampling import Sample, centers_at, sample_by_weight, weights_of
from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, slices, to_host
from xkmeans._data.memory import MemoryRows, SampledRows
from xkmeans._data.rows import Rows
from xkmeans._kernels.records import Query

_SPLIT_GAIN = 0.1  # About the share of a typical cluster's cost that a second centre in it would save.
_WITHIN = 4  # times a row's mean cost: twice the usual distance from a centre
_ROWS_PER_REVIEW = 10  # for each cluster, between two looks for starved centres, as in scikit-learn
_LEAST_START_ROWS = 8  # for each cluster, so that a sample of random size has enough
_POOL_BATCHES = 256  # drawn in one pass over the table
_POOL_CELLS = 1 << 22  # at most, in those batches together: tens of megabytes
_POOL_SPARE = 64  # rows more than are needed, so that a random number of them is never zero


@dataclass
class Learner:
    """The state between batches, on the host. Centres stay in float64, where small steps are not rounded away."""

    centers: np.ndarray
    counts: np.ndarray  # the weight that each centre has been given
    dtype: type[np.floating]
    steps: int = 0
    unreviewed: int = 0  # rows

    def resumed(self, published: np.ndarray) -> "Learner":
        """A copy to go on with, from the `published` centres if a user has changed them."""
        if published.shape != self.centers.shape:
            raise ValueError(f"cluster_centers_ must keep its shape {self.centers.shape}, got {published.shape}.")
        centers = np.where(published == self.centers.astype(self.dtype), self.centers, published)
        return replace(self, centers=centers, counts=self.counts.copy())

    def step(self, batch: Rows, ratio: float) -> float:
        """Move each centre towards its rows in a batch. Returns their mean cost before that."""
        batch.survey.check_for_fit(batch.metric)
        if batch.survey.largest > float(np.finfo(self.dtype).max):
            raise ValueError(f"X has values that do not fit the centres' dtype, {self.dtype.__name__}.")
        clusters = Clusters.nearest(batch, self.centers)
        cost = clusters.cost() / float(batch.survey.weight)
        self.unreviewed += batch.n
        if ratio and self._revive(clusters, ratio, cost):
            clusters = Clusters.nearest(batch, self.centers)
        weights, sums = to_host(clusters.weights), to_host(clusters.sums.row_sums())
        self.counts = self.counts + weights
        fed = np.flatnonzero(weights)
        means, old = sums[fed] / weights[fed, None], self.centers[fed]
        self.centers = self.centers.copy()
        self.centers[fed] = means + (old - means) * (1 - weights[fed] / self.counts[fed])[:, None]
        self.steps += 1
        return cost

    def label(self, rows: Rows) -> tuple[Array, float]:
        """The labels and inertia of `rows` at the centres as users see them."""
        clusters = Clusters.nearest(rows, self.centers.astype(self.dtype))
        return clusters.labels(), clusters.cost()

    def _revive(self, clusters: Clusters, ratio: float, cost: float) -> bool:
        """Move centres that have few rows and next to no use onto the batch's worst-served rows."""
        batch = clusters.rows
        counts = self.counts + to_host(clusters.weights)
        is_starved = counts == 0
        if self.unreviewed >= _ROWS_PER_REVIEW * len(counts):
            self.unreviewed = 0
            is_starved |= counts < ratio * counts.max()
        wasted = np.zeros_like(is_starved)
        if is_starved.any() and len(counts) > 1:
            wasted[is_starved] = self._useless(batch, np.flatnonzero(is_starved), counts, cost)
        if not wasted.any():
            return False
        wanted = min(int(wasted.sum()), math.ceil(batch.n / 2))
        _, indices = passes.costliest_rows(clusters.states, clusters.positions, wanted)
        if not len(indices):
            return False
        moved = np.flatnonzero(wasted)[: len(indices)]
        self.centers, self.counts = self.centers.copy(), self.counts.copy()
        self.centers[moved] = centers_at(batch, indices)
        self.counts[moved] = 0
        return True

    def _useless(self, batch: Rows, some: np.ndarray, counts: np.ndarray, cost: float) -> np.ndarray:
        """Which of `some` centres lie within a neighbour, and could hand it their rows for little. `cost` is a row's.

        One that stands apart stays, however long it has had no rows: its cluster may be rare, or out of season.
        """
        points, put = self.centers[some], batch.compute_device.put
        block = Block.dense(batch.device.put(points), batch.device, largest=float(np.abs(points).max()))
        query = Query(put(self.centers), excluded=put(some.astype(np.int32)), discounts=put(np.ones(len(counts))))
        others = to_host(batch.kernels.nearest(block, query))
        handing_over = batch.metric.cost(points, self.centers[others])  # for each of its rows
        is_within = handing_over <= _WITHIN * cost
        useless = is_within & (counts[some] * handing_over <= _SPLIT_GAIN * cost * counts.mean())
        # Of two that are useless only beside each other, the one with more rows stays, or else the first.
        rank = np.argsort(np.argsort(-counts, kind="stable"))
        return useless & (rank[some] > rank[others])


def first_centers(rows: Rows, options: Options, size: int, rng: np.random.Generator) -> Learner:
    """Start from the centres given, or from a whole fit of about `size` rows, in which far groups show."""
    k = options.k
    check_fittable(rows, k)
    if options.given_start:
        return Learner(seeding.given_centers(options.init, rows, k), np.zeros(k), rows.dtype)
    sample = seeding.working_sample(rows, k, rng, size=max(size, _LEAST_START_ROWS * k)).rows
    partition = fit(FitContext(sample, options, rng), k).partition
    centers = to_host(partition.centers).copy()
    counts = to_host(partition.sums.sizes()).copy()
    return Learner(centers, counts, rows.dtype)


@dataclass(frozen=True)
class Schedule:
    """scikit-learn's options for the run of batches."""

    batch_size: int
    max_iter: int  # times over the table
    tol: float
    patience: int | None  # batches without a new low in the smoothed cost
    ratio: float
    log: Callable[[str], object] | None = None


def fit_batches(rows: Rows, learner: Learner, schedule: Schedule, rng: np.random.Generator, ordered: bool) -> Partition:
    """Learn from random batches until they stop helping, then take one Lloyd step on all rows.

    That step costs little more than labelling them. It can only lower the cost, and leaves no cluster empty.
    """
    if not ordered:  # Only all rows can show that a given centre has none.
        learner.centers = to_host(Partition(rows, learner.centers).centers)
    _run(rows, learner, schedule, rng)
    partition, limits = Partition(rows, learner.centers), Limits(max_iter=1)
    round_and_order(partition, limits, descend(partition, limits), ordered)
    learner.centers = to_host(partition.centers).copy()
    learner.counts = to_host(partition.weights).copy()
    return partition


def _run(rows: Rows, learner: Learner, schedule: Schedule, rng: np.random.Generator) -> None:
    """Take batches until one of scikit-learn's rules for stopping holds."""
    log = schedule.log or (lambda line: None)
    steps = schedule.max_iter * rows.n // schedule.batch_size
    smoothing = min(1.0, 2 * schedule.batch_size / (rows.n + 1))  # The average reaches back about once over the table.
    least_shift = schedule.tol * _variance(rows) if schedule.tol else -math.inf
    smoothed, lowest = math.nan, math.inf
    steps_since_lowest = 0
    batches = _batches(rows, schedule.batch_size, min(steps, _POOL_BATCHES), len(learner.centers), rng)
    for step, batch in enumerate(islice(batches, steps), 1):
        before = learner.centers
        cost = learner.step(batch, schedule.ratio)
        smoothed = cost if step <= 2 else smoothed + smoothing * (cost - smoothed)
        log(f"Minibatch step {step}/{steps}: mean batch inertia: {cost}, ewa inertia: {smoothed}")
        if step == 1:  # Its cost is that of the start.
            continue
        if np.square(learner.centers - before).sum() <= least_shift:
            log(f"Converged (small centers change) at step {step}/{steps}")
            return
        steps_since_lowest = 0 if smoothed < lowest else steps_since_lowest + 1
        lowest = min(lowest, smoothed)
        if schedule.patience is not None and steps_since_lowest >= schedule.patience:
            log(f"Converged (lack of improvement in inertia) at step {step}/{steps}")
            return


def _variance(rows: Rows) -> float:
    return mean_variance(Partition(rows, np.zeros((1, rows.d))))


def _batches(rows: Rows, size: int, ahead: int, k: int, rng: np.random.Generator) -> Iterator[MemoryRows]:
    """Endless batches of rows drawn by weight. One pass over a large table serves up to `ahead` of them."""
    count = size * max(1, min(ahead, _POOL_CELLS // (size * rows.row_cells)))
    pool_size = count + _POOL_SPARE
    met = (
        k * size // pool_size
    )  # Passes are over one batch, so a pool is placed as if it met that share of the centres.
    whole = Sample.whole(rows, met).rows if rows.n <= pool_size else None
    while True:
        pool = whole or sample_by_weight(rows, pool_size, met, rng).rows
        running = np.cumsum(weights_of(pool))
        # Evenly spaced draws give each row its fair number of turns, to within one.
        drawn = rng.permutation(running.searchsorted((np.arange(1, count + 1) - rng.random()) / count * running[-1]))
        for some in slices(count, size):
            yield SampledRows(rows, pool.values_at(drawn[some]), None, k)
