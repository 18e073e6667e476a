"""The last pass of a fit, which gathers all that is said and drawn about its clusters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import ClusteredBlock, Encoder, Feature, clustered_blocks
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.encode.shapes import signed_log
from xkmeans._tables.report.profile import ClusterProfile, cell_of, profiles_of
from xkmeans._tables.report.sample import RowSample, RowSampler
from xkmeans._tables.report.statistics import ClusterStatistics, Members, TypicalRows, remoteness


class Description(NamedTuple):
    profiles: list[ClusterProfile]  # of each cluster, and then of the whole table
    sample: RowSample
    labels: np.ndarray  # for every row of the table; -1 for one that was skipped
    members: list[list[int]]  # some rows of each cluster, if they were asked for


class _LogStatistics:
    """Those of the columns that "auto" has put on a log scale. On their own scale, no cluster would count as low."""

    def __init__(self, features: tuple[Feature, ...], k: int) -> None:
        self.indices = [index for index, feature in enumerate(features) if feature.log_unit]
        self._features = [features[index] for index in self.indices]
        self._statistics = ClusterStatistics(tuple(Feature(each.name) for each in self._features), k)

    def add(self, block: ClusteredBlock, labels: np.ndarray) -> None:
        if self.indices:
            pairs = zip(self._features, block.values[self.indices], strict=True)
            logs = np.array([signed_log(feature.capped(values), feature.log_unit) for feature, values in pairs])
            self._statistics.add(block._replace(values=logs), labels)

    def effects(self) -> np.ndarray:
        return self._statistics.effects(self._statistics.means())


def describe(
    scan: ScannedTable, encoder: Encoder, fit: Clustering, n_with_weight: int, lists_members: bool
) -> Description:
    """Describe a fit of a table's encoded rows, of which `n_with_weight` have a weight above zero."""
    features, k = encoder.features, len(fit.centers)
    statistics, logs = ClusterStatistics(features, k), _LogStatistics(features, k)
    typical, members = TypicalRows(k, len(features)), Members(k)
    sampler = RowSampler(fit.sizes, encoder.width, n_with_weight)
    some_skipped = len(fit.labels) < scan.n
    all_labels = fit.labels
    if some_skipped:
        all_labels = scan.store.empty((scan.n,), np.int32)
        all_labels.fill(-1)

    start = 0
    for block in clustered_blocks(scan, encoder, "describing"):
        labels = fit.labels[start : start + len(block.indices)].astype(np.intp)
        start += len(labels)
        if some_skipped:
            all_labels[block.indices] = labels
        if fit.skipped:
            block, labels = _without_blank(block, labels)
            if not len(labels):
                continue
        encoded = encoder.encode(block.values, fit.metric)
        costs = remoteness(encoded, fit, labels)
        statistics.add(block, labels)
        logs.add(block, labels)
        typical.add(block, costs, labels)
        sampler.add(block, encoded, labels)
        if lists_members:
            members.add(block, costs, labels)

    centers = statistics.means()
    if fit.metric.center == "auto" and fit.metric.p != 2:  # The centre is no mean, so it is reported as it is.
        own = encoder.in_units(np.asarray(fit.centers, np.float64))
        centers[:k] = np.where(np.isnan(centers[:k]), np.nan, own)
    effects = statistics.effects(centers)
    effects[:, logs.indices] = logs.effects()
    profiles = profiles_of(statistics, [*fit.sizes.tolist(), start - fit.skipped], centers, effects)
    for cluster in np.flatnonzero(fit.sizes).tolist():
        cells = {each.name: cell_of(each, value) for each, value in zip(features, typical.values[cluster], strict=True)}
        key = scan.table.row_key(int(typical.indices[cluster]))
        profiles[cluster] = replace(profiles[cluster], typical_row=key, typical=cells)
    return Description(profiles, sampler.sample(), all_labels, members.by_cluster())


def _without_blank(block: ClusteredBlock, labels: np.ndarray) -> tuple[ClusteredBlock, np.ndarray]:
    """Leave out the rows that have no direction under cosine."""
    kept = labels >= 0
    weights = None if block.weights is None else block.weights[kept]
    return ClusteredBlock(block.indices[kept], block.values[:, kept], weights), labels[kept]
