"""From a table's values to the matrix that is clustered: gaps filled, numbers scaled, categories spread out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from xkmeans._tables.survey import Survey
from xkmeans._tables.table import Table, transposed

SCALES = ("standard", "minmax", "robust", "log", "none")
MISSING = ("median", "error", "skip")
_THINNED_CELLS = 1 << 20


@dataclass(frozen=True)
class Feature:
    """A used column. A number becomes `(value - shift) / spread`; a category, `height` in its level's place."""

    name: str
    levels: tuple[str, ...] | None = None
    fill: float = 0.0
    shift: float = 0.0
    spread: float = 1.0
    height: float = 1.0

    @property
    def width(self) -> int:
        """Two levels need only one place: the first is 0 in it."""
        return len(self.levels) if self.levels and len(self.levels) > 2 else 1


@dataclass(frozen=True)
class Encoder:
    features: tuple[Feature, ...]
    scale: str = "none"
    missing: str = "error"
    dtype: str = "float64"

    @cached_property
    def starts(self) -> np.ndarray:
        """Each feature's first column in the matrix, and then the matrix's width."""
        return np.cumsum([0, *(feature.width for feature in self.features)])

    def complete_rows(self, block: np.ndarray, start: int, table: Table) -> np.ndarray | slice:
        """The rows of a block that are clustered."""
        if self.missing == "median" or not (gaps := np.isnan(block)).any():
            return slice(None)
        if self.missing == "skip":
            return np.flatnonzero(~gaps.any(0))
        row, at = np.argwhere(gaps.T)[0].tolist()
        raise ValueError(
            f"Column {self.features[at].name!r} is missing in {table.place(start + row)}. "
            "Fill the cell, or fit with missing set to median or skip."
        )

    def unscaled(self, feature: Feature, values: np.ndarray) -> np.ndarray:
        """A number column with its gaps filled, and its logarithm taken if that is the scale."""
        if (gaps := np.isnan(values)).any():
            values = np.where(gaps, feature.fill, values)
        return np.copysign(np.log1p(np.abs(values)), values) if self.scale == "log" else values

    def encode(self, block: np.ndarray) -> np.ndarray:
        """A block's rows as a C-contiguous matrix."""
        columns = np.empty((self.starts[-1], block.shape[1]), self.dtype)
        for feature, values, at in zip(self.features, block, self.starts, strict=False):
            if feature.levels is None:
                columns[at] = (self.unscaled(feature, values) - feature.shift) / feature.spread
            elif feature.width == 1:  # A missing or unseen category is equally far from every level.
                columns[at] = np.where(values >= 0, values, 0.5) * feature.height
            else:
                columns[at : at + feature.width] = (values == np.arange(feature.width)[:, None]) * feature.height
        return transposed(columns)

    def in_units(self, centers: np.ndarray) -> np.ndarray:
        """Encoded centres in the table's units, with one column for each feature. Only those of numbers mean much."""
        values = centers[:, self.starts[:-1]] * [each.spread for each in self.features]
        values += [each.shift for each in self.features]
        return np.copysign(np.expm1(np.abs(values)), values) if self.scale == "log" else values


class Moments:
    """Weighted mean and variance of each column, and its range. Blocks merge by Chan's rule, which does not cancel."""

    def __init__(self, width: int) -> None:
        self.weight, self.mean, self.squares = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, at: int, values: np.ndarray, weights: np.ndarray | None) -> None:
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        if not len(values):
            return
        weight = len(values) if weights is None else weights.sum()
        mean = values.mean() if weights is None else (values * weights).sum() / weight
        squares = np.square(values - mean)
        step, share = mean - self.mean[at], weight / (self.weight[at] + weight)
        self.squares[at] += (squares if weights is None else squares * weights).sum()
        self.squares[at] += step * self.weight[at] * step * share
        self.mean[at] += step * share
        self.weight[at] += weight
        self.low[at], self.high[at] = min(self.low[at], values.min()), max(self.high[at], values.max())

    @property
    def deviation(self) -> np.ndarray:
        varies = self.high > self.low
        return np.sqrt(np.divide(self.squares, self.weight, out=np.zeros_like(self.squares), where=varies))


def kept_blocks(
    survey: Survey, encoder: Encoder, task: str
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """For each block, of the rows that are clustered: their indices, values and, if they have any, weights."""
    for start, block, weights in survey.blocks(task):
        kept = encoder.complete_rows(block, start, survey.table)
        indices = np.arange(start, start + block.shape[1])[kept]
        if len(indices):
            yield indices, block[:, kept], None if weights is None else weights[kept]


def fit_encoder(survey: Survey, scale: str, missing: str, p: float) -> tuple[Encoder, int]:
    """The encoder of a surveyed table for a distance of power `p`, and the number of rows that it will encode."""
    features = [
        Feature(column.name, tuple(column.levels.values()) if column.kind == "category" else None)
        for column in survey.columns
    ]
    numbers = [at for at, feature in enumerate(features) if feature.levels is None]
    narrow = numbers and all(survey.columns[at].narrow for at in numbers)
    encoder = Encoder(tuple(features), scale, missing, "float32" if narrow else "float64")
    quartiles = _quartiles(survey, encoder, [at for at in numbers if scale == "robust" or survey.gaps[at]])
    for at, (_, median, _) in quartiles.items():
        features[at] = replace(features[at], fill=median)
    moments, count, thinned = _moments(survey, replace(encoder, features=tuple(features)), numbers)
    for at in numbers:
        if at not in quartiles:
            features[at] = replace(features[at], fill=float(np.median(thinned[at])))
        features[at] = _scaled(features[at], scale, moments, at, quartiles)
    # Two levels lie one usual deviation of the scaled numbers apart, so a category varies less than a number does.
    deviations = [each / feature.spread for each, feature in zip(moments.deviation, features, strict=True) if each]
    step = float(np.median(deviations)) if deviations and scale in ("minmax", "robust") else 1.0
    for at, feature in enumerate(features):
        if feature.levels is not None:
            features[at] = replace(feature, height=step if feature.width == 1 else step * 0.5 ** (1 / p))
    return replace(encoder, features=tuple(features)), count


def _moments(survey: Survey, encoder: Encoder, numbers: list[int]) -> tuple[Moments, int, np.ndarray]:
    """The moments of the number columns, the count of rows, and evenly spaced rows: all, unless there are many.

    A column without gaps needs its median only to fill those of later tables. That is not worth a pass.
    """
    moments, count, thinned = Moments(len(encoder.features)), 0, []
    stride = -(-survey.n * len(encoder.features) // _THINNED_CELLS) | 1
    with np.errstate(over="ignore", invalid="ignore"):
        for _, block, weights in kept_blocks(survey, encoder, "scaling"):
            thinned.append(block[:, -count % stride :: stride].copy())
            count += block.shape[1]
            for at in numbers:
                moments.add(at, encoder.unscaled(encoder.features[at], block[at]), weights)
    if not count:
        raise ValueError("Every row has a missing cell, so none is left to cluster. Fill with the median instead.")
    return moments, count, np.concatenate(thinned, 1)


def _scaled(feature: Feature, scale: str, moments: Moments, at: int, quartiles: dict[int, list[float]]) -> Feature:
    if not moments.weight[at]:
        raise ValueError("The weight of every row is zero; at least one must be above zero.")
    shift, spread = moments.mean[at], moments.deviation[at]
    if not np.isfinite(spread):
        raise ValueError(f"Column {feature.name!r} has values too large to square. Rescale it, or use the log scale.")
    if scale == "none":
        return feature
    if scale == "minmax":
        shift, spread = moments.low[at], moments.high[at] - moments.low[at]
    elif scale == "robust":
        low, shift, high = quartiles[at]
        spread = high - low or spread
    return replace(feature, shift=float(shift), spread=float(spread) or 1.0)


def _quartiles(survey: Survey, encoder: Encoder, places: list[int]) -> dict[int, list[float]]:
    """Exact quartiles of the cells that some columns have. They are gathered on disk if memory is short."""
    if not places:
        return {}
    gathered, counts = survey.store.empty((len(places), survey.n), np.float64), [0] * len(places)
    for _, block, _ in kept_blocks(survey, encoder, "finding medians"):
        for row, at in enumerate(places):
            values = block[at][~np.isnan(block[at])]
            gathered[row, counts[row] : counts[row] + len(values)] = values
            counts[row] += len(values)
    return {
        at: np.quantile(np.asarray(values[:count]), (0.25, 0.5, 0.75), overwrite_input=True).tolist()
        for at, values, count in zip(places, gathered, counts, strict=True)
        if count
    }
