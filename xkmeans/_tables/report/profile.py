"""Each cluster described in the table's own units: its centre, what sets it apart, and a name."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xkmeans._tables.encode.encoder import Feature
from xkmeans._tables.read.levels import TRUTH_VALUES, level_key
from xkmeans._tables.report.statistics import ClusterStatistics

Cell = float | str | None

# In standard deviations from the whole table's mean.
_LEAST_EFFECT = 0.4  # Less does not set a cluster apart.
_GREAT_EFFECT = 1.3  # A tenth of normal values lie further out.

_MOST_TRAITS = 3  # so that they fit on the cluster's line of the summary
_NAMING_TRAITS = 2
_LEAST_VARIANCE = 1e-12  # A level that every row has, or none, must not divide by zero.
# If this share of at least so many columns lean one way, as years of one measure do, no two of them make a name.
_THROUGHOUT, _MANY_COLUMNS = 0.8, 5
_GRADES = {1.0: "very ", 0.4: "", 0.2: "slightly "}  # from these median effects on


@dataclass(frozen=True)
class ClusterProfile:
    """One cluster, or the whole table. The fields are keys of the model file and of the command line's JSON."""

    size: int
    center: dict[str, Cell]  # each number's centre and each category's commonest level; None if it has no cells
    shares: dict[str, float]  # of those commonest levels
    effects: dict[str, float]  # for each number and level: standard deviations from the whole table's mean
    distinctive: str
    typical_row: Any = None  # the row nearest the centre: its pandas index, or else its position from 0
    typical: dict[str, Cell] | None = None  # its cells
    name: str = ""
    stability: float | None = None
    described: dict[str, Cell] = field(default_factory=dict)  # as `center`, for the columns that were not clustered
    members: tuple[str, ...] = ()  # the names of its rows, the most typical first

    def value_of(self, column: str) -> Cell:
        """The centre in a column, clustered or not."""
        return self.center[column] if column in self.center else self.described[column]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"described": {}} | state)  # Pickles of version 0.1.0 lack it.


class _Trait(NamedTuple):
    """How one cluster stands in one feature."""

    center: Cell
    share: float | None  # of a category's commonest level
    effects: dict[str, float]
    strength: float  # the effect by which it may set the cluster apart
    wording: str
    in_name: str
    lean: int = 0  # of a number: 1 above the mean, and -1 below


def profiles_of(
    statistics: ClusterStatistics, sizes: list[int], centers: np.ndarray, effects: np.ndarray
) -> list[ClusterProfile]:
    """One for each of `sizes`: the clusters', and then the whole table's. The last two are as `statistics` has them."""
    features = statistics.features
    shares = {index: statistics.shares(index) for index in statistics.level_weights}

    def trait(cluster: int, index: int) -> _Trait:
        if index in shares:
            return _category_trait(features[index], shares[index][cluster], shares[index][-1])
        return _number_trait(features[index], centers[cluster, index], float(effects[cluster, index]))

    traits = [[trait(cluster, index) for index in range(len(features))] for cluster in range(len(sizes))]
    names = [*_names(traits[:-1]), "All rows"]
    return [
        ClusterProfile(
            size=size,
            center={feature.name: each.center for feature, each in zip(features, own, strict=True)},
            shares={each.name: one.share for each, one in zip(features, own, strict=True) if one.share is not None},
            effects={name: effect for each in own for name, effect in each.effects.items()},
            distinctive=_distinctive(own) if size else "empty",
            name=name,
        )
        for size, own, name in zip(sizes, traits, names, strict=True)
    ]


def yes_level(feature: Feature) -> int | None:
    """Which of the two levels of a yes/no column is yes."""
    truths = [TRUTH_VALUES.get(level_key(level)) for level in feature.levels or ()]
    return truths.index(1) if truths in ([0, 1], [1, 0]) else None


def cell_of(feature: Feature, value: float) -> Cell:
    """A value of a block, as the table would show it."""
    if np.isnan(value):
        return None
    return float(value) if feature.levels is None else feature.levels[int(value)]


def _number_trait(feature: Feature, center: float, effect: float) -> _Trait:
    wording = f"{'high' if effect > 0 else 'low'} {feature.name}"
    in_name = f"very {wording}" if abs(effect) >= _GREAT_EFFECT else wording
    return _Trait(
        cell_of(feature, center), None, {feature.name: effect}, abs(effect), wording, in_name, int(np.sign(effect))
    )


def _category_trait(feature: Feature, shares: np.ndarray, overall_shares: np.ndarray) -> _Trait:
    if not feature.levels or not shares.any():
        return _Trait(center=None, share=None, effects={}, strength=0.0, wording="", in_name="")
    variances = np.maximum(overall_shares * (1 - overall_shares), _LEAST_VARIANCE)
    effects = (shares - overall_shares) / np.sqrt(variances)
    names = [f"{feature.name} = {level}" for level in feature.levels]
    named_effects = dict(zip(names, effects.tolist(), strict=True))
    if len(names) == 2:  # The first level only mirrors the second.
        del named_effects[names[0]]
    strongest = int(effects.argmax())
    level = feature.levels[strongest]
    speaks_for_itself = any(map(str.isalpha, level)) and len(level) > 2 and level_key(level) not in TRUTH_VALUES
    return _Trait(
        center=feature.levels[shares.argmax()],
        share=float(shares.max()),
        effects=named_effects,
        strength=effects[strongest],
        wording=f"{shares[strongest]:.0%} {names[strongest]}",
        in_name=level if speaks_for_itself else names[strongest],
    )


def _strongest(traits: list[_Trait]) -> list[_Trait]:
    ranked = sorted(traits, key=lambda trait: -trait.strength)[:_MOST_TRAITS]
    return [trait for trait in ranked if trait.strength >= _LEAST_EFFECT]


def _distinctive(traits: list[_Trait]) -> str:
    return ", ".join(trait.wording for trait in _strongest(traits)) or "near the average"


def _names(traits: list[list[_Trait]]) -> list[str]:
    """A different short name for each cluster. Those that would share one get a further trait, or a number."""
    names = [_name(own, _NAMING_TRAITS) for own in traits]
    counts = Counter(names)
    names = [name if counts[name] == 1 else _name(own, _MOST_TRAITS) for name, own in zip(names, traits, strict=True)]
    counts, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if counts[name] == 1 else f"{name} ({seen[name]})")
    return numbered


def _name(traits: list[_Trait], most: int) -> str:
    leanings = np.array([trait.lean * trait.strength for trait in traits if trait.share is None])
    lean = float(np.median(leanings)) if len(leanings) >= max(_MANY_COLUMNS, len(traits) / 2) else 0.0
    grade = next((word for least, word in _GRADES.items() if abs(lean) >= least), None)
    if grade is not None and np.mean(leanings / lean >= 0.5) >= _THROUGHOUT:
        name = f"{grade}{'high' if lean > 0 else 'low'} throughout"
    else:
        name = ", ".join(dict.fromkeys(trait.in_name for trait in _strongest(traits)[:most])) or "near the average"
    return name[0].upper() + name[1:] if name.startswith(("high ", "low ", "very ", "slightly ", "near ")) else name
