"""How compiled code shares work among threads, and calls other kernels, without a return to Python.

Python calls a kernel once, as thread 0. `fork` saves that very call in the *job* and posts it. Helpers that are waiting
in `serve` find it there, and repeat it under their own numbers. Each thread `claim`s items until none are left, and
`join` holds thread 0 back until the helpers are out. Waking a sleeping thread and handing over the GIL would take
longer than a whole pass over 100,000 narrow rows.

A call for no threads is saved and does nothing else. `repeat_call` can then make it any number of times, for as long
as its arrays live. That is how a descent runs its kernels, without being compiled for their types.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from xkmeans._kernels.numba.compiling import MetricTag, called, inlined, kernel
from xkmeans._kernels.numba.numba_internals import array_parts, emit_repeater, with_data
from xkmeans._kernels.numba.simd import I8, I32, I64, Memory, Value, builder, emitted, members

# Work is counted in multiply-adds, or their like in time.
WORK_PER_THREAD = 1.5e6  # Less does not repay sharing, even with a helper that is awake.
WORK_PER_CALL = 4e9  # A thread's share of one call, some tenths of a second. Ctrl-C gets through between calls.

# The entries of a job, which is an int64 array. The caller fills in the first four.
START, STOP = 0, 1  # the range of the items
PER_CLAIM = 2  # how many a thread claims at a time
THREADS = 3
CLOSED = 4  # set once the helpers are to end
YIELD = 5  # the address of the system's function for giving up a core
_POSTS = 6  # goes up as a call opens and as it closes, so it is odd while one is open
LINE = 16  # entries that keep two counters out of one pair of cache lines
_INSIDE = LINE  # how many helpers are in the call
_SERVING = LINE + 1  # and how many are awake
SAVED_CALL = 2 * LINE  # the address of the function that repeats it, then its arguments
CALL_WORDS = 512  # at most; a kernel with more fails to compile
_CURSORS = SAVED_CALL + CALL_WORDS  # a line for each thread: the next item of its stretch, and the stretch's end

_PATIENCE = 3000  # looks at an empty job, about a millisecond, after which a helper goes to sleep
_LAST_CLAIMS = 8  # The end of a stretch is claimed in steps this many times smaller, so that threads finish together.


def job_size(threads: int) -> int:
    return _CURSORS + threads * LINE


@register_jitable
def threads_for(work: float, most: int) -> int:
    return max(1, min(most, int(work / WORK_PER_THREAD)))


@register_jitable
def items_per_call(items: int, work: float, threads: int) -> int:
    """How many of the items, which take `work` together, one call may have."""
    each = max(1, int(items * (WORK_PER_CALL / max(work, WORK_PER_CALL))))
    return min(items, each * threads)


@register_jitable
def items_per_claim(most: int, items: int, threads: int) -> int:
    return min(most, (items + threads - 1) // threads)


@emitted(types.int64)
def _add_atomically(job: Memory, place: Value, amount: Value) -> Value:
    """Returns what was there before."""
    return Value(builder().atomic_rmw("add", (job + place).pointer, amount.to(I64).code, "seq_cst"))


@emitted(types.int64)
def _read(job: Memory, place: Value) -> Value:
    return Value(builder().load_atomic((job + place).pointer, "seq_cst", 8, typ=I64))


def _call_at(address: Value, result: Any, *arguments: Value) -> None:
    signature = ir.FunctionType(result, [I64] * len(arguments))
    builder().call(builder().inttoptr(address.code, signature.as_pointer()), [each.code for each in arguments])


@emitted()
def _give_way(job: Memory) -> None:
    """Let any other thread that wants this core have it, so that waiting is cheap on a crowded machine."""
    _call_at(job[YIELD], I32)


@emitted()
def _save_this_call(job: Memory) -> None:
    code = builder()
    repeater, arguments = emit_repeater(code.function)
    if len(arguments) >= CALL_WORDS:
        raise TypeError(f"A kernel's arguments take {len(arguments)} words, and CALL_WORDS has no room for them.")
    job[SAVED_CALL] = Value(code.ptrtoint(repeater, I64))
    for place, argument in enumerate(arguments, SAVED_CALL + 1):
        code.store(argument, code.bitcast((job + place).pointer, argument.type.as_pointer()))


@emitted()
def repeat_call(memory: Memory, start: Value, thread: Value) -> None:
    """Make the call that is saved in `memory` from `start` on, as `thread`."""
    _call_at(memory[start], ir.VoidType(), (memory + start + 1).address, thread.to(I64))


@inlined
def fork(thread: int, job: np.ndarray) -> None:
    """Begin a kernel whose first arguments are a `MetricTag`, `thread` and the job. It must end with `join`."""
    if thread == 0:
        _deal_out(job)
        if job[THREADS] != 1:
            _save_this_call(job)
        if job[THREADS] > 1:
            _add_atomically(job, _POSTS, 1)


@called
def _deal_out(job: np.ndarray) -> None:
    """Give each thread an equal stretch of the items."""
    threads, count = job[THREADS], job[STOP] - job[START]
    for thread in range(threads):
        job[_CURSORS + thread * LINE] = job[START] + count * thread // threads
        job[_CURSORS + thread * LINE + 1] = job[START] + count * (thread + 1) // threads


@called
def claim(thread: int, job: np.ndarray) -> range:
    """Items that no other thread will get; none, once all are taken.

    A thread starts on its own stretch, which its cache may still hold from the last pass, and then helps the others.
    """
    for turn in range(job[THREADS]):
        cursor = _CURSORS + (thread + turn) % job[THREADS] * LINE
        end = job[cursor + 1]
        left = end - _read(job, cursor)
        if left <= 0:
            continue
        per_claim = job[PER_CLAIM]
        if left <= 2 * per_claim and job[THREADS] > 1:
            per_claim = (per_claim + _LAST_CLAIMS - 1) // _LAST_CLAIMS
        start = _add_atomically(job, cursor, per_claim)
        if start < end:  # Another thread may have been quicker.
            return range(start, min(start + per_claim, end))
    return range(0)


@called
def join(thread: int, job: np.ndarray) -> None:
    """End a kernel that began with `fork`."""
    if thread == 0 and job[THREADS] > 1:
        _add_atomically(job, _POSTS, 1)
        while _read(job, _INSIDE):
            _give_way(job)


@inlined
def helpers_awake(job: np.ndarray) -> int:
    return _read(job, _SERVING)


@kernel
def serve(tag: MetricTag, thread: int, job: np.ndarray) -> None:
    """Join in each call that is posted, until there has been none for a while."""
    _add_atomically(job, _SERVING, 1)
    last_served = 0
    idle = 0
    while idle < _PATIENCE and not _read(job, CLOSED):
        post = _read(job, _POSTS)
        if post % 2 == 0 or post == last_served:
            idle += 1
            _give_way(job)
            continue
        _add_atomically(job, _INSIDE, 1)  # From here on, thread 0 cannot leave; but it may have left already.
        if _read(job, _POSTS) == post and thread < job[THREADS]:
            repeat_call(job, SAVED_CALL, thread)
            idle = 0
        _add_atomically(job, _INSIDE, -1)
        last_served = post
    _add_atomically(job, _SERVING, -1)


@intrinsic
def own_copy(_: Any, bundle_type: Any, thread_type: Any) -> Any:
    """A thread's copy of a tuple of arrays. The tuple is thread 0's, and ends with the bytes from one to the next."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        bundle, thread = arguments
        *arrays, spacing = members(code, bundle)
        offset = code.mul(spacing, thread)
        copies = []
        for array_type, array in zip(bundle_type, arrays, strict=False):
            first = array_parts(context, code, array_type, array).data
            start = code.gep(code.bitcast(first, I8.as_pointer()), [offset])
            copies.append(with_data(context, code, array_type, array, code.bitcast(start, first.type)))
        return context.make_tuple(code, bundle_type, [*copies, spacing])

    return bundle_type(bundle_type, types.int64), generate
