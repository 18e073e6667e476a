"""What each cluster's rows add up to in the table's own units, gathered block by block."""

import numpy as np

from xkmeans._core.metrics import Metric
from xkmeans._tables.encode.encoder import ClusteredBlock, Feature
from xkmeans._tables.encode.moments import Moments


class ClusterStatistics:
    """Weighted sums by cluster and feature, over the cells that are not missing.

    Attributes:
        overall: The moments of each number over the whole table.
        level_weights: For each category, by its index among the features: clusters by levels.
    """

    def __init__(self, features: tuple[Feature, ...], k: int) -> None:
        self.overall = Moments(len(features))
        self.level_weights = {
            index: np.zeros((k, len(feature.levels))) for index, feature in enumerate(features) if feature.levels
        }
        self._k = k
        self._sums = np.zeros((len(features), k))
        self._weights = np.zeros((len(features), k))

    def add(self, block: ClusteredBlock, labels: np.ndarray) -> None:
        cluster_weights = np.bincount(labels, block.weights, self._k)  # It serves every column without gaps.
        with np.errstate(over="ignore", invalid="ignore"):
            for index, values in enumerate(block.values):
                gaps = np.isnan(values)
                has_gaps = gaps.any()
                present = ~gaps if has_gaps else slice(None)
                weights = None if block.weights is None else block.weights[present]
                if index in self.level_weights:
                    self._add_levels(index, values[present], labels[present], weights)
                    continue
                self._add_numbers(index, values[present], labels[present], weights)
                self._weights[index] += np.bincount(labels[present], weights, self._k) if has_gaps else cluster_weights

    def _add_levels(self, index: int, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        table = self.level_weights[index]
        cells = labels * table.shape[1] + codes.astype(np.intp)
        table += np.bincount(cells, weights, table.size).reshape(table.shape)

    def _add_numbers(self, index: int, values: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> None:
        self.overall.add(index, values, weights)
        self._sums[index] += np.bincount(labels, values if weights is None else values * weights, self._k)

    def means(self) -> np.ndarray:
        """Clusters by features. NaN for a category, and where a cluster has no cell."""
        with np.errstate(invalid="ignore"):
            return (self._sums / self._weights).T


class TypicalRows:
    """The row nearest each centre so far; of several, the first.

    Attributes:
        indices: Each one's index in the table, or -1 for an empty cluster.
        values: Its cells: clusters by features.
    """

    def __init__(self, centers: np.ndarray, metric: Metric, n_features: int) -> None:
        self.indices = np.full(len(centers), -1)
        self.values = np.full((len(centers), n_features), np.nan)
        self._centers = centers
        self._metric = metric
        self._least_costs = np.full(len(centers), np.inf)

    def add(self, block: ClusteredBlock, encoded: np.ndarray, labels: np.ndarray) -> None:
        differences = self._metric.positions(encoded, np) - self._centers.take(labels, 0)
        costs = self._metric.term(differences).sum(1)
        earlier = self._least_costs.copy()
        np.minimum.at(self._least_costs, labels, costs)
        nearer = np.flatnonzero((costs == self._least_costs[labels]) & (costs < earlier[labels]))
        nearer = nearer[::-1]  # Of rows that tie, the first is then written last.
        self.indices[labels[nearer]] = block.indices[nearer]
        self.values[labels[nearer]] = block.values[:, nearer].T
