"""Weighted samples that stand in for a large table. A row kept with probability q weighs 1 / q times as much."""

from typing import NamedTuple

import numpy as np

from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.passes import without_gaps
from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, to_host
from xkmeans._core.sparse import is_nearly_dense
from xkmeans._data.memory import MemoryRows, SampledRows
from xkmeans._data.rows import Rows
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState

_KEYS = 1 << 62  # A key plus a row's index stays within int64.
_LEAST_WEIGHT = 1e-290  # keeps the rate of an empty cluster finite


class Sample(NamedTuple):
    rows: MemoryRows
    indices: np.ndarray | None  # of its rows in the table; None if it is the whole table

    @classmethod
    def whole(cls, rows: Rows, k: int) -> "Sample":
        """All rows, where they are cheapest to compare with `k` centres."""
        if not isinstance(rows, MemoryRows):
            values = rows.values_at(np.arange(rows.n))
            return cls(SampledRows(rows, values, np.concatenate(rows.map(_block_weights)), k), None)
        if rows.is_sparse:
            serves_as_it_is = not is_nearly_dense(rows.n, rows.d, rows.survey.stored)
        else:
            serves_as_it_is = rows.place_sample(rows.n, k)[0] is rows.device
        if serves_as_it_is:
            return cls(rows, None)
        return cls(SampledRows(rows, rows.block.cells.array, rows.block.weights, k), None)


def weights_of(rows: MemoryRows) -> np.ndarray:
    """Each row's weight, on the host."""
    return _block_weights(rows.kernels, rows.block)


def _block_weights(kernels: Kernels, block: Block) -> np.ndarray:
    return np.ones(block.n) if block.weights is None else to_host(block.weights)


def centers_at(rows: Rows, indices: np.ndarray) -> np.ndarray:
    """Centres on some of the rows, as float64 on the host."""
    return rows.metric.positions(without_gaps(rows, HOST.put(rows.take(indices), np.float64)), np)


class _Chances(NamedTuple):
    """A row is kept with probability weight * (by_cluster[label] + by_cost * cost)."""

    key: int  # the one random number that decides for all rows
    by_cluster: np.ndarray
    by_cost: float = 0.0
    centers: Array | None = None  # those of the costs. Without them, all rows have the label 0.


def sample_by_weight(rows: Rows, size: int, k: int, rng: np.random.Generator) -> Sample:
    """About `size` rows, each as likely as it is heavy, to be compared with `k` centres."""
    chances = _Chances(int(rng.integers(_KEYS)), np.array([size / float(rows.survey.weight)]))
    return _gathered(rows, rows.map(_draw_unlabelled, chances), k)


def sample_by_importance(partition: Partition, size: int, k: int, rng: np.random.Generator) -> Sample:
    """About `size` rows for `k` centres: half by cost, a quarter by weight, and a quarter evenly from the clusters.

    A few far rows carry a large share of the cost, so they are kept, however large the table.
    """
    cost, weights = partition.cost(), to_host(partition.weights)
    shares = 1 / weights.sum() + 1 / (partition.k * np.maximum(weights, _LEAST_WEIGHT))
    by_cost = size / 2 / cost if cost else 0.0
    chances = _Chances(int(rng.integers(_KEYS)), size / 4 * shares, by_cost, partition.positions)
    return _gathered(partition.rows, partition.states.map(_draw, chances), k)


def _gathered(rows: Rows, drawn: list[tuple[np.ndarray, np.ndarray]], k: int) -> Sample:
    """The sample of the rows that each block drew."""
    indices, weights = (np.concatenate(each) for each in zip(*drawn, strict=True))
    # Only their ratios matter. Short weights near 1 keep the sample's exact sums short too.
    weights = (weights / weights.max()).astype(np.float32).astype(np.float64)
    return Sample(SampledRows(rows, rows.values_at(indices), weights, k), indices)


def _draw_unlabelled(kernels: Kernels, block: Block, chances: _Chances) -> tuple[np.ndarray, np.ndarray]:
    return _draw(kernels, block, None, chances)


def _draw(
    kernels: Kernels, block: Block, state: AssignmentState | None, chances: _Chances
) -> tuple[np.ndarray, np.ndarray]:
    """The indices in the table of the rows that a block keeps, and their weights in the sample."""
    device, slabs = block.compute_device, list(block.vector_slabs())
    xp = device.xp
    rates = device.put(chances.by_cluster)
    longest = slabs[0].stop
    blanks = device.zeros(longest, xp.int32), device.zeros(longest, xp.float64), device.full(longest, 1.0, xp.float64)
    indices, sample_weights = [], []
    for slab in slabs:
        labels, costs, weights = (blank[: slab.stop - slab.start] for blank in blanks)
        if state is not None:
            labels = state.labels[slab]
            costs = kernels.costs(block, slab, device.put(chances.centers), labels)
        if block.weights is not None:
            weights = block.weights[slab]
        first = block.start + slab.start
        sample = PoissonSample(chances.key + first, rates, chances.by_cost, labels, costs, weights)
        kept = kernels.drawn(sample)
        indices.append(to_host(kept) + first)
        sample_weights.append(to_host(xp.take(weights, kept)) / np.minimum(to_host(sample.chances(kept, xp)), 1))
    return np.concatenate(indices), np.concatenate(sample_weights)
