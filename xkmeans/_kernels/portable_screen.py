"""The portable screen: float32 scores on the device that holds the rows, with the bounds of `screen`.

Scores are laid out centres by rows, so that every reduction runs along whole vectors of rows.
"""

from functools import lru_cache

import numpy as np

from xkmeans._base.arrays import HOST, Array, Space
from xkmeans._base.metrics import Metric
from xkmeans._kernels.contract import Block
from xkmeans._kernels.screen import TINY, UNIT, Screen, cost_to_beat, dot_error, lower_distance, upper_distance

_NARROW = 24  # columns
_FAR = 2.0**100  # Above every score.


def matmul_unit(space: Space) -> float:
    """The relative error of a product in this space's float32 matmul.

    Settings such as CUPY_TF32, autocast or JAX's default precision make it drop bits of its input.
    """
    if space is HOST:
        return UNIT
    xp = space.xp
    probe = space.full((256, 256), 1 + 2.0**-22, xp.float32)
    product = probe @ xp.eye(256, dtype=xp.float32, device=space.device)
    return UNIT if product.dtype == xp.float32 and bool(xp.all(product == probe)) else 2.0**-6


@lru_cache(4)
def _label_digits(k: int) -> np.ndarray:
    """Ones, then the labels' digits in base 256. Its product with a 0/1 column counts the ones and names a single one.

    No matmul is too coarse for numbers so small.
    """
    shifts = np.arange(max(k - 1, 1).bit_length() - 1 & -8, -1, -8)
    return np.vstack([np.ones(k), np.arange(k) >> shifts[:, None] & 255]).astype(np.float32)


class Scorer:
    """Screens rows of one block against one set of centres."""

    def __init__(
        self, block: Block, centers: Array, screen: Screen, metric: Metric, unit: float, discounts: Array | None = None
    ) -> None:
        self.discounts = discounts
        self.block, self.screen, self.metric = block, screen, metric
        self.space = space = block.space
        self.work = space.workspace
        xp = space.xp
        k, d = centers.shape
        self.rows_at_once = max(64, 2 * space.slab_cells // max(k, d // 2, 32))
        self.origin = space.put(screen.origin, xp.float32)
        self.centers = space.put(centers * screen.scale - screen.origin, xp.float32)
        self.digits = space.put(_label_digits(k))
        self.kappa = 0.0
        if metric.p == 2:
            wide = unit > UNIT and space.widest_float == xp.float64  # No setting degrades a float64 matmul.
            self.kappa = dot_error(d, UNIT if wide else unit)
            self.floors = xp.sum(self.centers * self.centers, axis=1)[:, None] * (1 - self.kappa)
            self.centers = xp.concat([self.centers * -2, self.floors], axis=1) if d <= _NARROW else self.centers * -2
            self.centers = xp.astype(self.centers, xp.float64) if wide else self.centers

    @np.errstate(over="ignore", under="ignore")  # An infinite ceiling puts every centre in doubt, as it should.
    def nearest(self, rows: Array, barred: Array | None) -> tuple[Array, Array, Array, Array | None]:
        """Labels, leads, which rows are in doubt, and for those the centres that may be nearest (rows by centres)."""
        xp, slack, metric = self.space.xp, self.screen.slack, self.metric
        m = rows.shape[0]
        scores, norms, margin = self._scores(rows)
        offset = norms * (1 - self.kappa) if self.kappa else 0.0
        if self.discounts is not None:  # A discount shrinks a score's error along with it.
            scores = (scores + offset) * self.space.put(self.discounts, xp.float32)[:, None] - offset
        if barred is not None:
            scores += (
                xp.astype(self.space.arange(0, scores.shape[0])[:, None] == self._padded(barred), xp.float32) * _FAR
            )
        best = xp.min(scores, axis=0)
        cost = best + offset
        if self.kappa:  # Undo the lowering twice, with |c|^2 <= 2 |y|^2 + 2 cost for the unknown centre.
            cost = (xp.abs(cost) + 6 * self.kappa * norms) * (1 / max(1 - 4 * self.kappa, UNIT))
        upper = upper_distance(cost, margin, slack, metric)
        ceiling = xp.minimum(cost_to_beat(upper, margin, slack, metric), self.space.full(1, _FAR / 2, xp.float32))
        contenders = scores <= ceiling - offset
        marked = xp.astype(contenders, xp.float32)
        counted = xp.astype(self.digits @ marked, xp.float32, copy=False)
        doubtful, labels = counted[0, :] > 1, counted[1, :]
        for place in range(2, counted.shape[0]):
            labels = labels * 256 + counted[place, :]
        labels = xp.astype(xp.where(doubtful, xp.zeros_like(labels), labels), xp.int32)
        marked *= _FAR
        marked += scores
        second = xp.maximum(xp.min(marked, axis=0) + offset, self.space.zeros(1, xp.float32))
        leads = xp.where(doubtful, xp.zeros_like(upper), lower_distance(second, margin, slack, metric) - upper)
        labels, leads, doubtful = (self._fetch(each, m) for each in (labels, leads, doubtful))
        places = self.work.xp.nonzero(doubtful)[0]
        if places.shape[0] == 0:
            return labels, leads, doubtful, None
        contenders = xp.take(contenders, self._padded(places), axis=1).T
        return labels, leads, doubtful, self._fetch(contenders, places.shape[0])

    @np.errstate(over="ignore", under="ignore")
    def within(self, rows: Array, costs: Array) -> Array:
        """Centres by rows: whether the reference cost may be below the row's in `costs`."""
        scores, norms, margin = self._scores(rows)
        reach = self._padded(self.work.xp.astype(self.metric.root(costs) * self.screen.scale, self.work.xp.float32))
        ceiling = cost_to_beat(reach, margin, self.screen.slack, self.metric)
        offset = norms * (1 - self.kappa) if self.kappa else 0.0
        return self.work.put(scores <= ceiling - offset)[:, : rows.shape[0]]

    def _images(self, rows: Array) -> Array:
        """Columns by rows."""
        block, screen = self.block, self.screen
        on_device = screen.narrow and block.factors is None
        values = (block.raw(self._padded(rows)) if on_device else block.read(rows)).T
        if isinstance(values, np.ndarray) and (len(values) <= _NARROW or not self.kappa):
            values = np.ascontiguousarray(values)  # NumPy is slow along a short axis, and across a long one.
        values *= screen.scale  # Picking the rows made a copy.
        values -= (self.origin if on_device else screen.origin)[:, None]
        if on_device:
            return values
        values = self.work.xp.astype(values, self.work.xp.float32)
        return values if self.work is self.space else self._padded(values.T).T

    def _scores(self, rows: Array) -> tuple[Array, Array, Array]:
        """Scores, the rows' own costs at the origin, and their margins."""
        xp, slack, metric, images = self.space.xp, self.screen.slack, self.metric, self._images(rows)
        d = images.shape[0]
        if self.kappa:
            norms = (xp.sum(images * images, axis=0) if d <= _NARROW else xp.vecdot(images.T, images.T)) + d * TINY
            if d <= _NARROW:  # With a row of ones, the matmul adds the floors too.
                images = xp.concat([images, xp.ones_like(images[:1, :])], axis=0)
            scores = xp.astype(self.centers @ xp.astype(images, self.centers.dtype, copy=False), xp.float32, copy=False)
            if d > _NARROW:
                scores += self.floors
        else:
            norms = xp.sum(metric.term(images), axis=0)
            scores = sum(metric.term(images[f, :] - self.centers[:, f : f + 1]) for f in range(d))
        return scores, norms, metric.root(norms) * slack.per_norm + slack.absolute

    def _padded(self, array: Array) -> Array:
        """A workspace array on the device. JAX compiles for each shape, so there it is lengthened to one of a few."""
        if self.space.name == "jax" and isinstance(array, np.ndarray):
            size = max(256, 4 ** -(-(len(array) - 1).bit_length() // 2))
            array = np.resize(array, (size, *array.shape[1:]))
        is_index = self.work.xp.isdtype(array.dtype, "integral")
        return self.space.put(array, self.space.index_dtype if is_index else None)

    def _fetch(self, array: Array, m: int) -> Array:
        """The first `m` rows of a device array, writable in the workspace."""
        return array if self.work is self.space else self.work.put(array)[:m].copy()
