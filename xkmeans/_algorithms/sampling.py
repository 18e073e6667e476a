"""Weighted samples that stand in for a large table. A row kept with probability q weighs 1 / q times as much."""

from dataclasses import dataclass

import numpy as np

from xkmeans._algorithms import passes
from xkmeans._algorithms.partition import Partition
from xkmeans._core.device import Array, to_host
from xkmeans._data.memory import MemoryRows, SampledRows
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import Block, Kernels
from xkmeans._kernels.poisson import PoissonSample


@dataclass(frozen=True)
class Sample:
    rows: MemoryRows
    indices: np.ndarray | None  # of its rows in the table; None if it is the whole table

    @classmethod
    def whole(cls, rows: Rows, k: int) -> "Sample":
        """All rows, where they are cheapest to compare with `k` centres."""
        if not isinstance(rows, MemoryRows):
            values, weights = rows.take(np.arange(rows.n)), np.concatenate(rows.map(_block_weights))
            return cls(SampledRows(rows, values, weights, k), None)
        if rows.place_sample(rows.n, k)[0] is rows.device:
            return cls(rows, None)
        return cls(SampledRows(rows, rows.block.X, rows.block.weights, k), None)


def weights_of(rows: MemoryRows) -> np.ndarray:
    return _block_weights(rows.kernels, rows.block)


def _block_weights(kernels: Kernels, block: Block) -> np.ndarray:
    return np.ones(block.n) if block.weights is None else to_host(block.weights)


def _block_draw(
    kernels: Kernels, block: Block, key: int, by_cluster: np.ndarray, by_cost: float, centers: Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """Keep each row with probability weight * (by_cluster[label] + by_cost * cost)."""
    work, slabs = block.device.compute_device, list(passes.row_slabs(block))
    xp, rates, longest = work.xp, work.put(by_cluster), slabs[0].stop
    blanks = work.zeros(longest, xp.int32), work.zeros(longest, xp.float64), work.full(longest, 1.0, xp.float64)
    indices, weights = [], []
    for slab in slabs:
        labels, costs, own = (blank[: slab.stop - slab.start] for blank in blanks)
        if centers is not None:
            labels = block.marked.labels[slab]
            costs = kernels.costs(block, slab, work.put(centers), labels)
        own = own if block.weights is None else block.weights[slab]
        sample = PoissonSample(key + block.start + slab.start, rates, by_cost, labels, costs, own)
        kept = kernels.drawn(sample)
        indices.append(to_host(kept) + (block.start + slab.start))
        weights.append(to_host(xp.take(own, kept)) / np.minimum(to_host(sample.chances(kept, xp)), 1))
    return np.concatenate(indices), np.concatenate(weights)


def _draw(
    rows: Rows, rng: np.random.Generator, by_cluster: np.ndarray, by_cost: float, centers: Array | None, k: int
) -> Sample:
    drawn = rows.map(_block_draw, int(rng.integers(1 << 62)), by_cluster, by_cost, centers)
    indices, weights = (np.concatenate(each) for each in zip(*drawn, strict=True))
    # Only their ratios matter. Short weights near 1 keep the sample's exact sums short too.
    weights = (weights / weights.max()).astype(np.float32).astype(np.float64)
    return Sample(SampledRows(rows, rows.take(indices), weights, k), indices)


def sample_by_weight(rows: Rows, size: int, k: int, rng: np.random.Generator) -> Sample:
    """About `size` rows, each as likely as it is heavy, to be compared with `k` centres."""
    return _draw(rows, rng, np.array([size / float(rows.survey.weight)]), 0.0, None, k)


def sample_by_importance(partition: Partition, size: int, rng: np.random.Generator) -> Sample:
    """About `size` rows: some from every cluster of a rough partition, and more where a row costs much.

    A few far rows carry a large share of the cost, so they are kept, however large the table.
    """
    cost = passes.total_cost(partition.rows, partition.positions)
    weights = to_host(partition.weights)
    shares = 1 / weights.sum() + 1 / (partition.k * np.maximum(weights, 1e-290))
    by_cost = size / 2 / cost if cost else 0.0
    return _draw(partition.rows, rng, size / 4 * shares, by_cost, partition.positions, partition.k)
