"""Lloyd's descent, and the only place that decides when one stops."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from xkmeans._base.exact import Total
from xkmeans._fit import passes
from xkmeans._fit.centers import best_centers
from xkmeans._fit.partition import Partition

StopReason = Literal["converged", "tol", "max_iter", "few_distinct_rows", "cycle"]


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


def mean_variance(partition: Partition) -> float:
    """The columns' mean weighted variance, which `tol` is relative to."""
    xp, tally = partition.work.xp, partition.tally
    whole = type(tally)(tally.layout, xp.sum(tally.table, axis=0, keepdims=True))
    weight = float(whole.weights()[0])
    return passes.total_cost(partition.rows, whole.sums() / weight) / (weight * partition.rows.d)


def descend(partition: Partition, limits: Limits, descent: Descent | None = None, ordered: bool = False) -> Descent:
    """Update and reassign until nothing moves, the centres all but stop, or the iterations run out.

    Iterations are counted as scikit-learn does: the assignment that finds no change is one of them.
    """
    descent = descent or Descent()
    descent.reason = "max_iter"
    xp, gains = partition.work.xp, descent.gains
    while len(gains) < limits.max_iter:
        if partition.empty:
            gains.append(0.0)
            break
        centers = partition.rounded(best_centers(partition))
        steps = centers - partition.centers
        shifts = xp.vecdot(steps, steps)
        shift, gain = float(xp.sum(shifts)), float(shifts @ partition.weights)
        if abs(shift - limits.shift) < 1e-6 * limits.shift:  # Too close for a sum whose order is the backend's.
            shift = float(Total.of(xp.reshape(steps * steps, (-1,)), partition.work))
        moved, saved = partition.move_to(partition.sort_by(centers) if ordered else centers)
        gains.append(gain + saved)
        if limits.tick:
            limits.tick(moved)
        if not moved or shift <= limits.shift:
            descent.reason = "tol" if moved else "converged"
            if shift > limits.shift and len(gains) < limits.max_iter:
                gains.append(0.0)
            break
    if partition.empty:
        descent.reason = "few_distinct_rows"
    return descent


def finish(partition: Partition, limits: Limits, descent: Descent, ordered: bool) -> None:
    """Round the centres to the output dtype, order them, and reassign.

    That can move rows that were tied, or nearly so. A descent that had converged then goes on until it has again.
    """
    partition.rounding = True
    centers = partition.rounded(partition.centers)
    if not ordered and centers is partition.centers:
        return
    moved, _ = partition.move_to(partition.sort_by(centers) if ordered else centers)
    if moved and descent.reason == "converged":
        descend(partition, limits, descent, ordered)
    if partition.empty:
        descent.reason = "few_distinct_rows"
