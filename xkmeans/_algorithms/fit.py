"""One fit, in three stages.

    start    seed and descend, `n_init` times, and keep the best
    search   look for a better optimum nearby
    finish   descend on all rows

A fit that searches takes the first two on a sample of a large table. One that does not is over after the first.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xkmeans._algorithms import seeding
from xkmeans._algorithms.lloyd import Descent, Limits, descend, mean_variance, renumber, round_and_order
from xkmeans._algorithms.numbering import matching_order
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.partition import Clusters, Partition
from xkmeans._algorithms.passes import cost_at_nearest
from xkmeans._algorithms.sampling import Sample
from xkmeans._algorithms.search import Search, loosened, settle
from xkmeans._data.rows import Rows

_FEW_ROWS = 2000  # Below this, descending to the very end costs next to nothing.


class Outcome(NamedTuple):
    """A descent that has ended, with its centres rounded and in order."""

    partition: Partition
    descent: Descent
    cost: float
    restarts: tuple[float, ...] = ()  # the cost on all rows of each start

    @property
    def is_at_rest(self) -> bool:
        return self.descent.reason in ("converged", "tol", "settled")


class FitContext:
    """What all fits of one table in one call share: the options, the random numbers, the sample and `tol`'s scale."""

    def __init__(
        self, rows: Rows, options: Options, rng: np.random.Generator | None, tick: Callable[[int], object] | None = None
    ) -> None:
        check_fittable(rows, options.k)
        self.rows, self.options = rows, options
        self.tick = tick  # see `Limits`
        self._rng = rng
        self._sample: Sample | None = None
        self._variance: float | None = None

    @property
    def rng(self) -> np.random.Generator:
        """A fresh seed is fetched only if it is needed: that takes as long as several small passes."""
        if self._rng is None:
            self._rng = np.random.default_rng()
        return self._rng

    @property
    def sample(self) -> Sample:
        """The rows that seeding and the search work on. They are drawn when first needed."""
        if self._sample is None:
            self._sample = seeding.working_sample(self.rows, self.options.k, self.rng, self._note_variance)
        return self._sample

    def searches(self, k: int) -> bool:
        return self.options.effort > 0 and self.rows.metric.descends and k > 1

    def limits(self, partition: Partition) -> Limits:
        """The user's limits on a descent."""
        self._note_variance(partition)
        return Limits(self.options.max_iter, shift=self.options.tol * (self._variance or 0.0), tick=self.tick)

    def _note_variance(self, clusters: Clusters) -> None:
        """The first clusters of a call are always those of the whole table."""
        if self._variance is None and self.options.tol:
            self._variance = mean_variance(clusters)


def fit(context: FitContext, k: int, starts: Iterator[np.ndarray] | None = None) -> Outcome:
    """Find `k` clusters, no more than the options'. `starts` replaces those that the options ask for."""
    best = start(context, k, starts or starting_centers(context, k, context.options.n_init))
    if not context.searches(k):
        return best
    better = search(context, best, context.options.effort)
    outcome = finish(context, best, min(best.restarts), better)._replace(restarts=best.restarts)
    return keep_numbers(context, outcome) if context.options.given_start else outcome


def start(context: FitContext, k: int, starts: Iterator[np.ndarray]) -> Outcome:
    """The best descent from any of `starts`, by its cost on all rows."""
    rows, searches = context.rows, context.searches(k)
    stage = context.sample.rows if searches else rows
    best = None
    costs: list[float] = []
    for centers in starts:
        outcome = descended(context, Partition(stage, centers), loosely=searches)
        cost = outcome.cost if stage.n == rows.n else cost_at_nearest(rows, outcome.partition.positions)
        if cost < min(costs, default=math.inf):
            best = outcome
        costs.append(cost)
        del outcome  # Unless it is the best, nothing here keeps its labels alive.
    assert best is not None
    return best._replace(restarts=tuple(costs))


def search(context: FitContext, best: Outcome, effort: float) -> np.ndarray | None:
    """Centres that cost less on the sample than those of the best start, if any are found."""
    if not best.is_at_rest:
        return None
    limits = context.limits(best.partition)
    return Search(context.sample.rows, context.rows.n, limits, context.rng).improve(best.partition, effort)


def finish(context: FitContext, best: Outcome, cost_to_beat: float, better: np.ndarray | None) -> Outcome:
    """Descend on all rows from the `better` centres. A sample can mislead, so fall back on those of the best start."""
    rows = context.rows
    if better is not None:
        outcome = descended(context, Partition(rows, better), near_cost=cost_to_beat)
        if outcome.cost < cost_to_beat:
            return outcome
        del outcome
    partition = best.partition
    if partition.rows.n < rows.n or best.descent.reason == "settled":
        near_cost = cost_to_beat if best.is_at_rest else 0.0
        return descended(context, Partition(rows, partition.centers), near_cost=near_cost)
    if partition.rows is rows:
        return best
    return best._replace(partition=Partition(rows, partition.centers, rounding=True))  # It was of a copy of the table.


def keep_numbers(context: FitContext, outcome: Outcome) -> Outcome:
    """The search drops centres and adds others at the end, so give the clusters the numbers of the given start."""
    partition = outcome.partition
    given = seeding.given_centers(context.options.init, context.rows, partition.k)
    order = matching_order(context.sample.rows, given, partition.centers)
    if np.array_equal(order, np.arange(partition.k)):
        return outcome
    renumber(partition, order, context.limits(partition), outcome.descent)
    return outcome._replace(cost=partition.cost())


def descended(context: FitContext, partition: Partition, loosely: bool = False, near_cost: float = 0.0) -> Outcome:
    """Descend, round and order. One that goes `loosely`, or will end near a known cost, may stop once settled."""
    options, limits = context.options, context.limits(partition)
    may_settle = partition.rows.n >= _FEW_ROWS and options.tol > 0
    if may_settle and loosely:
        limits = loosened(limits, partition.cost(), partition.k)
    elif may_settle and near_cost:
        limits = settle(partition, limits, near_cost, options.tol / options.effort)
    descent = descend(partition, limits)
    round_and_order(partition, limits, descent, ordered=not options.given_start)
    return Outcome(partition, descent, partition.cost())


def starting_centers(context: FitContext, k: int, count: int) -> Iterator[np.ndarray]:
    """`count` starts of the kind that `init` asks for, each made when it is wanted. Given centres are one start."""
    rows, init = context.rows, context.options.init
    if context.options.given_start:
        yield seeding.given_centers(init, rows, k)
        return
    for _ in range(count):
        if callable(init):
            yield seeding.called_centers(init, rows, k, context.rng)
        elif init == "random":
            yield seeding.random_rows(rows, k, context.rng)
        elif init == "uniform":
            yield seeding.uniform_points(rows, k, context.rng)
        else:
            yield seeding.greedy_centers(context.sample.rows, k, context.rng)
