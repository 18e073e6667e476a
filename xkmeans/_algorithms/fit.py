"""One fit, in three stages.

    start    seed and descend, `n_init` times, and keep the best; many clusters, and sparse rows, have their own way
    search   look for a better optimum nearby
    finish   descend on all rows

A fit that searches takes the first two on a sample of a large table. One that does not is over after the first.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xkmeans._algorithms import seeding, sketch_search
from xkmeans._algorithms.lloyd import Descent, Limits, descend, mean_variance, renumber, round_and_order
from xkmeans._algorithms.numbering import matching_order
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.partition import Clusters, Partition, lexicographic_order
from xkmeans._algorithms.passes import cost_at_nearest
from xkmeans._algorithms.progress import Progress
from xkmeans._algorithms.sampling import Sample
from xkmeans._algorithms.search import Search, budget_of, loosened
from xkmeans._algorithms.settling import settle
from xkmeans._algorithms.sparse_search import search_sparse
from xkmeans._core.device import HOST, to_host
from xkmeans._data.rows import Rows

_FEW_ROWS = 2000  # Below this, descending to the very end costs next to nothing.
_LEAST_SEARCH = 25  # passes. A shorter search would add nothing to what was grown on a sketch.


class Outcome(NamedTuple):
    """A descent that has ended, with its centres rounded and in order."""

    partition: Partition
    descent: Descent
    cost: float
    restarts: tuple[float, ...] = ()  # the cost on all rows of each start

    @property
    def is_at_rest(self) -> bool:
        return self.descent.reason in ("converged", "tol", "settled")


class Start(NamedTuple):
    """Where a search begins."""

    centers: np.ndarray
    cost: float  # on the sample
    outcome: Outcome | None = None  # of a descent there. Without one, the cost is rough and no search follows.


class FitContext:
    """What all fits of one table in one call share: the options, the random numbers, the sample and `tol`'s scale."""

    def __init__(
        self, rows: Rows, options: Options, rng: np.random.Generator | None, progress: Progress | None = None
    ) -> None:
        check_fittable(rows, options.k)
        self.rows, self.options = rows, options
        self.progress = progress or Progress()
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
            self.progress.begin("sampling")
            self._sample = seeding.working_sample(self.rows, self.options.k, self.rng, self._note_variance)
        return self._sample

    def searches(self, k: int) -> bool:
        return self.options.effort > 0 and self.rows.metric.descends and k > 1

    def limits(self, partition: Partition) -> Limits:
        """The user's limits on a descent."""
        self._note_variance(partition)
        return Limits(self.options.max_iter, shift=self.options.tol * (self._variance or 0.0), tick=self.progress.tick)

    def _note_variance(self, clusters: Clusters) -> None:
        """The first clusters of a call are always those of the whole table."""
        if self._variance is None and self.options.tol:
            self._variance = mean_variance(clusters)


def fit(context: FitContext, k: int, starts: Iterator[np.ndarray] | None = None) -> Outcome:
    """Find `k` clusters, no more than the options'. `starts` replaces those that the options ask for."""
    if not context.searches(k):
        return plain_fit(context, starts or starting_centers(context, k, context.options.n_init))
    first, restarts = start(context, k, starts)
    better = search(context, first, context.options.effort)
    outcome = finish(context, first, better, restarts)
    return keep_numbers(context, outcome) if context.options.given_start else outcome


def plain_fit(context: FitContext, starts: Iterator[np.ndarray]) -> Outcome:
    """The best descent on all rows from any of `starts`."""
    best = None
    costs: list[float] = []
    for centers in starts:
        context.progress.begin("finishing")
        outcome = descended(context, Partition(context.rows, centers))
        if outcome.cost < min(costs, default=math.inf):
            best = outcome
        costs.append(outcome.cost)
        del outcome  # Unless it is the best, nothing here keeps its labels alive.
    assert best is not None
    return best._replace(restarts=tuple(costs))


def start(context: FitContext, k: int, starts: Iterator[np.ndarray] | None) -> tuple[Start, tuple[float, ...]]:
    """The best start on the sample, and the cost of each on all rows.

    No pass is spent on that of a sole start which has been grown, or is one of `starts`.
    """
    rows, sample, options = context.rows, context.sample.rows, context.options
    is_default = not options.given_start and options.init == "k-means++"
    grows = is_default and (sample.is_sparse or sketch_search.suits(rows.metric, k))
    seeded = 1 if sample.is_sparse else sketch_search.SEEDS
    needs_cost = options.n_init > 1 or not (grows or starts)
    best = None
    costs: list[float] = []
    for seeds in starts or starting_centers(context, k, options.n_init, seeded=seeded if grows else k):
        found = (grows and _grown_start(context, seeds, k)) or _descended_start(context, seeds, k)
        is_known = found.outcome is not None and sample.n == rows.n
        if not is_known and not needs_cost:
            return found, ()
        cost = found.cost if is_known else cost_at_nearest(rows, rows.kernels.positions(found.centers))
        if cost < min(costs, default=math.inf):
            best = found
        costs.append(cost)
        del found  # Unless it is the best, nothing here keeps its labels alive.
    assert best is not None
    return best, tuple(costs)


def _grown_start(context: FitContext, seeds: np.ndarray, k: int) -> Start | None:
    sample, effort = context.sample.rows, context.options.effort
    context.progress.begin("searching")
    grow = search_sparse if sample.is_sparse else sketch_search.grow_on_sketch
    grown = grow(sample, seeds, k, effort, context.rng, context.progress.reach)
    if grown is None:
        return None
    if sample.is_sparse or budget_of(sample, context.rows.n, k) < _LEAST_SEARCH:
        return Start(*grown)
    return _descended_start(context, grown.centers, k)


def _descended_start(context: FitContext, seeds: np.ndarray, k: int) -> Start:
    sample = context.sample.rows
    centers = seeds if len(seeds) == k else seeding.extended(sample, seeds, k, context.rng)
    outcome = descended(context, Partition(sample, centers), loosely=True)
    return Start(to_host(outcome.partition.centers), outcome.cost, outcome)


def search(context: FitContext, first: Start, effort: float) -> np.ndarray | None:
    """Centres that cost less on the sample than those of a start, if any are found."""
    if first.outcome is None or not first.outcome.is_at_rest:
        return None
    context.progress.begin("searching")
    partition = first.outcome.partition
    searcher = Search(context.sample.rows, context.rows.n, context.limits(partition), context.rng)
    return searcher.improve(partition, effort, context.progress.reach)


def finish(context: FitContext, first: Start, better: np.ndarray | None, restarts: tuple[float, ...]) -> Outcome:
    """Descend on all rows from the `better` centres. A sample can mislead, so fall back on the best of `restarts`."""
    context.progress.begin("finishing")
    rows, known = context.rows, first.outcome
    near_cost = first.cost * float(rows.survey.weight) / float(context.sample.rows.survey.weight)
    if better is not None:
        outcome = descended(context, _ready_to_end(rows, better), near_cost=near_cost)
        if outcome.cost < min(restarts, default=math.inf):
            return outcome._replace(restarts=restarts or (outcome.cost,))
        del outcome
    if known is None or known.partition.rows.n < rows.n or known.descent.reason == "settled":
        near_cost *= known is None or known.is_at_rest
        outcome = descended(context, _ready_to_end(rows, first.centers), near_cost=near_cost)
    elif known.partition.rows is rows:
        outcome = known
    else:  # It was of a copy of the table.
        outcome = known._replace(partition=Partition(rows, known.partition.centers, rounding=True))
    return outcome._replace(restarts=restarts or (outcome.cost,))


def _ready_to_end(rows: Rows, centers: np.ndarray) -> Partition:
    """With the centres rounded and in order, a descent that takes no step needs no second pass."""
    centers = HOST.put(HOST.put(centers, rows.dtype), np.float64)
    return Partition(rows, centers[lexicographic_order(centers)])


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


def starting_centers(context: FitContext, k: int, count: int, seeded: int = 0) -> Iterator[np.ndarray]:
    """`count` starts of the kind that `init` asks for, each made when it is wanted. Given centres are one start.

    k-means++ stops after `seeded` centres, if that is given.
    """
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
            sample = context.sample.rows
            context.progress.begin("seeding")
            if 0 < seeded < k:
                sample = seeding.pilot_sample(sample, seeded, context.rng)
            yield seeding.greedy_centers(sample, seeded or k, context.rng)
