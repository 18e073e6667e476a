"""The first pass over a table: it refuses bad cells and weights, and finds the range that exact sums must cover."""

import math
from dataclasses import dataclass

import numpy as np

from xkmeans._core.device import Array, to_host
from xkmeans._core.exact_sums import Total, grid_for, square_root
from xkmeans._core.inputs import Columns, cell_name
from xkmeans._core.metrics import LEAST_SQUARED_LENGTH, Metric
from xkmeans._kernels.contract import Block, Kernels, SumLayout

# Costs, and weighted sums of them, must stay within float64. For p > 2 the limit applies to a difference's p-th power.
_VALUE_DIGITS = 200
_WEIGHT_LIMIT = 1e80


def value_limit(metric: Metric) -> float:
    """The largest magnitude that a cell may have."""
    return 10 ** (_VALUE_DIGITS / 2) if metric.p <= 2 else 10 ** (_VALUE_DIGITS / metric.p) / 2


@dataclass(frozen=True)
class Survey:
    """The addable record of that pass."""

    n: int
    largest: float  # magnitude of a cell
    finest: float  # every cell is a multiple of this
    heaviest: float
    lightest: float  # weight above zero
    weight: Total

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.n + other.n,
            max(self.largest, other.largest),
            min(self.finest, other.finest),
            max(self.heaviest, other.heaviest),
            min(self.lightest, other.lightest),
            self.weight + other.weight,
        )

    def check_for_fit(self, metric: Metric) -> None:
        """Refuse what only the whole table can show."""
        if self.heaviest == 0:
            raise ValueError("sample_weight is zero for every row; at least one weight must be above zero.")
        if self.heaviest < 1 / _WEIGHT_LIMIT:
            raise ValueError(
                f"The largest sample_weight is below the limit of {1 / _WEIGHT_LIMIT:g}. Rescale the weights."
            )
        if 0 < self.largest < (least := 10 ** (-_VALUE_DIGITS / max(metric.p, 2)) / (1 + (metric.p > 2))):
            raise ValueError(f"The largest value in X is below the limit of {least:g}. Rescale X.")

    def layout(self, d: int, metric: Metric) -> SumLayout:
        """Limbs enough for exact sums of these rows and weights."""
        unit = self.lightest == self.heaviest == 1
        largest, finest = self.largest, self.finest
        if metric.unit_rows and metric.center == "auto":
            largest, finest = 1.5, 2.0**-56  # A centre has length 1 too, so finer bits would not show in it.
        elif not unit:
            finest *= 2.0**-53  # A product with a weight fills a float64.
        grid = grid_for(largest * self.heaviest, finest * self.lightest, self.n)
        return SumLayout(d, grid, grid_for(self.heaviest, 1.0 if unit else math.ulp(self.lightest), self.n))


def join_surveys(surveys: list[Survey], metric: Metric) -> tuple[Survey, float]:
    """The survey of a table, and one `largest` for all its blocks, as a screen must cover centres from any."""
    survey = sum(surveys[1:], surveys[0])
    return survey, 1.0 if metric.unit_rows else survey.largest


def survey_block(kernels: Kernels, block: Block, name: str = "X", columns: Columns | None = None) -> Survey:
    """Check a block, and fill in its `largest` and `factors`."""
    limit = value_limit(kernels.metric)
    block.factors = block.factor_range = None
    largest, smallest = kernels.extent(block)
    if not largest <= limit:
        _refuse_cell(block, limit, name, columns)
    block.largest, block.smallest = 1.0 if kernels.metric.unit_rows else largest, smallest
    if kernels.metric.unit_rows and block.factors is None:
        block.factors = _unit_factors(kernels, block, name)
    finest = math.ulp(smallest) * (2.0**29 if block.is_single else 1.0)
    if block.weights is None:
        return Survey(block.n, largest, finest, 1.0, 1.0, Total({0: block.n}))

    work, weights = block.device.compute_device, block.weights
    lightest, heaviest = float(work.xp.min(weights)), float(work.xp.max(weights))
    if not 0 <= lightest <= heaviest <= _WEIGHT_LIMIT:
        row = int(work.xp.nonzero(~((weights >= 0) & (weights <= _WEIGHT_LIMIT)))[0][0])
        raise ValueError(
            f"sample_weight is {_spelled(float(weights[row]))} at row {block.start + row}; "
            f"a weight cannot be negative, missing or above {_WEIGHT_LIMIT:g}."
        )
    if lightest == 0:
        lightest = float(work.xp.min(weights[weights > 0])) if heaviest else math.inf
    return Survey(block.n, largest, finest, heaviest, lightest, kernels.total(weights))


def _unit_factors(kernels: Kernels, block: Block, name: str) -> Array:
    """What scales each of a block's rows to length 1."""
    work = block.device.compute_device
    xp = work.xp
    origin = work.zeros((1, block.X.shape[1]), xp.float64)
    squares = kernels.costs(block, slice(0, block.n), origin, work.zeros(block.n, xp.int32))
    if not float(xp.min(squares)) > LEAST_SQUARED_LENGTH:
        row = block.start + int(xp.argmin(squares))
        raise ValueError(f"{name} is all zeros at row {row}, which has no direction for the cosine metric.")
    return 1 / square_root(squares)


def _spelled(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:g}".replace("inf", "infinity")


def _refuse_cell(block: Block, limit: float, name: str, columns: Columns | None) -> None:
    for slab in block.device.compute_device.slabs(block.n, block.X.shape[1]):
        values = to_host(block.raw(slab)).astype(np.float64)
        for row, column in np.argwhere(~(np.abs(values) <= limit))[:1].tolist():
            value = values[row, column]
            advice = f"the limit is {limit:g}. Rescale it" if math.isfinite(value) else "fill or drop it first"
            place = cell_name(block.start + slab.start + row, column, columns)
            raise ValueError(f"{name} contains {_spelled(value)} at {place}; {advice}.")
