"""`choose_k`: fit a range of k, each from the centres of the one before, and recommend one."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkmeans._algorithms.elbow import beats_noise, sharpest_bend
from xkmeans._algorithms.fit import Fitter, Options, Outcome, check_fittable, complaint, result_of
from xkmeans._algorithms.sampling import weights_of
from xkmeans._api.result import Clustering, ConvergenceWarning
from xkmeans._api.scores import dispersion_scores, silhouettes
from xkmeans._core.checks import Seed, as_generator, check_count
from xkmeans._core.device import to_host
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine

if TYPE_CHECKING:
    import pandas

_MOST_KS = 10_000
_EXACT_UP_TO = 8000  # rows
_SCORED_ROWS = 2000
_GOOD_SILHOUETTE = 0.5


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

    def __init__(self, fitter: Fitter) -> None:
        self.sample = fitter.sample.rows
        self.sampled = fitter.rows.n > _EXACT_UP_TO
        self.weights = weights_of(self.sample)
        self.which, self.shares = np.arange(self.sample.n), self.weights
        if self.sampled:  # One draw from each of that many equal stretches of the running weight.
            running = np.cumsum(self.weights)
            draws = (np.arange(_SCORED_ROWS) + fitter.rng.random(_SCORED_ROWS)) * (running[-1] / (_SCORED_ROWS + 1e-6))
            self.which, self.shares = np.unique(running.searchsorted(draws), return_counts=True)

    def __call__(self, outcome: Outcome) -> Score:
        partition, sample = outcome.partition, self.sample
        inertia = partition.metric.reported(outcome.cost)
        if not 1 < partition.k < partition.rows.n:
            return Score(partition.k, inertia)
        others = dispersion_scores(partition) if partition.metric.is_euclidean else ()
        labels = to_host(sample.kernels.nearest(sample.block, sample.compute_device.put(partition.positions)))
        silhouette = np.average(silhouettes(sample, labels, self.which, self.weights), weights=self.shares)
        return Score(partition.k, inertia, float(silhouette), *others)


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
    wanted = _checked_range(ks)
    widest = Options(wanted[-1], **options)
    if widest.given_start:
        raise ValueError("init cannot be an array in choose_k, which tries several numbers of clusters.")
    measure, engine = Metric.named(metric, p, center), Engine(backend, kernels, n_threads, memory)
    with open_rows(X, measure, engine, widest.reach * len(wanted) / 2, weights=sample_weight) as rows:
        check_fittable(rows, wanted[0])
        fitter = Fitter(rows, Options(min(wanted[-1], rows.n), **options), as_generator(random_state))
        with fitter.showing_progress():
            choice = _sweep(fitter, wanted)
    if message := complaint(choice.best):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return choice


def _checked_range(ks: Iterable[int]) -> list[int]:
    if not isinstance(ks, Iterable):
        raise ValueError(f"ks must be a range or list of cluster counts, such as range(1, 11); got {ks!r}.")
    wanted = [check_count("Each of ks", k) for k in islice(ks, _MOST_KS + 1)]
    if not 0 < len(wanted) <= _MOST_KS:
        raise ValueError(f"ks must hold from 1 to {_MOST_KS:,} cluster counts.")
    return sorted(set(wanted))


def _sweep(fitter: Fitter, wanted: list[int]) -> Choice:
    scorer, n = _Judge(fitter), fitter.rows.n
    scores: list[Score] = []
    costs: dict[int, float] = {}
    earlier, best, highest = None, None, -math.inf
    for k in sorted({1, *wanted}):  # One cluster is the yardstick for the rest.
        if k > n or (best is not None and earlier is not None and earlier.cost == 0):
            break
        outcome = fitter.fit(k) if earlier is None else fitter.grow(earlier, k)
        if outcome.partition.empty and best is not None:
            break
        earlier = outcome
        if not outcome.partition.empty:  # Otherwise the cost is that of fewer clusters, and no sign of an elbow at k.
            costs[k] = outcome.cost
        if k in wanted:
            scores.append(Score(k, 0.0) if outcome.partition.empty else scorer(outcome))
            if best is None or scores[-1].silhouette > highest:
                best, highest = result_of(outcome), float(np.fmax(scores[-1].silhouette, -math.inf))
    assert best is not None
    k = best.centers.shape[0]

    def stands_out(count: int) -> bool:
        if count <= 1 or not costs[1]:
            return False
        return beats_noise(fitter.rows, scorer.sample, count, costs[count] / costs[1], fitter.rng)

    elbow = sharpest_bend(costs, n)
    elbow = elbow if elbow is not None and stands_out(elbow) else None
    clear = elbow is not None or (highest >= _GOOD_SILHOUETTE and stands_out(k))
    notes = []
    if not clear:
        verdict = f"{k} scores best, but" if highest > -math.inf else "no silhouette is defined, and"
        notes.append(f"There is no clear k: {verdict} no number of clusters stands out.")
    if scorer.sampled:
        against = "all" if scorer.sample.n == n else f"a weighted sample of {scorer.sample.n:,}"
        notes.append(f"Silhouettes are sampled: {len(scorer.which):,} of {n:,} rows, each against {against}.")
    if scores[-1].k < wanted[-1]:
        notes.append(f"The range stops at k={scores[-1].k}, because the distinct rows run out.")
    return Choice(k, elbow, clear, scorer.sampled, tuple(notes), best, tuple(scores))
