"""Scoring a tile against a list of centres.

A score is a lower bound on the cost between a scaled row and a scaled centre. Lists are read in whole groups, so they
are padded with the last of the packed centres, which is infinitely far.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.records import DIRECT, EXPANDED, INT16, INT16_NORM, NORM, UNIT_STEP
from xkmeans._kernels.numba.simd import (
    F32,
    I64,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    fma,
    fusing,
    prefetch,
    steps,
    when,
    where,
)
from xkmeans._kernels.numba.target import AVX2, GROUP, LANES, TILE, pair_dot, pinned
from xkmeans._kernels.screen import Slack, dot_error

PARTS = range(0, TILE, LANES)  # A *part* of a tile fills one register, and is named by its first lane.
HALF_GROUP = GROUP // 2
_SECOND_ORDER = 1.02  # covers the e^2 beside 2 e; see `kappa_of`


class PartScores(NamedTuple):
    """The scores of one part of a tile at one centre."""

    place: int  # of the centre, in its group
    part: int
    value: Value


Scores = Iterable[PartScores]  # Often a generator, so that the code of each is written only as it is used.


def has_int16(metric: Metric) -> bool:
    """Whether the form INT16 exists."""
    return metric.p == 2 and AVX2


def slack_of(packed: Any) -> Slack:
    """The screen's `Slack`, with `Value`s for its numbers."""
    terms: list[Any] = [packed.slack[place] for place in range(len(Slack._fields))]
    return Slack(*terms)


def kappa_of(metric: Metric, form: Value, d: Value) -> Value:
    """The share of |y|^2 + |c|^2 by which a form lowers its scores.

    Rounding a vector of length INT16_NORM to whole numbers changes it by a share e <= sqrt(d) / (2 INT16_NORM).
    Twice the dot product is then off by at most (2 e + e^2) (|y|^2 + |c|^2), and e is below 0.02.
    """
    if metric.p != 2:
        return constant(0.0, F32)
    columns: Any = d.to(F32)
    rounding = where(form.equals(INT16), columns**0.5 * (_SECOND_ORDER / INT16_NORM), 0.0)
    return where(form.equals(DIRECT), 0.0, rounding + dot_error(columns))


@emitted(types.float32)
def kept_share(metric: Metric, form: Value, d: Value) -> Value:
    """The share of a norm that is left in a score."""
    return 1.0 - kappa_of(metric, form, d)


class Prefetcher:
    """Prefetches the first `count` of `lines`, one for each turn of the inner loop, so that they arrive meanwhile."""

    def __init__(self, lines: Memory, count: Value) -> None:
        self.lines = lines
        self.count = count
        self.done = Variable(constant(0))

    def fetch_one(self) -> None:
        with when(self.done.value < self.count):
            prefetch(self.lines[self.done.value])
            self.done.value += 1

    def fetch_rest(self) -> None:
        for place in steps(self.done.value, self.count):
            prefetch(self.lines[place])


def accumulate(
    tile: Memory,
    centers: Memory,
    columns: Iterator[Value],
    labels: list[Value],
    add: Callable[..., Value],
    prefetcher: Prefetcher | None,
) -> Scores:
    """The one inner loop: fold `add(total, rows, center)` over the columns, in registers."""
    starts = [centers + label.to(I64) * centers.shape[1] for label in labels]
    zeros = constant(0, tile.dtype, LANES)
    totals = {(place, part): Variable(zeros) for place in range(len(labels)) for part in PARTS}
    for column in columns:
        if prefetcher:
            prefetcher.fetch_one()
        rows = {part: tile.load(column * TILE + part, LANES) for part in PARTS}
        for place, start in enumerate(starts):
            center = start[column]
            added = {part: add(totals[place, part].value, rows[part], center) for part in PARTS}
            for part, total in added.items():
                totals[place, part].value = pinned(total)
    return [PartScores(place, part, total.value) for (place, part), total in totals.items()]


class TileScorer:
    """Each form of the score, for the tile in `scratch` and a group of centres."""

    def __init__(
        self, metric: Metric, packed: Any, d: Value, scratch: Any, prefetcher: Prefetcher | None = None
    ) -> None:
        self.metric = metric
        self.packed = packed
        self.d = d
        self.scratch = scratch
        self.prefetcher = prefetcher

    def in_form(self, form: Value) -> Iterator[tuple[Callable[[list[Value]], Scores], int]]:
        """A branch for each form, with its method and the size of its groups."""
        with when(form.equals(DIRECT)):
            yield self._direct, HALF_GROUP  # It takes two operations a column, and its lists are often short.
        if self.metric.p == 2:
            with when(form.equals(EXPANDED)):
                yield self._expanded, GROUP
        if has_int16(self.metric):
            with when(form.equals(INT16)):
                yield self._int16, GROUP

    def groups(self, form: Value, listed: Memory, count: Value) -> Iterator[tuple[Scores, Memory]]:
        """Loop over the first `count` `listed` centres, and yield each group's scores and labels.

        The scores go into `scratch.scores` as they are read.
        """
        for method, full_size in self.in_form(form):
            for first, size in self._group_starts(count, full_size):
                labels = [listed[first + place] for place in range(size)]
                yield stored(method(labels), first, self.scratch), listed + first

    def _group_starts(self, count: Value, full_size: int) -> Iterator[tuple[Value, int]]:
        """Loop over the groups of a list, and yield each one's start and size.

        A list of all centres may end with half a group. Among lists of many lengths, that branch is mispredicted.
        """
        if full_size == HALF_GROUP:
            for first in steps(0, count, HALF_GROUP):
                yield first, HALF_GROUP
            return
        k = self.packed.scaled.shape[0] - 1
        end = count - where(count.equals(k), constant(HALF_GROUP), 0)
        after_groups = (end + (GROUP - 1)) / GROUP * GROUP
        for first in steps(0, end, GROUP):
            yield first, GROUP
        for first in steps(after_groups, count, HALF_GROUP):
            yield first, HALF_GROUP

    def _accumulate(
        self, tile: Memory, centers: Memory, columns: Iterator[Value], labels: list[Value], add: Callable[..., Value]
    ) -> Scores:
        return accumulate(tile, centers, columns, labels, add, self.prefetcher)

    def _direct(self, labels: list[Value]) -> Scores:
        def add(total: Value, rows: Value, center: Value) -> Value:
            return fusing(total, self.metric.term(rows - center))

        return self._accumulate(self.scratch.tile, self.packed.scaled, steps(0, self.d), labels, add)

    def _expanded(self, labels: list[Value]) -> Scores:
        def add(total: Value, rows: Value, center: Value) -> Value:
            return fma(rows, center, total)

        dots = self._accumulate(self.scratch.tile, self.packed.scaled, steps(0, self.d), labels, add)
        return self._from_dots(EXPANDED, labels, dots, [-2.0] * len(labels))

    def _int16(self, labels: list[Value]) -> Scores:
        dots = self._accumulate(self.scratch.words, self.packed.words, self._words_in_use(), labels, pair_dot)
        row_units = {part: self.scratch.lanes.load(UNIT_STEP + part, LANES) for part in PARTS}
        scaled = (PartScores(place, part, dot.to(F32) * row_units[part]) for place, part, dot in dots)
        return self._from_dots(INT16, labels, scaled, [self.packed.units[label] for label in labels])

    def _words_in_use(self) -> Iterator[Value]:
        """Loop over all words, or over those on the list if some are not in use. One of the two loops is empty."""
        word_list = self.scratch.word_list
        in_use = word_list[0].to(I64)
        words = self.packed.words.shape[1]
        yield from steps(0, where(in_use < words, 0, words))
        for place in steps(0, where(in_use < words, in_use, 0)):
            yield word_list[place + 1].to(I64)

    def _from_dots(self, form: int, labels: list[Value], dots: Scores, factors: list[Any]) -> Scores:
        """Add the lowered norms to dot products, each times its centre's factor."""
        share = 1.0 - kappa_of(self.metric, constant(form), self.d)
        rows = {part: self.scratch.lanes.load(NORM + part, LANES) * share for part in PARTS}
        centers = [self.packed.floors[label] for label in labels]  # Loaded once, before stores that might alias them.
        return (
            PartScores(place, part, fma(dot, factors[place], rows[part] + centers[place])) for place, part, dot in dots
        )


def stored(scores: Scores, first: Value, scratch: Any) -> Scores:
    """Pass on the scores of the group at `first` in its list, and store each in `scratch.scores` on the way."""
    for score in scores:
        scratch.scores[(first + score.place) * TILE + score.part] = score.value
        yield score


@emitted()
def score_tile(metric: Metric, form: Value, packed: Any, d: Value, k: Value, scratch: Any) -> None:
    """Score the tile against all centres, into `scratch.scores`."""
    for scores, _ in TileScorer(metric, packed, d, scratch).groups(form, packed.everyone, k):
        list(scores)  # Reading them stores them.
