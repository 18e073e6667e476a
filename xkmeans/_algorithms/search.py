"""The search past a local optimum, by breathing (Fritzke, 2020) and Hartigan's moves.

A breath adds centres to the clusters of highest cost, descends, drops the centres that are missed least, and
descends again. Breaths get shallower as they stop paying. Where passes are so cheap that the budget outlasts
that, random breaths follow, which may pass through slightly worse optima. The best optimum seen is the result.

The budget counts passes over the rows, never time, so a search repeats exactly.
"""

import math
from dataclasses import replace

import numpy as np

from xkmeans._algorithms import hartigan, seeding
from xkmeans._algorithms.lloyd import Limits, descend
from xkmeans._algorithms.neighbours import Neighbours
from xkmeans._algorithms.partition import Partition
from xkmeans._data.memory import MemoryRows

# A descent within the search stops once a step saves less than these shares of the cost, over the root of k.
_ROUGH, _FINE = 3e-3, 3e-4
_HARTIGAN_ROUNDS = 4
_MOMENTUM = 0.8
_PASS_OVERHEAD = 5e6  # in multiply-adds
_REMEMBERED_ROWS = 500
_PATIENCE = 40  # breaths in a row that gain nothing, after which a sample has no more to give
_FEW_CLUSTERS = 16  # Up to this many, each promising breath is polished; above, only the best is.
_SHALLOW = 3  # centres in a random breath


def _is_crowded(k: int, d: int) -> bool:
    """Whether many centres share few columns. Then their placing decides the cost, and pruning makes passes cheap."""
    return k >= 32 and d <= 16


def _budget(sample: MemoryRows, table_rows: int, k: int) -> float:
    """Passes over the sample: the worth of a few over the table, and more where the overhead is all they cost.

    That second part looks for the very best optimum, among a number that grows exponentially with k. From about
    ten clusters on that is out of reach, and it falls back to what a good optimum needs.
    """
    per_row = (k + 16) * (sample.d + 3) + 200
    for_small = min(5 * 1.8 ** min(k, 10), max(200, 2000 * (10 / k) ** 3) if sample.n == table_rows else 300)
    one_pass = sample.n * per_row + _PASS_OVERHEAD
    passes = 5 * table_rows * per_row / one_pass + for_small * (_PASS_OVERHEAD / one_pass) ** 2
    return max(passes, 240) if sample.n < table_rows and _is_crowded(k, sample.d) else passes


def loosened(limits: Limits, cost: float, k: int, share: float = _ROUGH) -> Limits:
    """Limits for a descent that further search will follow: it stops when a step saves little of `cost`."""
    return replace(limits, gain=share * cost / math.sqrt(k))


def settle(partition: Partition, limits: Limits, cost: float, tol: float) -> Limits:
    """Bring centres found on a sample close to rest on all rows. Returns the limits for the last descent.

    What is left is a slow drift, which momentum covers in a fraction of the passes.
    """
    limits = replace(limits, gain=cost * min(tol / (50 if _is_crowded(partition.k, partition.rows.d) else 10), 1e-4))
    if partition.rows.n * partition.k * partition.rows.d > _PASS_OVERHEAD:
        descend(partition, replace(limits, momentum=_MOMENTUM))
    return limits


class Search:
    def __init__(self, rows: MemoryRows, table_rows: int, limits: Limits, rng: np.random.Generator) -> None:
        self.rows, self.table_rows, self.limits, self.rng = rows, table_rows, replace(limits, shift=0.0), rng
        self.spent = 0
        self._moves_rows = rows.n == table_rows and rows.metric.is_euclidean  # On a sample they would fit its noise.
        self._known: dict[float, Neighbours] = {}  # by the cost of an optimum, what polishing made of it

    def improve(self, partition: Partition, effort: float) -> np.ndarray | None:
        """Centres of lower cost than the partition's, if any are found."""
        k, given = partition.k, Neighbours(self.rows, partition)
        budget = effort * _budget(self.rows, self.table_rows, k)
        if k > _FEW_CLUSTERS and self._moves_rows:  # The moves at the end take their share.
            budget -= 5 * _HARTIGAN_ROUNDS
        best = here = self._polished(partition, given) if k <= _FEW_CLUSTERS else given
        self._known = {given.cost: best, best.cost: best}
        deepest = min(max(_SHALLOW, k // 8), k // 2, self.rows.n - k)
        depth, wandering, failures = deepest, False, 0
        patience = _PATIENCE * effort if self.rows.n < self.table_rows else math.inf
        while self.spent < budget and failures < patience and depth > 0 and best.cost:
            found = self._breathe(here, depth, wandering)
            failures = failures + 1 if found is None or found.cost > best.cost * (1 - 1e-4) else 0
            depth = depth * 2 // 3 if failures else depth
            if found is not None and found.cost < best.cost * (1 + wandering * 0.2 / k):
                here, best = found, found if found.cost < best.cost else best
            if not depth:
                depth, wandering = min(deepest, _SHALLOW), True
        if k > _FEW_CLUSTERS and self._moves_rows:
            partition = Partition(self.rows, best.centers) if best is not given or self.spent else partition
            best = self._polished(partition, best)
        return best.centers if best.cost < given.cost * (1 - 1e-12) else None

    def _descended(self, centers: np.ndarray, cost: float, share: float) -> tuple[Partition, Neighbours]:
        partition = Partition(self.rows, centers)
        self.spent += 2 + len(descend(partition, loosened(self.limits, cost, partition.k, share)).gains)
        return partition, Neighbours(self.rows, partition)

    def _polished(self, partition: Partition, near: Neighbours) -> Neighbours:
        """After some rounds of Hartigan's moves."""
        if not self._moves_rows or partition.empty:
            return near
        for _ in range(_HARTIGAN_ROUNDS):
            self.spent += 2
            centers = hartigan.move_rows(self.rows, partition, near, 1e-4 * near.cost / math.sqrt(partition.k))
            if centers is None:
                break
            partition.move_to(partition.work.put(centers))
            near = Neighbours(self.rows, partition)
            self.spent += 3
        return near

    def _breathe(self, here: Neighbours, depth: int, wandering: bool) -> Neighbours | None:
        k = len(here.centers)
        wide, crowd = self._descended(
            np.concatenate([here.centers, self._splinters(here, depth, wandering)]), here.cost, _ROUGH
        )
        if wide.empty:
            return None
        utilities = crowd.utilities()
        if wandering:  # Mostly keep the new centres, or the breath would end where it began.
            utilities *= self.rng.random(wide.k) ** 0.3 * np.where(np.arange(wide.k) < k, 1, 4)
        partition, found = self._descended(_without_least(crowd, utilities, wide.k - k), here.cost, _FINE)
        if found.cost in self._known:  # Small tables come back to the same few optima.
            return self._known[found.cost]
        polished = self._polished(partition, found) if k <= _FEW_CLUSTERS and found.cost < 1.03 * here.cost else found
        if self.rows.n <= _REMEMBERED_ROWS:
            self._known[found.cost] = self._known[polished.cost] = polished
        return polished

    def _splinters(self, here: Neighbours, count: int, wandering: bool) -> np.ndarray:
        """New centres beside those of the costliest clusters, each toward a row that is drawn by its cost."""
        errors = here.errors * self.rng.random(len(here.errors)) if wandering else here.errors
        clusters = (-errors).argsort(kind="stable")[: min(count, np.count_nonzero(errors))]
        (order, running), ends = here.running_costs, here.errors.cumsum()[clusters]
        places = running.searchsorted(ends - here.errors[clusters] * self.rng.random(len(clusters)))
        drawn = order[np.minimum(places, len(order) - 1)]
        return 0.7 * here.centers[clusters] + 0.3 * seeding.centers_at(self.rows, drawn)


def _without_least(crowd: Neighbours, utilities: np.ndarray, count: int) -> np.ndarray:
    """Drop the least useful centres. One that would take over most rows of a dropped one is useful after all."""
    keep, needed = np.ones(len(utilities), bool), set()
    for j in np.argsort(utilities, kind="stable").tolist():
        if not count:
            break
        if j not in needed:
            keep[j], count = False, count - 1
            needed.add(int(np.bincount(crowd.runners.compress(crowd.labels == j)).argmax()))
    return crowd.centers[keep]
