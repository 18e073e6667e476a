"""One fit, from its options to its result: restarts, then the descent on all rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._base.checks import check_amount, check_choice, check_count
from xkmeans._fit import seeding
from xkmeans._fit.lloyd import Descent, Limits, descend, finish, mean_variance
from xkmeans._fit.partition import Partition
from xkmeans._fit.result import Clustering
from xkmeans._rows.base import Rows

MOST_CLUSTERS = 1 << 22  # The portable screen carries a label in the digits of a float32.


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

    @property
    def given_start(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    @property
    def reach(self) -> float:
        """Roughly how many centres the whole fit compares each row with."""
        return (self.k + 8) * self.n_init * min(self.max_iter, 20)


def check_fittable(rows: Rows, k: int) -> None:
    if rows.n < k:
        raise ValueError(f"n_samples={rows.n} should be >= n_clusters={k}: there are more clusters than rows.")
    rows.survey.check_for_fit(rows.metric)


def fit_rows(rows: Rows, options: Options, rng: np.random.Generator) -> Clustering:
    """Cluster an opened table. Callers report on `stop_reason`; see `complaint`."""
    check_fittable(rows, options.k)
    with _progress_bar(options.progress) as tick:
        limits, best, restarts = None, None, []
        for start in _starts(rows, options, rng):
            partition = Partition(rows, start)
            limits = limits or Limits(options.max_iter, options.tol and options.tol * mean_variance(partition), tick)
            descent = descend(partition, limits)
            finish(partition, limits, descent, ordered=not options.given_start)
            restarts.append(partition.cost())
            if best is None or restarts[-1] < min(restarts[:-1]):
                best = partition, descent
        assert best is not None
        if best[0] is not partition:
            partition = Partition(rows, best[0].centers)
    return _result(partition, best[1], min(restarts), restarts)


def _starts(rows: Rows, options: Options, rng: np.random.Generator) -> Iterator[np.ndarray]:
    init, k = options.init, options.k
    if options.given_start:
        yield seeding.given_centers(init, rows, k)
        return
    sample = seeding.working_sample(rows, k, rng).rows if init == "k-means++" else None
    for _ in range(options.n_init):
        if sample is not None:
            yield seeding.centers_at(sample, seeding.greedy_seeds(sample, k, rng))
        elif callable(init):
            yield seeding.called_centers(init, rows, k, rng)
        else:
            yield (seeding.random_rows if init == "random" else seeding.uniform_points)(rows, k, rng)


def _result(partition: Partition, descent: Descent, cost: float, restarts: list[float]) -> Clustering:
    rows, xp, home = partition.rows, partition.work.xp, partition.rows.home
    reported = rows.metric.reported
    return Clustering(
        centers=home.put(xp.astype(partition.centers, getattr(xp, rows.dtype.__name__))),
        labels=rows.labels(),
        inertia=reported(cost),
        sizes=home.put(xp.astype(partition.tally.sizes(), xp.int64), home.index_dtype),
        n_iter=len(descent.gains),
        stop_reason=descent.reason,
        history=tuple(map(reported, descent.history(cost))),
        restarts=tuple(map(reported, restarts)),
        backend=rows.space.name,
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
