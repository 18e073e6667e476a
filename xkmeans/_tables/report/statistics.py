"""What each cluster's rows add up to in the table's own units, gathered block by block."""

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._tables.encode.encoder import ClusteredBlock, Feature, own_costs
from xkmeans._tables.encode.moments import Moments

_GAP_COST = 2  # times that of a usual cell
_MOST_MEMBERS, _MOST_IN_ALL = 300, 30_000  # that are listed: all the world's countries, and no more than a page holds


class ClusterStatistics:
    """Weighted sums by cluster and feature, over the cells that are not missing.

    Wild values count as their caps, except in a cluster that is mostly made of them.

    Attributes:
        overall: The moments of each number over the whole table.
        level_weights: For each category, by its index among the features: clusters by levels.
    """

    def __init__(self, features: tuple[Feature, ...], k: int) -> None:
        self.overall = Moments(len(features))
        self.level_weights = {
            index: np.zeros((k, len(feature.levels))) for index, feature in enumerate(features) if feature.levels
        }
        self.features = features
        self._k = k
        self._sums = np.zeros((len(features), k))
        self._weights = np.zeros((len(features), k))
        self._excesses, self._wild_weights = np.zeros((2, len(features), k))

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
        capped = self.features[index].capped(values)
        self.overall.add(index, capped, weights)
        self._sums[index] += np.bincount(labels, capped if weights is None else capped * weights, self._k)
        if capped is not values:
            excesses = (values - capped) * (1 if weights is None else weights)
            self._excesses[index] += np.bincount(labels, excesses, self._k)
            self._wild_weights[index] += np.bincount(
                labels, (excesses != 0) * (1 if weights is None else weights), self._k
            )

    def means(self) -> np.ndarray:
        """Clusters by features, and a last row for the whole table. NaN for a category, and where there is no cell."""
        sums = self._sums + np.where(2 * self._wild_weights > self._weights, self._excesses, 0)
        with np.errstate(invalid="ignore"):
            return np.vstack([(sums / self._weights).T, self._sums.sum(1) / self._weights.sum(1)])

    def shares(self, index: int) -> np.ndarray:
        """Of a category's levels in each cluster, and last in the whole table. All are 0 where there is no cell."""
        weights = np.vstack([self.level_weights[index], self.level_weights[index].sum(0)])
        totals = weights.sum(1, keepdims=True)
        return weights / np.where(totals > 0, totals, 1)

    def effects(self, centers: np.ndarray) -> np.ndarray:
        """How many standard deviations each number of `centers` lies from the whole table's mean; 0 if unknown."""
        with np.errstate(all="ignore"):
            effects = (centers - self.overall.mean) / self.overall.deviation
        return np.where(np.isfinite(effects), effects, 0.0)


def remoteness(encoded: np.ndarray, fit: Clustering, labels: np.ndarray) -> np.ndarray:
    """How untypical of its cluster each row is: its cost, and something for each gap, as a gap shows nothing."""
    costs, gaps = own_costs(encoded, fit.centers, labels, fit.metric), np.isnan(encoded).sum(1)
    return costs + gaps * (_GAP_COST * costs.sum() / (encoded.size - gaps.sum()))


class TypicalRows:
    """The least remote row of each cluster so far; of several, the first.

    Attributes:
        indices: Each one's index in the table, or -1 for an empty cluster.
        values: Its cells: clusters by features.
    """

    def __init__(self, k: int, n_features: int) -> None:
        self.indices = np.full(k, -1)
        self.values = np.full((k, n_features), np.nan)
        self._least_costs = np.full(k, np.inf)

    def add(self, block: ClusteredBlock, costs: np.ndarray, labels: np.ndarray) -> None:
        earlier = self._least_costs.copy()
        np.minimum.at(self._least_costs, labels, costs)
        nearer = np.flatnonzero((costs == self._least_costs[labels]) & (costs < earlier[labels]))
        nearer = nearer[::-1]  # Of rows that tie, the first is then written last.
        self.indices[labels[nearer]] = block.indices[nearer]
        self.values[labels[nearer]] = block.values[:, nearer].T


class Members:
    """The indices in the table of each cluster's least remote rows so far, the most typical first."""

    def __init__(self, k: int) -> None:
        self._k = k
        self._most = max(1, min(_MOST_MEMBERS, _MOST_IN_ALL // k))
        self._labels, self._costs, self._indices = np.empty(0, np.intp), np.empty(0), np.empty(0, np.int64)

    def add(self, block: ClusteredBlock, costs: np.ndarray, labels: np.ndarray) -> None:
        labels, costs = np.append(self._labels, labels), np.append(self._costs, costs)
        order = np.lexsort((costs, labels))
        ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
        kept = order[ranks < self._most]
        self._labels, self._costs = labels[kept], costs[kept]
        self._indices = np.append(self._indices, block.indices)[kept]

    def by_cluster(self) -> list[list[int]]:
        return [part.tolist() for part in np.split(self._indices, self._labels.searchsorted(np.arange(1, self._k)))]
