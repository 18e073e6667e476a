"""Device functions on a tile of rows: reading them, their reference costs, and lists of them.

Kernels are compiled without fused multiply-adds, so float64 arithmetic here rounds as NumPy's does. A lane past the
end of a list reads row 0 and stores nothing. P is the metric's p if that is a multiple of 0.5, and otherwise 0.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor
from triton.language.extra import libdevice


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
def when(mask: tensor, flag: tensor) -> tensor:
    """`mask` if the integer `flag` is 1, and no lane if it is 0."""
    return mask.to(tl.int32) * flag != 0


@triton.jit
def locate(X: tensor, row_step: tensor, Factors: tensor, factored: tensor, rows: tensor) -> tl.tuple:
    """Where each row starts, and the float64 factor that it is compared at."""
    return X + rows.to(tl.int64) * row_step, tl.load(Factors + rows, when(rows >= 0, factored), 1.0)


@triton.jit
def cells(starts: tensor, col_step: tensor, columns: tensor, d: tensor) -> tensor:
    """Rows by `columns`, with zeros past the last one."""
    return tl.load(starts[:, None] + (columns.to(tl.int64) * col_step)[None, :], (columns < d)[None, :], 0.0)


@triton.jit
def reference_costs(
    starts: tensor,
    col_step: tensor,
    factors: tensor,
    Centers: tensor,
    labels: tensor,
    d: tensor,
    p: tensor,
    P: constexpr,
) -> tensor:
    """`Metric.cost` of each row at one centre. Four columns load at once, and are added in order."""
    total = tl.zeros_like(factors)
    owners = Centers + labels.to(tl.int64) * d
    for at in range(0, d, 4):
        columns = at + tl.arange(0, 4)
        values = cells(starts, col_step, columns, d).to(tl.float64) * factors[:, None]
        terms = term(values - cells(owners, 1, columns, d), p, P)
        even, odd = tl.split(tl.reshape(terms, [terms.shape[0], 2, 2]))
        first, third = tl.split(even)
        second, fourth = tl.split(odd)
        total = total + first + second + third + fourth
    return total


@triton.jit
def listed(List: tensor, count: tensor, at: tensor, BN: constexpr) -> tl.tuple:
    """The entries of a list from `at` on, and which of them exist."""
    places = at + tl.arange(0, BN)
    return tl.load(List + places, places < count, 0), places < count


@triton.jit
def reserve(Count: tensor, chosen: tensor) -> tensor:
    """A place at the end of a list for each chosen lane. Tiles land in any order, on which no result depends."""
    ones = chosen.to(tl.int32)
    wanted = tl.sum(ones, 0)
    return tl.atomic_add(Count, wanted, wanted > 0, sem="relaxed") + tl.cumsum(ones, 0) - 1


@triton.jit
def append_three(List: tensor, Count: tensor, room: tensor, chosen: tensor, rows: tensor, a: tensor, b: tensor) -> None:
    """Add to a list of rows with two labels each, which lie `room` and twice `room` entries further on."""
    places = List + reserve(Count, chosen)
    tl.store(places, rows, chosen)
    tl.store(places + room, a, chosen)
    tl.store(places + 2 * room, b, chosen)
