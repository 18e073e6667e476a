"""The last pass of a fit: each cluster described in the table's own units, and a sample of rows to draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._core.metrics import Metric
from xkmeans._tables.encoder import Encoder, Moments, kept_blocks
from xkmeans._tables.survey import Survey

_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS = 500, 20_000
_SAMPLE_CELLS = 1 << 20
_LEAST_EFFECT = 0.4  # standard deviations; less does not set a cluster apart


@dataclass(frozen=True)
class ClusterProfile:
    """One cluster. `center` has each number's centre and each category's commonest level; None if it has no cells."""

    size: int
    center: dict[str, float | str | None]
    shares: dict[str, float]  # of those commonest levels
    effects: dict[str, float]  # for each number and level: standard deviations from the whole table's mean
    distinctive: str
    typical_row: Any = None  # the row nearest the centre: its pandas index, or else its position from 0
    typical: dict[str, float | str | None] | None = None  # its cells


@dataclass(frozen=True)
class Glimpse:
    """All clustered rows, or a random sample of them in which every cluster shows."""

    values: np.ndarray  # rows by features, in the table's units
    encoded: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # how much of the table each stands for


class _Tally:
    """Sums by cluster, which add up over blocks."""

    def __init__(self, encoder: Encoder, centers: np.ndarray, metric: Metric) -> None:
        self.encoder, self.metric, self.centers = encoder, metric, centers
        self.k, width = len(centers), len(encoder.features)
        self.moments = Moments(width)
        self.sums, self.weights = np.zeros((2, width, self.k))
        self.levels = {at: np.zeros((self.k, len(f.levels))) for at, f in enumerate(encoder.features) if f.levels}
        self.least = np.full(self.k, np.inf)
        self.nearest, self.nearest_values = np.full(self.k, -1), np.full((self.k, width), np.nan)

    def add(self, block: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        whole = np.bincount(labels, weights, self.k)
        for at, values in enumerate(block):
            own, masses, complete = labels, weights, not np.isnan(values).any()
            if not complete:
                seen = ~np.isnan(values)
                values, own, masses = values[seen], labels[seen], None if weights is None else weights[seen]
            if (counts := self.levels.get(at)) is not None:
                cells = own * counts.shape[1] + values.astype(np.intp)
                counts += np.bincount(cells, masses, counts.size).reshape(counts.shape)
            else:
                self.moments.add(at, values, masses)
                self.sums[at] += np.bincount(own, values if masses is None else values * masses, self.k)
                self.weights[at] += whole if complete else np.bincount(own, masses, self.k)

    def add_nearest(self, indices: np.ndarray, block: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
        differences = self.metric.positions(rows, np) - self.centers.take(labels, 0)
        costs = self.metric.term(differences).sum(1)
        least = self.least.copy()
        np.minimum.at(least, labels, costs)
        better = np.flatnonzero((costs == least[labels]) & (costs < self.least[labels]))[::-1]
        self.nearest[labels[better]], self.nearest_values[labels[better]] = indices[better], block[:, better].T
        self.least = least


def describe(
    survey: Survey, encoder: Encoder, fit: Clustering, n_weighty: int
) -> tuple[list[ClusterProfile], Glimpse, np.ndarray]:
    """The clusters' profiles, a sample, and a label for every row of the table: -1 for one that was skipped.

    `n_weighty` rows have a weight above zero. The sample holds some of them, however few they are.
    """
    tally, n = _Tally(encoder, np.asarray(fit.centers, np.float64), fit.metric), len(fit.labels)
    everyone = fit.labels
    if n < survey.n:
        everyone = survey.store.empty((survey.n,), np.int32)
        everyone.fill(-1)
    wanted = max(_LEAST_SAMPLE_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // int(encoder.starts[-1])))
    rates = np.clip(np.maximum(wanted / n, min(20, wanted / tally.k) / np.maximum(fit.sizes, 1)), 0, 1)
    rng, drawn, start = np.random.default_rng(0), [], 0
    for indices, block, weights in kept_blocks(survey, encoder, "describing"):
        labels, rows = fit.labels[start : start + len(indices)].astype(np.intp), encoder.encode(block)
        start += len(indices)
        if n < survey.n:
            everyone[indices] = labels
        with np.errstate(over="ignore", invalid="ignore"):
            tally.add(block, labels, weights)
        tally.add_nearest(indices, block, rows, labels)
        chances = rates[labels]
        if weights is not None:
            chances = np.maximum(chances, (weights > 0) * min(1, _LEAST_SAMPLE_ROWS / n_weighty))
        kept = np.flatnonzero(rng.random(len(labels)) < chances)
        masses = (1.0 if weights is None else weights[kept]) / chances[kept]
        drawn.append((block[:, kept].T, rows[kept], labels[kept], masses))
    glimpse = Glimpse(*map(np.concatenate, zip(*drawn, strict=True)))
    return _profiles(tally, fit, survey), glimpse, everyone


def _profiles(tally: _Tally, fit: Clustering, survey: Survey) -> list[ClusterProfile]:
    features, deviation = tally.encoder.features, tally.moments.deviation
    with np.errstate(invalid="ignore"):
        middles = (tally.sums / tally.weights).T
    if fit.metric.center == "auto" and fit.metric.p != 2:  # The centre is no mean, so it is reported as it is.
        middles = tally.encoder.in_units(tally.centers)
    overall = {at: counts.sum(0) / (counts.sum() or 1) for at, counts in tally.levels.items()}
    profiles = []
    for cluster, size in enumerate(fit.sizes.tolist()):
        center: dict[str, float | str | None] = dict.fromkeys(feature.name for feature in features)
        shares, effects, traits = {}, {}, []
        for at, feature in enumerate(features):
            if feature.levels is None:
                middle = center[feature.name] = _cell(None, middles[cluster, at])
                known = middle is not None and 0 < deviation[at] < np.inf
                effect = float((middle - tally.moments.mean[at]) / deviation[at]) if known else 0.0
                effects[feature.name] = effect
                traits.append((abs(effect), f"{'high' if effect > 0 else 'low'} {feature.name}"))
            elif (counts := tally.levels[at][cluster]).any():
                own, usual = counts / counts.sum(), overall[at]
                center[feature.name], shares[feature.name] = feature.levels[own.argmax()], float(own.max())
                lifts = (own - usual) / np.sqrt(np.maximum(usual * (1 - usual), 1e-12))
                shown = list(zip(feature.levels, lifts.tolist(), strict=True))[len(lifts) == 2 :]
                effects |= {f"{feature.name} = {level}": lift for level, lift in shown}
                top = int(lifts.argmax())
                traits.append((lifts[top], f"{own[top]:.0%} {feature.name} = {feature.levels[top]}"))
        strongest = [words for effect, words in sorted(traits, key=lambda t: -t[0])[:3] if effect >= _LEAST_EFFECT]
        typical = {f.name: _cell(f.levels, x) for f, x in zip(features, tally.nearest_values[cluster], strict=True)}
        row = survey.table.row_key(int(tally.nearest[cluster])) if size else None
        distinctive = ", ".join(strongest) or ("near the average" if size else "empty")
        profiles.append(ClusterProfile(size, center, shares, effects, distinctive, row, typical if size else None))
    return profiles


def _cell(levels: tuple[str, ...] | None, value: float) -> float | str | None:
    return None if np.isnan(value) else float(value) if levels is None else levels[int(value)]
