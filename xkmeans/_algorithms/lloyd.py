"""Lloyd's descent, and the only place that decides when one stops."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from xkmeans._algorithms import passes
from xkmeans._algorithms.centers import best_centers, means
from xkmeans._algorithms.partition import Partition
from xkmeans._core.device import Array, to_host
from xkmeans._core.exact_sums import Total
from xkmeans._kernels.contract import ClusterSums, StepPlan

StopReason = Literal["converged", "tol", "settled", "max_iter", "few_distinct_rows", "cycle"]
_CLOSE = 1e-6  # Far more than the share by which the order of its terms can change a sum.


@dataclass
class Descent:
    """How a descent ended, and the cost that each of its iterations saved."""

    reason: StopReason = "max_iter"
    gains: list[float] = field(default_factory=list)

    def history(self, cost: float) -> list[float]:
        """The cost after each iteration, given the last. Adding gains backwards cannot cancel."""
        costs = [cost]
        for gain in self.gains[:0:-1]:
            costs.append(costs[-1] + gain)
        return costs[::-1]


@dataclass(frozen=True)
class Limits:
    max_iter: int
    shift: float = 0.0  # A total squared shift of the centres up to this ends a descent.
    tick: Callable[[int], object] | None = None  # Told of each iteration, with the number of rows that moved.
    gain: float = 0.0  # So does an update that saves less cost than this.
    momentum: float = 0.0  # The most of its last step that a centre takes again. The cost may then rise.


def mean_variance(partition: Partition) -> float:
    """The columns' mean weighted variance, which `tol` is relative to."""
    rows, xp, metric = partition.rows, partition.work.xp, partition.metric
    whole = ClusterSums(partition.tally.layout, xp.sum(partition.tally.table, axis=0, keepdims=True))
    if metric.unit_rows and metric.center == "mean":  # Then the tally is not of the unit rows.
        whole = passes.unit_row_sums(rows)
    weight = float(whole.weights()[0])
    return passes.squared_cost(rows, whole.sums() / weight) / (weight * rows.d)


class _Update:
    """One update step: the new centres, how far they shift and what that saves, for the rows' present labels."""

    def __init__(self, partition: Partition, limits: Limits) -> None:
        xp, metric, work = partition.work.xp, partition.metric, partition.work
        centers, saved = best_centers(partition)
        self.centers = partition.rounded(centers)
        positions = partition.positions_of(self.centers)
        steps = positions - partition.positions
        shifts = xp.vecdot(steps, steps)
        self.shift = float(shifts @ partition.ones)
        if _too_close(self.shift, limits.shift):
            self.shift = float(Total.of(xp.reshape(steps * steps, (-1,)), work))
        if saved is not None and not _too_close(saved, limits.gain):
            self.gain = max(saved, 0.0)
            return
        if metric.p != 2 or not metric.descends:
            self.gain = partition.cost() - passes.total_cost(partition.rows, positions)
            return
        weights = partition.weights
        if metric.unit_rows:  # A centre's turn saves in proportion to the length of the mean that it points along.
            weights = weights * metric.root(metric.cost(means(partition), 0.0))
        self.gain = float(shifts @ weights)
        if _too_close(self.gain, limits.gain):
            self.gain = float(Total.of(xp.reshape(steps * steps * weights[:, None], (-1,)), work))


def _too_close(value: float, limit: float) -> bool:
    """Whether the order of a sum, which is the backend's choice, could decide the comparison."""
    return abs(value - limit) < _CLOSE * limit


def _momentum(limits: Limits, iteration: int) -> float:
    """Nesterov's schedule, for a descent that has been through this many iterations, one or more."""
    return min(limits.momentum, (iteration - 1) / (iteration + 2))


def _course(limits: Limits, done: int, has_update: bool) -> StepPlan:
    """The steps that kernels may take after `done` iterations: those that are well clear of every limit."""

    def momentum(step: int) -> float:
        return _momentum(limits, done + step) if step or has_update else 0.0

    clear = 1 + 2 * _CLOSE
    return StepPlan(limits.max_iter - done, limits.shift * clear, limits.gain * clear, momentum, limits.tick)


def descend(partition: Partition, limits: Limits, descent: Descent | None = None, ordered: bool = False) -> Descent:
    """Update and reassign until nothing moves, the centres all but stop, or the iterations run out.

    Iterations are counted as scikit-learn does: the assignment that finds no change is one of them.
    """
    descent = descent or Descent()
    gains, seen = descent.gains, set()
    reason: StopReason | None = None
    earlier: Array | None = None
    may_run_ahead, paused = not ordered, False
    while not reason and not partition.empty and len(gains) < limits.max_iter:
        progress = None
        if may_run_ahead and not paused:  # Where the kernels paused, the next step is for this rule to judge.
            progress = partition.run_ahead(_course(limits, len(gains), earlier is not None), earlier)
            may_run_ahead = progress is not None
        paused = False
        if progress and progress.gains:
            gains += progress.gains
            earlier, moved = progress.update, progress.moved
            paused = True
        else:
            update = _Update(partition, limits)
            reason = "tol" if update.shift <= limits.shift else "settled" if abs(update.gain) < limits.gain else None
            centers = update.centers
            if limits.momentum and earlier is not None and not reason:
                centers = centers + (centers - earlier) * _momentum(limits, len(gains))
            earlier = update.centers
            moved, saved = partition.move_to(partition.sort_by(centers) if ordered else centers)
            gains.append(update.gain + saved)
            if limits.tick:
                limits.tick(moved)
        if not moved:
            if not reason and len(gains) < limits.max_iter:
                gains.append(0.0)
            reason = "converged"
        elif not partition.metric.descends:
            state = to_host(centers).tobytes()
            reason = reason or ("cycle" if state in seen else None)
            seen.add(state)
    descent.reason = "few_distinct_rows" if partition.empty else reason or "max_iter"
    descent.gains = gains or [0.0]
    return descent


def finish(partition: Partition, limits: Limits, descent: Descent, ordered: bool) -> None:
    """Round the centres to the output dtype, order them, and reassign.

    That can move rows that were tied, or nearly so. A descent that had converged then goes on until it has again.
    """
    partition.rounding = True
    centers = partition.rounded(partition.centers)
    if ordered and partition.empty:  # Spare centres repeat the last one, so that the labels in use have no gaps.
        values, spare = to_host(centers).copy(), to_host(partition.weights) == 0
        values[spare] = max(values[~spare].tolist())
        centers = partition.work.put(values)
    centers = partition.sort_by(centers) if ordered else centers
    if centers is partition.centers:
        return
    moved, _ = partition.move_to(centers)
    if moved and descent.reason == "converged":
        descend(partition, limits, descent, ordered)
    if partition.empty:
        descent.reason = "few_distinct_rows"
