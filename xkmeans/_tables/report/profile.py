"""Each cluster described in the table's own units: its centre, what sets it apart, and its typical row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Encoder, Feature
from xkmeans._tables.read.table import Table
from xkmeans._tables.report.statistics import ClusterStatistics, TypicalRows

Cell = float | str | None

_LEAST_EFFECT = 0.4  # standard deviations; less does not set a cluster apart
_MOST_TRAITS = 3  # so that they fit on the cluster's line of the summary
_LEAST_VARIANCE = 1e-12  # A level that every row has, or none, must not divide by zero.


@dataclass(frozen=True)
class ClusterProfile:
    """One cluster. The fields are keys of the model file and of the command line's JSON."""

    size: int
    center: dict[str, Cell]  # each number's centre and each category's commonest level; None if it has no cells
    shares: dict[str, float]  # of those commonest levels
    effects: dict[str, float]  # for each number and level: standard deviations from the whole table's mean
    distinctive: str
    typical_row: Any = None  # the row nearest the centre: its pandas index, or else its position from 0
    typical: dict[str, Cell] | None = None  # its cells


class _Trait(NamedTuple):
    """How one cluster stands in one feature."""

    center: Cell
    share: float | None  # of a category's commonest level
    effects: dict[str, float]
    strength: float  # the effect by which it may set the cluster apart
    wording: str


def cluster_profiles(
    fit: Clustering, encoder: Encoder, statistics: ClusterStatistics, typical: TypicalRows, table: Table
) -> list[ClusterProfile]:
    """The profile of each cluster, from what a pass over the table gathered."""
    features = encoder.features
    centers = _centers_in_units(fit, encoder, statistics)
    means = statistics.overall.mean
    deviations = statistics.overall.deviation
    overall_shares = {index: _shares(weights.sum(0)) for index, weights in statistics.level_weights.items()}

    def trait(cluster: int, index: int) -> _Trait:
        if features[index].levels is None:
            return _number_trait(features[index], centers[cluster, index], means[index], deviations[index])
        return _category_trait(features[index], statistics.level_weights[index][cluster], overall_shares[index])

    profiles = []
    for cluster, size in enumerate(fit.sizes.tolist()):
        traits = {feature.name: trait(cluster, index) for index, feature in enumerate(features)}
        profiles.append(
            ClusterProfile(
                size=size,
                center={name: each.center for name, each in traits.items()},
                shares={name: each.share for name, each in traits.items() if each.share is not None},
                effects={name: effect for each in traits.values() for name, effect in each.effects.items()},
                distinctive=_distinctive(list(traits.values()), size),
                typical_row=table.row_key(int(typical.indices[cluster])) if size else None,
                typical=_cells(features, typical.values[cluster]) if size else None,
            )
        )
    return profiles


def _centers_in_units(fit: Clustering, encoder: Encoder, statistics: ClusterStatistics) -> np.ndarray:
    if fit.metric.center == "auto" and fit.metric.p != 2:  # The centre is no mean, so it is reported as it is.
        return encoder.in_units(np.asarray(fit.centers, np.float64))
    return statistics.means()


def _number_trait(feature: Feature, center: float, mean: float, deviation: float) -> _Trait:
    is_known = not np.isnan(center) and 0 < deviation < np.inf
    effect = float((center - mean) / deviation) if is_known else 0.0
    wording = f"{'high' if effect > 0 else 'low'} {feature.name}"
    return _Trait(_cell(feature, center), None, {feature.name: effect}, abs(effect), wording)


def _category_trait(feature: Feature, level_weights: np.ndarray, overall_shares: np.ndarray) -> _Trait:
    if not feature.levels or not level_weights.any():
        return _Trait(center=None, share=None, effects={}, strength=0.0, wording="")
    shares = _shares(level_weights)
    variances = np.maximum(overall_shares * (1 - overall_shares), _LEAST_VARIANCE)
    effects = (shares - overall_shares) / np.sqrt(variances)
    names = [f"{feature.name} = {level}" for level in feature.levels]
    named_effects = dict(zip(names, effects.tolist(), strict=True))
    if len(names) == 2:  # The first level only mirrors the second.
        del named_effects[names[0]]
    strongest = int(effects.argmax())
    return _Trait(
        center=feature.levels[shares.argmax()],
        share=float(shares.max()),
        effects=named_effects,
        strength=effects[strongest],
        wording=f"{shares[strongest]:.0%} {names[strongest]}",
    )


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1)


def _distinctive(traits: list[_Trait], size: int) -> str:
    strongest = sorted(traits, key=lambda trait: -trait.strength)[:_MOST_TRAITS]
    wordings = [trait.wording for trait in strongest if trait.strength >= _LEAST_EFFECT]
    if wordings:
        return ", ".join(wordings)
    return "near the average" if size else "empty"


def _cells(features: tuple[Feature, ...], values: np.ndarray) -> dict[str, Cell]:
    return {feature.name: _cell(feature, value) for feature, value in zip(features, values, strict=True)}


def _cell(feature: Feature, value: float) -> Cell:
    """A value of a block, as the table would show it."""
    if np.isnan(value):
        return None
    return float(value) if feature.levels is None else feature.levels[int(value)]
