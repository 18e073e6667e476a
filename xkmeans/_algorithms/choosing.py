"""The rule that recommends a k, among those that have been fitted.

1. A k is *clear* if its silhouette is the highest and is good, or if the cost bends sharply there; and if uniform noise
   would not have done as well. Splitting off a few far rows earns no silhouette.
2. Where none is clear, the table has no natural groups, and any k is a way to cut it. The finest cut is taken whose
   clusters all come back on resampled rows, and none is tiny.
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np

from xkmeans._algorithms.stability import STABLE, recoveries
from xkmeans._data.memory import MemoryRows

Reason = Literal["silhouette", "elbow", "stable", "least unstable", "only"]

_GOOD_SILHOUETTE = 0.5  # from which Kaufman and Rousseeuw call a structure reasonable
_FAIR_SILHOUETTE = 0.4  # about the most that noise in a plane reaches
_FAIR_ROWS = 20  # in each cluster. Fewer are so few that chance alone clumps them.
_PROMINENCE = 0.01  # the error of a sampled silhouette
_NEARLY = 0.9  # of the highest silhouette
_OUTLYING_SHARE = 0.1  # of an even split. A cluster with less is a few outliers.
_OUTLIER_PENALTY = 0.02  # for each such cluster: about what a cluster's silhouette gains by shedding an outlier
_TINY_SHARE = 0.03  # of all rows. A segment with less is not worth presenting.
_MOST_SEGMENTS = 10  # A finer cut of a table without groups is too much to present.
_RUNNERS_UP = 2
_LEAST_RESAMPLES, _MOST_RESAMPLES = 4, 30
_RECOVERY_ERROR = 0.4  # two standard deviations of one resample's recovery


class Candidate(NamedTuple):
    k: int
    merit: float  # see `merit_of`
    least_share: float  # of the weight, in any cluster
    mean_size: float  # in rows
    centers: np.ndarray


class Verdict(NamedTuple):
    k: int
    reason: Reason
    runners_up: tuple[int, ...]


def is_substantial(cluster_weights: np.ndarray) -> np.ndarray:
    """Which clusters are more than a few outliers."""
    return cluster_weights >= _OUTLYING_SHARE * cluster_weights.mean()


def merit_of(silhouettes: np.ndarray, labels: np.ndarray, shares: np.ndarray, cluster_weights: np.ndarray) -> float:
    """The mean silhouette of some rows, without what outliers add to it."""
    is_counted = is_substantial(cluster_weights)
    if is_counted.sum() < 2:
        return 0.0
    mean = np.average(silhouettes * is_counted[labels], weights=shares)
    return float(mean - _OUTLIER_PENALTY * (~is_counted).sum())


def recommend(
    candidates: list[Candidate],
    elbow: int | None,
    beats_noise: Callable[[int], bool],
    sample: Callable[[], MemoryRows],
    rng: np.random.Generator,
) -> Verdict:
    """`elbow` has beaten noise already. `sample` gives the rows to resample, and is called only if they are needed."""
    ranked = sorted((each for each in candidates if not math.isnan(each.merit)), key=lambda each: -each.merit)
    if not ranked:
        return Verdict(candidates[0].k, "only", ())

    def verdict(k: int, reason: Reason, others: list[Candidate]) -> Verdict:
        next_best = dict.fromkeys(each.k for each in others if each.k != k)
        return Verdict(k, reason, tuple(islice(next_best, _RUNNERS_UP)))

    top = ranked[0]
    bend = next((each for each in ranked if each.k == elbow and each.merit > 0), None)
    if bend and bend.k > top.k and bend.merit >= _NEARLY * top.merit:  # Silhouettes lean to merging close groups.
        return verdict(bend.k, "elbow", ranked)
    if bend is top or (_is_good(top, ranked) and beats_noise(top.k)):
        return verdict(top.k, "silhouette", ranked)
    if bend:
        return verdict(bend.k, "elbow", ranked)

    few = [each for each in ranked if each.k <= _MOST_SEGMENTS] or ranked
    cuts = [each for each in few if each.least_share >= _TINY_SHARE] or few
    rows, stable, steadiness = sample(), [], {}
    for each in sorted(cuts, key=lambda each: -each.k):
        steadiness[each.k] = _least_recovery(rows, each.centers, rng)
        if steadiness[each.k] >= STABLE:
            stable.append(each)
        if len(stable) > 1:  # The second is the next best.
            break
    if stable:
        return verdict(stable[0].k, "stable", stable + cuts)
    cuts.sort(key=lambda each: -steadiness[each.k])
    return verdict(cuts[0].k, "least unstable", cuts)


def _is_good(top: Candidate, ranked: list[Candidate]) -> bool:
    """A fair silhouette will do where the curve rises to it and falls again. Without groups it falls, or is flat."""
    before = min((each.merit for each in ranked if each.k < top.k), default=top.merit)
    after = min((each.merit for each in ranked if each.k > top.k), default=top.merit)
    is_peak = top.merit - max(before, after) >= _PROMINENCE
    return top.merit >= (_FAIR_SILHOUETTE if is_peak and top.mean_size >= _FAIR_ROWS else _GOOD_SILHOUETTE)


def _least_recovery(rows: MemoryRows, centers: np.ndarray, rng: np.random.Generator) -> float:
    """The mean recovery of the least stable cluster, from as many resamples as it takes to tell it from STABLE."""
    totals = np.zeros(len(centers))
    for count, found in enumerate(islice(recoveries(rows, centers, rng), _MOST_RESAMPLES), 1):
        totals += found
        least = float(totals.min() / count)
        if count >= _LEAST_RESAMPLES and abs(least - STABLE) > _RECOVERY_ERROR / math.sqrt(count):
            break
    return least
