"""Which centres the rows of each cluster meet in a pass over a sketch.

They are found as a nearest-neighbour graph is (Dong, Charikar and Li, 2011). A cluster lists its rows' rivals, the
rivals of those, its *suitors* (clusters whose rival it is), and some *strangers*, which are drawn at random.
"""

import numpy as np

from xkmeans._algorithms.sketch_partition import SketchPartition
from xkmeans._kernels.sketch import Candidates

_FEW_CLUSTERS = 32  # So many all list one another, as no list would be shorter.

_RIVALS, _FURTHER_RIVALS, _SUITORS = 32, 24, 8  # that are drawn for each cluster. About a third of them differ.
_LEAST_STRANGERS, _MOST_STRANGERS = 4, 64  # where lists miss no row's rival, and where they miss all
_ASKED = 4  # rows of each cluster, that tell whether a stranger became their rival


class Lister:
    """Lists candidates for one pass after another. The more that strangers turn out to matter, the more it draws."""

    def __init__(self, partition: SketchPartition, rng: np.random.Generator) -> None:
        self._partition, self._rng = partition, rng
        self._own = np.arange(partition.slots, dtype=np.int32)[:, None]
        self._known = self._strangers = np.empty((partition.slots, 0), np.int32)
        self._missed = 0.0  # the share of the rows whose true rival was not among the known

    def candidates(self) -> Candidates:
        is_alive = self._partition.sizes > 0
        alive = is_alive.nonzero()[0].astype(np.int32)
        if len(alive) <= _FEW_CLUSTERS:
            listed = np.broadcast_to(alive, (len(is_alive), len(alive)))
        else:
            self._known, self._strangers = self._acquaintances(alive), self._drawn_strangers(alive)
            listed = np.concatenate([self._known, self._strangers], axis=1)
            listed.sort(axis=1)
        is_kept = is_alive.take(listed) & (listed != self._own) & is_alive[:, None]
        is_kept[:, 1:] &= listed[:, 1:] != listed[:, :-1]
        return Candidates(np.append(0, np.count_nonzero(is_kept, axis=1).cumsum()), listed[is_kept])

    def learn(self) -> None:
        """After a pass. The strangers were a sample of all clusters, so their wins show what the rest would have."""
        partition, count = self._partition, self._strangers.shape[1]
        if count:
            rivals = partition.some_rivals(_ASKED)[:, :, None]
            won = (rivals == self._strangers[:, None, :]).any(2) & ~(rivals == self._known[:, None, :]).any(2)
            wins = np.count_nonzero(won, axis=1) @ partition.sizes / (_ASKED * len(partition.order))
            self._missed = min(1.0, wins * partition.k / count)

    def _acquaintances(self, alive: np.ndarray) -> np.ndarray:
        rivals, twins = self._partition.some_rivals(_RIVALS), self._partition.twins
        further = rivals[:, self._rng.integers(_RIVALS, size=_FURTHER_RIVALS)]
        for hopping in (further, further[:, ::2]):  # Half of them go two steps further.
            picks = self._rng.integers(_RIVALS, size=hopping.shape[1], dtype=np.int32)
            hopping[...] = rivals.take(hopping * _RIVALS + picks)

        suitors = self._own.repeat(_SUITORS, axis=1)
        courted = rivals[alive, :: _RIVALS // _SUITORS]
        seats = (alive[:, None] + np.arange(_SUITORS)) % _SUITORS
        suitors.put(courted * _SUITORS + seats, alive.repeat(_SUITORS))  # The last to take a seat keeps it.
        return np.concatenate([rivals, further, suitors, twins[:, None], twins.take(rivals[:, ::2])], axis=1)

    def _drawn_strangers(self, alive: np.ndarray) -> np.ndarray:
        """A few misses mend themselves, as the neighbours of a stranger that won are listed next."""
        count = max(_LEAST_STRANGERS, round(self._missed**2 * min(_MOST_STRANGERS, len(alive))))
        return alive.take(self._own + self._rng.choice(len(alive), count, replace=False), mode="wrap")
