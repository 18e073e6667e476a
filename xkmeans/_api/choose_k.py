"""`choose_k`: fit a range of k, each from the centres of the one before, and recommend one."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkmeans._algorithms.dispersion import dispersion_scores
from xkmeans._algorithms.elbow import beats_noise, sharpest_bend
from xkmeans._algorithms.fit import FitContext, Outcome, fit
from xkmeans._algorithms.growing import grow
from xkmeans._algorithms.options import Options, check_fittable
from xkmeans._algorithms.passes import nearest_labels
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.silhouettes import silhouettes
from xkmeans._api.fitting import complaint, progress_bar, result_of
from xkmeans._api.kmeans import kmeans
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._core.checks import Seed, as_generator, check_count, check_options, keywords_of
from xkmeans._core.device import to_host
from xkmeans._core.guest import cached_property, own_error_state
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine

if TYPE_CHECKING:
    import pandas

_MOST_KS = 10_000  # far above real use; it stops an endless iterator
_EXACT_UP_TO = 8000  # rows. The silhouettes of more would take longer than the fits.
_SCORED_ROWS = 2000  # The mean of so many silhouettes is within about 0.01.
_GOOD_SILHOUETTE = 0.5  # from which Kaufman and Rousseeuw call a structure reasonable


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
        k: The recommended number of clusters: that of the highest silhouette.
        elbow: Where the inertia stops falling fast, or None if it has no such bend.
        clear: False if no k stands out from what noise would give.
        sampled: Whether the silhouettes are estimates from a sample.
        notes: What there is to say about those two, and about a range that was cut short.
        best: The clustering with `k` clusters.
        scores: The figures of each k; `table` has them as a frame.
    """

    k: int
    elbow: int | None
    clear: bool
    sampled: bool
    notes: tuple[str, ...]
    best: Clustering = field(repr=False)
    scores: tuple[Score, ...] = field(repr=False)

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
        self.weights = weights_of(self.sample)
        self.sampled = context.rows.n > _EXACT_UP_TO
        self.scored, self.shares = np.arange(self.sample.n), self.weights
        if self.sampled:  # One draw from each of that many equal stretches of the running weight.
            running = np.cumsum(self.weights)
            stretch = running[-1] / (_SCORED_ROWS + 1e-6)  # A little short, so that no draw rounds past the end.
            draws = (np.arange(_SCORED_ROWS) + context.rng.random(_SCORED_ROWS)) * stretch
            self.scored, self.shares = np.unique(running.searchsorted(draws), return_counts=True)

    def score(self, outcome: Outcome) -> Score:
        partition, sample = outcome.partition, self.sample
        if partition.empty:
            return Score(partition.k, 0.0)
        inertia = partition.metric.reported(outcome.cost)
        if not 1 < partition.k < partition.rows.n:
            return Score(partition.k, inertia)
        dispersion = dispersion_scores(partition) if partition.metric.is_euclidean else ()
        labels = to_host(nearest_labels(sample.kernels, sample.block, partition.positions))
        silhouette = np.average(silhouettes(sample, labels, self.scored, self.weights), weights=self.shares)
        return Score(partition.k, inertia, float(silhouette), *dispersion)


@own_error_state
def choose_k(
    X: Any,
    ks: Iterable[int] = range(1, 11),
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
    """Cluster X for each of `ks`, and recommend one by its silhouette. The inertia never rises with k.

    Other arguments are those of `kmeans`, but `init` cannot be an array. A range that runs past the number of
    distinct rows is cut short. See `Choice` for the result.
    """
    check_options("choose_k", options, ["ks", *keywords_of(kmeans)])
    wanted = _checked_range(ks)
    widest = Options(wanted[-1], **options)
    if widest.given_start:
        raise ValueError(
            "init cannot be an array or an earlier result in choose_k, which tries several numbers of clusters."
        )
    measure, engine = Metric.named(metric, p, center), Engine(backend, kernels, n_threads, memory)
    with open_rows(X, measure, engine, widest.comparisons * len(wanted) / 2, weights=sample_weight) as rows:
        check_fittable(rows, wanted[0])
        context = FitContext(rows, Options(min(wanted[-1], rows.n), **options), as_generator(random_state))
        with progress_bar(widest.progress) as context.tick:
            judge = _Judge(context)
            choice = _recommend(context, judge, _fit_each(context, judge, wanted), wanted[-1])
    if message := complaint(choice.best):
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return choice


def _checked_range(ks: Iterable[int]) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must be a range or list of cluster counts, such as range(1, 11); got {ks!r}.")
    wanted = [check_count("Each of ks", k) for k in islice(ks, _MOST_KS + 1)]
    if not 0 < len(wanted) <= _MOST_KS:
        raise ValueError(f"ks must hold from 1 to {_MOST_KS:,} cluster counts.")
    return sorted(set(wanted))


class _Fits(NamedTuple):
    """What the fits of a range of k found."""

    scores: list[Score]  # of each k that was asked for
    costs: dict[int, float]  # of each k whose clusters all have rows, from 1 on
    best: Clustering
    best_silhouette: float  # minus infinity if none is defined


def _fit_each(context: FitContext, judge: _Judge, wanted: list[int]) -> _Fits:
    """Fit ever more clusters, until the range or the distinct rows run out."""
    scores: list[Score] = []
    costs: dict[int, float] = {}
    earlier: Outcome | None = None
    best: Clustering | None = None
    best_silhouette = -math.inf
    for k in sorted({1, *wanted}):  # One cluster is the yardstick for the rest.
        if k > context.rows.n or (best is not None and earlier is not None and earlier.cost == 0):
            break
        outcome = fit(context, k) if earlier is None else grow(context, earlier, k)
        if outcome.partition.empty and best is not None:
            break
        earlier = outcome
        if not outcome.partition.empty:  # Otherwise the cost is that of fewer clusters, and no sign of an elbow at k.
            costs[k] = outcome.cost
        if k not in wanted:
            continue
        score = judge.score(outcome)
        scores.append(score)
        if best is None or score.silhouette > best_silhouette:
            best = result_of(outcome)
            best_silhouette = -math.inf if math.isnan(score.silhouette) else score.silhouette
    assert best is not None
    return _Fits(scores, costs, best, best_silhouette)


def _recommend(context: FitContext, judge: _Judge, fits: _Fits, most_wanted: int) -> Choice:
    n, k = context.rows.n, fits.best.centers.shape[0]

    def stands_out(count: int) -> bool:
        if count <= 1 or not fits.costs[1]:
            return False
        return beats_noise(context.rows, judge.sample, count, fits.costs[count] / fits.costs[1], context.rng)

    elbow = sharpest_bend(fits.costs, n)
    if elbow is not None and not stands_out(elbow):
        elbow = None
    clear = elbow is not None or (fits.best_silhouette >= _GOOD_SILHOUETTE and stands_out(k))
    notes = []
    if not clear:
        verdict = f"{k} scores best, but" if fits.best_silhouette > -math.inf else "no silhouette is defined, and"
        notes.append(f"There is no clear k: {verdict} no number of clusters stands out.")
    if judge.sampled:
        against = "all" if judge.sample.n == n else f"a weighted sample of {judge.sample.n:,}"
        notes.append(f"Silhouettes are sampled: {len(judge.scored):,} of {n:,} rows, each against {against}.")
    if fits.scores[-1].k < most_wanted:
        notes.append(f"The range stops at k={fits.scores[-1].k}, because the distinct rows run out.")
    return Choice(k, elbow, clear, judge.sampled, tuple(notes), fits.best, tuple(fits.scores))
