"""How a kernel shares its work among threads, without a return to Python.

Python calls a kernel once, as thread 0. `fork` posts that very call on a board, where helpers that are waiting in
`serve` find it and repeat it under their own numbers. Each thread `claim`s items until none are left, and `join`
holds thread 0 back until the helpers are out. Waking a sleeping thread and handing over the GIL would take longer
than a whole pass over 100,000 narrow rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from xkmeans._kernels.numba.compiling import MetricTag, called, inlined, kernel
from xkmeans._kernels.numba.simd import I8, I32, I64, Memory, Value, builder, emitted

# The board is an int64 array. Python fills in the job: the items from START to STOP, STEP at a time, for THREADS.
START, STOP, STEP, THREADS, CLOSED, YIELD = range(6)
_CALL, _ARGUMENTS, _POSTS = range(6, 9)  # The count of posts goes up as one opens and as it closes: odd is open.
LINE = 16  # entries that keep two counters out of one pair of cache lines
_INSIDE = LINE  # how many helpers are in the call
_CURSORS = 2 * LINE  # for each thread, the next item of its stretch and the stretch's end
_PATIENCE = 3000  # looks at an empty board, after which a helper goes to sleep


def job_size(threads: int) -> int:
    return _CURSORS + threads * LINE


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
def _post_this_call(job: Memory) -> None:
    """Put the enclosing kernel's arguments on the board, and a function that calls it with them and a thread."""
    code = builder()
    enclosing = code.function
    result, error, *arguments = enclosing.args  # Numba's own two, and then the kernel's.
    bundle = cgutils.make_anonymous_struct(code, arguments)
    saved = cgutils.alloca_once_value(code, bundle)

    repeat = ir.Function(code.module, ir.FunctionType(ir.VoidType(), [I64, I64]), f"{enclosing.name}.repeat")
    repeat.linkage = "internal"
    inner = ir.IRBuilder(repeat.append_basic_block())
    kind, _, *rest = cgutils.unpack_tuple(
        inner, inner.load(inner.inttoptr(repeat.args[0], saved.type), typ=bundle.type)
    )
    outputs = [inner.bitcast(inner.alloca(I64), each.type) for each in (result, error)]  # Each gets a pointer.
    inner.call(enclosing, [*outputs, kind, repeat.args[1], *rest])
    inner.ret_void()
    job[_CALL], job[_ARGUMENTS] = (Value(code.ptrtoint(each, I64)) for each in (repeat, saved))


@emitted()
def _repeat_call(job: Memory, thread: Value) -> None:
    _call_at(job[_CALL], ir.VoidType(), job[_ARGUMENTS], thread)


@inlined
def fork(thread: int, job: np.ndarray) -> None:
    """Begin a kernel whose first arguments are a `MetricTag`, the thread and the board. It must end with `join`."""
    threads, count = 0 if thread else job[THREADS], job[STOP] - job[START]
    for each in range(threads):
        job[_CURSORS + each * LINE] = job[START] + count * each // threads
        job[_CURSORS + each * LINE + 1] = job[START] + count * (each + 1) // threads
    if threads > 1:
        _post_this_call(job)
        _add_atomically(job, _POSTS, 1)


@called
def claim(thread: int, job: np.ndarray) -> range:
    """Items that no other thread will get; none, once all are taken.

    A thread starts on a stretch of its own, which its cache may still hold from the last pass, and then helps others.
    The last claims are small, so that all threads finish together.
    """
    for turn in range(job[THREADS]):
        cursor = _CURSORS + (thread + turn) % job[THREADS] * LINE
        end = job[cursor + 1]
        left = end - _read(job, cursor)
        if left > 0:
            step = job[STEP] if left > 2 * job[STEP] or job[THREADS] == 1 else (job[STEP] + 7) // 8
            start = _add_atomically(job, cursor, step)
            if start < end:  # Another thread may have been quicker.
                return range(start, min(start + step, end))
    return range(0)


@called
def join(thread: int, job: np.ndarray) -> None:
    if thread == 0 and job[THREADS] > 1:
        _add_atomically(job, _POSTS, 1)
        while _read(job, _INSIDE):
            _give_way(job)


@kernel
def serve(kind: MetricTag, thread: int, job: np.ndarray) -> None:
    """Join in each call that is posted, until there has been none for a while."""
    served = idle = 0
    while idle < _PATIENCE and not _read(job, CLOSED):
        post = _read(job, _POSTS)
        if post % 2 == 0 or post == served:
            idle += 1
            _give_way(job)
            continue
        _add_atomically(job, _INSIDE, 1)  # From here on, thread 0 cannot leave; but it may have left already.
        if _read(job, _POSTS) == post and thread < job[THREADS]:
            _repeat_call(job, thread)
            idle = 0
        _add_atomically(job, _INSIDE, -1)
        served = post


@intrinsic
def own_copy(_: Any, bundle: Any, thread: Any) -> Any:
    """A thread's copy of a tuple of arrays. The tuple is thread 0's, and ends with the bytes from one to the next."""

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
        *arrays, spacing = cgutils.unpack_tuple(code, arguments[0])
        offset, moved = code.mul(spacing, arguments[1]), []
        for kind, value in zip(bundle, arrays, strict=False):
            array = context.make_array(kind)(context, code, value)
            start = code.gep(code.bitcast(array.data, I8.as_pointer()), [offset])
            array.data = code.bitcast(start, array.data.type)
            moved.append(array._getvalue())
        return context.make_tuple(code, bundle, [*moved, spacing])

    return bundle(bundle, types.int64), generate
