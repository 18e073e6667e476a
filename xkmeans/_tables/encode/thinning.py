"""A random sample of a table's rows, drawn in one pass before their number is known."""

import numpy as np

from xkmeans._kernels.poisson import HASHES, row_hash

_MOST_CELLS = 1 << 20  # A table up to this size is its own sample.
_LEAST_ROWS = 512  # show the shape of a column, however many there are


class Thinner:
    """Keeps the rows whose hash is below a bar, and halves the bar whenever they are too many.

    Attributes:
        indices: Of the rows that are kept, in the table.
        values: Their block.
    """

    def __init__(self, width: int) -> None:
        self.indices = np.empty(0, np.int64)
        self.values = np.empty((width, 0))
        self._most_rows = max(_LEAST_ROWS, _MOST_CELLS // max(width, 1))
        self._bar = HASHES

    def add(self, block: np.ndarray, start: int) -> None:
        indices = np.arange(start, start + block.shape[1])
        is_kept = row_hash(indices) < self._bar
        self.indices = np.concatenate([self.indices, indices[is_kept]])
        self.values = np.concatenate([self.values, block[:, is_kept]], axis=1)
        while len(self.indices) > self._most_rows:
            self._bar /= 2
            is_kept = row_hash(self.indices) < self._bar
            self.indices, self.values = self.indices[is_kept], self.values[:, is_kept]
