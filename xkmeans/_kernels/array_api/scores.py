"""The portable screen: float32 scores on the device that holds the rows, with the bounds of `screen`.

Scores are laid out centres by rows, so that every reduction runs along whole vectors of rows.
"""

from functools import cached_property, lru_cache

import numpy as np

from xkmeans._core.device import HOST, Array, Device
from xkmeans._core.metrics import Metric
from xkmeans._core.quirks import full_precision
from xkmeans._kernels.contract import Block
from xkmeans._kernels.screen import TINY, UNIT, Screen, cost_to_beat, dot_error, lower_distance, upper_distance

_NARROW = 24  # columns
_FAR = 2.0**100  # Above every score.


def matmul_unit(device: Device) -> float:
    """The relative error of a product in this space's float32 matmul.

    Settings of the whole process, such as CUPY_TF32 or PyTorch's matmul precision, make it drop bits of its input.
    """
    if device is HOST:
        return UNIT
    xp = device.xp
    probe = device.full((256, 256), 1 + 2.0**-22, xp.float32)
    with full_precision(device.name, device.handle):
        product = probe @ xp.eye(256, dtype=xp.float32, device=device.handle)
    return UNIT if product.dtype == xp.float32 and bool(xp.all(product == probe)) else 2.0**-6


@lru_cache(4)
def _label_digits(k: int) -> np.ndarray:
    """Ones, then the labels' digits in base 256. Its product with a 0/1 column counts the ones and names a single one.

    No matmul is too coarse for numbers so small.
    """
    shifts = np.arange(max(k - 1, 1).bit_length() - 1 & -8, -1, -8)
    return np.vstack([np.ones(k), np.arange(k) >> shifts[:, None] & 255]).astype(np.float32)


class Scorer:
    """Screens rows of one block against one set of centres. The centres and discounts are on the host."""

    def __init__(
        self, block: Block, centers: Array, screen: Screen, metric: Metric, unit: float, discounts: Array | None = None
    ) -> None:
        self.centers, self.discounts = centers, discounts
        self.block, self.screen, self.metric = block, screen, metric
        self.device = device = block.device
        self.work = device.compute_device
        k, d = centers.shape
        self.rows_at_once = max(64, 2 * device.slab_cells // max(k, d // 2, 32))
        self._narrows_on_device = screen.narrow and block.factors is None
        self._origin = device.put(screen.origin.astype(np.float32))
        self._digits = device.put(_label_digits(k))
        self._zero, self._most = (device.put(np.array([each], np.float32)) for each in (0, _FAR / 2))
        self._adds_floors = d <= _NARROW and not device.on_accelerator  # With a row of ones, the matmul can.
        self.kappa = 0.0
        images = (centers * screen.scale - screen.origin).astype(np.float32)
        if metric.p == 2:
            wide = unit > UNIT and device.widest_float == device.xp.float64  # No setting degrades a float64 matmul.
            self.kappa = dot_error(d, UNIT if wide else unit)
            floors = np.sum(images * images, axis=1, keepdims=True) * np.float32(1 - self.kappa)
            self._floors = device.put(floors)
            images = np.hstack([images * -2, floors]) if self._adds_floors else images * -2
            images = images.astype(np.float64) if wide else images
        self._center_images = device.put(images)

    @cached_property
    def placed_centers(self) -> Array:
        """The centres in the workspace."""
        return self.work.put(self.centers)

    @np.errstate(over="ignore", under="ignore")  # An infinite ceiling puts every centre in doubt, as it should.
    def nearest(self, rows: Array, barred: Array | None) -> tuple[Array, Array, Array, Array]:
        """Labels, leads, which rows are in doubt, and the centres that may be nearest, as `by_row` takes them."""
        xp, slack, metric = self.device.xp, self.screen.slack, self.metric
        scores, norms, margin = self._scores(rows)
        offset = norms * (1 - self.kappa) if self.kappa else 0.0
        if self.discounts is not None:  # A discount shrinks a score's error along with it.
            scores = (scores + offset) * self.device.put(self.discounts, xp.float32)[:, None] - offset
        if barred is not None:
            is_barred = self.device.arange(0, scores.shape[0])[:, None] == self.device.padded(barred)
            scores += xp.astype(is_barred, xp.float32) * _FAR
        cost = xp.min(scores, axis=0) + offset
        if self.kappa:  # Undo the lowering twice, with |c|^2 <= 2 |y|^2 + 2 cost for the unknown centre.
            cost = (xp.abs(cost) + 6 * self.kappa * norms) * (1 / max(1 - 4 * self.kappa, UNIT))
        upper = upper_distance(cost, margin, slack, metric)
        contenders = scores <= xp.minimum(cost_to_beat(upper, margin, slack, metric), self._most) - offset
        marked = xp.astype(contenders, xp.float32)
        with full_precision(self.device.name, self.device.handle):
            counted = self._digits @ marked
        doubtful, labels = counted[0, :] > 1, counted[1, :]
        for place in range(2, counted.shape[0]):
            labels = labels * 256 + counted[place, :]
        labels = xp.astype(xp.where(doubtful, self._zero, labels), xp.int32)
        marked *= _FAR
        marked += scores
        second = xp.maximum(xp.min(marked, axis=0) + offset, self._zero)
        gaps = xp.where(doubtful, self._zero, lower_distance(second, margin, slack, metric) - upper)
        labels, gaps, doubtful = (self._fetch(each, rows.shape[0]) for each in (labels, gaps, doubtful))
        return labels, gaps, doubtful, contenders

    def by_row(self, contenders: Array, places: Array) -> Array:
        """The contenders for some of the rows, in the workspace: rows by centres."""
        return self._fetch(self.device.xp.take(contenders, self.device.padded(places), axis=1).T, places.shape[0])

    @np.errstate(over="ignore", under="ignore")
    def within(self, rows: Array, costs: Array) -> Array:
        """Centres by rows: whether the reference cost may be below the row's in `costs`."""
        scores, norms, margin = self._scores(rows)
        reach = self.work.xp.astype(self.metric.root(costs) * self.screen.scale, self.work.xp.float32)
        ceiling = cost_to_beat(self.device.padded(reach), margin, self.screen.slack, self.metric)
        offset = norms * (1 - self.kappa) if self.kappa else 0.0
        return self.work.put(scores <= ceiling - offset)[:, : rows.shape[0]]

    def _images(self, rows: Array) -> Array:
        """Columns by rows."""
        block, screen, on_device = self.block, self.screen, self._narrows_on_device
        values = (block.raw(self.device.padded(rows)) if on_device else block.read(rows)).T
        if isinstance(values, np.ndarray) and (len(values) <= _NARROW or not self.kappa):
            values = np.ascontiguousarray(values)  # NumPy is slow along a short axis, and across a long one.
        values *= screen.scale  # Picking the rows made a copy.
        values -= (self._origin if on_device else self.work.put(screen.origin))[:, None]
        if on_device:
            return values
        values = self.work.xp.astype(values, self.work.xp.float32)
        return values if self.work is self.device else self.device.padded(values.T).T

    def _scores(self, rows: Array) -> tuple[Array, Array, Array]:
        """Scores, the rows' own costs at the origin, and their margins."""
        xp, slack, metric, images = self.device.xp, self.screen.slack, self.metric, self._images(rows)
        d, centers = images.shape[0], self._center_images
        if self.kappa:
            uses_blas = d > _NARROW and self.device is HOST
            norms = (xp.vecdot(images.T, images.T) if uses_blas else xp.sum(images * images, axis=0)) + d * TINY
            if self._adds_floors:
                images = xp.concat([images, xp.ones_like(images[:1, :])], axis=0)
            with full_precision(self.device.name, self.device.handle):
                scores = xp.astype(centers @ xp.astype(images, centers.dtype, copy=False), xp.float32, copy=False)
            if not self._adds_floors:
                scores += self._floors
        else:
            norms = xp.sum(metric.term(images), axis=0)
            scores = sum(metric.term(images[f, :] - centers[:, f : f + 1]) for f in range(d))
        return scores, norms, metric.root(norms) * slack.per_norm + slack.absolute

    def _fetch(self, array: Array, m: int) -> Array:
        """The first `m` rows of a device array, writable in the workspace."""
        return array if self.work is self.device else self.work.put(array)[:m].copy()
