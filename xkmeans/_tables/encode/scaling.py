"""Fitting an `Encoder` to a table: what fills each column's gaps, and what scales it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xkmeans._tables.encode.encoder import Encoder, Feature, clustered_blocks
from xkmeans._tables.encode.moments import Moments
from xkmeans._tables.encode.scan import ScannedTable

# A column without gaps needs its median only to fill those of later tables. That is not worth a pass, so it comes
# from evenly spaced rows of about this many cells.
_THINNED_CELLS = 1 << 20


class _Quartiles(NamedTuple):
    lower: float
    median: float
    upper: float


def fit_encoder(scan: ScannedTable, scale: str, missing: str, p: float) -> tuple[Encoder, int]:
    """The encoder of a table for a distance of power `p`, and the number of rows that it will encode."""
    features = [
        Feature(column.name, tuple(column.levels.values()) if column.kind == "category" else None)
        for column in scan.columns
    ]
    numbers = [index for index, feature in enumerate(features) if feature.levels is None]
    single_precision = bool(numbers) and all(scan.columns[index].single_precision for index in numbers)
    encoder = Encoder(tuple(features), scale, missing, "float32" if single_precision else "float64")

    # Gaps are filled first, for the moments are those of the filled columns.
    quartiles = _exact_quartiles(scan, encoder, [index for index in numbers if scale == "robust" or scan.gaps[index]])
    for index, each in quartiles.items():
        features[index] = replace(features[index], fill=each.median)
    moments, n_rows, thinned = _measure(scan, replace(encoder, features=tuple(features)), numbers)

    for index in numbers:
        if index not in quartiles:
            features[index] = replace(features[index], fill=float(np.median(thinned[index])))
        features[index] = _scaled(features[index], index, scale, moments, quartiles)
    distance = _distance_between_levels(features, scale, moments)
    for index, feature in enumerate(features):
        if feature.levels is not None:
            features[index] = _spaced(feature, distance, p)
    return replace(encoder, features=tuple(features)), n_rows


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


def _measure(scan: ScannedTable, encoder: Encoder, numbers: list[int]) -> tuple[Moments, int, np.ndarray]:
    """The moments of the number columns, the count of rows, and a block of evenly spaced rows: all, if they are few."""
    stride = math.ceil(scan.n * len(encoder.features) / _THINNED_CELLS)
    stride |= 1  # An even stride would see only one of two groups whose rows alternate.
    moments = Moments(len(encoder.features))
    n_rows = 0
    thinned = []
    with np.errstate(over="ignore", invalid="ignore"):
        for block in clustered_blocks(scan, encoder, "scaling"):
            first = -n_rows % stride
            thinned.append(block.values[:, first::stride].copy())
            n_rows += len(block.indices)
            for index in numbers:
                values = encoder.before_scaling(encoder.features[index], block.values[index])
                moments.add(index, values, block.weights)
    if not n_rows:
        raise ValueError("Every row has a missing cell, so none is left to cluster. Fill with the median instead.")
    return moments, n_rows, np.concatenate(thinned, axis=1)


def _scaled(feature: Feature, index: int, scale: str, moments: Moments, quartiles: dict[int, _Quartiles]) -> Feature:
    """A number's feature with its shift and spread. It is column `index` of `moments` and `quartiles`."""
    if not moments.weight[index]:
        raise ValueError("The weight of every row is zero; at least one must be above zero.")
    deviation = moments.deviation[index]
    if not np.isfinite(deviation):
        raise ValueError(f"Column {feature.name!r} has values too large to square. Rescale it, or use the log scale.")
    if scale == "none":
        return feature
    if scale == "minmax":
        shift = moments.low[index]
        spread = moments.high[index] - moments.low[index]
    elif scale == "robust":
        shift = quartiles[index].median
        spread = (quartiles[index].upper - quartiles[index].lower) or deviation
    else:
        shift = moments.mean[index]
        spread = deviation
    return replace(feature, shift=float(shift), spread=float(spread) or 1.0)


def _distance_between_levels(features: list[Feature], scale: str, moments: Moments) -> float:
    """The usual standard deviation of the scaled numbers. Levels so far apart vary less than a number does."""
    if scale not in ("minmax", "robust"):
        return 1.0
    pairs = zip(moments.deviation, features, strict=True)
    deviations = [deviation / feature.spread for deviation, feature in pairs if deviation]
    return float(np.median(deviations)) if deviations else 1.0


def _spaced(feature: Feature, distance: float, p: float) -> Feature:
    """A category's feature, with any two of its levels `distance` apart."""
    if feature.width == 1:
        return replace(feature, height=distance)
    return replace(feature, height=distance * 0.5 ** (1 / p))  # Two one-hot rows differ in two places.
