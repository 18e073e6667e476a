"""Distances from each row to many points, by direct float64 differences. A point is in each SIMD lane."""

from typing import Any

import numpy as np

from xkmeans._core.device import aligned_zeros
from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.compiling import MetricTag, at, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.records import Table, private
from xkmeans._kernels.numba.simd import F64, Memory, Value, Variable, constant, emitted, fma, fusing, steps, when
from xkmeans._kernels.numba.target import GROUP, LANES

SPAN = LANES  # points in two float64 registers
ROWS = 4 * GROUP  # rows that meet a span while it is in the cache
_HALF = SPAN // 2


def spans_of(points: np.ndarray) -> np.ndarray:
    """The points SPAN at a time, transposed, and padded with zeros."""
    count, d = points.shape
    padded = np.zeros((count + -count % SPAN, d))
    padded[:count] = points
    spans = aligned_zeros((len(padded) // SPAN, d, SPAN))
    spans[...] = padded.reshape(-1, SPAN, d).transpose(0, 2, 1)
    return spans


def runs_of(points: np.ndarray, weights: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Spans in which each run of points is padded apart, with points of no weight; their weights; their runs."""
    sizes = np.diff(edges)
    spans = -(-sizes // SPAN)
    places = np.arange(len(points)) + np.repeat((np.cumsum(spans) - spans) * SPAN - edges[:-1], sizes)
    sources, spread = np.zeros(spans.sum() * SPAN, np.int64), np.zeros(spans.sum() * SPAN)
    sources[places], spread[places] = np.arange(len(points)), weights
    return spans_of(points[sources]), spread, np.repeat(np.arange(len(sizes)), spans)


def scratch_for(threads: int, d: int) -> tuple[Any, ...]:
    """For each thread: some rows, their distances to a span, and their sums."""
    return tuple(private(threads, (ROWS * d, np.float64), (GROUP * SPAN, np.float64), (ROWS * SPAN, np.float64)))


@emitted()
def _measure(
    metric: Metric, rows: Memory, first: Value, spans: Memory, span: Value, halved: Value, found: Memory
) -> None:
    """Distances from GROUP rows to the points of a span."""
    d = spans.shape[1]
    points, starts = spans + span * d * SPAN, [rows + (first + row) * d for row in range(GROUP)]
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
    k = out.shape[1]
    target = out + out_row * k + first
    with when(first + SPAN < k + 1):
        target[0] = found.load(row * SPAN, SPAN).to(out.kind)
    with when(first + SPAN > k):
        for lane in steps(0, k - first):
            target[lane] = found[row * SPAN + lane].to(out.kind)


@emitted()
def _add_weighted(found: Memory, weights: Memory, span: Value, first: Value, sums: Memory) -> None:
    for row in range(GROUP):
        place = (first + row) * SPAN
        sums[place] = fma(found.load(row * SPAN, SPAN), weights.load(span * SPAN, SPAN), sums.load(place, SPAN))


@kernel
def all_pairs(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    table: Table,
    spans: np.ndarray,
    weights: np.ndarray,
    runs: np.ndarray,
    halved: bool,
    thread_scratch: tuple[np.ndarray, np.ndarray, np.ndarray, int],
    out: np.ndarray,
) -> None:
    """Fill `out` with the distances or, where the spans have `runs`, with their weighted sums over each run."""
    fork(thread, job)
    rows, found, sums, _ = own_copy(thread_scratch, thread)
    d = table.X.shape[1]
    items = claim(thread, job)
    while len(items):
        for first in range(items.start, items.stop, ROWS):
            count = min(ROWS, items.stop - first)
            for row in range(count):
                factor = table.factors[first + row] if table.factors.size else 1.0
                for f in range(d):
                    rows[at(row * d + f)] = table.X[at(first + row), f] * factor
            for span in range(len(spans)):
                for group in range(0, count, GROUP):
                    _measure(tag, rows, group, spans, span, halved, found)
                    if runs.size:
                        _add_weighted(found, weights, span, group, sums)
                    else:
                        for row in range(min(GROUP, count - group)):
                            _store(found, row, out, first + group + row, span * SPAN)
                if runs.size and (span + 1 == len(spans) or runs[span + 1] != runs[span]):
                    for place in range(count * SPAN):
                        out[first + place // SPAN, runs[span]] += sums[place]
                    for place in range(sums.size):
                        sums[place] = 0.0
        items = claim(thread, job)
    join(thread, job)
