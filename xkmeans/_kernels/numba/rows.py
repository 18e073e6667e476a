"""Reading single rows of a table in any memory order, and their reference costs."""

from typing import Any

from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.columns import for_columns
from xkmeans._kernels.numba.narrow import is_narrow, widened
from xkmeans._kernels.numba.prefetching import fetch_ahead
from xkmeans._kernels.numba.simd import (
    F64,
    I32,
    Memory,
    Value,
    Variable,
    constant,
    emitted,
    least,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.numba.target import LANES

_PAIRS = max(4, LANES // 2)  # reference costs computed together: a register of float64, or the four that transpose


def row_factor(factors: Memory, row: Value) -> Value:
    """A row's entry in a vector that stands for ones if it is empty."""
    result = Variable(constant(1.0, F64))
    with when(factors.size > 0):
        result.value = factors[row]
    return result.value


def row_factors(factors: Memory, rows: list[Value], times: Value) -> Value:
    """A vector of `times` by each row's `row_factor`."""
    result = Variable(times.splat(len(rows)))
    with when(factors.size > 0):
        result.value *= vector([factors[row] for row in rows])
    return result.value


@emitted(types.float64)
def cell_at(table: Any, row: Value, column: Value) -> Value:
    return widened(table.X, table.X.row_start(row)[column * table.X.strides[1]]).to(F64)


def load_part(matrix: Memory, row: Value, first: Value, lanes: int) -> Value:
    """Some columns of one row as float64, with zeros past its end."""
    start = matrix.row_start(row)
    d = matrix.shape[1]
    if matrix.layout == "C":
        load = start.load_narrow if is_narrow(matrix) else start.load_first
        return widened(matrix, load(first, d - first, lanes)).to(F64)
    cells = vector([start[least(first + lane, d - 1) * matrix.strides[1]] for lane in range(lanes)])
    inside = constant(range(lanes), I32) < (d - first).to(I32)
    return where(inside, widened(matrix, cells), 0.0).to(F64)


@emitted()
def reference_costs(metric: Metric, table: Any, centers: Memory, count: Value, scratch: Any) -> None:
    """Fill `scratch.pair_costs` for its first `count` pairs of a row and a label. A pair is in each SIMD lane."""
    for first in steps(0, count, _PAIRS):
        places = [least(first + lane, count - 1) for lane in range(_PAIRS)]
        rows = [scratch.pair_rows[place] for place in places]
        labels = [scratch.pair_labels[place].to(first.dtype) for place in places]
        factors = row_factors(table.factors, rows, constant(1.0, F64))
        total = Variable(constant(0.0, F64, _PAIRS))
        for column, (of_rows, of_centers) in for_columns((table.X, rows), (centers, labels)):
            fetch_ahead(table.X, rows[0], column, len(of_rows), _PAIRS)
            for cells, center_cells in zip(of_rows, of_centers, strict=True):
                total.value += metric.term(cells.to(F64) * factors - center_cells)
        scratch.pair_costs[first] = total.value


@emitted(types.float64)
def quick_cost(metric: Metric, table: Any, centers: Memory, row: Value, label: Value) -> Value:
    """The terms of a reference cost, added in another order: the sum is within a share d * 2^-52 of it."""
    factor = row_factor(table.factors, row)
    total = Variable(constant(0.0, F64, LANES))
    for first in steps(0, table.X.shape[1], LANES):
        cells = load_part(table.X, row, first, LANES)
        center = load_part(centers, label.to(row.dtype), first, LANES)
        total.value += metric.term(cells * factor - center)
    return total.value.fold(Value.__add__)
