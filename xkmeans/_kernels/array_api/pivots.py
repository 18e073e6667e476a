"""The portable `Kernels.pivot_stats`. The standard cannot take a minimum by label, so it goes a cluster at a time."""

from collections.abc import Iterator

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, to_host
from xkmeans._core.exact_sums import split
from xkmeans._core.metrics import Metric, filled, power
from xkmeans._kernels.pivots import (
    HIGH,
    LEFT,
    LOW,
    PIVOT_ROUNDER,
    RIGHT,
    SPREAD,
    Pivots,
    PivotStats,
    blank_pivot_table,
    most_listed,
)


def pivot_stats(block: Block, labels: Array, pivots: Pivots, metric: Metric) -> PivotStats:
    totals = _Totals(block, pivots, metric)
    for cluster, rows in _rows_by_cluster(block, labels, pivots.weight_units > 0):
        totals.add(cluster, rows)
    return totals.result()


def _rows_by_cluster(block: Block, labels: Array, wanted: np.ndarray) -> Iterator[tuple[int, Array]]:
    """The indices of the rows of each wanted cluster, a slab at a time."""
    device = block.compute_device
    xp = device.xp
    order = xp.argsort(labels, stable=False)
    names = xp.astype(device.arange(0, len(wanted) + 1), xp.int32)
    edges = to_host(xp.searchsorted(xp.take(labels, order), names)).tolist()
    for cluster in np.flatnonzero(wanted).tolist():
        start = edges[cluster]
        for slab in device.slabs(edges[cluster + 1] - start, block.d):
            yield cluster, order[start + slab.start : start + slab.stop]


def _rounded(values: Array) -> Array:
    return split(values, (PIVOT_ROUNDER,))[0]


class _Totals:
    """`PivotStats` while they are added up, on the compute device."""

    def __init__(self, block: Block, pivots: Pivots, metric: Metric) -> None:
        device = block.compute_device
        k, d = pivots.values.shape
        self.block, self.pivots, self.xp = block, pivots, device.xp
        self.p, self.gaps = metric.p, metric.gaps
        self.values, self.units, self.windows = map(device.put, (pivots.values, pivots.units, pivots.windows))
        self.table = device.put(blank_pivot_table(k, d, metric.p))
        self.weights = device.zeros((k, d) if metric.gaps else k, self.xp.float64)
        self.zero = device.zeros(1, self.xp.float64)
        self.infinity = device.full(1, self.xp.inf, self.xp.float64)
        self.lists = [np.empty((0, 3))]
        self.room = most_listed(block)

    def add(self, cluster: int, rows: Array) -> None:
        """Take in some rows of one cluster."""
        xp, block = self.xp, self.block
        weights = xp.ones_like(rows, dtype=xp.float64) if block.weights is None else xp.take(block.weights, rows)
        weights = _rounded(weights * float(self.pivots.weight_units[cluster]))[:, None]
        cells = block.wide_tile(rows)
        offsets = (cells - self.values[cluster, :]) * self.units[cluster, :]
        counted = xp.broadcast_to(weights > 0, cells.shape)
        if self.gaps:
            counted, offsets = counted & ~xp.isnan(cells), filled(offsets, 0.0)
            self.weights[cluster, :] += xp.sum(xp.where(counted, weights, self.zero), axis=0)
        else:
            self.weights[cluster] += xp.sum(weights)
        if self.p == 1:
            pulls = weights
            self.table[SPREAD, cluster, :] += xp.sum(weights * xp.abs(offsets), axis=0)
            self._raise_to_greatest(LOW, cluster, cells, counted & (offsets < -self.windows[cluster, :]))
            self._lower_to_least(HIGH, cluster, cells, counted & (offsets > self.windows[cluster, :]))
        else:
            offsets = xp.where(counted, offsets, self.zero)
            pulls = _rounded(weights * power(xp.abs(offsets), self.p - 1))
            self._lower_to_least(LOW, cluster, cells, counted)
            self._raise_to_greatest(HIGH, cluster, cells, counted)
        self.table[LEFT, cluster, :] += xp.sum(xp.where(offsets < 0, pulls, self.zero), axis=0)
        self.table[RIGHT, cluster, :] += xp.sum(xp.where(offsets > 0, pulls, self.zero), axis=0)
        if self.room >= 0 and self.pivots.windows[cluster].any():
            in_window = counted & (offsets != 0) & (xp.abs(offsets) <= self.windows[cluster, :])
            self._list(cluster, cells, weights, in_window)

    def result(self) -> PivotStats:
        listed = np.concatenate(self.lists) if self.room >= 0 else None
        return PivotStats(to_host(self.table), to_host(self.weights), listed)

    def _raise_to_greatest(self, plane: int, cluster: int, cells: Array, chosen: Array) -> None:
        greatest = self.xp.max(self.xp.where(chosen, cells, -self.infinity), axis=0)
        self.table[plane, cluster, :] = self.xp.maximum(self.table[plane, cluster, :], greatest)

    def _lower_to_least(self, plane: int, cluster: int, cells: Array, chosen: Array) -> None:
        least = self.xp.min(self.xp.where(chosen, cells, self.infinity), axis=0)
        self.table[plane, cluster, :] = self.xp.minimum(self.table[plane, cluster, :], least)

    def _list(self, cluster: int, cells: Array, weights: Array, chosen: Array) -> None:
        xp = self.xp
        places, columns = xp.nonzero(chosen)
        coordinates = xp.astype(columns, xp.float64) + cluster * self.block.d
        entries = to_host(xp.stack([coordinates, cells[chosen], xp.take(weights[:, 0], places)], axis=1))
        self.lists.append(entries)
        self.room -= len(entries)
