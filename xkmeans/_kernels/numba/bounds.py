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

# A centre more than two radii from a row's own cannot win it. The excess leaves such rows a gap, and room for rounding.
_NEAR_RADII = 2.05
_FURTHEST_NEAR = 1e38  # is still below the infinity that pads the centre distances


class _Distances:
    """Conversions between the scores and the distances of the LANES rows in one part of the tile."""

    def __init__(self, metric: Metric, form: Value, packed: Any, d: Value, scratch: Any, part: Value) -> None:
        self.metric = metric
        self.norms = scratch.lanes.load(NORM + part, LANES)
        self.kappa = kappa_of(metric, form, d)
        self.margins = scratch.lanes.load(MARGIN + part, LANES)
        self.slack = slack_of(packed)

    def lower(self, score: Value) -> Value:
        return lower_distance(most(score, 0.0), self.margins, self.slack, self.metric)

    def upper(self, score: Value, center_norms: Value) -> Value:
        """A score was lowered by its possible error, so the cost can be above it by twice that."""
        cost = fma(self.norms + center_norms, self.kappa * 2.0, score)
        return upper_distance(most(cost, 0.0) * ROUND_UP, self.margins, self.slack, self.metric)

    def ceiling(self, distance: Value) -> Value:
        """The score above which a centre is surely further than `distance`."""
        return cost_to_beat(distance, self.margins, self.slack, self.metric)


def _largest(scratch: Any, offset: int) -> Value:
    return scratch.lanes.load(offset, TILE).fold(most)


@emitted(types.float32)
def measure_own(metric: Metric, form: Value, packed: Any, d: Value, label: Value, scratch: Any) -> Value:
    """Bound each row's distance to the centre `label` from above, in UPPER. Returns the largest."""
    for method, _ in TileScorer(metric, packed, d, scratch).in_form(form):
        for score in method([label]):
            scratch.lanes[UPPER + score.part] = score.value
    for part in steps(0, TILE, LANES):
        distances = _Distances(metric, form, packed, d, scratch, part)
        scratch.lanes[UPPER + part] = distances.upper(scratch.lanes.load(UPPER + part, LANES), packed.norms[label])
    return _largest(scratch, UPPER)


def _center_distances_now(center_distances: Memory, bounds: Any, label: Value, first: Value, lanes: int) -> Value:
    """Lower bounds on the distances from one centre to a few, allowing for their shifts since they were measured."""
    unmeasured_shifts = bounds.unmeasured_shifts.load(first, lanes) + bounds.unmeasured_shifts[label]
    return center_distances.load(label * center_distances.shape[1] + first, lanes) * ROUND_DOWN - unmeasured_shifts


@emitted(types.int64)
def list_near(packed: Any, center_distances: Memory, bounds: Any, label: Value, radius: Value, scratch: Any) -> Value:
    """List the centres that could win a row within `radius` of the centre `label`. Returns how many.

    Each row's FENCE becomes a lower bound on its distance to the others.
    """
    k = center_distances.shape[0]
    near = radius * _NEAR_RADII
    count = Variable(constant(0))
    least_far = Variable(constant(math.inf, F32, LANES))
    for first in steps(0, k, LANES):
        distances = _center_distances_now(center_distances, bounds, label, first, LANES)
        is_far = ~(distances < least(near, _FURTHEST_NEAR))
        least_far.value = least(where(is_far, distances, math.inf), least_far.value)
        count.value = append_flagged((~is_far).flags(), first, scratch.shortlist, count.value)
    scratch.shortlist[count.value] = k.to(I32).splat(TILE)  # the padding
    to_nearest_far = least_far.value.fold(least) * (1 - slack_of(packed).relative)
    scratch.lanes[FENCE] = to_nearest_far - scratch.lanes.load(UPPER, TILE)
    return count.value


@emitted(types.int64)
def find_doubts(metric: Metric, form: Value, packed: Any, d: Value, scratch: Any) -> Value:
    """Turn the ranking into each row's UPPER, GAP and CEILING. Returns a bit for each row whose winner is in doubt.

    Centres that were not ranked are at least the row's FENCE away.
    """
    doubts = Variable(constant(0))
    for part in steps(0, TILE, LANES):
        distances = _Distances(metric, form, packed, d, scratch, part)
        center_norms = Variable(constant(0.0, F32, LANES))
        best, second, fence = (scratch.lanes.load(offset + part, LANES) for offset in (BEST, SECOND, FENCE))
        with when(distances.kappa > 0.0):
            center_norms.value = look_up(packed.norms, scratch.winners.load(part, LANES))
        upper = distances.upper(best, center_norms.value)
        lower = distances.lower(second)
        gaps = least(lower, fence) - upper
        scratch.lanes[UPPER + part] = upper
        scratch.lanes[GAP + part] = gaps
        scratch.lanes[CEILING + part] = distances.ceiling(upper)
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
    """Store each row's GAP, plus its winner's drift so far."""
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
        distances = _Distances(metric, form, packed, d, scratch, part)
        scratch.lanes[CEILING + part] = distances.ceiling(scratch.lanes.load(UPPER + part, LANES))


@emitted()
def aim_past(metric: Metric, form: Value, packed: Any, d: Value, scratch: Any) -> None:
    """Set each row's ceiling for any centre whose score is at most its BEST. For that, |c|^2 <= 2 |y|^2 + 2 cost."""
    for part in steps(0, TILE, LANES):
        distances = _Distances(metric, form, packed, d, scratch, part)
        score, kappa = scratch.lanes.load(BEST + part, LANES), distances.kappa
        center_norms = (distances.norms + abs(score)) * ((2.0 + 4.0 * kappa) / (1.0 - 4.0 * kappa))
        scratch.lanes[CEILING + part] = distances.ceiling(distances.upper(score, center_norms))


@emitted(types.int64)
def under_ceiling(place: Value, scratch: Any) -> Value:
    """A bit for each row whose score at `place` does not exceed its ceiling."""
    return (~(scratch.scores.load(place * TILE, TILE) > scratch.lanes.load(CEILING, TILE))).flags()


@emitted()
def store_center_distances(
    metric: Metric, form: Value, packed: Any, d: Value, first: Value, scratch: Any, center_distances: Memory
) -> None:
    """Turn the scores of a tile of centres into lower bounds on their distances, in columns of `center_distances`."""
    k, pitch = center_distances.shape
    for part in steps(0, TILE, LANES):
        distances = _Distances(metric, form, packed, d, scratch, part)
        exists = constant(range(LANES), I32) < (k - first - part).to(I32)
        for other in steps(0, k):
            lower = distances.lower(scratch.scores.load(other * TILE + part, LANES))
            center_distances[other * pitch + first + part] = where(exists, lower, math.inf)


@emitted()
def local_drift(center_distances: Memory, bounds: Any, first: Value, scratch: Any) -> None:
    """For a tile of clusters, the most that another centre can take off a gap: see `centers.add_local_drift`.

    It goes into GAP. UPPER must hold each cluster's largest gap plus its diameter.
    """
    labels = constant(range(TILE), I32) + first.to(I32)
    drift = Variable(constant(0.0, F32, TILE))
    harmless_beyond = scratch.lanes.load(UPPER, TILE)
    own_shifts = bounds.shifts.load(first, TILE)
    for other in steps(0, center_distances.shape[0]):
        by_shifts = own_shifts + bounds.shifts[other]
        by_distance = harmless_beyond - _center_distances_now(center_distances, bounds, other, first, TILE)
        taken = least(by_shifts, by_distance)
        drift.value = most(where(labels.equals(other.to(I32)), 0.0, taken), drift.value)
    scratch.lanes[GAP] = drift.value
