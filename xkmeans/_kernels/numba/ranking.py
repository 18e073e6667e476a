"""Ranking a tile's scores: each row's best centre, and its best two scores. They are kept in `TileScratch`."""

import math
from typing import Any

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.records import BEST, FENCE, SECOND
from xkmeans._kernels.numba.scores import HALF_GROUP, PARTS, PartScores, Prefetcher, Scores, TileScorer, stored
from xkmeans._kernels.numba.simd import (
    F32,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    least,
    most,
    steps,
    where,
)
from xkmeans._kernels.numba.target import LANES, TILE, pick

_PLACE_MASK = 7  # the lowest bits of a key, enough for a place in the largest GROUP


class _Ranking:
    """Each row's best score, its label and the second-best score, in registers while groups of scores come in.

    Scores are compared as integer *keys*, which more of a processor's units can do, with their place in the group in
    the lowest bits. That rounds them down, by less than ROUND_UP makes good. Negative scores order the wrong way
    round, but a row with two of those is in doubt anyway.
    """

    def __init__(self, scratch: Any) -> None:
        self.scratch = scratch
        self.best = self._load_keys(BEST)
        self.second = self._load_keys(SECOND)

    def _load_keys(self, offset: int) -> dict[int, Variable]:
        return {part: Variable(self.scratch.lanes.load(offset + part, LANES).view(I32)) for part in PARTS}

    def offer(self, scores: Scores, labels: Memory) -> None:
        """Take in the scores of a group, whose centres are the first of `labels`."""
        before = {part: best.value for part, best in self.best.items()}
        for place, part, score in scores:
            key = (score.view(I32) & ~_PLACE_MASK) | place
            best, second = self.best[part], self.second[part]
            second.value = least(most(key, best.value), second.value)
            best.value = least(best.value, key)
        for part, best in self.best.items():
            winners = self.scratch.winners.load(part, LANES)
            is_better = best.value < before[part]
            self.scratch.winners[part] = where(is_better, pick(labels, best.value & _PLACE_MASK), winners)

    def save(self) -> None:
        for offset, keys in ((BEST, self.best), (SECOND, self.second)):
            for part, key in keys.items():
                self.scratch.lanes[offset + part] = (key.value & ~_PLACE_MASK).view(F32)


def _clear(scratch: Any) -> None:
    for offset in (BEST, SECOND, FENCE):
        scratch.lanes[offset] = constant(math.inf, F32, TILE)
    scratch.winners[0] = constant(0, I32, TILE)


@emitted()
def clear_ranking(scratch: Any) -> None:
    _clear(scratch)


@emitted()
def rank_tile(
    metric: Metric, form: Value, packed: Any, d: Value, listed: Memory, count: Value, lines: Value, scratch: Any
) -> None:
    """Score the tile at the first `count` `listed` centres and add them to the ranking.

    Meanwhile, prefetch as many of `scratch.lines` as `lines` says.
    """
    prefetcher = Prefetcher(scratch.lines, lines)
    ranking = _Ranking(scratch)
    for scores, labels in TileScorer(metric, packed, d, scratch, prefetcher).groups(form, listed, count):
        ranking.offer(scores, labels)
    ranking.save()
    prefetcher.fetch_rest()


@emitted()
def rank_with_discounts(packed: Any, labels: Memory, rows: Memory, scratch: Any) -> None:
    """Rank all centres afresh, but for each row's own. A discount scales a score, and so shrinks its error too."""
    _clear(scratch)
    for lane in steps(0, TILE):
        scratch.scores[labels[rows[lane]].to(I64) * TILE + lane] = constant(math.inf, F32)
    ranking = _Ranking(scratch)
    last = packed.discounts.size - 1
    for first in steps(0, last + 1, HALF_GROUP):
        scores = []
        for place in range(HALF_GROUP):
            discount = packed.discounts[least(first + place, last)].to(F32)
            for part in PARTS:
                score = scratch.scores.load((first + place) * TILE + part, LANES)
                scores.append(PartScores(place, part, score * discount))
        ranking.offer(stored(scores, first, scratch), packed.everyone + first)
    ranking.save()
