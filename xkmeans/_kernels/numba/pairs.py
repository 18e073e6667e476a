"""Distances from each row to many points, by direct float64 differences. A point is in each SIMD lane.

The points come in *spans* of SPAN. For `distance_sums` they also fall into *runs*, each of which has whole spans.
"""

from typing import Any

import numpy as np

from xkmeans._core.device import aligned_zeros, round_up
from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.records import DenseTable, PrivateVectors
from xkmeans._kernels.numba.rows import cell_at
from xkmeans._kernels.numba.simd import F64, Memory, Value, Variable, constant, emitted, fma, fusing, steps, when
from xkmeans._kernels.numba.target import GROUP, LANES

SPAN = LANES  # points in two float64 registers
ROWS = 4 * GROUP  # rows that meet a span while it is in the cache
_HALF = SPAN // 2


def spans_of(points: np.ndarray) -> np.ndarray:
    """The points SPAN at a time, transposed, and padded with zeros."""
    count, d = points.shape
    padded = np.zeros((round_up(count, SPAN), d))
    padded[:count] = points
    spans = aligned_zeros((len(padded) // SPAN, d, SPAN))
    spans[...] = padded.reshape(-1, SPAN, d).transpose(0, 2, 1)
    return spans


def runs_of(points: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spans in which each run of points is padded apart, with points of no weight.

    Returns the spans, the weights of their points, and the run that each span is of.
    """
    sizes = np.diff(edges)
    span_counts = (sizes + SPAN - 1) // SPAN
    padded_edges = (np.cumsum(span_counts) - span_counts) * SPAN
    places = np.arange(len(points)) + np.repeat(padded_edges - edges[:-1], sizes)

    padded_count = span_counts.sum() * SPAN
    sources = np.zeros(padded_count, np.int64)
    sources[places] = np.arange(len(points))
    padded_weights = np.zeros(padded_count)
    padded_weights[places] = weights
    return spans_of(points[sources]), padded_weights, np.repeat(np.arange(len(sizes)), span_counts)


def scratch_for(threads: int, d: int) -> tuple[Any, ...]:
    """For each thread: ROWS rows, the distances from a group of them to a span, and each row's sums by lane."""
    vectors = PrivateVectors((ROWS * d, np.float64), (GROUP * SPAN, np.float64), (ROWS * SPAN, np.float64))
    return tuple(vectors.zeros(threads))


@emitted()
def _measure(
    metric: Metric, rows: Memory, first: Value, spans: Memory, span: Value, halved: Value, found: Memory
) -> None:
    """Fill `found` with the distances from GROUP rows to the points of a span.

    Under cosine, a distance is the cost `halved`, and not its root.
    """
    d = spans.shape[1]
    points = spans + span * d * SPAN
    starts = [rows + (first + row) * d for row in range(GROUP)]
    totals = [[Variable(constant(0.0, F64, _HALF)) for _ in range(2)] for _ in range(GROUP)]
    for column in steps(0, d):
        halves = [points.load(column * SPAN + part, _HALF) for part in (0, _HALF)]
        for start, row_totals in zip(starts, totals, strict=True):
            for total, half in zip(row_totals, halves, strict=True):
                total.value = fusing(total.value, metric.term(start[column] - half))
    for row, row_totals in enumerate(totals):
        for part, total in zip((0, _HALF), row_totals, strict=True):
            found[row * SPAN + part] = total.value
    for place in steps(0, GROUP * SPAN, _HALF):
        with when(halved):
            found[place] = found.load(place, _HALF) * 0.5
        with when(~halved):
            found[place] = metric.root(found.load(place, _HALF))


@emitted()
def _store(found: Memory, row: Value, out: Memory, out_row: Value, first: Value) -> None:
    """Copy one row of `found` to `out`, from the column `first` on and as far as there are columns."""
    k = out.shape[1]
    target = out + out_row * k + first
    with when(first + SPAN < k + 1):
        target[0] = found.load(row * SPAN, SPAN).to(out.dtype)
    with when(first + SPAN > k):
        for lane in steps(0, k - first):
            target[lane] = found[row * SPAN + lane].to(out.dtype)


@emitted()
def _add_weighted(found: Memory, weights: Memory, span: Value, first: Value, sums: Memory) -> None:
    """Add `found`, times the weights of the span, to the sums of the rows from `first` on."""
    for row in range(GROUP):
        place = (first + row) * SPAN
        sums[place] = fma(found.load(row * SPAN, SPAN), weights.load(span * SPAN, SPAN), sums.load(place, SPAN))


@inlined
def _copy_rows(table: DenseTable, first: int, count: int, d: int, rows: np.ndarray) -> None:
    """Copy rows of the table as they are compared: in float64, and times their factors."""
    for row in range(count):
        factor = table.factors[first + row] if table.factors.size else 1.0
        for column in range(d):
            rows[at(row * d + column)] = cell_at(table, first + row, column) * factor


@inlined
def _close_run(sums: np.ndarray, first: int, count: int, runs: np.ndarray, span: int, out: np.ndarray) -> None:
    """After a run's last span, add up the lanes of each row's sums into `out`, and clear them."""
    for place in range(count * SPAN):
        out[first + place // SPAN, runs[span]] += sums[place]
    for place in range(sums.size):
        sums[place] = 0.0


@kernel
def all_pairs(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    table: DenseTable,
    spans: np.ndarray,
    weights: np.ndarray,
    runs: np.ndarray,
    halved: bool,
    thread_scratch: tuple[np.ndarray, np.ndarray, np.ndarray, int],
    out: np.ndarray,
    narrow_out: np.ndarray,
) -> None:
    """Fill `out` with the distances or, where the spans have `runs`, with their weighted sums over each run.

    Distances in float32 go to `narrow_out`. One of the two is empty.
    """
    fork(thread, job)
    rows, found, sums, _ = own_copy(thread_scratch, thread)
    d = table.X.shape[1]
    items = claim(thread, job)
    while len(items):
        for first in range(items.start, items.stop, ROWS):
            count = min(ROWS, items.stop - first)
            _copy_rows(table, first, count, d, rows)
            for span in range(len(spans)):
                for group in range(0, count, GROUP):
                    _measure(tag, rows, group, spans, span, halved, found)
                    if runs.size:
                        _add_weighted(found, weights, span, group, sums)
                    else:
                        for row in range(min(GROUP, count - group)):
                            if out.size:
                                _store(found, row, out, first + group + row, span * SPAN)
                            else:
                                _store(found, row, narrow_out, first + group + row, span * SPAN)
                if runs.size and (span + 1 == len(spans) or runs[span + 1] != runs[span]):
                    _close_run(sums, first, count, runs, span, out)
        items = claim(thread, job)
    join(thread, job)
