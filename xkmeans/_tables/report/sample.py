"""A sample of a table's rows, kept so that pictures need not read the table again."""

from dataclasses import dataclass

import numpy as np

from xkmeans._tables.encode.encoder import ClusteredBlock

# More dots would not change a scatter plot. A wide table gets fewer, so that its sample stays small.
_MOST_ROWS = 20_000
_MOST_CELLS = 1 << 20
_LEAST_ROWS = 500
_LEAST_ROWS_PER_CLUSTER = 20  # expected, so that a small cluster all but surely shows


@dataclass(frozen=True)
class RowSample:
    """All clustered rows, or a random sample of them in which every cluster shows."""

    values: np.ndarray  # rows by features, in the table's units
    encoded: np.ndarray  # In a finished result, a gap has the value of the row's centre.
    labels: np.ndarray
    weights: np.ndarray  # how much of the table each stands for


class RowSampler:
    """Draws a `RowSample` in one pass, each row with the chance of its cluster.

    Args:
        sizes: The number of rows in each cluster.
        width: The number of columns in the encoded matrix.
        n_with_weight: How many rows have a weight above zero. The sample holds some, however few they are.
    """

    def __init__(self, sizes: np.ndarray, width: int, n_with_weight: int) -> None:
        wanted = max(_LEAST_ROWS, min(_MOST_ROWS, _MOST_CELLS // width))
        per_cluster = min(_LEAST_ROWS_PER_CLUSTER, wanted / len(sizes))
        chances = np.maximum(wanted / int(sizes.sum()), per_cluster / np.maximum(sizes, 1))
        self._chance_by_cluster = np.minimum(chances, 1)
        self._least_chance_with_weight = min(1, _LEAST_ROWS / n_with_weight)
        self._rng = np.random.default_rng(0)
        self._parts: list[RowSample] = []

    def add(self, block: ClusteredBlock, encoded: np.ndarray, labels: np.ndarray) -> None:
        chances = self._chance_by_cluster[labels]
        if block.weights is not None:
            chances = np.where(block.weights > 0, np.maximum(chances, self._least_chance_with_weight), chances)
        drawn = np.flatnonzero(self._rng.random(len(labels)) < chances)
        weights = 1.0 if block.weights is None else block.weights[drawn]
        self._parts.append(RowSample(block.values[:, drawn].T, encoded[drawn], labels[drawn], weights / chances[drawn]))

    def sample(self) -> RowSample:
        return RowSample(
            values=np.concatenate([part.values for part in self._parts]),
            encoded=np.concatenate([part.encoded for part in self._parts]),
            labels=np.concatenate([part.labels for part in self._parts]),
            weights=np.concatenate([part.weights for part in self._parts]),
        )
