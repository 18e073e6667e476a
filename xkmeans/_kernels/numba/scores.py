"""Scoring a tile against a list of centres, and ranking the scores of each row.

A score is a lower bound on the cost between two images. Lists are read in whole groups, so they are padded with
the panel's last, infinitely far centre.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.records import BEST, DIRECT, EXPANDED, FENCE, INT16, INT16_NORM, NORM, SECOND, UNIT_STEP
from xkmeans._kernels.numba.simd import (
    F32,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    fma,
    fusing,
    least,
    most,
    prefetch,
    steps,
    when,
    where,
)
from xkmeans._kernels.numba.target import AVX2, GROUP, LANES, TILE, pair_dot, pick
from xkmeans._kernels.screen import Slack, dot_error

PARTS = range(0, TILE, LANES)
_HALF = GROUP // 2
Scores = Iterable[tuple[int, int, Value]]  # each a place in a group of centres, a part of the tile, and its vector


def packs(metric: Metric) -> bool:
    """Whether the form INT16 exists."""
    return metric.p == 2 and AVX2


def slack_of(packed: Any) -> Slack:
    terms: list[Any] = [packed.slack[place] for place in range(3)]
    return Slack(*terms)


def kappa_of(metric: Metric, form: Value, d: Value) -> Value:
    """The share of |y|^2 + |c|^2 by which a form lowers its scores.

    Rounding a vector of length INT16_NORM to whole numbers changes it by a share e <= sqrt(d) / (2 INT16_NORM).
    Twice the dot product is then off by at most (2 e + e^2) (|y|^2 + |c|^2), and e is below 0.02.
    """
    if metric.p != 2:
        return constant(0.0, F32)
    columns: Any = d.to(F32)
    rounding = where(form.equals(INT16), columns**0.5 * (1.02 / INT16_NORM), 0.0)
    return where(form.equals(DIRECT), 0.0, rounding + dot_error(columns))


@emitted(types.float32)
def kept_share(metric: Metric, form: Value, d: Value) -> Value:
    return 1.0 - kappa_of(metric, form, d)


class _Ahead:
    """Prefetches the desk's first `count` lines, one for each turn of the inner loop, so that they arrive meanwhile."""

    def __init__(self, scratch: Any, count: Value) -> None:
        self.lines, self.count, self.done = scratch.lines, count, Variable(constant(0))

    def fetch_one(self) -> None:
        with when(self.done.value < self.count):
            prefetch(self.lines[self.done.value])
            self.done.value += 1

    def fetch_rest(self) -> None:
        for place in steps(self.done.value, self.count):
            prefetch(self.lines[place])


class TileScorer:
    """Each form of the score, for the tile and a few centres."""

    def __init__(self, metric: Metric, packed: Any, d: Value, scratch: Any, ahead: _Ahead | None = None) -> None:
        self.metric, self.packed, self.d, self.scratch, self.ahead = metric, packed, d, scratch, ahead

    def in_form(self, form: Value) -> Iterator[tuple[Callable[[list[Value]], Scores], int]]:
        """A branch for each form, with its method and the size of its groups."""
        with when(form.equals(DIRECT)):
            yield self._direct, _HALF  # It takes two operations a column, and its lists are often short.
        if self.metric.p == 2:
            with when(form.equals(EXPANDED)):
                yield self._expanded, GROUP
        if packs(self.metric):
            with when(form.equals(INT16)):
                yield self._int16, GROUP

    def _accumulate(
        self, tile: Memory, centers: Memory, word_list: Iterator[Value], labels: list[Value], add: Callable[..., Value]
    ) -> Scores:
        """The one inner loop: fold `add` over the columns, in registers."""
        starts = [centers + label.to(I64) * centers.shape[1] for label in labels]
        totals = {(at, part): Variable(constant(0, tile.kind, LANES)) for at in range(len(labels)) for part in PARTS}
        for word in word_list:
            if self.ahead:
                self.ahead.fetch_one()
            rows = {part: tile.load(word * TILE + part, LANES) for part in PARTS}
            for (place, part), total in totals.items():
                total.value = add(total.value, rows[part], starts[place][word])
        return [(*key, total.value) for key, total in totals.items()]

    def _direct(self, labels: list[Value]) -> Scores:
        def add(total: Value, row: Value, center: Value) -> Value:
            return fusing(total, self.metric.term(row - center))

        return self._accumulate(self.scratch.tile, self.packed.scaled, steps(0, self.d), labels, add)

    def _expanded(self, labels: list[Value]) -> Scores:
        dots = self._accumulate(
            self.scratch.tile, self.packed.scaled, steps(0, self.d), labels, lambda dot, y, c: fma(y, c, dot)
        )
        return self._from_dots(EXPANDED, labels, dots, [-2.0] * len(labels))

    def _words(self) -> Iterator[Value]:
        count, pairs = self.scratch.word_list[0].to(I64), self.packed.words.shape[1]
        yield from steps(0, where(count < pairs, 0, pairs))
        yield from (self.scratch.word_list[place + 1].to(I64) for place in steps(0, where(count < pairs, count, 0)))

    def _int16(self, labels: list[Value]) -> Scores:
        packed = self.packed
        dots = self._accumulate(self.scratch.words, packed.words, self._words(), labels, pair_dot)
        row_units = {part: self.scratch.lanes.load(UNIT_STEP + part, LANES) for part in PARTS}
        scaled = ((place, part, dot.to(F32) * row_units[part]) for place, part, dot in dots)
        return self._from_dots(INT16, labels, scaled, [packed.units[label] for label in labels])

    def _from_dots(self, form: int, labels: list[Value], dots: Scores, factors: list[Any]) -> Scores:
        share = 1.0 - kappa_of(self.metric, constant(form), self.d)
        rows = {part: self.scratch.lanes.load(NORM + part, LANES) * share for part in PARTS}
        centers = [self.packed.floors[label] for label in labels]  # Loaded once, before stores that might alias them.
        return ((place, part, fma(dot, factors[place], rows[part] + centers[place])) for place, part, dot in dots)


class _Ranking:
    """Each row's best score, its label and the second-best score, in registers while groups of scores come in.

    Scores are compared as integers, which more of a processor's units can do, with their place in the group in the
    three lowest bits. That rounds them down, by less than ROUND_UP makes good. Negative scores order the wrong way
    round, but a row with two of those is in doubt anyway.
    """

    def __init__(self, scratch: Any) -> None:
        self.scratch = scratch
        self.best, self.second = (
            {part: Variable(scratch.lanes.load(at + part, LANES).view(I32)) for part in PARTS} for at in (BEST, SECOND)
        )

    def offer(self, scores: Scores, labels: Memory) -> None:
        before = {part: best.value for part, best in self.best.items()}
        for place, part, score in scores:
            key, best, second = score.view(I32) & -8 | place, self.best[part], self.second[part]
            second.value = least(most(key, best.value), second.value)
            best.value = least(best.value, key)
        for part, best in self.best.items():
            winners = self.scratch.winners.load(part, LANES)
            self.scratch.winners[part] = where(best.value < before[part], pick(labels, best.value & 7), winners)

    def save(self) -> None:
        for at, keys in ((BEST, self.best), (SECOND, self.second)):
            for part, key in keys.items():
                self.scratch.lanes[at + part] = (key.value & -8).view(F32)


def _stored(scores: Scores, first: Value, scratch: Any) -> Scores:
    for place, part, score in scores:
        scratch.scores[(first + place) * TILE + part] = score
        yield place, part, score


def _groups(scorer: TileScorer, form: Value, listed: Memory, count: Value) -> Iterator[tuple[Scores, Memory]]:
    """Loop over groups of listed centres. Their scores go into `scratch.scores` as they are read."""
    for method, size in scorer.in_form(form):
        # A list of all centres may end with half a group. Among lists of many lengths, that branch is mispredicted.
        short = where(count.equals(scorer.packed.scaled.shape[0] - 1), constant(_HALF if size == GROUP else 0), 0)
        loops = [(size, steps(0, count - short, size))]
        if size == GROUP:
            loops.append((_HALF, steps((count - short + (GROUP - 1)) / GROUP * GROUP, count, _HALF)))
        for length, firsts in loops:
            for first in firsts:
                labels = [listed[first + place] for place in range(length)]
                yield _stored(method(labels), first, scorer.scratch), listed + first


@emitted()
def score_tile(metric: Metric, form: Value, packed: Any, d: Value, k: Value, scratch: Any) -> None:
    """Score the tile against all centres, into `scratch.scores`."""
    for scores, _ in _groups(TileScorer(metric, packed, d, scratch), form, packed.everyone, k):
        list(scores)


def _clear(scratch: Any) -> None:
    scratch.lanes[BEST] = scratch.lanes[SECOND] = scratch.lanes[FENCE] = constant(math.inf, F32, TILE)
    scratch.winners[0] = constant(0, I32, TILE)


@emitted()
def clear_ranking(scratch: Any) -> None:
    _clear(scratch)


@emitted()
def rank_tile(
    metric: Metric, form: Value, packed: Any, d: Value, listed: Memory, count: Value, lines: Value, scratch: Any
) -> None:
    """Score the tile against the first `count` `listed` centres, add them to the ranking, and prefetch `lines`."""
    ahead, ranking = _Ahead(scratch, lines), _Ranking(scratch)
    for group in _groups(TileScorer(metric, packed, d, scratch, ahead), form, listed, count):
        ranking.offer(*group)
    ranking.save()
    ahead.fetch_rest()


@emitted()
def rank_with_discounts(packed: Any, labels: Memory, rows: Memory, scratch: Any) -> None:
    """Rank all centres afresh, but for each row's own. A discount scales a score, and so shrinks its error too."""
    _clear(scratch)
    for lane in steps(0, TILE):
        scratch.scores[labels[rows[lane]].to(I64) * TILE + lane] = constant(math.inf, F32)
    ranking, last = _Ranking(scratch), packed.discounts.size - 1
    for first in steps(0, last + 1, _HALF):
        scores = [
            (place, part, scratch.scores.load((first + place) * TILE + part, LANES) * discount)
            for place in range(_HALF)
            for discount in [packed.discounts[least(first + place, last)].to(F32)]
            for part in PARTS
        ]
        ranking.offer(_stored(scores, first, scratch), packed.everyone + first)
    ranking.save()
