"""The portable way to carry rows from one cluster's exact sums to another's."""

import numpy as np

from xkmeans._core.device import HOST, Array, Device, device_of, to_host
from xkmeans._core.exact_sums import split
from xkmeans._core.metrics import Metric
from xkmeans._kernels.contract import Block, ClusterSums

_FEW_CLUSTERS = 128  # Up to here, a product with a matrix of memberships is faster than sorting the rows.
_SMALL_PRODUCT = 1 << 27  # multiply-adds that take even a slow GPU no longer than the launches of a sort


class Transfer:
    """The moves of one pass over a block. They add up beside the rows, and reach the tally in one copy."""

    def __init__(self, block: Block, metric: Metric, tally: ClusterSums) -> None:
        self.block, self.metric, self.tally, self.work = block, metric, tally, block.device.compute_device
        self._totals: dict[str, Array] = {}

    def move(self, rows: Array, old: Array | None, new: Array, centers: Array | None) -> None:
        """Put rows into their `new` clusters, and take them out of the `old` ones, if they had any."""
        block, xp, layout = self.block, self.work.xp, self.tally.layout
        values = block.stored(rows)
        weights = None if block.weights is None else xp.take(block.weights, rows)
        factors = None if block.factors is None else xp.take(block.factors, rows)
        scales = weights
        if factors is not None and self.metric.center == "auto":
            scales = factors if weights is None else weights * factors
        parts = split(values if scales is None else values * scales[:, None], layout.grid)
        if weights is None:
            self.tally.moved += rows.shape[0]
        else:
            parts += split(weights[:, None], layout.weight_grid)
            self._add("moved", xp.astype(xp.count_nonzero(weights), xp.float64))
        parts.append(self.work.full((rows.shape[0], 1), 1.0, xp.float64))
        self._add("sums", change_by_label(xp.concat(parts, axis=1), old, new, self.tally.table.shape[0], self.work))
        if old is not None:
            compared = values if factors is None else values * factors[:, None]
            before, after = (self.metric.term(compared - xp.take(centers, each, axis=0)) for each in (old, new))
            self._add("gain", xp.sum(before - after if weights is None else (before - after) * weights[:, None]))

    def hand_in(self) -> None:
        if not self._totals:
            return
        tally, totals = self.tally, self._on_host()
        layout, d = tally.layout, tally.layout.d
        sums, change = totals["sums"].reshape(tally.table.shape[0], -1), np.zeros(tally.table.shape)
        for limb in range(len(layout.grid)):
            change[:, limb * layout.stride : limb * layout.stride + d] = sums[:, limb * d : (limb + 1) * d]
        weights, sizes = sums[:, len(layout.grid) * d : -1], sums[:, -1:]
        if self.block.weights is None:
            weights = sizes * np.array(split(1.0, layout.weight_grid))
        change[:, layout.weights_at : layout.weights_at + len(layout.weight_grid)] = weights
        change[:, -1:] = sizes
        tally.table += device_of(tally.table).put(change)
        if "moved" in totals:
            tally.moved += int(totals["moved"][0])
        if "gain" in totals:
            tally.gains.append(float(totals["gain"][0]))

    def _add(self, name: str, values: Array) -> None:
        self._totals[name] = self._totals[name] + values if name in self._totals else values

    def _on_host(self) -> dict[str, np.ndarray]:
        """Each total as a flat array."""
        flat = [self.work.xp.reshape(each, (-1,)) for each in self._totals.values()]
        if self.work is not HOST:
            ends = np.cumsum([each.shape[0] for each in flat])
            flat = np.split(to_host(self.work.xp.concat(flat)), ends[:-1])
        return dict(zip(self._totals, flat, strict=True))


def change_by_label(parts: Array, old: Array | None, new: Array, k: int, device: Device) -> Array:
    """What each cluster gains in rows of `parts`. They must lie on a grid, so that running sums are exact."""
    xp, (count, width) = device.xp, parts.shape
    is_small = device.on_accelerator and k * count * max(width, 8) <= _SMALL_PRODUCT
    names = device.put(np.arange(k + 1, dtype=np.int32))
    if k <= _FEW_CLUSTERS or is_small:
        members = xp.astype(names[:k, None] == new, xp.float64)
        if old is not None:
            members -= xp.astype(names[:k, None] == old, xp.float64)
        return members @ parts
    if old is not None:
        parts, new = xp.concat([parts, -parts]), xp.concat([new, old])
    order = xp.argsort(new, stable=False)
    running = xp.cumulative_sum(xp.take(parts, order, axis=0), axis=0, include_initial=True)
    at_edges = xp.take(running, xp.searchsorted(xp.take(new, order), names), axis=0)
    return at_edges[1:, :] - at_edges[:-1, :]
