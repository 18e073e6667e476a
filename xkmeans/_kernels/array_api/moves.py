"""The portable way to carry rows from one cluster's exact sums to another's."""

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, device_of, length, to_host
from xkmeans._core.exact_sums import split
from xkmeans._core.metrics import Metric, filled
from xkmeans._kernels.records import ClusterSums

_FEW_CLUSTERS = 128  # Up to here, a product with a matrix of memberships is faster than sorting the rows.
_SMALL_PRODUCT = 1 << 27  # multiply-adds that take even a slow GPU no longer than the launches of a sort
_LEAST_PRODUCT_WIDTH = 8  # A narrower product is no quicker.
_LEAST_CELLS_PER_ROW = 32  # of temporaries: even a narrow row has its indices, labels and memberships


class Transfer:
    """The moves of one pass over a block. They add up beside the rows, and reach the sums in one copy at the end."""

    def __init__(self, block: Block, metric: Metric, sums: ClusterSums) -> None:
        self.block, self.metric, self.sums = block, metric, sums
        self.device = block.compute_device
        self._totals: dict[str, Array] = {}

    def add_all(self, labels: Array) -> None:
        """Put every row into the cluster of its label."""
        for slab in self.device.slabs(self.block.n, max(_LEAST_CELLS_PER_ROW, self.block.d)):
            self._move(self.device.arange(slab.start, slab.stop), None, labels[slab], None)

    def move_changed(self, rows: Array, old: Array | None, new: Array, centers: Array) -> None:
        """Move those of `rows` whose label has changed from `old` to `new`. Without `old`, they had no cluster."""
        xp = self.device.xp
        changed = self.device.arange(0, length(rows)) if old is None else xp.nonzero(new != old)[0]
        for slab in self.device.slabs(length(changed), max(_LEAST_CELLS_PER_ROW, 2 * self.block.d)):
            some = changed[slab]
            sources = None if old is None else xp.take(old, some)
            self._move(xp.take(rows, some), sources, xp.take(new, some), centers)

    def finish(self) -> None:
        """Add what has moved to the sums."""
        if not self._totals:
            return
        totals = self._totals_on_host()
        change = self._in_layout(totals["parts"].reshape(self.sums.k, -1))
        self.sums.table += device_of(self.sums.table).put(change)
        if "moved" in totals:
            self.sums.moved += int(totals["moved"][0])
        if "gain" in totals:
            self.sums.gains.append(float(totals["gain"][0]))

    def _move(self, rows: Array, old: Array | None, new: Array, centers: Array | None) -> None:
        block, xp = self.block, self.device.xp
        values = block.wide_tile(rows)
        weights = None if block.weights is None else xp.take(block.weights, rows)
        factors = None if block.factors is None else xp.take(block.factors, rows)
        parts = self._parts(values, weights, factors if self.sums.layout.unit_rows else None)
        self._add("parts", change_by_label(parts, old, new, self.sums.k, self.device))
        if weights is None:
            self.sums.moved += length(rows)
        else:
            self._add("moved", xp.sum(xp.astype(weights > 0, xp.float64)))
        if old is None:
            return
        compared = values if factors is None else values * factors[:, None]
        before = self.metric.term(compared - xp.take(centers, old, axis=0))
        after = self.metric.term(compared - xp.take(centers, new, axis=0))
        self._add("gain", xp.sum(before - after if weights is None else (before - after) * weights[:, None]))

    def _parts(self, values: Array, weights: Array | None, factors: Array | None) -> Array:
        """Side by side: each row's limbs in the order of `SumLayout`, but none for a weight that it does not have."""
        layout, xp, scales = self.sums.layout, self.device.xp, weights
        if factors is not None:
            scales = factors if weights is None else weights * factors
        cells = filled(values, 0.0) if layout.gaps else values
        parts = split(cells if scales is None else cells * scales[:, None], layout.grid)
        if layout.gaps:
            present = xp.astype(~xp.isnan(values), xp.float64)
            parts += split(present if weights is None else present * weights[:, None], layout.weight_grid)
        if weights is not None:
            parts += split(weights[:, None], layout.weight_grid)
        parts.append(self.device.full((length(values), 1), 1.0, xp.float64))
        return xp.concat(parts, axis=1)

    def _in_layout(self, parts: np.ndarray) -> np.ndarray:
        """Each cluster's total of `_parts`, spread over the columns of the table of sums."""
        layout, d = self.sums.layout, self.block.d
        change = np.zeros(self.sums.table.shape)
        limbs = layout.weights_at // layout.stride
        for limb in range(limbs):
            change[:, limb * layout.stride : limb * layout.stride + d] = parts[:, limb * d : (limb + 1) * d]
        sizes = parts[:, -1:]
        if self.block.weights is None:
            weights = sizes * np.array(split(1.0, layout.weight_grid))
        else:
            weights = parts[:, limbs * d : -1]
        change[:, layout.weights_at : layout.weights_at + len(layout.weight_grid)] = weights
        change[:, -1:] = sizes
        return change

    def _add(self, name: str, values: Array) -> None:
        self._totals[name] = self._totals[name] + values if name in self._totals else values

    def _totals_on_host(self) -> dict[str, np.ndarray]:
        """Each total as a flat array. From another device they come in one read."""
        xp = self.device.xp
        flat = [xp.reshape(each, (-1,)) for each in self._totals.values()]
        if self.device is not HOST:
            ends = np.cumsum([length(each) for each in flat])
            flat = np.split(to_host(xp.concat(flat)), ends[:-1])
        return dict(zip(self._totals, flat, strict=True))


def change_by_label(parts: Array, old: Array | None, new: Array, k: int, device: Device) -> Array:
    """What each cluster gains in rows of `parts`. They must lie on a grid, so that sums in any order are exact."""
    xp, (count, width) = device.xp, parts.shape
    if device is HOST:
        joined = _sums_by_label(parts, new, k)
        return joined if old is None else joined - _sums_by_label(parts, old, k)
    names = device.put(np.arange(k + 1, dtype=np.int32))
    is_small = device.on_accelerator and k * count * max(width, _LEAST_PRODUCT_WIDTH) <= _SMALL_PRODUCT
    if k <= _FEW_CLUSTERS or is_small:
        members = xp.astype(names[:k, None] == new, xp.float64)
        if old is not None:
            members -= xp.astype(names[:k, None] == old, xp.float64)
        return members @ parts
    if old is not None:  # To leave a cluster is to join it with the opposite sign.
        parts = xp.concat([parts, -parts])
        new = xp.concat([new, old])
    order = xp.argsort(new, stable=False)
    running = xp.cumulative_sum(xp.take(parts, order, axis=0), axis=0, include_initial=True)
    at_edges = xp.take(running, xp.searchsorted(xp.take(new, order), names), axis=0)
    return at_edges[1:, :] - at_edges[:-1, :]


def _sums_by_label(parts: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """NumPy can add by index, which the standard cannot."""
    width = parts.shape[1]
    places = labels[:, None].astype(np.intp) * width + np.arange(width)
    return np.bincount(places.ravel(), parts.ravel(), k * width).reshape(k, width)
