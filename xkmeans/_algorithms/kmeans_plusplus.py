"""Greedy k-means++ (Arthur and Vassilvitskii, 2007): for each centre, draw a few rows by cost and keep the best.

One pass over the rows serves many centres. Candidates are drawn ahead, by the costs as they were, and each is later
accepted with the probability that its cost has kept. That is rejection sampling, and the same as drawing it afresh.
"""

import math
from typing import TypeAlias

import numpy as np

from xkmeans._algorithms.sampling import centers_at, weights_of
from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import length, to_host
from xkmeans._data.memory import MemoryRows
from xkmeans._kernels.records import Offers

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]

_MOST_CANDIDATES = 512  # in one pass; the list of the rows that they would take grows with their number
_MOST_CANDIDATE_CELLS = 1 << 23  # They are dense, even if the rows are not.
_FEW_CELLS = 30_000  # So few differences are quicker to compute than to screen.
_LEAST_GROUP = 16  # candidates that are screened together
_PAIRS_PER_ROW, _PAIRS_FOR_FREE = 16, 1 << 16  # The pairs that a group lists should take no more memory than this.
_LEAST_MASS = 1e-290  # A smaller total has lost its digits to underflow.


def greedy_seeds(
    rows: MemoryRows,
    k: int,
    rng: np.random.Generator,
    trials: int | None = None,
    costs: np.ndarray | None = None,
    existing: int = 0,
) -> np.ndarray:
    """The indices of the rows that make up `k` centres, each the best of `trials` candidates.

    To go on from `existing` centres, pass the rows' `costs` at those.
    """
    trials = trials or 2 + int(math.log(k))  # as the authors suggest
    weights, pairing = weights_of(rows), _Pairing(rows)
    if costs is None:
        first = _draw_rows(weights, 1, rng)
        seeds = first.tolist()
        _, _, costs = pairing.all_pairs(first)
    else:
        seeds = []
    costs = np.array(costs)  # The seeds lower them in place.
    wanted, most_candidates = k - existing, min(_MOST_CANDIDATES, _MOST_CANDIDATE_CELLS // rows.d)
    while len(seeds) < wanted:
        placed, missing = existing + len(seeds), wanted - len(seeds)
        # Costs fall little while the centres grow by two thirds, so most candidates drawn for those are accepted.
        ahead = max(1, min(missing + 1, 2 * placed // 3, most_candidates // trials))
        drawn = _draw_rows(costs * weights, ahead * trials, rng)
        if not len(drawn):  # Every distinct row is a centre already.
            return np.array(seeds + [0 if existing else seeds[0]] * missing, np.int64)
        bars = rng.random(len(drawn)) * costs[drawn]
        bars[0] = -1.0  # The first is drawn by the costs as they are, so each round accepts one, however it rounds.
        offers = Offers(drawn, bars, *pairing.gaining_pairs(drawn, costs))
        seeds += rows.kernels.pick_seeds(offers, costs, weights, trials, missing)
    return np.array(seeds, np.int64)


def _draw_rows(mass: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn with replacement, in proportion to `mass`; none if it is all zero."""
    running = np.add.accumulate(mass)
    if not math.isfinite(running[-1]):
        raise ChangedInputError("its costs are no longer finite")
    if not running[-1] > _LEAST_MASS:
        return np.empty(0, np.int64)
    return running.searchsorted((1.0 - rng.random(count)) * running[-1])


class _Pairing:
    """Lists pairs of a drawn row and another with their reference cost, as `Offers` has them."""

    def __init__(self, rows: MemoryRows) -> None:
        self.rows = rows
        self._group = _LEAST_GROUP
        self._places, self._others = np.empty(0, np.int32), np.empty(0, np.int64)  # the longest list of all pairs

    def all_pairs(self, drawn: np.ndarray) -> Pairs:
        rows, put = self.rows, self.rows.compute_device.put
        count = len(drawn) * rows.n
        if len(self._others) < count:
            self._places = np.arange(len(drawn), dtype=np.int32).repeat(rows.n)
            self._others = np.concatenate([np.arange(rows.n)] * len(drawn))
        places, others = self._places[:count], self._others[:count]
        costs = rows.kernels.costs(rows.block, put(others), put(centers_at(rows, drawn)), put(places))
        return places, others, to_host(costs)

    def gaining_pairs(self, drawn: np.ndarray, costs: np.ndarray) -> Pairs:
        """Among them, all in which the other row's cost would fall below its present one.

        On a hard table the screen lets most pairs through, so drawn rows go in groups sized by the last group's yield.
        """
        rows, put = self.rows, self.rows.compute_device.put
        if len(drawn) * rows.n * rows.d <= _FEW_CELLS:
            return self.all_pairs(drawn)
        centers = centers_at(rows, drawn)
        room = _PAIRS_PER_ROW * rows.n + _PAIRS_FOR_FREE
        parts = []
        start = 0
        while start < len(centers):
            group = put(centers[start : start + self._group])
            places, others = rows.kernels.closer(rows.block, group, put(costs))
            found = rows.kernels.costs(rows.block, others, group, places)
            places, others, found = map(to_host, (places, others, found))
            gains = found < costs[others]
            parts.append((places[gains] + start, others[gains], found[gains]))
            start += length(group)
            self._group = max(_LEAST_GROUP, length(group) * room // (len(others) + 1))
        places, others, found = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        return places, others, found
