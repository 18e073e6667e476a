"""Reading a tile of rows, and their reference costs.

Kernels are compiled without fused multiply-adds, so float64 arithmetic here rounds as NumPy's does. A lane past the
end of a list reads a row that exists, and stores nothing.

P is the metric's p if that is a multiple of 0.5, and otherwise 0.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra import libdevice

from xkmeans._kernels.triton.constants import LEAST_SQUARED_LENGTH


@triton.jit
def power(base: tensor, P: constexpr) -> tensor:
    """`metrics.power`, with its order of multiplications."""
    result = base
    if P == 0.5:
        result = tl.sqrt(base)
    elif P % 1 == 0.5:
        result = power(base, P - 0.5) * tl.sqrt(base)
    elif P > 1:
        result = power(base, P // 2)
        result = result * result
        if P % 2 == 1:
            result = result * base
    return result


@triton.jit
def term(difference: tensor, p: tensor, P: constexpr) -> tensor:
    """`Metric.term`. In float32 a general power is approximate, within the screen's slack."""
    if P > 0:
        result = power(tl.abs(difference), P)
    elif difference.dtype == tl.float64:
        result = libdevice.pow(tl.abs(difference), tl.zeros_like(difference) + p)
    else:
        result = tl.exp2(tl.log2(tl.abs(difference)) * p.to(tl.float32))
    return result


@triton.jit
def root(cost: tensor, p: tensor, P: constexpr) -> tensor:
    """`Metric.root` in float32, within the screen's slack."""
    if P == 1:
        result = cost
    elif P == 2:
        result = tl.sqrt(cost)
    else:
        result = tl.exp2(tl.log2(cost) * (1 / p).to(tl.float32))
    return result


@triton.jit
def only_if(mask: tensor, flag: tensor) -> tensor:
    """`mask` if the integer `flag` is 1, and no lane if it is 0. It is a product, so that a load needs no branch."""
    return mask.to(tl.int32) * flag != 0


@triton.jit
def locate(table: tl.tuple, rows: tensor) -> tl.tuple:
    """Where each row starts, and the float64 factor that it is compared at."""
    factors = tl.load(table.Factors + rows, only_if(rows >= 0, table.has_factors), 1.0)
    return table.X + rows.to(tl.int64) * table.row_stride, factors


@triton.jit
def widened(values: tensor) -> tensor:
    """Cells as float32, unless they are float64."""
    if values.dtype != tl.float64:
        values = values.to(tl.float32)
    return values


@triton.jit
def cells(Starts: tensor, column_stride: tensor, columns: tensor, d: tensor) -> tensor:
    """Load some columns of the rows that begin at `Starts`, with zeros past the last column."""
    Cells = Starts[:, None] + (columns.to(tl.int64) * column_stride)[None, :]
    return widened(tl.load(Cells, (columns < d)[None, :], 0.0))


@triton.jit
def _ordered_costs(
    Starts: tensor, column_stride: tensor, factors: tensor, Centers: tensor, d: tensor, p: tensor, P: constexpr
) -> tensor:
    """`Metric.cost` of each row at the centre that begins at its place in `Centers`, or at zero if that is None.

    Four columns load at once, and are added in order.
    """
    total = tl.zeros_like(factors)
    for at in tl.range(0, d, 4, loop_unroll_factor=2):
        columns = at + tl.arange(0, 4)
        differences = cells(Starts, column_stride, columns, d).to(tl.float64) * factors[:, None]
        if Centers is not None:
            differences -= cells(Centers, 1, columns, d)
        even, odd = tl.split(tl.reshape(term(differences, p, P), [differences.shape[0], 2, 2]))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        total = total + first + second + third + fourth
    return total


@triton.jit
def reference_costs(table: tl.tuple, rows: tensor, Centers: tensor, labels: tensor, p: tensor, P: constexpr) -> tensor:
    """`Metric.cost` of each row at the centre that its label names."""
    Starts, factors = locate(table, rows)
    OwnCenters = Centers + labels.to(tl.int64) * table.d
    return _ordered_costs(Starts, table.column_stride, factors, OwnCenters, table.d, p, P)


@triton.jit
def squared_lengths(Starts: tensor, column_stride: tensor, d: tensor) -> tensor:
    """Of the rows that begin at `Starts`, added in column order."""
    ones = tl.full(Starts.shape, 1.0, tl.float64)
    return _ordered_costs(Starts, column_stride, ones, None, d, 2.0, 2)


@triton.jit
def inverse_roots(squares: tensor) -> tensor:
    """`metrics.inverse_lengths`, from the squared lengths. In float64, roots and quotients are rounded correctly."""
    return tl.where(squares > tl.full([], LEAST_SQUARED_LENGTH, tl.float64), 1.0 / tl.sqrt(squares), 0.0)
