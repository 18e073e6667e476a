"""The distances. Each is a sum over columns of one `term` of the difference, and that is all a kernel knows."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

from xkmeans._core.checks import check_choice
from xkmeans._core.device import Array, device_of
from xkmeans._core.exact_sums import add_columns, square_root
from xkmeans._core.guest import cached_property
from xkmeans._core.option_names import option_name, option_set_to

_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "minkowski": None, "cosine": 2.0}
METRICS = tuple(_POWERS)
LEAST_SQUARED_LENGTH = 1e-290  # of a row that has a direction. Below that, squares lose digits to underflow.


def power(base: Any, exponent: float) -> Any:
    """`base ** exponent` for a non-negative base. Whole exponents multiply, so every backend rounds alike."""
    if exponent % 1 == 0.5 and exponent > 1:
        return power(base, exponent - 0.5) * base**0.5
    if exponent % 1:
        return base**exponent
    result = base
    for bit in f"{int(exponent):b}"[1:]:  # Square and multiply, from the second-highest bit down.
        result = result * result
        if bit == "1":
            result = result * base
    return result


def filled(values: Any, fill: Any) -> Any:
    """An array or a SIMD vector, with `fill` in place of each NaN."""
    if hasattr(values, "filled_with"):
        return values.filled_with(fill)
    xp = device_of(values).xp
    return xp.where(xp.isnan(values), fill, values)


@dataclass(frozen=True)
class Metric:
    """A distance, and the rule that gives a cluster its centre.

    Cosine is squared Euclidean distance between unit rows, halved: that equals 1 - cosine and does not cancel.
    The halving is left to `reported` and `distance`, so kernels treat the two metrics alike.
    """

    name: str = "euclidean"
    p: float = 2.0
    center: str = "auto"
    gaps: bool = False  # whether a NaN is a missing cell, which adds nothing to a cost and pulls on no centre

    @classmethod
    def named(cls, name: "str | Metric", p: float = 2, center: str = "auto") -> "Metric":
        """Check a user's `metric`, `p` and `center`. `cluster_table` passes one that is checked already."""
        if isinstance(name, Metric):
            return name
        check_choice("metric", name, METRICS)
        check_choice("center", center, ("auto", "mean"))
        if isinstance(p, bool) or not isinstance(p, Real) or not 1 <= p < math.inf:
            raise ValueError(f"{option_name('p')} must be a finite number of at least 1, got {p!r}.")
        if _POWERS[name] is not None and p not in (2, _POWERS[name]):
            needed, given = option_set_to("metric", "minkowski"), option_set_to("metric", name)
            raise ValueError(f"{option_set_to('p', p)} needs {needed}, got {given}.")
        return _shared_metric(str(name), _POWERS[name] or float(p), str(center))

    @cached_property
    def unit_rows(self) -> bool:
        """Whether rows and centres are scaled to length 1 before they are compared."""
        return self.name == "cosine"

    @cached_property
    def descends(self) -> bool:
        """Whether a centre minimises its cluster's cost, so that the cost never rises."""
        return self.center == "auto" or self.is_euclidean

    @cached_property
    def has_mean_centers(self) -> bool:
        """Whether the centre of least cost is a mean, so that `lloyd_step` is all that a descent needs."""
        return self.p == 2 and self.descends

    @cached_property
    def is_euclidean(self) -> bool:
        return self.p == 2 and not self.unit_rows

    def term(self, difference: Any) -> Any:
        """One column's part of the cost. Written with operators alone, it serves arrays and SIMD vectors."""
        if self.gaps:
            difference = filled(difference, 0.0)
        return power(difference if self.p % 2 == 0 else abs(difference), self.p)

    def cost(self, rows: Array, centers: Array) -> Array:
        """The reference cost of float64 rows at their centres, which decides every label."""
        return add_columns(self.term(rows - centers))

    def root(self, cost: Any) -> Any:
        """The norm behind a cost. It obeys the triangle inequality, which all bounds rest on."""
        return cost if self.p == 1 else cost ** (1 / self.p)

    def distance(self, cost: Any) -> Any:
        """The distance that users see for a reference cost."""
        return cost * 0.5 if self.unit_rows else self.root(cost)

    def reported(self, cost: float) -> float:
        """The inertia that users see for a sum of reference costs."""
        return cost * 0.5 if self.unit_rows else cost

    def positions(self, centers: Array, xp: Any) -> Array:
        """Float64 centres as rows are compared with them."""
        return centers * inverse_lengths(centers, xp)[:, None] if self.unit_rows else centers


_shared_metric = lru_cache(Metric)  # so that its properties are worked out once


def inverse_lengths(rows: Array, xp: Any) -> Array:
    """What scales each float64 row to length 1; zero for a row without a direction."""
    squares = add_columns(rows * rows)
    usable = squares > LEAST_SQUARED_LENGTH
    return xp.astype(usable, rows.dtype) / square_root(xp.where(usable, squares, xp.ones_like(squares)))
