"""From a table's values to the matrix that is clustered: gaps filled, numbers scaled, categories spread out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from xkmeans._core.device import slices
from xkmeans._core.guest import cached_property
from xkmeans._core.metrics import Metric, filled
from xkmeans._core.option_names import option_set_to
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.shapes import signed_exp, signed_log
from xkmeans._tables.read.table import Table
from xkmeans._tables.read.transpose import transposed

SCALES = ("auto", "standard", "minmax", "robust", "log", "none")
MISSING_RULES = ("ignore", "median", "error", "skip")

_ENCODED_CELLS = 1 << 21  # at a time: as many as a batch of numbers has at most


@dataclass(frozen=True)
class Feature:
    """A used column. A number becomes `(value - shift) / spread`; a category, `height` in its level's place.

    The fields, and those of `Encoder`, are the keys of the model file.
    """

    name: str
    levels: tuple[str, ...] | None = None  # None for a number
    fill: float = 0.0  # in place of a missing number
    shift: float = 0.0
    spread: float = 1.0
    height: float = 1.0
    log_unit: float = 0.0  # If it is above 0, a value x first becomes sign(x) * log(1 + |x| / log_unit).
    caps: tuple[float, float] | None = None  # Before that, a value is brought within these.
    extent: tuple[float, float] | None = None  # the least and the greatest value of the fitted table
    missing_codes: tuple[float, ...] = ()
    is_flag: bool = False  # for the levels no and yes, if they were written as 0 and 1
    is_year: bool = False
    vector: str | None = None  # the column of vectors that it is a coordinate of

    def capped(self, values: np.ndarray) -> np.ndarray:
        return values if self.caps is None else np.clip(values, *self.caps)

    @property
    def width(self) -> int:
        """Its number of columns in the matrix. Two levels need only one, in which the first is 0."""
        return len(self.levels) if self.levels and len(self.levels) > 2 else 1


@dataclass(frozen=True)
class Encoder:
    """The rule that turns blocks into rows of the matrix, for the fit and for every later table."""

    features: tuple[Feature, ...]
    scale: str = "none"
    missing: str = "error"
    dtype: str = "float64"

    @cached_property
    def starts(self) -> np.ndarray:
        """Each feature's first column in the matrix, and then the matrix's width."""
        return np.cumsum([0, *(feature.width for feature in self.features)])

    @property
    def width(self) -> int:
        """The number of columns in the matrix."""
        return int(self.starts[-1])

    def pieces(self, n: int) -> Iterator[slice]:
        """Runs of rows to encode at a time. Categories can make a row a thousand times as wide as it was."""
        return slices(n, max(1, _ENCODED_CELLS // self.width))

    def rows_to_cluster(self, block: np.ndarray, start: int, table: Table) -> np.ndarray | slice:
        """Apply the rule for missing cells to a block, whose first row is number `start` of the table."""
        if self.missing == "median":
            return slice(None)
        gaps = np.isnan(block)
        if not gaps.any():
            return slice(None)
        if self.missing == "ignore":
            is_blank = gaps.all(0)
            return np.flatnonzero(~is_blank) if is_blank.any() else slice(None)
        if self.missing == "skip":
            return np.flatnonzero(~gaps.any(0))
        row, index = np.argwhere(gaps.T)[0].tolist()
        raise ValueError(
            f"Column {self.features[index].name!r} is missing in {table.row_name(start + row)}. "
            f"Fill the cell, or fit with {option_set_to('missing', 'ignore')} or {option_set_to('missing', 'skip')}."
        )

    def log_unit(self, feature: Feature) -> float:
        return 1.0 if self.scale == "log" and not feature.vector else feature.log_unit

    def before_scaling(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        """A number column with its gaps filled, its wild values capped and its logarithm taken, where those apply."""
        if self.missing != "ignore" and (gaps := np.isnan(values)).any():
            values = np.where(gaps, feature.fill, values)
        values, unit = feature.capped(values), self.log_unit(feature)
        return signed_log(values, unit) if unit else values

    def encode(self, block: np.ndarray, metric: Metric) -> np.ndarray:
        """A block's rows as a C-contiguous matrix. A gap that is ignored is NaN, or 0 under cosine."""
        columns = np.empty((self.width, block.shape[1]), self.dtype)
        for feature, values, start in zip(self.features, block, self.starts[:-1], strict=True):
            own = columns[start : start + feature.width]
            if feature.levels is None:
                own[0] = (self.before_scaling(feature, values) - feature.shift) / feature.spread
                continue
            if feature.width == 1:  # An unseen value lies halfway between the two levels, and so does a filled gap.
                own[0] = np.where((values == 0) | (values == 1), values, 0.5) * feature.height
            else:
                own[...] = (values == np.arange(feature.width)[:, None]) * feature.height
            if self.missing == "ignore":
                own[:, np.isnan(values)] = np.nan
        return transposed(filled(columns, 0.0) if metric.unit_rows else columns)

    def encode_sparse(self, block: np.ndarray, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
        """The same rows with one stored cell for each feature: their columns, and their values. No gap may be NaN."""
        is_one_hot = np.array([feature.width > 1 for feature in self.features])
        others = replace(self, features=tuple(feature for feature in self.features if feature.width == 1))
        codes = block[is_one_hot].T
        is_level = codes >= 0
        columns = np.tile(self.starts[:-1].astype(np.int32), (block.shape[1], 1))
        columns[:, is_one_hot] += np.where(is_level, codes, 0).astype(np.int32)
        values = np.empty(columns.shape, self.dtype)
        values[:, is_one_hot] = is_level * [feature.height for feature in self.features if feature.width > 1]
        if others.features:
            values[:, ~is_one_hot] = others.encode(block[~is_one_hot], metric)
        return columns, values

    def in_units(self, centers: np.ndarray) -> np.ndarray:
        """Encoded centres in the table's units, with one column for each feature. Only those of numbers mean much."""
        values = centers[:, self.starts[:-1]] * [feature.spread for feature in self.features]
        values += [feature.shift for feature in self.features]
        for index, feature in enumerate(self.features):
            if feature.levels is None and (unit := self.log_unit(feature)):
                values[:, index] = signed_exp(values[:, index], unit)
        return values

    def place_names(self) -> list[str]:
        """A name for each column of the matrix."""
        names = []
        for feature in self.features:
            levels = (feature.levels or ())[-feature.width :]
            names += [f"{feature.name} = {level}" for level in levels] or [feature.name]
        return names


def metric_for(encoded: np.ndarray, metric: Metric) -> Metric:
    """Only rows that have gaps pay for them."""
    return replace(metric, gaps=bool(np.isnan(encoded).any()))


def own_costs(encoded: np.ndarray, centers: np.ndarray, labels: np.ndarray, metric: Metric) -> np.ndarray:
    """Each row's cost at its centre, over the cells that it has."""
    differences = metric.positions(encoded, np) - metric.positions(centers.astype(np.float64), np).take(labels, 0)
    return metric_for(encoded, metric).term(differences).sum(1)


class ClusteredBlock(NamedTuple):
    """The rows of one block that take part in the fit."""

    indices: np.ndarray  # in the table
    values: np.ndarray  # features by rows
    weights: np.ndarray | None


def clustered_blocks(scan: ScannedTable, encoder: Encoder, task: str) -> Iterator[ClusteredBlock]:
    """A pass over the rows that are not skipped. `task` names it in the progress line."""
    for start, block, weights in scan.blocks(task):
        kept = encoder.rows_to_cluster(block, start, scan.table)
        indices, values = np.arange(start, start + block.shape[1])[kept], block[:, kept]
        weights = None if weights is None else weights[kept]
        for some in encoder.pieces(len(indices)):
            yield ClusteredBlock(indices[some], values[:, some], None if weights is None else weights[some])
