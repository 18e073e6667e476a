"""`Kernels.pick_seeds`, in one walk down the list of pairs."""

import numpy as np

from xkmeans._kernels.numba.compiling import MetricTag, at, kernel
from xkmeans._kernels.records import Offers


@kernel
def pick_seeds(
    tag: MetricTag, offers: Offers, costs: np.ndarray, weights: np.ndarray, trials: int, seeds: np.ndarray
) -> int:
    """Fill `seeds`, or as much of it as the offers allow. Returns how many that is."""
    count = rivals = stop = 0
    best_saving, best_row, best_pairs = -1.0, 0, range(0)
    for place in range(len(offers.drawn)):
        start = stop
        while stop < len(offers.places) and offers.places[at(stop)] == place:
            stop += 1
        if costs[offers.drawn[place]] > offers.bars[place]:
            rivals += 1
            saving = 0.0
            for pair in range(start, stop):
                row = at(offers.rows[at(pair)])
                saving += max(costs[row] - offers.costs[at(pair)], 0.0) * weights[row]
            if saving > best_saving:
                best_saving, best_row, best_pairs = saving, offers.drawn[place], range(start, stop)

        is_last_chance = place == len(offers.drawn) - 1 and count == 0 and rivals > 0
        if rivals == trials or is_last_chance:
            for pair in best_pairs:
                row = at(offers.rows[at(pair)])
                costs[row] = min(costs[row], offers.costs[at(pair)])
            seeds[count] = best_row
            count += 1
            if count == len(seeds):
                break
            rivals, best_saving = 0, -1.0
    return count
