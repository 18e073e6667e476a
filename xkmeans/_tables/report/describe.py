"""The last pass of a fit, which gathers all that is said and drawn about its clusters."""

from typing import NamedTuple

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import Encoder, clustered_blocks
from xkmeans._tables.encode.scan import ScannedTable
from xkmeans._tables.report.profile import ClusterProfile, cluster_profiles
from xkmeans._tables.report.sample import RowSample, RowSampler
from xkmeans._tables.report.statistics import ClusterStatistics, TypicalRows


class Description(NamedTuple):
    clusters: list[ClusterProfile]
    sample: RowSample
    labels: np.ndarray  # for every row of the table; -1 for one that was skipped


def describe(scan: ScannedTable, encoder: Encoder, fit: Clustering, n_with_weight: int) -> Description:
    """Describe a fit of a table's encoded rows, of which `n_with_weight` have a weight above zero."""
    centers = np.asarray(fit.centers, np.float64)
    statistics = ClusterStatistics(encoder.features, len(centers))
    typical = TypicalRows(centers, fit.metric, len(encoder.features))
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
        encoded = encoder.encode(block.values)
        statistics.add(block, labels)
        typical.add(block, encoded, labels)
        sampler.add(block, encoded, labels)
    return Description(cluster_profiles(fit, encoder, statistics, typical, scan.table), sampler.sample(), all_labels)
