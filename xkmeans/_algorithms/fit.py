"""One fit, from its options to its result: restarts, then the descent on all rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xkmeans._algorithms import search as refine
from xkmeans._algorithms import seeding
from xkmeans._algorithms.lloyd import Descent, Limits, descend, finish, mean_variance
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.passes import cost_at_nearest
from xkmeans._algorithms.sampling import Sample
from xkmeans._api.result import Clustering
from xkmeans._core.checks import check_amount, check_choice, check_count
from xkmeans._core.device import Array, to_host
from xkmeans._data.rows import Rows

MOST_CLUSTERS = 1 << 22  # Screens carry a label in a float32.
_FEW_ROWS = 2000  # Below this, descending to the very end costs next to nothing.


@dataclass(frozen=True)
class Options:
    """The checked options of `kmeans` that steer the search."""

    k: int
    init: Any = "k-means++"
    n_init: int = 1
    refine: Any = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    progress: bool = False

    def __post_init__(self) -> None:
        if check_count("n_clusters", self.k) > MOST_CLUSTERS:
            raise ValueError(f"n_clusters is {self.k:,}; the limit is {MOST_CLUSTERS:,}.")
        object.__setattr__(self, "k", int(self.k))
        if isinstance(self.init, str) or self.init is None:
            check_choice("init", self.init, seeding.INITS)
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_amount("tol", self.tol)
        if isinstance(self.refine, str):
            check_choice("refine", self.refine, ("auto",))
        elif not isinstance(self.refine, bool | np.bool_):
            check_amount("refine", self.refine)

    @property
    def effort(self) -> float:
        """How hard to search past the first local optimum; 1 is the default."""
        return float(not self.given_start if isinstance(self.refine, str) else self.refine)

    @property
    def given_start(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    @property
    def reach(self) -> float:
        """Roughly how many centres the whole fit compares each row with."""
        return (self.k + 8) * self.n_init * min(self.max_iter, 20) * (1 + self.effort)


def check_fittable(rows: Rows, k: int) -> None:
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}: there are more clusters than rows.")
    rows.survey.check_for_fit(rows.metric)


@dataclass(frozen=True)
class Outcome:
    """A finished descent."""

    partition: Partition
    descent: Descent
    cost: float
    restarts: Sequence[float] = ()


class Fitter:
    """Fits of one table that share their sample and their scale for `tol`."""

    def __init__(self, rows: Rows, options: Options, rng: np.random.Generator | None) -> None:
        check_fittable(rows, options.k)
        self.rows, self.options, self._rng = rows, options, rng
        self._variance: float | None = None
        self._tick: Callable[[int], object] | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        """A fresh seed is fetched only if it is needed: that takes as long as several small passes."""
        return self._rng or np.random.default_rng()

    @cached_property
    def sample(self) -> Sample:
        return seeding.working_sample(self.rows, self.options.k, self.rng, self._note_variance)

    def fit(self, k: int, earlier: Outcome | None = None) -> Outcome:
        """Find `k` clusters, no more than the options'. The first start includes the centres of `earlier`."""
        searches = bool(self.options.effort) and self.rows.metric.descends and k > 1
        stage = self.sample.rows if searches else self.rows
        starts = self._starts(k, None if earlier is None else to_host(earlier.partition.centers))
        if earlier is not None and stage.n < self.rows.n and self.options.n_init == 1:
            # With nothing to choose between, the start needs no pass over all rows, and it is refined already.
            start = self._finished(Partition(stage, next(starts)), loose=True)
            return self._refined(start, earlier.cost, self.options.effort / 8)
        restarts: list[float] = []
        for centers in starts:
            last = self._finished(Partition(stage, centers), loose=searches)
            cost = last.cost if stage.n == self.rows.n else cost_at_nearest(self.rows, last.partition.positions)
            if cost < min(restarts, default=math.inf):
                best = last
            restarts.append(cost)
        if best is not last:
            best = _restored(best, stage, best.partition.centers)
        return replace(self._refined(best, min(restarts), self.options.effort) if searches else best, restarts=restarts)

    def _refined(self, best: Outcome, cost: float, effort: float) -> Outcome:
        """Refine the best restart on the sample, and descend on all rows, where it must beat `cost`."""
        rows, sample, first = self.rows, self.sample.rows, best.partition.centers
        converged, better = best.descent.reason in ("converged", "tol", "settled"), None
        if converged:
            search = refine.Search(sample, rows.n, self._limits(best.partition), self.rng)
            better = search.improve(best.partition, effort)
        if better is not None:
            outcome = self._finished(Partition(rows, better), near=cost)
            if outcome.cost < cost:  # A sample can mislead the search.
                return outcome
        if sample.n == rows.n and best.descent.reason != "settled":
            return _restored(best, rows, first)
        return self._finished(Partition(rows, first), near=cost * converged)

    def grow(self, earlier: Outcome, k: int) -> Outcome:
        """Like `fit`, from an outcome with fewer clusters, and never at a higher cost than it."""
        kept, outcome = to_host(earlier.partition.centers), self.fit(k, earlier)
        if outcome.cost <= earlier.cost or not self.rows.metric.descends:
            return outcome
        # The sample misled. Repeated centres are empty, so the repair moves them onto the costliest rows.
        return replace(
            self._finished(Partition(self.rows, np.resize(kept, (k, self.rows.d)))), restarts=outcome.restarts
        )

    def _finished(self, partition: Partition, loose: bool = False, near: float = 0.0) -> Outcome:
        """Descend and finish. A `loose` descent, or one known to end `near` a cost, may stop once it has settled."""
        limits = self._limits(partition)
        if partition.rows.n >= _FEW_ROWS and self.options.tol:
            if loose:
                limits = refine.loosened(limits, partition.cost(), partition.k)
            elif near:
                limits = refine.settle(partition, limits, near, self.options.tol / self.options.effort)
        descent = descend(partition, limits)
        finish(partition, limits, descent, ordered=not self.options.given_start)
        return Outcome(partition, descent, partition.cost())

    def _note_variance(self, partition: Partition) -> None:
        if self._variance is None and self.options.tol:
            self._variance = mean_variance(partition)

    def _limits(self, partition: Partition) -> Limits:
        self._note_variance(partition)
        return Limits(self.options.max_iter, self.options.tol * (self._variance or 0.0), self._tick)

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        with _progress_bar(self.options.progress) as self._tick:
            yield

    def _starts(self, k: int, kept: np.ndarray | None) -> Iterator[np.ndarray]:
        rows, init = self.rows, self.options.init
        if self.options.given_start:
            yield seeding.given_centers(init, rows, k)
            return
        rng = self.rng
        if kept is not None:
            yield seeding.extended(self.sample.rows, kept, k, rng)
        for _ in range(self.options.n_init - (kept is not None)):
            if callable(init):
                yield seeding.called_centers(init, rows, k, rng)
            elif init == "k-means++":
                seeds = seeding.centers_at(self.sample.rows, seeding.greedy_seeds(self.sample.rows, k, rng))
                yield seeds[seeds[:, 0].argsort(kind="stable")]  # Often they then end in order, which saves a pass.
            else:
                yield (seeding.random_rows if init == "random" else seeding.uniform_points)(rows, k, rng)


def _restored(outcome: Outcome, rows: Rows, centers: Array) -> Outcome:
    """The outcome, with `rows` assigned again to the centres that it finished with."""
    return replace(outcome, partition=Partition(rows, centers, rounding=True))


def fit_rows(rows: Rows, options: Options, rng: np.random.Generator | None) -> Clustering:
    """Cluster an opened table. Callers report on `stop_reason`; see `complaint`."""
    fitter = Fitter(rows, options, rng)
    with fitter.showing_progress():
        return result_of(fitter.fit(options.k))


def result_of(outcome: Outcome) -> Clustering:
    """Call this while the outcome's partition is still the table's current one."""
    partition, descent, cost, restarts = outcome.partition, outcome.descent, outcome.cost, outcome.restarts
    rows, xp, home = partition.rows, partition.work.xp, partition.rows.output_device
    reported = rows.metric.reported
    return Clustering(
        centers=home.put(partition.work.put(partition.centers, getattr(xp, rows.dtype.__name__))),
        labels=rows.labels(),
        inertia=reported(cost),
        sizes=home.put(xp.astype(partition.tally.sizes(), xp.int64), home.index_dtype),
        n_iter=len(descent.gains),
        stop_reason=descent.reason,
        history=tuple(map(reported, descent.history(cost))),
        restarts=tuple(map(reported, restarts)),
        backend=rows.device.name,
        kernels=rows.kernels.name,
        columns=rows.columns,
        metric=rows.metric,
        occupied=partition.k - partition.empty,
    )


def complaint(result: Clustering) -> str | None:
    """What to warn the user of, if anything."""
    if result.stop_reason == "max_iter":
        return f"The fit stopped at max_iter={result.n_iter} before it converged. Raise max_iter or tol."
    if result.stop_reason == "few_distinct_rows":
        found, k = result.occupied, result.centers.shape[0]
        return (
            f"Number of distinct clusters ({found}) found smaller than n_clusters ({k}). "
            f"Possibly due to duplicate points in X: it has only {found} distinct rows of positive weight."
        )
    return None


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Callable[[int], object] | None]:
    if not shown:
        yield None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watcher thread would outlive the fit.

    with Bar(desc="k-means", unit=" iterations") as bar:

        def tick(moved: int) -> None:
            bar.set_postfix_str(f"{moved:,} rows moved", refresh=False)
            bar.update()

        yield tick
