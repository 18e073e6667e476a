"""The forms of the screen, and how far those on tensor cores can be from the truth.

The form "direct" adds the metric's terms, and `screen.Slack` covers its error. The other two serve p = 2 on tensor
cores, as |y|^2 + |c|^2 - 2 y.c. They first *shrink* each scaled row and centre into the range of float16. "half" then
rounds such a vector v to float16, h; "split" also keeps l, the float16 of v - h.

Let r be the part of v that is lost, and t be 2^-11 for "half" and 2^-22 for "split". A row's *length bound*, a, is a
little more than |y| + sqrt(d) 2^-25 / t, so that |r_y| <= t a even where float16 underflows. A centre's r is measured,
as it may be clamped too. With u = 2^-24, the product y.c is then off by at most

    a (t |c| + |r_c| + kappa (|c| + |r_c| + 2^-14)),    kappa = (3d + 32) u.

Kappa is there because tensor cores multiply exactly but truncate as they add: at worst by 2u of the largest term, for
each of d terms and d / 4 partial sums, where a subnormal counts as 2^-14. Besides, "split" leaves out l_y.l_c, which is
16u |y| |c| at most, and a few roundings follow. Twice the bracket is the centre's *error weight*, w, and its *floor*
is |c|^2, rounded down. So |y|^2 + floor - a w - 2 y.c is a lower bound on the cost, and a score is half of that.

The first three of those terms, the *addends*, come from one more product, in bfloat16, which has the range of float32.
Three of its numbers hold a float32 exactly, and a and w are rounded up. Its truncations lose under 32u (|y|^2 + |c|^2),
by which the two are rounded down as well.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from xkmeans._kernels.triton.constants import INF, UNIT
from xkmeans._kernels.triton.triton_internals import constexpr_function

SHRINK = constexpr(2.0**-14)  # Scaled rows reach 2^29, and float16 ends below 2^16.
GROW = constexpr(2.0**28)  # undoes that in a cost
FLOOR_SLACK = constexpr(40 * UNIT.value)  # the share by which a floor is rounded down: the addends' 32u, and roundings
BFLOAT_STEP = constexpr(2.0**-7)  # the most that cutting a number to bfloat16 loses of it
ADDENDS = constexpr(16)  # the fewest columns that tensor cores multiply

_HALF_UNDERFLOW = constexpr(2.0**-25)  # the most that float16 loses of a subnormal
_HALF_LEAST_NORMAL = constexpr(2.0**-14)
_LENGTH_SLACK = constexpr(2.0**-9)  # the "little more" of a length bound, for the rounding of |y| up to |h|
_NORM_ROUNDINGS = constexpr(36)  # that |y|^2 meets after its sum, in units of u: the addends' 32, and a few more
_BFLOAT_MASK = constexpr(-0x10000)  # A bfloat16 is the upper half of a float32.

# The columns of the addends. The first six hold the three parts of each side's square, in turn.
_ERROR_COLUMN = constexpr(6)  # holds a, or -w / 2
ROW_SIDE = constexpr(0)
CENTER_SIDE = constexpr(1)


@triton.jit
def halves(shrunk: tensor) -> tl.tuple:
    """The float16 parts h and l."""
    high = shrunk.to(tl.float16)
    return high, (shrunk - high.to(tl.float32)).to(tl.float16)


@constexpr_function
def _lost_share(form: str) -> float:
    """The t of a form."""
    return 2.0**-11 if form == "half" else 2.0**-22


@triton.jit
def norm_error(d: tensor, TILE: constexpr) -> tensor:
    """The share by which |y|^2 may be off, in a score. It is added within each tile of columns, then across them."""
    roundings = d // TILE.columns + (TILE.columns + _NORM_ROUNDINGS)
    return roundings.to(tl.float32) * UNIT


@triton.jit
def length_bounds(norms: tensor, d: tensor, TILE: constexpr) -> tensor:
    """Each row's a, from its |y|^2."""
    underflow = tl.sqrt(d.to(tl.float32)) * (_HALF_UNDERFLOW / _lost_share(TILE.form))
    return (tl.sqrt(norms) + underflow) * (1 + _LENGTH_SLACK + norm_error(d, TILE))


@triton.jit
def error_weights(norms: tensor, lost_squares: tensor, d: tensor, FORM: constexpr) -> tensor:
    """Each centre's w, from its |c|^2 and |r_c|^2."""
    length = tl.sqrt(norms)
    lost = tl.sqrt(lost_squares)
    kappa = (3 * d + 32).to(tl.float64) * UNIT
    return 2 * (_lost_share(FORM) * length + lost + kappa * (length + lost + _HALF_LEAST_NORMAL))


@triton.jit
def addends(squares: tensor, error_factors: tensor, SIDE: constexpr) -> tensor:
    """The rows' or the centres' factor of the addends, as the bits of bfloat16 numbers.

    Column 2i + SIDE holds part i of a square, and meets the number 0.5 on the other side.
    """
    columns = tl.arange(0, ADDENDS)[None, :]
    coarse = _cut(squares)
    rest = tl.where(squares < INF, squares - coarse, 0.0)
    middle = _cut(rest)
    finer_parts = tl.where(columns < 4, middle[:, None], (rest - middle)[:, None])
    parts = tl.where(columns < 2, coarse[:, None], finer_parts)
    errors = tl.where(columns == _ERROR_COLUMN, error_factors[:, None] * (1 + BFLOAT_STEP), 0.0)
    parts_and_halves = tl.where(columns % 2 == SIDE, parts, 0.5)
    values = tl.where(columns < _ERROR_COLUMN, parts_and_halves, errors)
    return (values.to(tl.int32, bitcast=True) >> 16).to(tl.int16)


@triton.jit
def _cut(values: tensor) -> tensor:
    """Rounded towards zero, to bfloat16."""
    return (values.to(tl.int32, bitcast=True) & _BFLOAT_MASK).to(tl.float32, bitcast=True)
