"""`choose_k`: fit a range of k, each from the centres of the one before, and recommend one."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkmeans._algorithms.choosing import Candidate, Reason, merit_of, recommend
from xkmeans._algorithms.dispersion import dispersion_scores
from xkmeans._algorithms.elbow import beats_noise, sharpest_bend
from xkmeans._algorithms.fit import FitContext, Outcome, fit
from xkmeans._algorithms.growing import grow
from xkmeans._algorithms.lloyd import Descent
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.passes import nearest_labels
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.scouting import FIRST_KS, scout
from xkmeans._algorithms.seeding import working_sample
from xkmeans._algorithms.silhouettes import silhouettes
from xkmeans._algorithms.stability import rows_to_resample
from xkmeans._api.fitting import result_of, warn_of
from xkmeans._api.kmeans import kmeans
from xkmeans._api.progress_bar import progress_bar
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._core.checks import Seed, as_generator, check_count, check_options, keywords_of
from xkmeans._core.device import to_host
from xkmeans._core.guest import cached_property, own_error_state
from xkmeans._core.metrics import Metric, filled
from xkmeans._data.memory import SampledRows
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine

if TYPE_CHECKING:
    import pandas

_MOST_KS = 10_000  # far above real use; it stops an endless iterator
_EXACT_UP_TO = 8000  # rows. The silhouettes of more would take longer than the fits.
_PATIENCE = 2  # ks past the best, which show that it is a peak
_WELL_PAST = 1.6  # times a large k: where the fall after its peak is more than noise
_SCORED_ROWS = 2000  # The mean of so many silhouettes is within about 0.01.
_UNCLEAR = {
    "stable": "{k} is the finest split that comes back on resampled rows and has no tiny cluster.",
    "least unstable": "No split comes back reliably on resampled rows; {k} does best.",
    "only": "No silhouette is defined.",
}


class Score(NamedTuple):
    """One k's figures. A score that is not defined, at k = 1 or under the metric, is NaN."""

    k: int
    inertia: float
    silhouette: float = math.nan
    calinski_harabasz: float = math.nan
    davies_bouldin: float = math.nan


@dataclass(frozen=True, eq=False)
class Choice:
    """The result of `choose_k`.

    Attributes:
        k: The recommended number of clusters.
        elbow: Where the inertia stops falling fast, or None if it has no such bend.
        clear: False if no k stands out from what noise would give.
        sampled: Whether the silhouettes are estimates from a sample.
        notes: What there is to say about those two, and about a range that was cut short.
        best: The clustering with `k` clusters.
        scores: The figures of each k; `table` has them as a frame.
        reason: Why `k` was taken. If it is clear: "silhouette" (the highest, outliers aside) or "elbow". If not:
            "stable" (the finest split that comes back on resampled rows), "least unstable", or "only".
        runners_up: The next best ks.
    """

    k: int
    elbow: int | None
    clear: bool
    sampled: bool
    notes: tuple[str, ...]
    best: Clustering = field(repr=False)
    scores: tuple[Score, ...] = field(repr=False)
    reason: Reason = "silhouette"
    runners_up: tuple[int, ...] = ()

    @cached_property
    def table(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.scores)

    def plot(self, axes: Any = None) -> Any:
        """Draw the inertia and the silhouette against k, on a pair of matplotlib axes."""
        from xkmeans.plots import choice

        return choice(self, axes)


class _Judge:
    """Scores each k's partition on the same rows, so that sampling noise hardly affects their ranking."""

    def __init__(self, context: FitContext) -> None:
        self.sample = context.sample.rows
        self.sampled = context.rows.n > _EXACT_UP_TO
        if self.sampled and self.sample.is_sparse:  # Such a sample is far larger than silhouettes need.
            self.sample = working_sample(self.sample, FIRST_KS, context.rng, size=2 * _SCORED_ROWS).rows
        self.weights = weights_of(self.sample)
        self.scored, self.shares = np.arange(self.sample.n), self.weights
        if self.sampled:  # One draw from each of that many equal stretches of the running weight.
            running = np.cumsum(self.weights)
            stretch = running[-1] / (_SCORED_ROWS + 1e-6)  # A little short, so that no draw rounds past the end.
            draws = (np.arange(_SCORED_ROWS) + context.rng.random(_SCORED_ROWS)) * stretch
            self.scored, self.shares = np.unique(running.searchsorted(draws), return_counts=True)

    def score(self, outcome: Outcome) -> tuple[Score, float]:
        """Its figures, and its `merit_of`."""
        partition, sample = outcome.partition, self.sample
        if partition.empty:
            return Score(partition.k, 0.0), math.nan
        inertia = partition.metric.reported(outcome.cost)
        if not 1 < partition.k < partition.rows.n:
            return Score(partition.k, inertia), math.nan
        dispersion = dispersion_scores(partition) if partition.metric.is_euclidean else ()
        labels = to_host(nearest_labels(sample.kernels, sample.block, partition.positions))
        if sample.metric.gaps:  # Two rows may share no column, so each takes its centre's values where it has none.
            values = filled(to_host(sample.take(np.arange(sample.n))), to_host(partition.centers)[labels])
            sample = SampledRows(sample, values, None, partition.k)
        found = silhouettes(sample, labels, self.scored, self.weights)
        merit = merit_of(found, labels[self.scored], self.shares, to_host(partition.weights))
        return Score(partition.k, inertia, float(np.average(found, weights=self.shares)), *dispersion), merit


@own_error_state
def choose_k(
    X: Any,
    ks: Iterable[int] | None = None,
    *,
    metric: str = "euclidean",
    p: float = 2,
    center: str = "auto",
    sample_weight: Any = None,
    random_state: Seed = None,
    backend: str | None = None,
    kernels: str = "auto",
    n_threads: int | None = None,
    memory: int | str | None = None,
    **options: Any,
) -> Choice:
    """Cluster X for each of `ks`, and recommend one. The inertia never rises with k.

    By default `ks` is 1 to 10, and goes on to as many as 100 where a sample shows that more clusters score better.
    Other arguments are those of `kmeans`, but `init` cannot be an array. A range that runs past the number of
    distinct rows is cut short. See `Choice` for the result.
    """
    check_options("choose_k", options, ["ks", *keywords_of(kmeans)])
    wanted = _checked_range(range(1, FIRST_KS + 1) if ks is None else ks)
    widest = Options(wanted[-1], **options)
    if widest.given_start:
        raise ValueError(
            "init cannot be an array or an earlier result in choose_k, which tries several numbers of clusters."
        )
    measure, engine = Metric.named(metric, p, center), Engine(backend, kernels, n_threads, memory)
    with open_rows(X, measure, engine, widest.comparisons * len(wanted) / 2, weights=sample_weight) as rows:
        check_fittable(rows, wanted[0])
        context = FitContext(rows, Options(min(wanted[-1], rows.n), **options), as_generator(random_state))
        with progress_bar(widest.progress) as context.progress:
            further, most = scout(context.sample.rows, context.rng) if ks is None else ([], 0)
            if further:  # They need a larger sample.
                wanted += further
                context = FitContext(rows, Options(wanted[-1], **options), context.rng, context.progress)
            judge = _Judge(context)
            choice = _recommend(context, judge, _fit_each(context, judge, wanted, most), wanted[-1])
    warn_of(choice.best, ConvergenceWarning)
    return choice


def _checked_range(ks: Iterable[int]) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must be a range or list of cluster counts, such as range(1, 11); got {ks!r}.")
    wanted = [check_count("Each of ks", k) for k in islice(ks, _MOST_KS + 1)]
    if not 0 < len(wanted) <= _MOST_KS:
        raise ValueError(f"ks must hold from 1 to {_MOST_KS:,} cluster counts.")
    return sorted(set(wanted))


class _Fits(NamedTuple):
    """What the fits of a range of k found. None keeps its labels, which would take memory for every row."""

    scores: list[Score]  # of each k that was asked for
    candidates: list[Candidate]  # likewise
    endings: dict[int, tuple[Descent, float, tuple[float, ...]]]  # and the rest of its `Outcome`
    costs: dict[int, float]  # of each k whose clusters all have rows, from 1 on


def _ks_to_fit(wanted: list[int], most: int, fitted: list[Candidate]) -> Iterator[int]:
    """Those `wanted`, and then up to `most` while they improve. The caller adds each one's outcome to `fitted`."""

    def best() -> int:
        return max(fitted[1:], key=lambda each: each.merit).k

    yield from sorted({1, *wanted})  # One cluster is the yardstick for the rest.
    k = wanted[-1]
    while k < most and k < best() + _PATIENCE:
        k += 1
        yield k
    if k < most and best() >= FIRST_KS and k < _WELL_PAST * best():
        yield min(most, math.ceil(_WELL_PAST * best()))


def _fit_each(context: FitContext, judge: _Judge, wanted: list[int], most: int) -> _Fits:
    """Fit ever more clusters, unless the distinct rows run out."""
    fits = _Fits([], [], {}, {})
    earlier: Outcome | None = None
    for k in _ks_to_fit(wanted, most, fits.candidates):
        if k > context.rows.n or (fits.scores and earlier is not None and earlier.cost == 0):
            break
        outcome = fit(context, k) if earlier is None else grow(context, earlier, k)
        partition = outcome.partition
        if partition.empty and fits.scores:
            break
        earlier = outcome
        if not partition.empty:  # Otherwise the cost is that of fewer clusters, and no sign of an elbow at k.
            fits.costs[k] = outcome.cost
        if k >= wanted[0]:
            score, merit = judge.score(outcome)
            weights = to_host(partition.weights)
            fits.scores.append(score)
            least_share, mean_size = weights.min() / weights.sum(), context.rows.n / k
            fits.candidates.append(Candidate(k, merit, least_share, mean_size, to_host(partition.centers)))
            fits.endings[k] = outcome[1:]
    return fits


def _recommend(context: FitContext, judge: _Judge, fits: _Fits, most_wanted: int) -> Choice:
    rows, rng = context.rows, context.rng

    def stands_out(k: int) -> bool:
        if k <= 1 or not fits.costs[1]:
            return False
        return beats_noise(rows, judge.sample, k, fits.costs[k] / fits.costs[1], rng)

    elbow = sharpest_bend(fits.costs, rows.n)
    if elbow is not None and not stands_out(elbow):
        elbow = None
    to_resample = partial(rows_to_resample, judge.sample, min(FIRST_KS, judge.sample.n), rng)
    k, reason, runners_up = recommend(fits.candidates, elbow, stands_out, to_resample, rng)
    centers = next(each.centers for each in fits.candidates if each.k == k)
    best = result_of(Outcome(Partition(rows, centers, rounding=True), *fits.endings[k]))

    clear = reason in ("silhouette", "elbow")
    notes = [] if clear else [f"There is no clear k: no number of clusters stands out. {_UNCLEAR[reason].format(k=k)}"]
    if judge.sampled:
        against = "all" if judge.sample.n == rows.n else f"a weighted sample of {judge.sample.n:,}"
        notes.append(f"Silhouettes are sampled: {len(judge.scored):,} of {rows.n:,} rows, each against {against}.")
    if fits.scores[-1].k < most_wanted:
        notes.append(f"The range stops at k={fits.scores[-1].k}, because the distinct rows run out.")
    return Choice(k, elbow, clear, judge.sampled, tuple(notes), best, tuple(fits.scores), reason, runners_up)
