"""The screen for one tile of rows, one row in each SIMD lane. `xkmeans._kernels.screen` derives its bounds."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.cpu.records import (
    CEILING,
    DIRECT,
    EXPANDED,
    FENCE,
    INT16,
    INT16_NORM,
    LEAD,
    MARGIN,
    NORM,
    UNIT_STEP,
    UPPER,
)
from xkmeans._kernels.cpu.rows import for_columns, row_factors
from xkmeans._kernels.cpu.simd import (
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
    vector,
    when,
    where,
)
from xkmeans._kernels.cpu.target import GROUP, HAS_PAIR_DOT, LANES, TILE, look_up, pair_dot
from xkmeans._kernels.screen import TINY, Slack, cost_to_beat, dot_error, lower_distance, upper_distance

_PARTS = range(0, TILE, LANES)
_DIRECT_GROUP = GROUP // 2  # Direct differences take two operations a column, and their lists are often short.


def _slack(panel: Any) -> Slack:
    terms: list[Any] = [panel.slack[place] for place in range(3)]
    return Slack(*terms)


def _kappa(metric: Metric, form: Value, d: Value) -> Value:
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
    return 1.0 - _kappa(metric, form, d)


def _note_norms(metric: Metric, panel: Any, desk: Any, part: Value, norms: Value) -> None:
    slack = _slack(panel)
    desk.lanes[NORM + part] = norms
    desk.lanes[MARGIN + part] = fma(metric.root(norms), slack.per_norm, slack.absolute)


@emitted()
def load_tile(metric: Metric, table: Any, rows: Memory, panel: Any, desk: Any) -> None:
    """Put the images of TILE rows into `desk.tile`, a column after another."""
    for part in steps(0, TILE, LANES):
        indices = [rows[part + lane] for lane in range(LANES)]
        scale = row_factors(table.factors, indices, panel.scale.to(table.factors.kind)).to(panel.scale.kind)
        norms = Variable((table.X.shape[1].to(F32) * TINY).splat(LANES))
        for first, [columns] in for_columns((table.X, indices)):
            terms: list[Value] = []
            for offset, column in enumerate(columns):
                image = fma(column.to(scale.kind), scale, 0.0 - panel.origin[first + offset]).to(F32)
                desk.tile[(first + offset) * TILE + part] = image
                terms.append(fusing(terms[-1], metric.term(image)) if terms else metric.term(image))
            norms.value += terms[-1]
        _note_norms(metric, panel, desk, part, norms.value)


@emitted()
def load_centers(metric: Metric, first: Value, panel: Any, d: Value, desk: Any) -> None:
    """Like `load_tile`, for the centres from `first` on."""
    last = panel.images.shape[0] - 1
    for lane in steps(0, TILE):
        image = panel.images + least(first + lane, last) * panel.images.shape[1]
        for column in steps(0, d):
            desk.tile[column * TILE + lane] = image[column]
        desk.lanes[NORM + lane] = panel.norms[least(first + lane, last)]
    for part in steps(0, TILE, LANES):
        _note_norms(metric, panel, desk, part, desk.lanes.load(NORM + part, LANES))


def _pack_tile(panel: Any, desk: Any) -> None:
    """Round the tile to int16. Adding 1.5 * 2^23 leaves a rounded number in a float's low bits."""
    for part in steps(0, TILE, LANES):
        step = desk.lanes.load(NORM + part, LANES) ** 0.5 * (1 / INT16_NORM)
        desk.lanes[UNIT_STEP + part] = step
        inverse = 1.0 / step
        for pair in steps(0, panel.packed.shape[1]):
            images = (desk.tile.load((2 * pair + half) * TILE + part, LANES) for half in (0, 1))
            low, high = (fma(image, inverse, 1.5 * 2**23).view(I32) for image in images)
            desk.packed[pair * TILE + part] = (low & 0xFFFF) | (high << 16)


class _Ahead:
    """Prefetches the desk's first `count` lines, one for each turn of the inner loop, so that they arrive meanwhile."""

    def __init__(self, desk: Any, count: Value) -> None:
        self.lines, self.count, self.done = desk.lines, count, Variable(constant(0))

    def fetch_one(self) -> None:
        with when(self.done.value < self.count):
            prefetch(self.lines[self.done.value])
            self.done.value += 1

    def fetch_rest(self) -> None:
        for place in steps(self.done.value, self.count):
            prefetch(self.lines[place])


def _accumulate(
    tile: Memory,
    centers: Memory,
    words: Value,
    labels: list[Value],
    add: Callable[[Value, Value, Value], Value],
    ahead: _Ahead | None,
) -> Iterator[tuple[int, int, Value]]:
    """The one inner loop: fold `add` over the columns, for the whole tile and a few centres, in registers."""
    starts = [centers + label.to(I64) * centers.shape[1] for label in labels]
    totals = [[Variable(constant(0, tile.kind, LANES)) for _ in _PARTS] for _ in labels]
    for word in steps(0, words):
        if ahead:
            ahead.fetch_one()
        rows = [tile.load(word * TILE + part, LANES) for part in _PARTS]
        for start, center_totals in zip(starts, totals, strict=True):
            center = start[word]
            for total, row in zip(center_totals, rows, strict=True):
                total.value = add(total.value, row, center)
    for place in range(len(labels)):
        for part, total in zip(_PARTS, totals[place], strict=True):
            yield place, part, total.value


def _direct(
    metric: Metric, panel: Any, d: Value, desk: Any, labels: list[Value], ahead: _Ahead | None = None
) -> Iterator[tuple[int, int, Value]]:
    return _accumulate(desk.tile, panel.images, d, labels, lambda total, y, c: fusing(total, metric.term(y - c)), ahead)


@emitted()
def score_tile(
    metric: Metric, form: Value, panel: Any, d: Value, listed: Memory, count: Value, lines: Value, desk: Any
) -> None:
    """Score the tile against the first `count` of the `listed` centres, into `desk.scores`, and prefetch `lines`.

    A score plus the row's `_offset` is a lower bound on the cost between the images.
    """
    ahead = _Ahead(desk, lines)
    _score(metric, form, panel, d, listed, count, desk, ahead)
    ahead.fetch_rest()


def _score(
    metric: Metric, form: Value, panel: Any, d: Value, listed: Memory, count: Value, desk: Any, ahead: _Ahead
) -> None:
    with when(form.equals(DIRECT)):
        for first in steps(0, count, _DIRECT_GROUP):
            labels = [listed[first + place] for place in range(_DIRECT_GROUP)]
            for place, part, cost in _direct(metric, panel, d, desk, labels, ahead):
                desk.scores[(first + place) * TILE + part] = cost
    if metric.p != 2:
        return
    with when(form.equals(EXPANDED)):
        for first in steps(0, count, GROUP):
            labels = [listed[first + place] for place in range(GROUP)]
            dots = list(_accumulate(desk.tile, panel.images, d, labels, lambda t, y, c: fma(y, c, t), ahead))
            floors = [panel.floors[label] for label in labels]  # Loaded once, before stores that might alias them.
            for place, part, dot in dots:
                desk.scores[(first + place) * TILE + part] = fma(dot, -2.0, floors[place])
    if not HAS_PAIR_DOT:
        return
    with when(form.equals(INT16)):
        _pack_tile(panel, desk)
        for first in steps(0, count, GROUP):
            labels = [listed[first + place] for place in range(GROUP)]
            dots = list(_accumulate(desk.packed, panel.packed, panel.packed.shape[1], labels, pair_dot, ahead))
            floors, units = ([each[label] for label in labels] for each in (panel.floors, panel.units))
            row_units = {part: desk.lanes.load(UNIT_STEP + part, LANES) for part in _PARTS}
            for place, part, dot in dots:
                score = fma(dot.to(F32) * row_units[part], units[place], floors[place])
                desk.scores[(first + place) * TILE + part] = score


def _offset(form: Value, kappa: Value, norms: Value) -> Value:
    return norms * where(form.equals(DIRECT), 0.0, 1.0 - kappa)


@emitted()
def discount_scores(metric: Metric, form: Value, panel: Any, d: Value, desk: Any) -> None:
    """Scale the costs behind all scores by their centres' discounts, which shrinks their errors too."""
    offset = _offset(form, _kappa(metric, form, d), desk.lanes.load(NORM, TILE))
    for label in steps(0, panel.discounts.size):
        costs = desk.scores.load(label * TILE, TILE) + offset
        desk.scores[label * TILE] = costs * panel.discounts[label].to(F32) - offset


def _largest(desk: Any, offset: int) -> Value:
    return desk.lanes.load(offset, TILE).fold(most)


@emitted(types.float32)
def measure_own(metric: Metric, panel: Any, d: Value, label: Value, desk: Any) -> Value:
    """Bound each row's distance to the centre `label` from above, in FENCE. Returns the largest."""
    for _, part, cost in _direct(metric, panel, d, desk, [label]):
        desk.lanes[FENCE + part] = upper_distance(cost, desk.lanes.load(MARGIN + part, LANES), _slack(panel), metric)
    return _largest(desk, FENCE)


@emitted()
def fence_beyond(panel: Any, apart: Value, desk: Any) -> None:
    """Fence off the centres that are at least `apart` from the one that `measure_own` measured."""
    desk.lanes[FENCE] = apart * (1 - _slack(panel).relative) - desk.lanes.load(FENCE, TILE)


@emitted()
def no_fence(desk: Any) -> None:
    desk.lanes[FENCE] = constant(math.inf, F32, TILE)


@emitted()
def fence_resting(metric: Metric, form: Value, panel: Any, d: Value, rest: Any, desk: Any) -> None:
    """After a scan of all centres, bound each row's distance to the resting ones but its winner, in FENCE."""
    lowest, winners = Variable(constant(math.inf, F32, TILE)), desk.winners.load(0, TILE)
    for place in steps(rest.active, rest.sorted.size):
        label = rest.sorted[place]
        scores = where(winners.equals(label), math.inf, desk.scores.load(label.to(I64) * TILE, TILE))
        lowest.value = least(scores, lowest.value)
    cost = most(lowest.value + _offset(form, _kappa(metric, form, d), desk.lanes.load(NORM, TILE)), 0.0)
    desk.lanes[FENCE] = lower_distance(cost, desk.lanes.load(MARGIN, TILE), _slack(panel), metric)


@emitted(types.int64)
def changed_flags(labels: Memory, rows: Memory, desk: Any) -> Value:
    """A bit for each row of the tile whose winner is not its label."""
    return (~vector([labels[rows[lane]] for lane in range(TILE)]).equals(desk.winners.load(0, TILE))).flags()


@emitted()
def store_leads(bounds: Any, rows: Memory, desk: Any) -> None:
    for part in steps(0, TILE, LANES):
        leads = desk.lanes.load(LEAD + part, LANES) + look_up(bounds.bases, desk.winners.load(part, LANES))
        for lane in range(LANES):
            bounds.leads[rows[part + lane]] = leads.lane(lane)


@emitted(types.float32)
def largest_lead(desk: Any) -> Value:
    return _largest(desk, LEAD)


@emitted(types.int64)
def pick_winners(metric: Metric, form: Value, panel: Any, d: Value, listed: Memory, count: Value, desk: Any) -> Value:
    """Find each row's best score and its lead. Returns a bit for each row whose winner is in doubt.

    Centres that are not listed are at least the row's FENCE away.
    """
    infinity = constant(math.inf, F32, LANES)
    states = [(Variable(infinity), Variable(infinity), Variable(constant(0, I32, LANES))) for _ in _PARTS]
    for place in steps(0, count):
        label = listed[place]
        for at, (best, second, winner) in zip(_PARTS, states, strict=True):
            score = desk.scores.load(place * TILE + at, LANES)
            winner.value = where(score < best.value, label, winner.value)
            second.value = least(most(score, best.value), second.value)
            best.value = least(best.value, score)
    for at, (best, second, winner) in zip(_PARTS, states, strict=True):
        desk.winners[at], desk.lanes[UPPER + at], desk.lanes[LEAD + at] = winner.value, best.value, second.value

    slack, kappa, doubts = _slack(panel), _kappa(metric, form, d), Variable(constant(0))
    for part in steps(0, TILE, LANES):
        norms, margin, fence, low, next_low = (
            desk.lanes.load(at + part, LANES) for at in (NORM, MARGIN, FENCE, UPPER, LEAD)
        )
        offset = _offset(form, kappa, norms)
        cost = Variable(low + offset)
        with when(kappa > 0.0):
            winner_norms = vector([panel.norms[desk.winners[part + lane]] for lane in range(LANES)])
            cost.value = most(fma(norms + winner_norms, kappa * 2.0, cost.value), 0.0)
        upper = upper_distance(cost.value, margin, slack, metric)
        lower = lower_distance(most(next_low + offset, 0.0), margin, slack, metric)
        desk.lanes[UPPER + part] = upper
        desk.lanes[LEAD + part] = least(lower, fence) - upper
        desk.lanes[CEILING + part] = cost_to_beat(upper, margin, slack, metric) - offset
        doubts.value |= (~(lower > upper)).flags() << part
    return doubts.value


@emitted()
def aim_below(metric: Metric, form: Value, panel: Any, d: Value, desk: Any) -> None:
    """Set each row's ceiling to the score above which a centre is surely further than its UPPER."""
    for part in steps(0, TILE, LANES):
        norms, margin, reach = (desk.lanes.load(at + part, LANES) for at in (NORM, MARGIN, UPPER))
        offset = _offset(form, _kappa(metric, form, d), norms)
        desk.lanes[CEILING + part] = cost_to_beat(reach, margin, _slack(panel), metric) - offset


@emitted(types.int64)
def under_ceiling(place: Value, desk: Any) -> Value:
    """A bit for each row whose score at `place` does not exceed its ceiling."""
    return (~(desk.scores.load(place * TILE, TILE) > desk.lanes.load(CEILING, TILE))).flags()


@emitted()
def store_apart(metric: Metric, form: Value, panel: Any, d: Value, first: Value, desk: Any, apart: Memory) -> None:
    """Turn the scores of a tile of centres into lower bounds on their distances, in columns of `apart`."""
    for part in steps(0, TILE, LANES):
        margin = desk.lanes.load(MARGIN + part, LANES)
        offset = _offset(form, _kappa(metric, form, d), desk.lanes.load(NORM + part, LANES))
        for label in steps(0, apart.shape[0]):
            cost = most(desk.scores.load(label * TILE + part, LANES) + offset, 0.0)
            apart[label * apart.shape[1] + first + part] = lower_distance(cost, margin, _slack(panel), metric)


@emitted(types.int64)
def near_flags(apart: Memory, label: Value, first: Value, reach: Value) -> Value:
    """A bit for each of TILE centres from `first` on that may lie within `reach` of the centre `label`."""
    return (~(apart.load(label * apart.shape[1] + first, TILE) > reach)).flags()


@emitted(types.float32)
def nearest_beyond(apart: Memory, label: Value, reach: Value) -> Value:
    """A lower bound on the distance from the centre `label` to those that `near_flags` leaves out."""
    fence = Variable(constant(math.inf, F32, TILE))
    for first in steps(0, apart.shape[1], TILE):
        distances = apart.load(label * apart.shape[1] + first, TILE)
        fence.value = least(where(distances > reach, distances, math.inf), fence.value)
    return fence.value.fold(least)


@emitted(types.float32)
def local_wear(apart: Memory, label: Value, drift: Memory, span: Value) -> Value:
    """The most that any other centre can take off a lead in this cluster: see `sweep.wear_down`."""
    wear, own = Variable(constant(0.0, F32, TILE)), drift[label]
    for first in steps(0, apart.shape[1], TILE):
        each = least(drift.load(first, TILE) + own, span - apart.load(label * apart.shape[1] + first, TILE))
        is_self = (constant(list(range(TILE)), I32) + first.to(I32)).equals(label.to(I32))
        wear.value = most(where(is_self, 0.0, each), wear.value)
    return wear.value.fold(most)
