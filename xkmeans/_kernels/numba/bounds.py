"""From a tile's scores to bounds on its distances. `xkmeans._kernels.screen` derives them."""

import math
from typing import Any

from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.hamerly import ROUND_DOWN, ROUND_UP
from xkmeans._kernels.numba.records import BEST, CEILING, FENCE, GAP, MARGIN, NORM, SECOND, UPPER
from xkmeans._kernels.numba.scores import TileScorer, kappa_of, slack_of
from xkmeans._kernels.numba.simd import (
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
from xkmeans._kernels.numba.target import LANES, TILE, append_flagged, look_up
from xkmeans._kernels.screen import cost_to_beat, lower_distance, upper_distance


class _Part:
    """Conversions between the scores and the distances of LANES rows."""

    def __init__(self, metric: Metric, form: Value, packed: Any, d: Value, scratch: Any, part: Any) -> None:
        self.norms, self.kappa = scratch.lanes.load(NORM + part, LANES), kappa_of(metric, form, d)
        self.terms = scratch.lanes.load(MARGIN + part, LANES), slack_of(packed), metric

    def lower(self, score: Value) -> Value:
        return lower_distance(most(score, 0.0), *self.terms)

    def upper(self, score: Value, center_norms: Value) -> Value:
        cost = fma(self.norms + center_norms, self.kappa * 2.0, score)
        return upper_distance(most(cost, 0.0) * ROUND_UP, *self.terms)

    def ceiling(self, distance: Value) -> Value:
        """The score above which a centre is surely further than `distance`."""
        return cost_to_beat(distance, *self.terms)


def _largest(scratch: Any, offset: int) -> Value:
    return scratch.lanes.load(offset, TILE).fold(most)


@emitted(types.float32)
def measure_own(metric: Metric, form: Value, packed: Any, d: Value, label: Value, scratch: Any) -> Value:
    """Bound each row's distance to the centre `label` from above, in UPPER. Returns the largest."""
    for method, _ in TileScorer(metric, packed, d, scratch).in_form(form):
        for _, part, score in method([label]):
            scratch.lanes[UPPER + part] = score
    for at in steps(0, TILE, LANES):
        rows = _Part(metric, form, packed, d, scratch, at)
        scratch.lanes[UPPER + at] = rows.upper(scratch.lanes.load(UPPER + at, LANES), packed.norms[label])
    return _largest(scratch, UPPER)


def _center_distances_now(center_distances: Memory, bounds: Any, label: Value, first: Value, lanes: int) -> Value:
    """Lower bounds on the distances from one centre to a few, which allow for their moves since they were measured."""
    unmeasured_shifts = bounds.unmeasured_shifts.load(first, lanes) + bounds.unmeasured_shifts[label]
    return center_distances.load(label * center_distances.shape[1] + first, lanes) * ROUND_DOWN - unmeasured_shifts


@emitted(types.int64)
def list_near(packed: Any, center_distances: Memory, bounds: Any, label: Value, radius: Value, scratch: Any) -> Value:
    """List the centres that could win a row within `radius` of the centre `label`, and fence off the others."""
    reach, count, beyond = radius * 2.05, Variable(constant(0)), Variable(constant(math.inf, F32, LANES))
    for first in steps(0, center_distances.shape[0], LANES):
        distances = _center_distances_now(center_distances, bounds, label, first, LANES)
        is_far = ~(distances < least(reach, 1e38))  # The padding always is.
        beyond.value = least(where(is_far, distances, math.inf), beyond.value)
        count.value = append_flagged((~is_far).flags(), first, scratch.shortlist, count.value)
    scratch.shortlist[count.value] = center_distances.shape[0].to(I32).splat(TILE)
    scratch.lanes[FENCE] = beyond.value.fold(least) * (1 - slack_of(packed).relative) - scratch.lanes.load(UPPER, TILE)
    return count.value


@emitted(types.int64)
def find_doubts(metric: Metric, form: Value, packed: Any, d: Value, scratch: Any) -> Value:
    """Turn the ranking into each row's lead. Returns a bit for each row whose winner is in doubt.

    Centres that were not ranked are at least the row's FENCE away.
    """
    doubts = Variable(constant(0))
    for part in steps(0, TILE, LANES):
        rows, center_norms = _Part(metric, form, packed, d, scratch, part), Variable(constant(0.0, F32, LANES))
        best, second, fence = (scratch.lanes.load(at + part, LANES) for at in (BEST, SECOND, FENCE))
        with when(rows.kappa > 0.0):
            center_norms.value = look_up(packed.norms, scratch.winners.load(part, LANES))
        upper, lower = rows.upper(best, center_norms.value), rows.lower(second)
        scratch.lanes[UPPER + part], scratch.lanes[GAP + part] = upper, least(lower, fence) - upper
        scratch.lanes[CEILING + part] = rows.ceiling(upper)
        doubts.value |= (~(lower > upper)).flags() << part
    return doubts.value


@emitted(types.int64)
def changed_flags(labels: Memory, rows: Memory, shared: Value, scratch: Any) -> Value:
    """A bit for each row of the tile whose winner is not its label. `shared` is the label of all, or -1."""
    old = Variable(shared.to(I32).splat(TILE))
    with when(shared < 0):
        old.value = vector([labels[rows[lane]] for lane in range(TILE)])
    return (~old.value.equals(scratch.winners.load(0, TILE))).flags()


@emitted()
def store_gaps(bounds: Any, rows: Memory, scratch: Any) -> None:
    for part in steps(0, TILE, LANES):
        gaps = scratch.lanes.load(GAP + part, LANES) + look_up(bounds.bases, scratch.winners.load(part, LANES))
        for lane in range(LANES):
            bounds.gaps[rows[part + lane]] = gaps.lane(lane)


@emitted(types.float32)
def largest_gap(scratch: Any) -> Value:
    return _largest(scratch, GAP)


@emitted()
def aim_below(metric: Metric, form: Value, packed: Any, d: Value, scratch: Any) -> None:
    """Set each row's ceiling for the distance in its UPPER."""
    for part in steps(0, TILE, LANES):
        rows = _Part(metric, form, packed, d, scratch, part)
        scratch.lanes[CEILING + part] = rows.ceiling(scratch.lanes.load(UPPER + part, LANES))


@emitted(types.int64)
def under_ceiling(place: Value, scratch: Any) -> Value:
    """A bit for each row whose score at `place` does not exceed its ceiling."""
    return (~(scratch.scores.load(place * TILE, TILE) > scratch.lanes.load(CEILING, TILE))).flags()


@emitted()
def store_center_distances(
    metric: Metric, form: Value, packed: Any, d: Value, first: Value, scratch: Any, center_distances: Memory
) -> None:
    """Turn the scores of a tile of centres into lower bounds on their distances, in columns of `center_distances`."""
    for part in steps(0, TILE, LANES):
        centers = _Part(metric, form, packed, d, scratch, part)
        exists = constant(list(range(LANES)), I32) < (center_distances.shape[0] - first - part).to(I32)
        for other in steps(0, center_distances.shape[0]):
            distances = centers.lower(scratch.scores.load(other * TILE + part, LANES))
            center_distances[other * center_distances.shape[1] + first + part] = where(exists, distances, math.inf)


@emitted()
def local_drift(center_distances: Memory, bounds: Any, first: Value, scratch: Any) -> None:
    """For a tile of clusters, the most that another centre can take off a lead: see `prepare.wear_down_locally`.

    It goes into GAP. UPPER must hold each cluster's largest lead plus its diameter.
    """
    labels, drift = constant(list(range(TILE)), I32) + first.to(I32), Variable(constant(0.0, F32, TILE))
    spans, own_shifts = scratch.lanes.load(UPPER, TILE), bounds.shifts.load(first, TILE)
    for other in steps(0, center_distances.shape[0]):
        taken = least(
            own_shifts + bounds.shifts[other],
            spans - _center_distances_now(center_distances, bounds, other, first, TILE),
        )
        drift.value = most(where(labels.equals(other.to(I32)), 0.0, taken), drift.value)
    scratch.lanes[GAP] = drift.value
