"""Centres to start from, given in a table's own units or by an earlier encoding, as rows of the matrix."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._core.device import to_host
from xkmeans._core.inputs import as_matrix
from xkmeans._core.metrics import Metric, filled
from xkmeans._core.vector_columns import coordinate_of
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.read.column import Column, Coordinate
from xkmeans._tables.read.levels import known_codes, level_key
from xkmeans._tables.read.names import locate, name_key
from xkmeans._tables.read.options import ReadOptions
from xkmeans._tables.read.reader import BlockReader
from xkmeans._tables.read.table import Table
from xkmeans._tables.read.typed import FrameTable


def matched_columns(features: tuple[Feature, ...], table: Table) -> list[Column]:
    """The table's column for each of a model's features, found by name."""
    names, wanted = table.names, [feature.name for feature in features]
    if table.header is None and len(features) == table.width and set(wanted) != set(names):
        raise ValueError(f"The table has no header, and the model's columns are matched by name: {wanted}.")
    present = set(names)
    coordinates = [_as_coordinate(feature, present) for feature in features]
    widths = Counter(each[0] for each in coordinates if each)
    sought = [each[0] if each else name for each, name in zip(coordinates, wanted, strict=True)]
    distinct = list(dict.fromkeys(sought))
    positions = dict(zip(distinct, locate(distinct, names), strict=False))
    if len(positions) < len(distinct):
        raise ValueError(f"The table has one column for two of the model's, which are {distinct}.")
    return [
        replace(_column_for(feature, positions[name]), coordinate=each and Coordinate(*each, widths[name]))
        for feature, name, each in zip(features, sought, coordinates, strict=True)
    ]


def _as_coordinate(feature: Feature, present: set[str]) -> tuple[str, int] | None:
    """The vector and the place to read a feature from, unless the table has it as a column of its own."""
    found = None if feature.name in present else coordinate_of(feature.name)
    return found if found and (feature.vector or found[0] in present) else None


def _column_for(feature: Feature, position: int = 0) -> Column:
    return Column(
        feature.name,
        position,
        kind="category" if feature.levels and not feature.is_flag else "number",
        requested=True,
        from_model=True,
        missing_codes=feature.missing_codes,
        levels={name_key(level): level for level in feature.levels or ()},
        levels_fixed=True,
    )


def from_units(centers: Any, encoder: Encoder) -> np.ndarray:
    """A frame with the used columns, such as an earlier result's `centers`, or an array of them in order."""
    if hasattr(centers, "columns"):
        table = FrameTable(centers)
        try:
            reader = BlockReader(table, matched_columns(encoder.features, table), ReadOptions())
            block = np.concatenate([reader.read(batch, 0) for batch in table.batches()], axis=1)
        except ValueError as error:
            raise ValueError(f"init must have the columns that are clustered. {error}") from error
    else:
        block = to_host(as_matrix(centers, "init").values).astype(np.float64).T
        names = [feature.name for feature in encoder.features]
        if len(block) != len(names) or any(each.levels and not each.is_flag for each in encoder.features):
            raise ValueError(f"init must be in the table's own units: a frame, or an array of numbers, of {names}.")
    is_flag = np.array([feature.is_flag for feature in encoder.features])
    encoded = encoder.encode(block, Metric())
    encoded[:, encoder.starts[:-1][is_flag]] = block[is_flag].T  # A centre's share of yes may be anything between.
    return filled(encoded, _usual_row(encoder))


def from_earlier(centers: np.ndarray, earlier: Encoder, encoder: Encoder) -> np.ndarray:
    """Centres of an earlier encoding. In a column that it lacked they start alike."""
    centers = centers.astype(np.float64)
    in_units = earlier.in_units(centers)
    places = {name_key(feature.name): index for index, feature in enumerate(earlier.features)}
    encoded = np.tile(_usual_row(encoder), (len(centers), 1))
    for feature, start in zip(encoder.features, encoder.starts, strict=False):
        index = places.get(name_key(feature.name))
        if index is None:
            continue
        old, old_start = earlier.features[index], earlier.starts[index]
        own, old_places = encoded[:, start : start + feature.width], centers[:, old_start : old_start + old.width]
        if feature.levels and old.levels:
            own[...] = _level_shares(old_places / old.height, old, feature) * feature.height
            continue
        values = old_places[:, 0] / old.height if old.is_flag else in_units[:, index]
        if feature.is_flag and not old.levels:
            own[:, 0] = values * feature.height
        elif not feature.levels and (old.is_flag or not old.levels):
            own[:, 0] = (encoder.before_scaling(feature, values) - feature.shift) / feature.spread
    return encoded


def _level_shares(old_shares: np.ndarray, old: Feature, new: Feature) -> np.ndarray:
    """From the places of one category to those of another, which may have other levels."""
    old_levels, new_levels = old.levels or (), new.levels or ()
    if old.width == 1:
        old_shares = np.hstack([1 - old_shares, old_shares])
    shares, codes = np.zeros((len(old_shares), max(2, len(new_levels)))), known_codes(_column_for(new))
    for place, level in enumerate(old_levels):
        if level_key(level) in codes:
            shares[:, codes[level_key(level)]] = old_shares[:, place]
    return shares[:, -new.width :]


def _usual_row(encoder: Encoder) -> np.ndarray:
    """Each number at its median, and each category equally far from all its levels."""
    filling = Encoder(encoder.features, encoder.scale, "median")
    return filling.encode(np.full((len(encoder.features), 1), np.nan), Metric())
