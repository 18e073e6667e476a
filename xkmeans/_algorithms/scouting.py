"""Looking far past the first few k, by rough fits of a sample.

The silhouette of fifty clear groups is flat up to about k = 20, so to stop where it first falls would miss them.
"""

import math
from itertools import pairwise

import numpy as np

from xkmeans._algorithms.choosing import is_substantial
from xkmeans._algorithms.fit import FitContext, fit
from xkmeans._algorithms.neighbours import Neighbours
from xkmeans._algorithms.options import Options
from xkmeans._algorithms.seeding import working_sample
from xkmeans._data.memory import MemoryRows

FIRST_KS = 10  # that are always fitted, as in most textbooks
MOST_K = 100  # that is tried unasked

_ROWS = 2000  # twenty for each of the most clusters
_LEAST_ROWS_PER_CLUSTER = 5  # distinct ones. With fewer, silhouettes rise only because rows sit on their centres.
_STEP = 1.3  # from one k to the next. A peak in the silhouette is wider than that.
_MARGIN = 0.03  # by which a peak may be higher than the nearest k that was tried
_EFFORT, _TOL = 0.02, 1e-3  # of a rough fit


def scout(rows: MemoryRows, rng: np.random.Generator) -> tuple[list[int], int]:
    """The ks above FIRST_KS that are worth a real fit, and the most clusters that the rows could show."""
    sample = working_sample(rows, FIRST_KS, rng, size=_ROWS).rows
    most = min(MOST_K, _count_distinct(sample) // _LEAST_ROWS_PER_CLUSTER)
    return _further_ks(sample, most, rng) if most > FIRST_KS else [], most


def _count_distinct(sample: MemoryRows) -> int:
    values = sample.block.cells.on_host().array
    if not sample.is_sparse:
        return len({row.tobytes() for row in values})
    runs = (slice(*ends) for ends in pairwise(values.indptr))
    return len({(values.indices[run].tobytes(), values.data[run].tobytes()) for run in runs})


def _further_ks(sample: MemoryRows, most: int, rng: np.random.Generator) -> list[int]:
    """Those around a peak that beats the first few ks, and some on the way there."""
    scores: dict[int, float] = {}

    def score(k: int) -> float:
        if k not in scores:
            scores[k] = _rough_silhouette(sample, k, rng)
        return scores[k]

    rungs = _ladder(2, most)
    top = max((k for k in rungs if k >= FIRST_KS), key=score)
    to_beat = max(score(k) for k in rungs if k < FIRST_KS)
    if score(top) < to_beat - _MARGIN:
        return []
    step = math.ceil(top * (_STEP - 1) / 2)
    for stride in sorted({math.ceil(step / 2**halvings) for halvings in range(step.bit_length() + 1)}, reverse=True):
        top = max((k for k in (top, top - stride, top + stride) if FIRST_KS <= k <= most), key=score)
    if score(top) < to_beat:
        return []
    return sorted({k for k in (*rungs, *range(top - 2, top + 3)) if FIRST_KS < k <= min(top + 2, most)})


def _ladder(k: int, most: int) -> list[int]:
    rungs = []
    while k < most:
        rungs.append(k)
        k = max(k + 1, round(k * _STEP))
    return [*rungs, most]


def _rough_silhouette(sample: MemoryRows, k: int, rng: np.random.Generator) -> float:
    """With distances to centres in place of mean distances. Rows of a tiny cluster count as 0."""
    partition = fit(FitContext(sample, Options(k, refine=_EFFORT, tol=_TOL), rng), k).partition
    near = Neighbours(sample, partition)
    inside, outside = sample.metric.distance(near.costs), sample.metric.distance(near.second_costs)
    is_counted = is_substantial(near.cluster_weights)
    if is_counted.sum() < 2:
        return 0.0
    values = (outside - inside) / np.where(outside > 0, outside, 1)
    return float(np.average(values * is_counted[near.labels], weights=near.weights))
