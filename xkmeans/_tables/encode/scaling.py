"""Fitting an `Encoder` to a table: what fills each column's gaps, and what scales it."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from xkmeans._core.option_names import option_set_to
from xkmeans._tables.encode.encoder import Encoder, Feature, clustered_blocks
from xkmeans._tables.encode.moments import Moments
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.shapes import Shape, shape_of

_YEARS = 1800, 2100  # Whole numbers that all lie between these are written as years are.
_NAMED_WILD_ROWS = 100  # of one column


class _Quartiles(NamedTuple):
    lower: float
    median: float
    upper: float


@dataclass
class WildValues:
    """Those of one column: how many there are, and the first of them with their rows' indices in the table."""

    count: int = 0
    rows: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)


@dataclass
class Measures:
    """What the pass that scales the numbers finds besides."""

    moments: Moments
    n_rows: int = 0  # that are clustered
    has_gaps: bool = False  # among those
    wild: dict[str, WildValues] = field(default_factory=dict)


def plain_features(scan: ScannedTable, finds_flags: bool) -> list[Feature]:
    """A feature for each column of a scan, with no scale yet."""
    features = []
    for column, cells, sample in zip(scan.columns, scan.cells, scan.sample, strict=False):
        feature = Feature(column.name, missing_codes=column.missing_codes)
        if column.kind == "category":
            feature = replace(feature, levels=tuple(column.levels.values()))
        elif column.coordinate:
            feature = replace(feature, extent=(cells.low, cells.high), vector=column.coordinate.vector)
        elif finds_flags and cells.is_flag and cells.low < cells.high and not column.as_is:
            feature = replace(feature, levels=("no", "yes"), is_flag=True)
        else:
            is_year = _YEARS[0] <= cells.low <= cells.high <= _YEARS[1] and not (sample % 1 > 0).any()
            feature = replace(feature, extent=(cells.low, cells.high), is_year=is_year)
        features.append(feature)
    return features


def fit_encoder(scan: ScannedTable, scale: str, missing: str, p: float) -> tuple[Encoder, Measures]:
    """The encoder of a table for a distance of power `p`."""
    features = plain_features(scan, finds_flags=scale == "auto")
    numbers = [index for index, feature in enumerate(features) if feature.levels is None]
    single_precision = bool(numbers) and all(scan.columns[index].single_precision for index in numbers)
    encoder = Encoder(tuple(features), scale, missing, "float32" if single_precision else "float64")

    # A median that fills no gap of this table is not worth a pass, so it comes from the sample.
    fills = [index for index in numbers if scan.gaps[index] and missing == "median"]
    quartiles = _exact_quartiles(scan, encoder, numbers if scale == "robust" else fills)
    sample = scan.sample_with_weight()
    if missing == "skip":
        sample = sample[:, ~np.isnan(sample).any(0)]
    shapes = {}
    for index in numbers:
        values, cells = sample[index][~np.isnan(sample[index])], scan.cells[index]
        is_shaped = scale == "auto" and not scan.columns[index].as_is
        shape = shapes[index] = shape_of(values, cells.low, cells.high) if is_shaped else Shape()
        fill = quartiles[index].median if index in quartiles else float(np.median(values) if len(values) else cells.low)
        features[index] = replace(features[index], fill=fill, log_unit=shape.log_unit, caps=shape.caps)

    measures = _measure(scan, replace(encoder, features=tuple(features)), shapes)
    for index in numbers:
        features[index] = _scaled(features[index], index, scale, measures.moments, quartiles, shapes[index])
    distance = _distance_between_levels(features, scale, measures.moments)
    if scale != "none":
        features = _with_vectors_scaled(features, measures.moments, distance)
    for index, feature in enumerate(features):
        if feature.levels is not None:
            features[index] = _spaced(feature, distance, p)
    return replace(encoder, features=tuple(features)), measures


def _exact_quartiles(scan: ScannedTable, encoder: Encoder, wanted: list[int]) -> dict[int, _Quartiles]:
    """The quartiles of the cells that the `wanted` columns have. Those are gathered on disk if memory is short."""
    if not wanted:
        return {}
    gathered = scan.store.empty((len(wanted), scan.n), np.float64)
    counts = [0] * len(wanted)
    for block in clustered_blocks(scan, encoder, "finding medians"):
        for slot, index in enumerate(wanted):
            values = block.values[index]
            present = values[~np.isnan(values)]
            gathered[slot, counts[slot] : counts[slot] + len(present)] = present
            counts[slot] += len(present)
    return {
        index: _Quartiles(*np.quantile(values[:count], (0.25, 0.5, 0.75), overwrite_input=True).tolist())
        for index, values, count in zip(wanted, gathered, counts, strict=True)
        if count
    }


@np.errstate(over="ignore", invalid="ignore")  # `_scaled` refuses what is too large.
def _measure(scan: ScannedTable, encoder: Encoder, shapes: dict[int, Shape]) -> Measures:
    """`shapes` has an entry for each number."""
    measures = Measures(Moments(len(encoder.features)))
    has_weight = False
    for block in clustered_blocks(scan, encoder, "scaling"):
        measures.n_rows += len(block.indices)
        measures.has_gaps |= encoder.missing == "ignore" and bool(np.isnan(block.values).any())
        has_weight |= block.weights is None or bool(block.weights.any())
        for index, shape in shapes.items():
            feature, values = encoder.features[index], block.values[index]
            measures.moments.add(index, encoder.before_scaling(feature, values), block.weights)
            if shape.caps and (wild := np.flatnonzero((values < shape.fences[0]) | (values > shape.fences[1]))).size:
                found = measures.wild.setdefault(feature.name, WildValues())
                named = wild[: _NAMED_WILD_ROWS - len(found.rows)]
                found.count += len(wild)
                found.rows += block.indices[named].tolist()
                found.values += values[named].tolist()
    if not measures.n_rows:
        advice = option_set_to("missing", "ignore")
        raise ValueError(f"Every row has a missing cell, so none is left to cluster. Use {advice}.")
    if not has_weight:
        raise ValueError("The weight of every row is zero; at least one must be above zero.")
    return measures


def _scaled(
    feature: Feature, index: int, scale: str, moments: Moments, quartiles: dict[int, _Quartiles], shape: Shape
) -> Feature:
    """A number's feature with its shift and spread. It is column `index` of `moments` and `quartiles`."""
    if not moments.weight[index]:  # Its only cells are in rows of no weight.
        return feature
    deviation = moments.deviation[index]
    if not np.isfinite(deviation):
        raise ValueError(f"Column {feature.name!r} has values too large to square. Rescale it, or use the log scale.")
    if scale == "none" or feature.vector:
        return feature
    if scale == "minmax":
        shift = moments.low[index]
        spread = moments.high[index] - moments.low[index]
    elif scale == "robust":
        shift = quartiles[index].median
        spread = (quartiles[index].upper - quartiles[index].lower) or deviation
    else:
        shift = moments.mean[index]
        # A value that few rows depart from counts as a yes/no column does.
        spread = moments.high[index] - moments.low[index] if shape.is_rare else deviation
    return replace(feature, shift=float(shift), spread=float(spread) or 1.0)


def _distance_between_levels(features: list[Feature], scale: str, moments: Moments) -> float:
    """The usual standard deviation of the scaled numbers. Levels so far apart vary less than a number does."""
    if scale not in ("minmax", "robust"):
        return 1.0
    pairs = zip(moments.deviation, features, strict=True)
    deviations = [deviation / feature.spread for deviation, feature in pairs if deviation and not feature.vector]
    return float(np.median(deviations)) if deviations else 1.0


def _with_vectors_scaled(features: list[Feature], moments: Moments, deviation: float) -> list[Feature]:
    """Beside other columns, a vector as a whole gets the `deviation` of one number. Its angles stay as they are."""
    variances: dict[str | None, float] = defaultdict(float)
    for feature, own in zip(features, moments.deviation, strict=True):
        variances[feature.vector] += float(own) ** 2 if feature.vector and own > 0 else 0.0
    if len(variances) == 1:
        return features
    spreads = {vector: math.sqrt(variance) / deviation or 1.0 for vector, variance in variances.items()}
    return [replace(feature, spread=spreads[feature.vector]) if feature.vector else feature for feature in features]


def _spaced(feature: Feature, distance: float, p: float) -> Feature:
    """A category's feature, with any two of its levels `distance` apart."""
    if feature.width == 1:
        return replace(feature, height=distance)
    return replace(feature, height=distance * 0.5 ** (1 / p))  # Two one-hot rows differ in two places.
