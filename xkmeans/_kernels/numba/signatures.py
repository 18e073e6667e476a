"""The kernels of each variant, and the types of their arguments.

Compiled code takes these on trust: Numba's look at each argument would outlast a small pass. `test_first_run.py`
checks calls against them.
"""

from typing import Any

import numpy as np
from numba import from_dtype, typeof
from numba.types import Array, Integer, NamedTuple, Tuple, boolean, float32, float64, int16, int32, int64, uint32

from xkmeans._core.sparse import CellRuns
from xkmeans._core.storage import STORAGE_TYPES
from xkmeans._kernels.numba import (
    centers,
    descent,
    jobs,
    moves,
    pairs,
    passes,
    pivots,
    seeds,
    shortlists,
    sketch,
    sparse,
    sweep,
    vectors,
)
from xkmeans._kernels.numba.compiling import MetricTag
from xkmeans._kernels.numba.records import (
    NO_BEST_TWO,
    NO_BOUNDS,
    NO_CENTERS,
    NO_SUMS,
    DenseTable,
    PackedCenters,
    ThreadLocals,
    TileScratch,
)
from xkmeans._kernels.numba.tactics import TACTICS
from xkmeans._kernels.numba.updates import Centers
from xkmeans._kernels.numba.variants import BY_ROW, PAIRS, SHORTLISTS, SKETCH, SPARSE, CpuVariant
from xkmeans._kernels.records import Offers
from xkmeans._kernels.screen import Screen, Slack
from xkmeans._kernels.sketch import Candidates, RowFacts, Sketch, SketchCenters, Transfers, Visit

Signatures = dict[Any, tuple[Any, ...]]

_ANY_METRIC = MetricTag(2.0)  # for kernels that are the same under all, so that they compile once
_VECTOR, _MATRIX = float64[::1], float64[:, ::1]
_LABELS, _INDICES = int32[::1], int64[::1]
_THREAD_AND_JOB = int64, int64[::1]
_DIGITS = int64[:, ::1]
_CENTER_DISTANCES = float32[:, ::1]
_TACTICS = from_dtype(TACTICS)[::1]
_BOUNDS, _SUMS, _CACHE = typeof(NO_BOUNDS), typeof(NO_SUMS), typeof(NO_BEST_TWO)
_SCRATCH, _LOCALS = typeof(TileScratch.of(1, 1, 1)), typeof(ThreadLocals.of(1, 1))
_PACKED = typeof(PackedCenters.of(Screen(1.0, np.zeros(1), False, Slack(0, 0, 0)), 1, 1))


def signatures_of(variant: CpuVariant) -> Signatures:
    """Those that no other variant shares come first."""
    tag = MetricTag(variant.p, variant.gaps)
    # "C" here only promises contiguous rows. `simd.Memory` goes by the strides, and no kernel indexes a table itself.
    cells = Array(_cell_type(variant.dtype), 2, "C" if variant.order == BY_ROW else "A", readonly=True)
    table = NamedTuple((cells, _VECTOR, _VECTOR), DenseTable)
    serve = {jobs.serve: (_ANY_METRIC, *_THREAD_AND_JOB)}
    if variant.job == PAIRS:
        spans, scratch, outs = float64[:, :, ::1], typeof(pairs.scratch_for(1, 1)), (_MATRIX, float32[:, ::1])
        return _threaded(tag, {pairs.all_pairs: (table, spans, _VECTOR, _INDICES, boolean, scratch, *outs)}) | serve
    if variant.job == SHORTLISTS:
        found = {shortlists.fill_shortlists: (int64, table, _MATRIX, _PACKED, _SCRATCH, int32[:, ::1], _MATRIX)}
        return _threaded(tag, found) | _for_metric(tag) | serve
    if variant.job == SPARSE:
        runs = NamedTuple((_INDICES, _LABELS, _VECTOR), CellRuns)
        found = _threaded(_ANY_METRIC, {sparse.multiply_rows: (runs, _MATRIX, int32[:, ::1], _MATRIX)})
        return found | {sparse.carry_rows: (_ANY_METRIC, runs, _LABELS, _VECTOR, int32[:, ::1], _VECTOR)} | serve
    if variant.job == SKETCH:
        return _for_sketch(table) | serve
    return _for_table(tag, table, variant) | _for_metric(tag) | _for_all() | serve


def _cell_type(storage: str) -> Any:
    """Numba knows no float of 16 bits on a CPU. Kernels take its bits, and see by the type's name what they mean."""
    return Integer(storage, 16, signed=True) if storage.endswith("float16") else from_dtype(np.dtype(storage))


def _threaded(tag: MetricTag, signatures: Signatures) -> Signatures:
    """With the arguments that `ThreadPool.run` puts first."""
    return {kernel: (tag, *_THREAD_AND_JOB, *others) for kernel, others in signatures.items()}


def _for_table(tag: MetricTag, table: Any, variant: CpuVariant) -> Signatures:
    found = {
        sweep.sweep: (_TACTICS, table, _MATRIX, _PACKED, _CENTER_DISTANCES, _CACHE, _BOUNDS, _SCRATCH, _LOCALS, _SUMS),
        passes.flag_closer: (int64, table, _VECTOR, _PACKED, _SCRATCH, uint32[:, ::1]),
        passes.find_costs: (table, Tuple((_INDICES, int64)), _MATRIX, _LABELS, _SCRATCH, _VECTOR, _DIGITS),
    }
    if variant.p != 2 and not variant.gaps:
        cubes, tables = float64[:, :, ::1], float64[:, :, :, ::1]
        found[pivots.weigh] = table, _LABELS, cubes, _VECTOR, tables, _MATRIX, cubes, int64[:, ::1]
    word = from_dtype(np.dtype(f"u{STORAGE_TYPES[variant.dtype].host_dtype.itemsize}"))
    return _threaded(tag, found) | _threaded(_ANY_METRIC, {passes.find_extent: (word[::1], word, word[:, ::1])})


def _for_sketch(table: Any) -> Signatures:
    floats, rows, clusters = (
        float32[::1],
        NamedTuple((int16[:, ::1], _LABELS), Sketch),
        typeof(SketchCenters.empty(2, 2)),
    )
    visit = NamedTuple((_INDICES, _LABELS, NamedTuple((_INDICES, _LABELS), Candidates), floats, floats), Visit)
    facts = NamedTuple((_LABELS, floats, _LABELS, floats), RowFacts)
    threaded = {
        sketch.round_rows: (table, _VECTOR, float64, rows),
        sketch.visit_rows: (rows, clusters, visit, _SCRATCH, facts, boolean[::1]),
        sketch.transfer: (rows, clusters, NamedTuple((_LABELS, _INDICES, _INDICES, _VECTOR), Transfers)),
    }
    return _threaded(_ANY_METRIC, threaded) | {sketch.sort_by_label: (_ANY_METRIC, _LABELS, _INDICES, _INDICES)}


def _for_metric(tag: MetricTag) -> Signatures:
    found = {
        centers.pack_centers: (_TACTICS, _MATRIX, _MATRIX, _PACKED, float32[::1]),
        centers.add_local_drift: (_TACTICS, _VECTOR, int64, _BOUNDS, _PACKED, _SCRATCH, _CENTER_DISTANCES),
    }
    return _threaded(tag, found)


def _for_all() -> Signatures:
    threaded = {
        moves.gather: (int64, _LOCALS, _SUMS, _MATRIX),
        vectors.add_digits: (_VECTOR, _VECTOR, _DIGITS),
        vectors.draw: (int64, float64, _VECTOR, _LABELS, _VECTOR, _VECTOR, boolean[::1]),
        vectors.rename: (_LABELS, _LABELS),
    }
    offers = NamedTuple((_INDICES, _VECTOR, _LABELS, _INDICES, _VECTOR), Offers)
    request = typeof(descent.Request(0, 0.0, 0.0, 0.0, 0, False, False))
    workload = typeof(descent.Workload(0, 0.0, 0.0, 0.0, 0.0, 0.0))
    job_and_calls, progress = (int64[::1], int64[::1]), from_dtype(descent.PROGRESS)[::1]
    plan = *job_and_calls, progress, _TACTICS, request, workload
    arrays = typeof(Centers(*[NO_CENTERS] * len(Centers._fields))), _SUMS, _BOUNDS, _VECTOR, _CACHE
    return _threaded(_ANY_METRIC, threaded) | {
        passes.list_flags: (_ANY_METRIC, uint32[:, ::1], _LABELS, _INDICES),
        seeds.pick_seeds: (_ANY_METRIC, offers, _VECTOR, _VECTOR, int64, _INDICES),
        descent.take_steps: (_ANY_METRIC, *plan, *arrays, boolean, _LOCALS, _MATRIX),
    }
