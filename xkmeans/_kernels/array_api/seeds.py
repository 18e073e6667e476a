"""The portable `Kernels.pick_seeds`. Each pick depends on the last, so it is work for the host."""

from itertools import islice

import numpy as np

from xkmeans._kernels.records import Offers


def pick_seeds(offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, most: int) -> list[int]:
    drawn, bars = offers.drawn.tolist(), offers.bars.tolist()
    edges = offers.places.searchsorted(np.arange(len(drawn) + 1)).tolist()
    accepted = (place for place, row in enumerate(drawn) if costs[row] > bars[place])
    seeds: list[int] = []
    while len(seeds) < most:
        rivals = list(islice(accepted, trials))
        if not rivals or (seeds and len(rivals) < trials):
            break
        pairs = slice(edges[rivals[0]], edges[rivals[-1] + 1])
        rows = offers.rows[pairs]
        by_pair = np.maximum(costs[rows] - offers.costs[pairs], 0.0) * weights[rows]
        savings = np.bincount(offers.places[pairs], by_pair, rivals[-1] + 1)
        best = rivals[savings[rivals].argmax()]

        pairs = slice(edges[best], edges[best + 1])
        rows = offers.rows[pairs]
        costs[rows] = np.minimum(costs[rows], offers.costs[pairs])
        seeds.append(drawn[best])
    return seeds
