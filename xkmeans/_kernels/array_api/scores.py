"""The portable screen: float32 scores on the device that holds the rows, with the bounds of `screen`.

Scores are laid out centres by rows, so that every reduction runs along whole vectors of rows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, length
from xkmeans._core.metrics import Metric, filled
from xkmeans._core.products import product
from xkmeans._core.quirks import full_precision
from xkmeans._kernels.screen import TINY, UNIT, Screen, cost_to_beat, dot_error, lower_distance, upper_distance

_NARROW = 24  # Up to this many columns, NumPy spends more on its loops than on the arithmetic along a row.
_FAR = 2.0**100  # Above every score.
_COARSEST_UNIT = 2.0**-6  # covers bfloat16, the coarsest format that a library may multiply float32 in
_PROBE_SIDE = 256  # Libraries turn to their lossy kernels only for matrices of some size.
_DIGIT_BITS = 8  # Even bfloat16 holds a whole number of this many bits.
_LEAST_ROWS_AT_ONCE = 64  # Fewer would not repay the calls, however many centres there are.
_CELLS_BESIDE_SCORES = 32  # for each row: its norm, bounds, label and the like


def matmul_unit(device: Device) -> float:
    """The relative error of a product in this device's float32 matmul.

    Settings of the whole process, such as CUPY_TF32 or PyTorch's matmul precision, make it drop bits of its input.
    """
    if device is HOST:
        return UNIT
    xp = device.xp
    probe = device.full((_PROBE_SIDE, _PROBE_SIDE), 1 + 2.0**-22, xp.float32)
    with full_precision(device.name, device.handle):
        result = probe @ xp.eye(_PROBE_SIDE, dtype=xp.float32, device=device.handle)
    is_exact = result.dtype == xp.float32 and bool(xp.all(result == probe))
    return UNIT if is_exact else _COARSEST_UNIT


@lru_cache(4)
def _label_digits(k: int) -> np.ndarray:
    """A row of ones, then a row for each digit of the labels, the highest first.

    Its product with a column of zeros and ones counts the ones, and spells the place of a single one.
    """
    digits = math.ceil(max(k - 1, 1).bit_length() / _DIGIT_BITS)
    shifts = _DIGIT_BITS * np.arange(digits)[::-1]
    spelled = (np.arange(k) >> shifts[:, None]) % 2**_DIGIT_BITS
    return np.vstack([np.ones(k), spelled]).astype(np.float32)


class Screened(NamedTuple):
    """What a screen says of some rows. The first three are on the compute device."""

    labels: Array  # 0 for a row in doubt
    gaps: Array  # likewise
    in_doubt: Array  # whether more than one centre may be the row's nearest
    contenders: Array  # which those are, as `Scorer.contenders_by_row` takes them


class _Scores(NamedTuple):
    values: Array  # centres by rows; a lower bound on the cost, less the row's offset
    offsets: Array
    norms: Array  # each row's cost at the origin
    margins: Array  # see `screen`


class Scorer:
    """Screens rows of one block against one set of centres. The centres and discounts are on the host."""

    def __init__(
        self, block: Block, centers: Array, screen: Screen, metric: Metric, unit: float, discounts: Array | None = None
    ) -> None:
        k, d = centers.shape
        self.block, self.screen, self.metric = block, screen, metric
        self.centers, self.discounts = centers, discounts
        self.device = device = block.device
        self.compute_device = device.compute_device
        cells_per_row = max(k, d // 2, _CELLS_BESIDE_SCORES)
        self.rows_at_once = max(_LEAST_ROWS_AT_ONCE, 2 * device.slab_cells // cells_per_row)  # float32 is half as wide
        self._scales_in_float32 = screen.narrow and block.factors is None
        self._origin = device.put(screen.origin.astype(np.float32))
        self._digits = device.put(_label_digits(k))
        self._zero = device.put(np.zeros(1, np.float32))
        self._highest_ceiling = device.put(np.full(1, _FAR / 2, np.float32))
        # By a row of ones or, with gaps, by a 1 for each cell that is there.
        self._matmul_adds_floors = metric.gaps or (d <= _NARROW and not device.on_accelerator)
        self.kappa = 0.0  # the error of the expansion, which is used for p = 2 alone
        scaled = (centers * screen.scale - screen.origin).astype(np.float32)
        self._factors = device.put(self._expand(scaled, unit) if metric.p == 2 else scaled)

    def _expand(self, scaled: np.ndarray, unit: float) -> np.ndarray:
        """Prepare |c|^2 - 2 y.c. Returns the centres' side of the product."""
        in_float64 = unit > UNIT and self.device.widest_float == self.device.xp.float64  # No setting degrades that.
        self.kappa = dot_error(scaled.shape[1] * (1 + self.metric.gaps), UNIT if in_float64 else unit)
        floors = scaled * scaled if self.metric.gaps else np.sum(scaled * scaled, axis=1, keepdims=True)
        floors *= np.float32(1 - self.kappa)
        self._floors = self.device.put(floors)
        factors = np.hstack([scaled * -2, floors]) if self._matmul_adds_floors else scaled * -2
        return factors.astype(np.float64) if in_float64 else factors

    @np.errstate(over="ignore", under="ignore")  # An infinite ceiling puts every centre in doubt, as it should.
    def screen_rows(self, rows: Array, excluded: Array | None) -> Screened:
        """Screen the rows at these indices. `excluded` has a centre for each of them, which it may not take."""
        xp, slack, metric = self.device.xp, self.screen.slack, self.metric
        scores = self._scores(rows)
        values = self._priced(scores, excluded)

        upper = upper_distance(self._upper_cost(values, scores), scores.margins, slack, metric)
        ceilings = xp.minimum(cost_to_beat(upper, scores.margins, slack, metric), self._highest_ceiling)
        contenders = values <= ceilings - scores.offsets
        marked = xp.astype(contenders, xp.float32)
        labels, in_doubt = self._sole_contenders(marked)

        marked *= _FAR
        marked += values
        second = xp.maximum(xp.min(marked, axis=0) + scores.offsets, self._zero)
        gaps = xp.where(in_doubt, self._zero, lower_distance(second, scores.margins, slack, metric) - upper)
        labels, gaps, in_doubt = (self._fetch(each, length(rows)) for each in (labels, gaps, in_doubt))
        return Screened(labels, gaps, in_doubt, contenders)

    def contenders_by_row(self, screened: Screened, places: Array) -> Array:
        """The contenders for some of the screened rows, on the compute device: rows by centres."""
        some = self.device.xp.take(screened.contenders, self.device.padded(places), axis=1)
        return self._fetch(some.T, length(places))

    @np.errstate(over="ignore", under="ignore")
    def may_cost_less(self, rows: Array, costs: Array) -> Array:
        """Centres by rows: whether the reference cost may be below the row's in `costs`."""
        xp, scores = self.compute_device.xp, self._scores(rows)
        distances = xp.astype(self.metric.root(costs) * self.screen.scale, xp.float32)
        ceilings = cost_to_beat(self.device.padded(distances), scores.margins, self.screen.slack, self.metric)
        return self.compute_device.put(scores.values <= ceilings - scores.offsets)[:, : length(rows)]

    def _priced(self, scores: _Scores, excluded: Array | None) -> Array:
        """The scores with their discounts, and far above all others where a centre is no candidate."""
        xp, values = self.device.xp, scores.values
        if self.discounts is not None:  # A discount shrinks a score's error along with it.
            discounts = self.device.put(self.discounts, xp.float32)[:, None]
            values = (values + scores.offsets) * discounts - scores.offsets
        if excluded is not None:
            is_excluded = self.device.arange(0, length(values))[:, None] == self.device.padded(excluded)
            values += xp.astype(is_excluded, xp.float32) * _FAR
        return values

    def _upper_cost(self, values: Array, scores: _Scores) -> Array:
        """An upper bound on each row's cost at its best centre."""
        xp = self.device.xp
        least = xp.min(values, axis=0) + scores.offsets
        if not self.kappa:
            return least
        # Undo the lowering twice, with |c|^2 <= 2 |y|^2 + 2 cost for the unknown centre.
        return (xp.abs(least) + 6 * self.kappa * scores.norms) * (1 / max(1 - 4 * self.kappa, UNIT))

    def _sole_contenders(self, marked: Array) -> tuple[Array, Array]:
        """Each row's label, and whether it has several contenders. One matmul is far quicker than an argmax."""
        xp = self.device.xp
        with full_precision(self.device.name, self.device.handle):
            counted = product(self._digits, marked)
        in_doubt = counted[0, :] > 1
        labels = counted[1, :]
        for place in range(2, length(counted)):
            labels = labels * 2**_DIGIT_BITS + counted[place, :]
        return xp.astype(xp.where(in_doubt, self._zero, labels), xp.int32), in_doubt

    def _scaled_rows(self, rows: Array) -> Array:
        """Columns by rows."""
        block, compute = self.block, self.compute_device
        if self._scales_in_float32:
            tile = block.float_tile(self.device.padded(rows))
            values, origin = tile.T, self._origin
        else:
            values, origin = block.compared_tile(rows).T, compute.put(self.screen.origin)
        if isinstance(values, np.ndarray) and (len(values) <= _NARROW or not self.kappa):
            values = np.ascontiguousarray(values)  # NumPy is slow along a short axis, and across a long one.
        values *= self.screen.scale  # Picking the rows made a copy.
        values -= origin[:, None]
        if self._scales_in_float32:
            return values
        values = compute.xp.astype(values, compute.xp.float32)
        return values if compute is self.device else self.device.padded(values.T).T

    def _scores(self, rows: Array) -> _Scores:
        metric, slack, scaled = self.metric, self.screen.slack, self._scaled_rows(rows)
        if self.kappa:
            values, norms = self._expanded_scores(scaled)
            offsets = norms * (1 - self.kappa)
        else:
            norms = self.device.xp.sum(metric.term(scaled), axis=0)
            values = sum(metric.term(scaled[f, :] - self._factors[:, f : f + 1]) for f in range(length(scaled)))
            offsets = 0.0
        return _Scores(values, offsets, norms, metric.root(norms) * slack.per_norm + slack.absolute)

    def _expanded_scores(self, scaled: Array) -> tuple[Array, Array]:
        """|c|^2 - 2 y.c, lowered by the centre's share of the error, and |y|^2."""
        xp, d = self.device.xp, length(scaled)
        present = xp.astype(~xp.isnan(scaled), xp.float32) if self.metric.gaps else None
        if present is not None:
            scaled = filled(scaled, 0.0)
        uses_blas = d > _NARROW and self.device is HOST
        norms = xp.vecdot(scaled.T, scaled.T) if uses_blas else xp.sum(scaled * scaled, axis=0)
        if self._matmul_adds_floors:
            scaled = xp.concat([scaled, xp.ones_like(scaled[:1, :]) if present is None else present], axis=0)
        with full_precision(self.device.name, self.device.handle):
            products = product(self._factors, xp.astype(scaled, self._factors.dtype, copy=False))
        values = xp.astype(products, xp.float32, copy=False)
        if not self._matmul_adds_floors:
            values += self._floors
        return values, norms + d * TINY

    def _fetch(self, array: Array, count: int) -> Array:
        """The first `count` rows of an array on the rows' device, writable on the compute device."""
        return array if self.compute_device is self.device else self.compute_device.put(array)[:count].copy()
