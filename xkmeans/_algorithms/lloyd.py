"""Lloyd's descent, and the only place that decides when one stops.

Kernels take the steps that are clear of every limit by themselves (see `lloyd_step`). They pause before or after any
other, and that one is judged here, from sums whose order no backend can change.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._algorithms.centers import best_centers
from xkmeans._algorithms.partition import Clusters, Partition
from xkmeans._core.device import Array, device_of, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._kernels.lloyd_step import means, shift_weights, with_momentum
from xkmeans._kernels.records import ClusterSums, StepPlan

StopReason = Literal["converged", "tol", "settled", "max_iter", "few_distinct_rows", "cycle"]
_CLOSE = 1e-6  # Far more than the share by which the order of its terms can change a sum.
_ROUNDED_PLACES = 4  # units in the last place by which a mean may be off, after its limbs are added and divided
_MOST_STEPS = 1 << 30  # of one plan, so that kernels can count them in an int32


@dataclass
class Descent:
    """How a descent ended, and the cost that each of its iterations saved."""

    reason: StopReason = "max_iter"
    gains: list[float] = field(default_factory=list)

    def history(self, cost: float) -> list[float]:
        """The cost after each iteration, given the last. Adding gains backwards cannot cancel."""
        costs = [cost]
        for gain in reversed(self.gains[1:]):
            costs.append(costs[-1] + gain)
        return costs[::-1]


class Limits(NamedTuple):
    """When a descent stops, besides when no row moves, and how it steps."""

    max_iter: int
    shift: float = 0.0  # A total squared shift of the centres up to this ends it.
    gain: float = 0.0  # So does an update that saves less cost than this.
    momentum: float = 0.0  # The most of its last move that a centre makes again. The cost may then rise.
    spares_last_step: bool = False  # whether the update that meets one of those limits is left undone
    tick: Callable[[int], object] | None = None  # Told of each iteration, with the number of rows that moved.


class _Update(NamedTuple):
    """One update step, for the rows' present labels."""

    centers: Array
    shift: float  # the total squared shift of the centres
    gain: float  # the cost that it saves


def _stop_reason(update: _Update, limits: Limits) -> StopReason | None:
    """The stopping rule. `_clear_steps` must pause wherever it can act."""
    if update.shift <= limits.shift:
        return "tol"
    if abs(update.gain) < limits.gain:
        return "settled"
    return None


def _clear_steps(limits: Limits, noise: float, done: int) -> StepPlan:
    """The steps that kernels may take after `done` iterations: those that are well clear of every limit."""
    margin = 1 + 2 * _CLOSE
    least_shift, least_gain = limits.shift * margin, max(limits.gain, noise) * margin
    most_steps = min(limits.max_iter - done, _MOST_STEPS)
    return StepPlan(most_steps, least_shift, least_gain, limits.momentum, done, limits.tick)


def descend(partition: Partition, limits: Limits, descent: Descent | None = None, ordered: bool = False) -> Descent:
    """Update and reassign until nothing moves, the centres all but stop, or the iterations run out.

    Iterations are counted as scikit-learn does: the assignment that finds no change is one of them. Given a `descent`,
    this goes on with it. If `ordered`, each step also puts the centres in lexicographic order.
    """
    descent = descent or Descent()
    stepper = _Stepper(partition, limits, descent.gains, ordered)
    while not stepper.reason and stepper.can_go_on():
        if not ordered:
            stepper.take_clear_steps()
        if not stepper.reason and stepper.can_go_on():
            stepper.take_judged_step()
    descent.reason = "few_distinct_rows" if partition.empty else stepper.reason or "max_iter"
    descent.gains = descent.gains or [0.0]
    return descent


class _Stepper:
    """A descent under way. It appends each iteration's gain to `gains`, and sets `reason` once it is over."""

    def __init__(self, partition: Partition, limits: Limits, gains: list[float], ordered: bool) -> None:
        self.partition, self.limits, self.gains, self.ordered = partition, limits, gains, ordered
        self.reason: StopReason | None = None
        self._last_update: Array | None = None
        self._noise = _rounding_noise(partition)
        self._seen: set[bytes] = set()  # a digest of the centres of each step that may have raised the cost

    def can_go_on(self) -> bool:
        return not self.partition.empty and len(self.gains) < self.limits.max_iter

    def take_clear_steps(self) -> None:
        taken = self.partition.take_steps(_clear_steps(self.limits, self._noise, len(self.gains)), self._last_update)
        if taken is None or not taken.gains:
            return
        self.gains += taken.gains
        self._last_update = taken.update
        if not taken.moved:
            self._converge()

    def take_judged_step(self) -> None:
        partition, limits = self.partition, self.limits
        update = _measured_update(partition, limits, self._noise)
        self.reason = _stop_reason(update, limits)
        if self.reason and limits.spares_last_step and update.shift:
            return
        centers = update.centers
        if not self.reason:
            centers = with_momentum(centers, self._last_update, limits.momentum, len(self.gains))
        self._last_update = update.centers
        moved, saved = partition.move_to(partition.sort_by(centers) if self.ordered else centers)
        self.gains.append(update.gain + saved)
        if limits.tick:
            limits.tick(moved)
        if not moved:
            self._converge()
        elif not self.reason and (update.gain <= self._noise or not partition.has_plain_means):
            self._watch_for_cycle(centers)

    def _converge(self) -> None:
        if not self.reason and len(self.gains) < self.limits.max_iter:
            self.gains.append(0.0)  # for the iteration that would find no change
        self.reason = "converged"

    def _watch_for_cycle(self, centers: Array) -> None:
        fingerprint = hashlib.sha256(to_host(centers).tobytes()).digest()
        if fingerprint in self._seen:
            self.reason = "cycle"
        self._seen.add(fingerprint)


def _rounding_noise(partition: Partition) -> float:
    """The most cost that rounding the means can add. In a cycle of steps, some update saves no more than this."""
    survey = partition.rows.survey
    last_place = _ROUNDED_PLACES * math.ulp(1.0 if partition.metric.unit_rows else survey.largest)
    return survey.n * survey.heaviest * partition.rows.d * last_place**2


def _measured_update(partition: Partition, limits: Limits, noise: float) -> _Update:
    """The next centres. A figure that comes near its limit is added up exactly, so all backends judge it alike."""
    xp, metric = partition.device.xp, partition.metric
    centers, saved = best_centers(partition)
    centers = partition.rounded(centers)
    positions = partition.positions_of(centers)
    squares = positions - partition.positions
    squares *= squares  # in place, as the centres of sparse rows can take hundreds of megabytes

    def exact_sum(terms: Array) -> float:
        return float(Total.of(xp.reshape(terms, (-1,)), partition.device))

    shift = float(xp.sum(squares))
    if _is_close(shift, limits.shift):
        shift = exact_sum(squares)

    if saved is not None and not _is_close(saved, limits.gain):
        return _Update(centers, shift, max(saved, 0.0))
    if not metric.has_mean_centers:
        return _Update(centers, shift, partition.cost() - passes.total_cost(partition.states, positions))
    gains = squares
    gains *= shift_weights(partition.sums, partition.centers, metric)
    gain = float(xp.sum(gains))
    if _is_close(gain, limits.gain) or _is_close(gain, noise):
        gain = exact_sum(gains)
    return _Update(centers, shift, gain)


def _is_close(value: float, limit: float) -> bool:
    """Whether the order of a sum, which is the backend's choice, could decide the comparison."""
    return abs(value - limit) < _CLOSE * limit


def mean_variance(clusters: Clusters) -> float:
    """The columns' mean weighted variance, which `tol` is relative to. Any clusters of the table give the same."""
    rows, sums = clusters.rows, clusters.sums
    if clusters.metric.unit_rows and not sums.layout.unit_rows:
        whole = passes.unit_row_sums(rows)
    else:
        whole = ClusterSums(sums.layout, clusters.device.xp.sum(sums.table, axis=0, keepdims=True))
    return passes.squared_cost(rows, means(whole, 0.0)) / (float(whole.weights()[0]) * rows.d)


def round_and_order(partition: Partition, limits: Limits, descent: Descent, ordered: bool) -> None:
    """Round the centres to the output dtype, put them in lexicographic order if `ordered`, and reassign.

    That can move rows that were tied, or nearly so. A descent that had converged then goes on until it has again.
    """
    partition.rounding = True
    centers = partition.rounded(partition.centers)
    if ordered and partition.empty:
        centers = _with_spares_last(partition, centers)
    unsorted = centers
    if ordered:
        centers = partition.sort_by(centers)
    if centers is not unsorted or not _are_equal(centers, partition.centers):
        _reassign(partition, centers, limits, descent, ordered)


def _are_equal(some: Array, others: Array) -> bool:
    return some is others or bool(device_of(some).xp.all(some == others))


def renumber(partition: Partition, order: np.ndarray, limits: Limits, descent: Descent) -> None:
    """Let cluster `order[j]` be called j. Ties go to the lowest number, so that too can move rows."""
    _reassign(partition, partition.renumber(order, partition.centers), limits, descent, ordered=False)


def _reassign(partition: Partition, centers: Array, limits: Limits, descent: Descent, ordered: bool) -> None:
    moved, _ = partition.move_to(centers)
    if moved and descent.reason == "converged":
        descend(partition, limits, descent, ordered)
    if partition.empty:
        descent.reason = "few_distinct_rows"


def _with_spares_last(partition: Partition, centers: Array) -> Array:
    """The centres of empty clusters repeat the last in order, so that the labels in use run from 0 without a break."""
    values = to_host(centers).copy()
    is_spare = to_host(partition.weights) == 0
    values[is_spare] = max(values[~is_spare].tolist())
    return partition.device.put(values)
