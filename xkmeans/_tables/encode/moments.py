"""The weighted mean, variance and range of columns, gathered block by block."""

import numpy as np


class Moments:
    """Running moments of each column. Blocks merge by the rule of Chan, Golub and LeVeque, which does not cancel."""

    def __init__(self, width: int) -> None:
        self.weight = np.zeros(width)
        self.mean = np.zeros(width)
        self.low = np.full(width, np.inf)
        self.high = np.full(width, -np.inf)
        self._squares = np.zeros(width)  # of the deviations from the mean, weighted and summed

    def add(self, column: int, values: np.ndarray, weights: np.ndarray | None) -> None:
        """Take in more values of one column. A NaN is none."""
        counts = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
        if not counts.all():
            values, weights = values[counts], None if weights is None else weights[counts]
        if not len(values):
            return
        if weights is None:
            weight = len(values)
            mean = values.mean()
            squares = np.square(values - mean).sum()
        else:
            weight = weights.sum()
            mean = (values * weights).sum() / weight
            squares = (np.square(values - mean) * weights).sum()

        difference = mean - self.mean[column]
        share = weight / (self.weight[column] + weight)
        self._squares[column] += squares
        self._squares[column] += difference * self.weight[column] * difference * share
        self.mean[column] += difference * share
        self.weight[column] += weight
        self.low[column] = min(self.low[column], values.min())
        self.high[column] = max(self.high[column], values.max())

    @property
    def deviation(self) -> np.ndarray:
        """Each column's standard deviation. That of a constant is exactly 0, however its mean was rounded."""
        varies = self.high > self.low
        return np.sqrt(np.divide(self._squares, self.weight, out=np.zeros_like(self._squares), where=varies))
