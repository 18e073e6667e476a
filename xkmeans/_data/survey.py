"""The first pass over a table: it refuses bad cells and weights, and finds the range that exact sums must cover."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, to_host
from xkmeans._core.exact_sums import Total, grid_for, split, square_root
from xkmeans._core.frames import Columns
from xkmeans._core.inputs import as_points, cell_name
from xkmeans._core.metrics import LEAST_SQUARED_LENGTH, Metric, filled
from xkmeans._core.sparse import runs_of
from xkmeans._core.storage import FLOAT64
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.dispatch import reference_kernels
from xkmeans._kernels.records import SumLayout

# Costs, and weighted sums of them, must stay within float64. For p > 2 the limit applies to a difference's p-th power.
_VALUE_DIGITS = 200
_WEIGHT_LIMIT = 1e80

_LARGEST_IN_UNIT_ROW = 1.5  # 1, and room for rounding
_FINEST_IN_UNIT_ROW = 2.0**-56  # A centre has length 1 too, so finer bits would not show in it.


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
    stored: int = 0  # cells
    blank: int = 0  # rows with no direction, under cosine

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.n + other.n,
            max(self.largest, other.largest),
            min(self.finest, other.finest),
            max(self.heaviest, other.heaviest),
            min(self.lightest, other.lightest),
            self.weight + other.weight,
            self.stored + other.stored,
            self.blank + other.blank,
        )

    def check_for_fit(self, metric: Metric) -> None:
        """Refuse what only the whole table can show."""
        if self.blank == self.n:
            raise ValueError("Every row of X is all zeros, and so has no direction for the cosine metric.")
        if self.heaviest == 0:
            raise ValueError("sample_weight is zero for every row; at least one weight must be above zero.")
        if self.heaviest < 1 / _WEIGHT_LIMIT:
            raise ValueError(
                f"The largest sample_weight is below the limit of {1 / _WEIGHT_LIMIT:g}. Rescale the weights."
            )
        least = 10 ** (-_VALUE_DIGITS / 2) if metric.p <= 2 else 10 ** (-_VALUE_DIGITS / metric.p) / 2
        if 0 < self.largest < least:
            raise ValueError(f"The largest value in X is below the limit of {least:g}. Rescale X.")

    def sum_layout(self, d: int, metric: Metric) -> SumLayout:
        """Limbs enough for exact sums of these rows and weights."""
        is_unweighted = self.lightest == self.heaviest == 1
        unit_rows = metric.unit_rows and metric.center == "auto"
        largest, finest = self.largest, self.finest
        if unit_rows:
            largest, finest = _LARGEST_IN_UNIT_ROW, _FINEST_IN_UNIT_ROW
        elif not is_unweighted:
            finest *= 2.0**-53  # A product with a weight fills a float64.
        grid = grid_for(largest * self.heaviest, finest * self.lightest, self.n)
        weight_grid = grid_for(self.heaviest, 1.0 if is_unweighted else math.ulp(self.lightest), self.n)
        return SumLayout(d, grid, weight_grid, unit_rows, metric.gaps)


class BlockFacts(NamedTuple):
    """The fields that a survey gave a block, to keep while the block's cells are not at hand."""

    factors: Array | None
    factor_range: tuple[float, float]
    largest: float
    smallest: float
    blank: int = 0

    @classmethod
    def of(cls, block: Block) -> "BlockFacts":
        return cls(block.factors, block.factor_range, block.largest, block.smallest, block.blank)

    def added_to(self, block: Block) -> Block:
        factors = None if self.factors is None else block.compute_device.put(self.factors)
        weights = block.weights
        if self.blank and factors is not None:
            takes_part = block.compute_device.xp.sign(factors)
            weights = takes_part if weights is None else weights * takes_part
        return Block(block.cells, weights, block.start, factors, *self[1:])


def join_surveys(surveys: list[Survey], metric: Metric) -> tuple[Survey, float]:
    """The survey of a table, and one `largest` for all its blocks, as a screen must cover centres from any."""
    survey = sum(surveys[1:], surveys[0])
    return survey, 1.0 if metric.unit_rows else survey.largest


def survey_block(
    kernels: Kernels, block: Block, name: str = "X", columns: Columns | None = None
) -> tuple[Block, Survey]:
    """Check a block. Returns it with its `BlockFacts`, ready for the kernels, and its part of the table's survey."""
    limit = value_limit(kernels.metric)
    extent = kernels.extent(block)
    if not extent.largest <= limit:
        _refuse_cell(block, kernels.metric, name, columns)
    facts = BlockFacts(extent.factors, extent.factor_range, extent.largest, extent.smallest)
    if kernels.metric.unit_rows:
        facts = facts._replace(largest=1.0)
        if facts.factors is None:
            facts = _with_unit_factors(kernels, block, facts)
    block = facts.added_to(block)

    finest = math.ulp(extent.smallest) * 2.0 ** (FLOAT64.digits - block.cells.storage.digits)
    if block.weights is None:
        weighing = 1.0, 1.0, Total({0: block.n})
    else:
        weighing = *_weight_range(block, block.weights), kernels.total(block.weights)
    return block, Survey(block.n, extent.largest, finest, *weighing, block.cells.stored, block.blank)


def limbs_in_use(kernels: Kernels, block: Block, layout: SumLayout) -> set[int]:
    """The limbs in which any weighted cell has a part. One cell of 1e-300 leaves dozens between it and the rest."""
    device = block.compute_device
    used = set()
    for rest in _summands(block, layout):
        largest = float(device.xp.max(device.xp.abs(rest)))
        for limb, rounder in enumerate(layout.grid):
            if (rounder - largest) != rounder or (rounder + largest) != rounder:
                used.add(limb)
                rest = rest - split(rest, (rounder,))[0]
                largest = float(device.xp.max(device.xp.abs(rest)))
    return used


def _summands(block: Block, layout: SumLayout) -> Iterator[Array]:
    """The stored cells as they are added to the sums, a slab at a time."""
    for slab in block.compute_device.slabs(block.n, block.cells.stored // block.n + 1):
        given = block.weights, block.factors if layout.unit_rows else None
        scales = [each[slab] for each in given if each is not None]
        scale = math.prod(scales[1:], start=scales[0]) if scales else None
        if block.is_sparse:
            yield np.append(runs_of(block.cells.array, slab).scaled(scale).values, 0.0)
            continue
        cells = filled(block.wide_tile(slab), 0.0) if layout.gaps else block.wide_tile(slab)
        yield cells if scale is None else cells * scale[:, None]


def with_limbs(layout: SumLayout, used: set[int]) -> SumLayout:
    """The sums come out the same without the limbs that would stay empty."""
    grid = tuple(layout.grid[limb] for limb in sorted(used or {0}))
    return SumLayout(layout.d, grid, layout.weight_grid, layout.unit_rows, layout.gaps)


def checked_points(points: Any, name: str, metric: Metric, columns: Columns | None) -> np.ndarray:
    """A float64 host copy of a small table, checked as rows are."""
    values = np.array(to_host(as_points(points, name, columns)), np.float64, order="C")
    block, _ = survey_block(reference_kernels(metric), Block.dense(values, HOST), name)
    if block.blank:
        row = np.argmin(block.factors)  # type: ignore[arg-type]
        raise ValueError(f"{name} is all zeros at row {row}, which has no direction for the cosine metric.")
    return values


def _weight_range(block: Block, weights: Array) -> tuple[float, float]:
    """The greatest weight and the least above zero, once they are checked."""
    xp = block.compute_device.xp
    lightest, heaviest = float(xp.min(weights)), float(xp.max(weights))
    if not 0 <= lightest <= heaviest <= _WEIGHT_LIMIT:
        row = int(xp.nonzero(~((weights >= 0) & (weights <= _WEIGHT_LIMIT)))[0][0])
        raise ValueError(
            f"sample_weight is {_spelled(float(weights[row]))} at row {block.start + row}; "
            f"a weight cannot be negative, missing or above {_WEIGHT_LIMIT:g}."
        )
    if lightest == 0:
        lightest = float(xp.min(weights[weights > 0])) if heaviest else math.inf
    return heaviest, lightest


def _with_unit_factors(kernels: Kernels, block: Block, facts: BlockFacts) -> BlockFacts:
    """Add what scales each of a block's rows to length 1."""
    device = block.compute_device
    xp = device.xp
    origin = device.zeros((1, block.d), xp.float64)
    squares = kernels.costs(facts.added_to(block), slice(0, block.n), origin, device.zeros(block.n, xp.int32))
    has_direction = squares > LEAST_SQUARED_LENGTH
    blank = block.n - int(xp.count_nonzero(has_direction))
    longest = float(xp.max(squares)) if blank < block.n else 1.0
    squares = xp.where(has_direction, squares, xp.full_like(squares, longest))
    factor_range = 1 / math.sqrt(longest), 1 / math.sqrt(float(xp.min(squares)))
    factors = xp.astype(has_direction, xp.float64) / square_root(squares)
    return facts._replace(factors=factors, factor_range=factor_range, blank=blank)


def _spelled(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:g}".replace("inf", "infinity")


def _refuse_cell(block: Block, metric: Metric, name: str, columns: Columns | None) -> None:
    """Raise an error that names the first cell beyond the limit."""
    limit = value_limit(metric)
    slabs = block.compute_device.slabs(block.n, block.d)
    if block.is_sparse:
        array = block.cells.array
        row = int(array.indptr.searchsorted(np.argmin(np.abs(array.data) <= np.float64(limit)), "right")) - 1
        slabs = iter([slice(row, row + 1)])
    for slab in slabs:
        values = to_host(block.float_tile(slab)).astype(np.float64)
        values = filled(values, 0.0) if metric.gaps else values
        for row, column in np.argwhere(~(np.abs(values) <= limit))[:1].tolist():
            value = values[row, column]
            advice = f"the limit is {limit:g}. Rescale it" if math.isfinite(value) else "fill or drop it first"
            place = cell_name(block.start + slab.start + row, column, columns)
            raise ValueError(f"{name} contains {_spelled(value)} at {place}; {advice}.")
