"""The two hot loops over sparse rows; `array_api/sparse.py` defines them."""

from typing import Any

import numpy as np

from xkmeans._core.sparse import CellRuns
from xkmeans._kernels.array_api import sparse as portable
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join
from xkmeans._kernels.numba.pool import ThreadPool
from xkmeans._kernels.numba.simd import F64, I64, Memory, Value, Variable, constant, emitted, fma, steps
from xkmeans._kernels.numba.target import LANES
from xkmeans._kernels.numba.variants import Entries
from xkmeans._kernels.records import SUM_LANES

_SPAN = 4 * LANES  # columns of the table whose sums stay in registers: eight of them, which hides an addition's delay
_ROWS_PER_CLAIM = 16
_PRODUCT_WORK = 4  # multiply-adds of the dense screen that take as long as one here, where each needs its own load
_NO_CENTERS, _NO_SUMS = np.empty((0, 0)), np.empty((0, 0), np.int32)


@emitted()
def _multiply_row(rows: Any, row: Value, table: Memory, products: Memory) -> None:
    width = table.shape[1]
    spanned = width & -_SPAN
    for start, stop, lanes in ((0, spanned, _SPAN), (spanned, width, SUM_LANES)):
        for first in steps(start, stop, lanes):
            total = Variable(constant(0.0, F64, lanes))
            for cell in steps(rows.edges[row], rows.edges[row + 1]):
                met = table.row_start(rows.columns[cell].to(I64)).load(first, lanes).to(F64)
                total.value = fma(met, rows.values[cell], total.value)
            products.row_start(row)[first] = total.value


@kernel
def multiply_rows(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    rows: CellRuns,
    centers: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> None:
    """By a table of float64 `centers`, or else of int32 `sums`. Its width is a multiple of SUM_LANES.

    An item is a row.
    """
    fork(thread, job)
    items = claim(thread, job)
    while len(items):
        for row in items:
            if centers.size:
                _multiply_row(rows, row, centers, products)
            else:
                _multiply_row(rows, row, sums, products)
        items = claim(thread, job)
    join(thread, job)


@inlined
def _add_dots(rows: CellRuns, clusters: np.ndarray, table: np.ndarray, dots: np.ndarray) -> None:
    for row in range(len(clusters)):
        cluster, total = at(clusters[row]), 0.0
        for cell in range(at(rows.edges[row]), at(rows.edges[row + 1])):
            total += rows.values[cell] * table[at(rows.columns[cell]), cluster]
        dots[row] += total


@kernel
def carry_rows(
    tag: MetricTag, rows: CellRuns, clusters: np.ndarray, weights: np.ndarray, table: np.ndarray, dots: np.ndarray
) -> None:
    _add_dots(rows, clusters, table, dots)
    for row in range(len(clusters)):
        cluster, weight = at(clusters[row]), weights[row]
        for cell in range(at(rows.edges[row]), at(rows.edges[row + 1])):
            table[at(rows.columns[cell]), cluster] += np.int32(rows.values[cell] * weight)
    _add_dots(rows, clusters, table, dots)


class SparseLoops:
    """Runs those kernels on the threads of one call."""

    def __init__(self, n_threads: int | None, compiled: Entries) -> None:
        self._compiled = compiled
        self.pool = ThreadPool(n_threads, compiled)

    def multiply(self, rows: CellRuns, table: np.ndarray) -> np.ndarray:
        products = np.empty((rows.n, table.shape[1]))
        share = self.pool.share(rows.n, _ROWS_PER_CLAIM, _PRODUCT_WORK * len(rows.values) * table.shape[1])
        tables = (table, _NO_SUMS) if table.dtype == np.float64 else (_NO_CENTERS, table)
        self.pool.run(self._compiled[multiply_rows], share, _as_compiled(rows), *tables, products)
        return products

    def carry(self, rows: CellRuns, clusters: np.ndarray, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
        if table.dtype != np.int32:  # It was made before these kernels were ready.
            return portable.carry(rows, clusters, weights, table)
        dots = np.zeros(rows.n)
        given = _as_compiled(rows), np.ascontiguousarray(clusters, np.int32), np.ascontiguousarray(weights, np.float64)
        self._compiled[carry_rows](None, *given, table, dots)
        return dots


def _as_compiled(rows: CellRuns) -> CellRuns:
    return CellRuns(*map(np.ascontiguousarray, rows, (np.int64, np.int32, np.float64)))
