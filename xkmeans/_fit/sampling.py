"""Weighted samples that stand in for a large table.

Each row is kept or not by its own random number, a hash of its index and one draw from the host. So a sample is
the same on any backend and in any chunking. A row kept with probability q weighs 1 / q times as much.
"""

from dataclasses import dataclass

import numpy as np

from xkmeans._base.arrays import Array, Space, to_host
from xkmeans._fit import passes
from xkmeans._fit.partition import Partition
from xkmeans._kernels.contract import Block, Kernels
from xkmeans._rows.base import Rows
from xkmeans._rows.memory import MemoryRows

_MIXERS = (0x5851F42D4C957F2D, 0x2545F4914F6CDD1D)  # Odd multipliers with well-spread bits.


@dataclass(frozen=True)
class Sample:
    rows: MemoryRows
    indices: np.ndarray | None  # of its rows in the table; None if it is the whole table

    @classmethod
    def whole(cls, rows: Rows) -> "Sample":
        if isinstance(rows, MemoryRows):
            return cls(rows, None)
        return cls(MemoryRows.subset(rows, np.arange(rows.n), np.concatenate(rows.map(_block_weights))), None)


def weights_of(rows: MemoryRows) -> np.ndarray:
    return _block_weights(rows.kernels, rows.block)


def _block_weights(kernels: Kernels, block: Block) -> np.ndarray:
    return np.ones(block.n) if block.weights is None else to_host(block.weights)


def _uniforms(space: Space, start: int, stop: int, key: int) -> Array:
    """A number in [0, 1) for each of a range of rows. The integer arithmetic wraps round."""
    state = space.arange(start, stop)
    state += key
    state *= _MIXERS[0]
    state ^= state >> 32
    state *= _MIXERS[1]
    state &= (1 << 63) - 1
    return space.xp.astype(state >> 10, space.xp.float64) * 2.0**-53


def _block_draw(
    kernels: Kernels, block: Block, key: int, by_cluster: np.ndarray, by_cost: float, centers: Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """Keep each row with probability weight * (by_cluster[label] + by_cost * cost)."""
    work = block.space.workspace
    xp, rates = work.xp, work.put(by_cluster)
    indices, weights = [], []
    slabs = [(slice(0, block.n), None)] if centers is None else passes.own_costs(kernels, block, centers)
    for slab, costs in slabs:
        for part in work.slabs(slab.stop - slab.start, 10):
            some = slice(slab.start + part.start, slab.start + part.stop)
            chance: Array = work.full(some.stop - some.start, float(by_cluster[0]), xp.float64)
            if costs is not None:
                chance = xp.take(rates, block.marked.labels[some]) + by_cost * costs[part]
            chance = chance if block.weights is None else chance * block.weights[some]
            kept = xp.nonzero(_uniforms(work, block.start + some.start, block.start + some.stop, key) < chance)[0]
            own = 1.0 if block.weights is None else to_host(xp.take(block.weights[some], kept))
            indices.append(to_host(kept) + (block.start + some.start))
            weights.append(own / np.minimum(to_host(xp.take(chance, kept)), 1))
    return np.concatenate(indices), np.concatenate(weights)


def _draw(
    rows: Rows, rng: np.random.Generator, by_cluster: np.ndarray, by_cost: float, centers: Array | None
) -> Sample:
    drawn = rows.map(_block_draw, int(rng.integers(1 << 62)), by_cluster, by_cost, centers)
    indices, weights = (np.concatenate(each) for each in zip(*drawn, strict=True))
    # Only their ratios matter. Short weights near 1 keep the sample's exact sums short too.
    weights = (weights / weights.max()).astype(np.float32).astype(np.float64)
    return Sample(MemoryRows.subset(rows, indices, weights), indices)


def sample_by_weight(rows: Rows, size: int, rng: np.random.Generator) -> Sample:
    """About `size` rows, each as likely as it is heavy."""
    return _draw(rows, rng, np.array([size / float(rows.survey.weight)]), 0.0, None)


def sample_by_importance(partition: Partition, size: int, rng: np.random.Generator) -> Sample:
    """About `size` rows: some from every cluster of a rough partition, and more where a row costs much.

    A few far rows carry a large share of the cost, so they are kept, however large the table.
    """
    cost = passes.total_cost(partition.rows, partition.positions)
    weights = to_host(partition.weights)
    shares = 1 / weights.sum() + 1 / (partition.k * np.maximum(weights, 1e-290))
    return _draw(partition.rows, rng, size / 4 * shares, size / 2 / cost if cost else 0.0, partition.positions)
