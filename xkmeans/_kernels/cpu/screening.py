"""From a tile's scores to bounds on its distances. `xkmeans._kernels.screen` derives them."""

import math
from typing import Any

from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.cpu.records import BEST, CEILING, FENCE, LEAD, MARGIN, NORM, SECOND, UPPER
from xkmeans._kernels.cpu.scoring import Scorer, kappa_of, slack_of
from xkmeans._kernels.cpu.simd import (
    F32,
    I32,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    fma,
    least,
    most,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.cpu.target import LANES, TILE, append_flagged, look_up
from xkmeans._kernels.screen import cost_to_beat, lower_distance, upper_distance


class _Part:
    """Conversions between the scores and the distances of LANES rows."""

    def __init__(self, metric: Metric, form: Value, panel: Any, d: Value, desk: Any, part: Any) -> None:
        self.norms, self.kappa = desk.lanes.load(NORM + part, LANES), kappa_of(metric, form, d)
        self.terms = desk.lanes.load(MARGIN + part, LANES), slack_of(panel), metric

    def lower(self, score: Value) -> Value:
        return lower_distance(most(score, 0.0), *self.terms)

    def upper(self, score: Value, center_norms: Value) -> Value:
        cost = fma(self.norms + center_norms, self.kappa * 2.0, score)
        return upper_distance(most(cost, 0.0) * ROUND_UP, *self.terms)

    def ceiling(self, distance: Value) -> Value:
        """The score above which a centre is surely further than `distance`."""
        return cost_to_beat(distance, *self.terms)


def _largest(desk: Any, offset: int) -> Value:
    return desk.lanes.load(offset, TILE).fold(most)


@emitted(types.float32)
def measure_own(metric: Metric, form: Value, panel: Any, d: Value, label: Value, desk: Any) -> Value:
    """Bound each row's distance to the centre `label` from above, in UPPER. Returns the largest."""
    for method, _ in Scorer(metric, panel, d, desk).in_form(form):
        for _, part, score in method([label]):
            desk.lanes[UPPER + part] = score
    for at in steps(0, TILE, LANES):
        rows = _Part(metric, form, panel, d, desk, at)
        desk.lanes[UPPER + at] = rows.upper(desk.lanes.load(UPPER + at, LANES), panel.norms[label])
    return _largest(desk, UPPER)


def _apart_now(apart: Memory, bounds: Any, label: Value, first: Value, lanes: int) -> Value:
    """Lower bounds on the distances from one centre to a few, which allow for their moves since they were measured."""
    strayed = bounds.strayed.load(first, lanes) + bounds.strayed[label]
    return apart.load(label * apart.shape[1] + first, lanes) * ROUND_DOWN - strayed


@emitted(types.int64)
def list_near(panel: Any, apart: Memory, bounds: Any, label: Value, radius: Value, desk: Any) -> Value:
    """List the centres that could win a row within `radius` of the centre `label`, and fence off the others."""
    reach, count, beyond = radius * 2.05, Variable(constant(0)), Variable(constant(math.inf, F32, LANES))
    for first in steps(0, apart.shape[0], LANES):
        distances = _apart_now(apart, bounds, label, first, LANES)
        is_far = ~(distances < least(reach, 1e38))  # The padding always is.
        beyond.value = least(where(is_far, distances, math.inf), beyond.value)
        count.value = append_flagged((~is_far).flags(), first, desk.shortlist, count.value)
    desk.shortlist[count.value] = apart.shape[0].to(I32).splat(TILE)
    desk.lanes[FENCE] = beyond.value.fold(least) * (1 - slack_of(panel).relative) - desk.lanes.load(UPPER, TILE)
    return count.value


@emitted(types.int64)
def find_doubts(metric: Metric, form: Value, panel: Any, d: Value, desk: Any) -> Value:
    """Turn the ranking into each row's lead. Returns a bit for each row whose winner is in doubt.

    Centres that were not ranked are at least the row's FENCE away.
    """
    doubts = Variable(constant(0))
    for part in steps(0, TILE, LANES):
        rows, center_norms = _Part(metric, form, panel, d, desk, part), Variable(constant(0.0, F32, LANES))
        best, second, fence = (desk.lanes.load(at + part, LANES) for at in (BEST, SECOND, FENCE))
        with when(rows.kappa > 0.0):
            center_norms.value = look_up(panel.norms, desk.winners.load(part, LANES))
        upper, lower = rows.upper(best, center_norms.value), rows.lower(second)
        desk.lanes[UPPER + part], desk.lanes[LEAD + part] = upper, least(lower, fence) - upper
        desk.lanes[CEILING + part] = rows.ceiling(upper)
        doubts.value |= (~(lower > upper)).flags() << part
    return doubts.value


@emitted(types.int64)
def changed_flags(labels: Memory, rows: Memory, shared: Value, desk: Any) -> Value:
    """A bit for each row of the tile whose winner is not its label. `shared` is the label of all, or -1."""
    old = Variable(shared.to(I32).splat(TILE))
    with when(shared < 0):
        old.value = vector([labels[rows[lane]] for lane in range(TILE)])
    return (~old.value.equals(desk.winners.load(0, TILE))).flags()


@emitted()
def store_leads(bounds: Any, rows: Memory, desk: Any) -> None:
    for part in steps(0, TILE, LANES):
        leads = desk.lanes.load(LEAD + part, LANES) + look_up(bounds.bases, desk.winners.load(part, LANES))
        for lane in range(LANES):
            bounds.leads[rows[part + lane]] = leads.lane(lane)


@emitted(types.float32)
def largest_lead(desk: Any) -> Value:
    return _largest(desk, LEAD)


@emitted()
def aim_below(metric: Metric, form: Value, panel: Any, d: Value, desk: Any) -> None:
    """Set each row's ceiling for the distance in its UPPER."""
    for part in steps(0, TILE, LANES):
        rows = _Part(metric, form, panel, d, desk, part)
        desk.lanes[CEILING + part] = rows.ceiling(desk.lanes.load(UPPER + part, LANES))


@emitted(types.int64)
def under_ceiling(place: Value, desk: Any) -> Value:
    """A bit for each row whose score at `place` does not exceed its ceiling."""
    return (~(desk.scores.load(place * TILE, TILE) > desk.lanes.load(CEILING, TILE))).flags()


@emitted()
def store_apart(metric: Metric, form: Value, panel: Any, d: Value, first: Value, desk: Any, apart: Memory) -> None:
    """Turn the scores of a tile of centres into lower bounds on their distances, in columns of `apart`."""
    for part in steps(0, TILE, LANES):
        centers = _Part(metric, form, panel, d, desk, part)
        exists = constant(list(range(LANES)), I32) < (apart.shape[0] - first - part).to(I32)
        for other in steps(0, apart.shape[0]):
            distances = centers.lower(desk.scores.load(other * TILE + part, LANES))
            apart[other * apart.shape[1] + first + part] = where(exists, distances, math.inf)


@emitted()
def local_wear(apart: Memory, bounds: Any, first: Value, desk: Any) -> None:
    """For a tile of clusters, the most that another centre can take off a lead: see `prepare.wear_down_locally`.

    It goes into LEAD. UPPER must hold each cluster's largest lead plus its diameter.
    """
    labels, wear = constant(list(range(TILE)), I32) + first.to(I32), Variable(constant(0.0, F32, TILE))
    spans, drifts = desk.lanes.load(UPPER, TILE), bounds.drift.load(first, TILE)
    for other in steps(0, apart.shape[0]):
        taken = least(drifts + bounds.drift[other], spans - _apart_now(apart, bounds, other, first, TILE))
        wear.value = most(where(labels.equals(other.to(I32)), 0.0, taken), wear.value)
    desk.lanes[LEAD] = wear.value
