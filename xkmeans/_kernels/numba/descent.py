"""Lloyd's steps in compiled code, until a decision is due. A single assignment is one such step, without the update.

A step opens with the update and the choice of tactics, goes through some *stages*, and closes with an entry in the log.
Each stage repeats a call that `steps.Stepper` has saved, so nothing here is compiled for a table's type or metric.

`take_steps` can return between any two calls, and goes on from there when it is called again. It does so to let Ctrl-C
through, and when it needs Python to wake threads, to allocate an array or to read the log.
"""

from typing import Any, NamedTuple

import numpy as np

from xkmeans._kernels import hamerly, records
from xkmeans._kernels.numba import jobs
from xkmeans._kernels.numba.centers import add_drift, note_unmeasured
from xkmeans._kernels.numba.compiling import MetricTag, called, inlined, kernel
from xkmeans._kernels.numba.jobs import CALL_WORDS, PER_CLAIM, START, STOP, THREADS, own_copy, repeat_call
from xkmeans._kernels.numba.moves import add_gain
from xkmeans._kernels.numba.records import (
    CHUNK,
    COUNTS,
    GAIN,
    GAIN_ERROR,
    MOVED,
    BestTwoCache,
    Bounds,
    Sums,
    ThreadLocals,
)
from xkmeans._kernels.numba.tactics import choose_cache, choose_queues, learn
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.numba.updates import Centers, find_update, take_update

_stale_ratio = called(hamerly.stale_ratio)
_nesterov_momentum = called(records.nesterov_momentum)

# The stages, in order. Each is also the place of its saved call.
PACK = 1  # `centers.pack_centers`
LOCAL_DRIFT = 2  # `centers.add_local_drift`, if rows queue by label
SWEEP = 3  # `sweep.sweep`
GATHER = 4  # `moves.gather`, if there is anything to gather
BETWEEN_STEPS = 0

LOGGED_GAIN, LOGGED_MOVES = 0, 1  # the columns of the log

CENTERS_PER_CLAIM = 16  # so that no two threads write to one cache line of a float32 vector
_SURPRISE = 0.05  # The last pass suggests how many threads will pay, but this one may scan this share of the rows more.

# Where the steps stand: a record, in an array of one. It starts as zeros.
PROGRESS = np.dtype(
    [
        ("steps", np.int64),  # taken for the present request
        ("moved", np.float64),  # rows, in the last of them
        ("update_gain", np.float64),
        ("stage", np.int64),
        ("next_item", np.int64),
        # The stage's `pool.Share`:
        ("items", np.int64),
        ("per_claim", np.int64),
        ("work", np.float64),
        ("threads", np.int64),
    ],
    align=True,
)


class Request(NamedTuple):
    """The steps to take: see `StepPlan`."""

    most_steps: int
    least_shift: float
    least_gain: float
    momentum: float
    iteration: int
    has_last_update: bool
    follows: bool  # whether the last pass was this stepper's too, and the clusters have kept their numbers since


class Workload(NamedTuple):
    """The threads that scratch memory exists for, and the most work of each stage."""

    threads: int
    pack: float
    local_drift: float
    measuring: float  # what that adds to `local_drift`
    sweep: float
    gather: float


@kernel
def take_steps(
    tag: MetricTag,
    job: np.ndarray,
    calls: np.ndarray,
    progress_array: np.ndarray,
    tactics_array: np.ndarray,
    request: Request,
    workload: Workload,
    arrays: Centers,
    sums: Sums,
    bounds: Bounds,
    stale_ratio: np.ndarray,
    cache: BestTwoCache,
    has_center_distances: bool,
    thread_locals: ThreadLocals,
    log: np.ndarray,
) -> tuple[bool, int]:
    """Returns whether a decision is due, and how many entries of the log it has written."""
    progress, tactics = progress_array[0], tactics_array[0]
    logged = 0
    work_done = 0.0
    while work_done < jobs.WORK_PER_CALL:
        if progress.next_item == progress.items:
            stage = _stage_after(progress, tactics)
            if stage == BETWEEN_STEPS:
                _close_step(progress, tactics, workload, arrays, bounds, thread_locals, log[logged])
                logged += 1
            if stage <= PACK:
                if not _open_step(progress, tactics, request, arrays, sums, bounds, cache):
                    progress.stage = BETWEEN_STEPS
                    progress.steps = 0
                    job[THREADS] = 1  # Python may have announced a call that did not come.
                    return True, logged
                stage = PACK
                stale_ratio[0] = _stale_ratio(tactics.scanned_share)
            _begin_stage(progress, tactics, stage, workload, bounds, stale_ratio[0])

            lacks_cache = tactics.uses_cache and not cache.scores.size
            lacks_distances = tactics.by_label and not has_center_distances
            lacks_threads = progress.threads > 1 + jobs.helpers_awake(job)
            if lacks_cache or lacks_distances or lacks_threads or logged == len(log):
                break
        work_done += _call_for_some_items(progress, job, calls)
    return False, logged


@called
def _stage_after(progress: Any, tactics: Any) -> int:
    if progress.stage == PACK:
        return LOCAL_DRIFT if tactics.by_label else SWEEP
    if progress.stage == SWEEP:
        return GATHER if tactics.by_label or progress.threads > 1 else BETWEEN_STEPS
    if progress.stage == GATHER:
        return BETWEEN_STEPS
    return progress.stage + 1


@inlined
def _open_step(
    progress: Any, tactics: Any, request: Request, arrays: Centers, sums: Sums, bounds: Bounds, cache: BestTwoCache
) -> bool:
    """Update the centres and choose the tactics, unless a decision is due. Returns whether it did."""
    is_first = progress.steps == 0
    if progress.steps == request.most_steps or (not is_first and progress.moved == 0):
        return False
    progress.update_gain = 0.0
    if arrays.update.size:
        shift, progress.update_gain = find_update(sums, arrays)
        if shift <= request.least_shift or progress.update_gain <= request.least_gain:
            return False
        momentum = 0.0
        if request.momentum and (request.has_last_update or not is_first):
            momentum = _nesterov_momentum(request.momentum, request.iteration + progress.steps)
        take_update(arrays, momentum, sums.unit_rows)
    follows = request.follows or not is_first
    choose_cache(tactics, cache, arrays.positions, arrays.before, follows)
    choose_queues(tactics, len(bounds.labels), bounds.clusters, bounds.unmeasured_shifts, follows)
    return True


@inlined
def _begin_stage(
    progress: Any, tactics: Any, stage: int, workload: Workload, bounds: Bounds, stale_ratio: float
) -> None:
    """Do what the stage needs done first, and share out its items."""
    k = len(bounds.clusters)
    if stage == PACK:
        _share(progress, k, CENTERS_PER_CLAIM, workload.pack, 1.0, workload.threads)
    elif stage == LOCAL_DRIFT:
        note_unmeasured(bounds, tactics.measures)
        work = workload.local_drift + (workload.measuring if tactics.measures else 0.0)
        _share(progress, (k + TILE - 1) // TILE, 1, work, 1.0, workload.threads)
    elif stage == SWEEP:
        if not tactics.by_label:
            add_drift(bounds, stale_ratio)
        _share(progress, len(bounds.labels), CHUNK, workload.sweep, tactics.scanned_share + _SURPRISE, workload.threads)
    else:
        _share(progress, k, CENTERS_PER_CLAIM, workload.gather, 1.0, progress.threads)
    progress.stage = stage


@called
def _share(progress: Any, items: int, per_claim: int, work: float, likely_share: float, most_threads: int) -> None:
    progress.next_item = 0
    progress.items, progress.per_claim, progress.work = items, per_claim, work
    progress.threads = jobs.threads_for(work * likely_share, min(most_threads, items))


@called
def _call_for_some_items(progress: Any, job: np.ndarray, calls: np.ndarray) -> float:
    """`ThreadPool.run`, for one call. Returns the most work that a thread can have had in it."""
    count = jobs.items_per_call(progress.items, progress.work, progress.threads)
    job[START] = progress.next_item
    job[STOP] = progress.next_item = min(progress.next_item + count, progress.items)
    job[PER_CLAIM] = jobs.items_per_claim(progress.per_claim, count, progress.threads)
    job[THREADS] = progress.threads
    repeat_call(calls, progress.stage * CALL_WORDS, 0)
    job[THREADS] = 1
    return progress.work * count / (progress.items * progress.threads)


@inlined
def _close_step(
    progress: Any,
    tactics: Any,
    workload: Workload,
    arrays: Centers,
    bounds: Bounds,
    thread_locals: ThreadLocals,
    entry: np.ndarray,
) -> None:
    """Add up and clear the threads' counts, learn from them, and write the step's entry."""
    counts = thread_locals.counts  # Those of thread 0 take in the others'.
    for thread in range(1, workload.threads):
        others = own_copy(thread_locals, thread).counts
        add_gain(counts, others[GAIN])
        others[GAIN] = 0.0
        for place in range(COUNTS):
            counts[place] += others[place]
            others[place] = 0.0
    k, d = arrays.positions.shape
    learn(tactics, counts, len(bounds.labels), k, d)
    entry[LOGGED_GAIN] = progress.update_gain + (counts[GAIN] + counts[GAIN_ERROR])
    entry[LOGGED_MOVES] = progress.moved = counts[MOVED]
    progress.steps += 1
    for place in range(COUNTS):
        counts[place] = 0.0
