"""The kernel that stands between the update and the assignment of a step, and pauses the descent or lets it go on.

Whether a descent ends is not decided here: it only pauses wherever it might. See `StepPlan`.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.centers import add_drift
from xkmeans._kernels.triton.constants import NEARLY_ALL, STALE_LATE, STALE_SOON
from xkmeans._kernels.triton.records import (
    ENTRY_SIZE,
    FIRST_ENTRY,
    MOVED,
    PAUSED,
    SCANNED,
    SHIFT_COST,
    SHIFT_GAIN,
    SQUARED_SHIFT,
    STEPS,
    STEPS_PER_READ,
    UPDATE_GAIN,
)


@triton.jit
def entry_of(Log: tensor, step: tensor) -> tensor:
    """A step's entry in the log. It takes the place of one that has been read."""
    return Log + FIRST_ENTRY + step % STEPS_PER_READ * ENTRY_SIZE


@triton.jit
def open_step(
    Shifts: tensor,
    Clusters: tensor,
    Limits: tensor,
    Bases: tensor,
    Log: tensor,
    step: tensor,
    k: tensor,
    n: tensor,
    scanned_share: tensor,
    may_pause: tensor,
    least_shift: tensor,
    least_gain: tensor,
    p: tensor,
    underflow: tensor,
    TILE: constexpr,
) -> None:
    """In one program: pause, or else open the step's entry in the log and add to the clusters' drifts.

    `scanned_share` is that of the pass before step 0. `underflow` is added to each shift, for what its cost has lost.
    """
    Last = entry_of(Log, step + STEPS_PER_READ - 1)
    follows = step > 0
    is_running = tl.load(Log + PAUSED, follows, 0.0) == 0
    goes_on = is_running & (tl.load(Last + MOVED, follows, 1.0) > 0)
    scanned_share = tl.where(follows, tl.load(Last + SCANNED, follows, 0.0) / n, scanned_share)
    gain = tl.zeros([], tl.float64)
    if goes_on & (may_pause != 0):
        gain = _sum(Shifts + SHIFT_GAIN * k, k, TILE)
        shift = _sum(Shifts + SQUARED_SHIFT * k, k, TILE)
        goes_on = (shift > least_shift) & (gain > least_gain)

    tl.debug_barrier()  # Every warp has read the log.
    tl.store(Log + PAUSED, tl.where(goes_on, 0.0, 1.0))
    tl.store(Log + STEPS, (step + goes_on.to(tl.int32)).to(tl.float64), goes_on | (step == 0))
    if goes_on:
        places = tl.arange(0, ENTRY_SIZE)
        tl.store(entry_of(Log, step) + places, tl.where(places == UPDATE_GAIN, gain, 0.0))
        stale_ratio = _stale_ratio(scanned_share)
        add_drift(Shifts + SHIFT_COST * k, Clusters, Limits, Bases, k, stale_ratio, p, underflow, TILE)


@triton.jit
def _stale_ratio(scanned_share: tensor) -> tensor:
    """`hamerly.stale_ratio`."""
    soon = tl.full([], STALE_SOON, tl.float64)
    late = tl.full([], STALE_LATE, tl.float64)
    return tl.where(scanned_share > NEARLY_ALL, soon, late)


@triton.jit
def _sum(Values: tensor, k: tensor, TILE: constexpr) -> tensor:
    total = tl.zeros([TILE.centers], tl.float64)
    for at in range(0, k, TILE.centers):
        labels = at + tl.arange(0, TILE.centers)
        total += tl.load(Values + labels, labels < k, 0.0)
    return tl.sum(total)
