"""The search past a local optimum, by breathing (Fritzke, 2020) and Hartigan's moves.

A *breath* adds centres to the clusters of highest cost, descends, drops the centres that are missed least, and
descends again. Its *depth* is how many it adds. Breaths get shallower as they stop paying. Where passes are so cheap
that the budget outlasts that, the search *wanders*: its breaths are random, and may pass through slightly worse optima.
The best optimum seen is the result.

The budget counts passes over the rows, never time, so a search repeats exactly. The constants here trade time against
cost, and none is derived: `python -m bench quality` shows what a change does to both.
"""

import math
from collections.abc import Callable

import numpy as np

from xkmeans._algorithms import hartigan
from xkmeans._algorithms.lloyd import Limits, descend
from xkmeans._algorithms.neighbours import Neighbours
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import centers_at
from xkmeans._data.memory import MemoryRows

# A descent stops once a step saves less than one of these shares of the cost, over the root of k.
_ROUGH = 1e-2  # for one whose centres will be moved again
_FINE = 3e-4  # for one whose cost will be compared
_WORTHWHILE = 1e-4  # Likewise for a round of Hartigan's moves. A breath must save this share to count as a success.

_PASS_OVERHEAD = 5e6  # what a pass costs besides its arithmetic, in multiply-adds
_TINY_CELLS = 2e4  # Far larger tables are past the reach of the very best optimum.
_TABLE_PASSES = 7  # The search may cost as much as this many passes over the whole table.
_DESCENT_PASSES = 2  # what a descent is charged beyond its steps: its first assignment, and the rows' costs
_PROPOSAL_PASSES, _MOVE_PASSES = 2, 3  # likewise for finding Hartigan's moves, and for making them
_LEAST_POLISHED_BUDGET = 50  # Fewer passes are better spent on breaths alone, unless a table has few rows.
_HARTIGAN_ROUNDS = 4  # Later ones move few rows.

_PATIENCE = 40  # breaths in a row that fail, after which a sample has no more to give
_FEW_CLUSTERS = 16  # Up to this many, each promising breath is polished; above, only the best is.
_PROMISING = 1.03  # Polishing seldom makes up for a cost further above the present one.
_REMEMBERED_ROWS = 500  # A table so small comes back to the same few optima, so their polishing is kept.
_DEEPEST_SHARE = 8  # The first breath adds a centre for every this many.
_SHALLOW = 3  # the depth of a random breath
_WANDERING_LOSS = 0.2  # A random breath may lose this share of an average cluster's cost.
_UTILITY_NOISE = 0.3  # the power of a uniform number that blurs each utility in a random breath
_NEW_CENTER_BIAS = 4  # on the utility of a centre that it added, or it would mostly end where it began
_SPLIT_OLD, _SPLIT_NEW = 0.7, 0.3  # A new centre starts this near the old one, so that the two share its rows.
_ROUNDING = 1e-12  # A cost lower by no more than this share is the same optimum.


def _passes_for_best_optimum(k: int, is_whole_table: bool) -> float:
    """How many passes to spend on finding the very best optimum, where they cost only their overhead.

    The number of optima grows exponentially with k. From about ten clusters on the best is out of reach, and the figure
    falls back to what a good one needs. The optimum of a sample is worth less, as it is not the table's.
    """
    growing = 5 * 1.8 ** min(k, 10)
    falling = max(200, 2000 * (10 / k) ** 3) if is_whole_table else 300
    return min(growing, falling)


def budget_of(sample: MemoryRows, table_rows: int, k: int) -> float:
    """Passes over the sample: the worth of a few over the table, and more where the overhead is all they cost."""
    per_row = (k + 16) * (sample.d + 3) + 200  # multiply-adds: scoring, with what loading and ranking a row add
    one_pass = sample.n * per_row + _PASS_OVERHEAD
    cheapness = (
        _PASS_OVERHEAD / one_pass if sample.n < table_rows else _TINY_CELLS / (_TINY_CELLS + sample.n * sample.d)
    )
    passes = _TABLE_PASSES * table_rows * per_row / one_pass
    passes += _passes_for_best_optimum(k, sample.n == table_rows) * cheapness**2
    return passes


def loosened(limits: Limits, cost: float, k: int, share: float = _ROUGH) -> Limits:
    """Limits for a descent that further search will follow: it stops when a step saves little of `cost`."""
    return limits._replace(gain=share * cost / math.sqrt(k))


class Search:
    """One search on `rows`, which are a sample of a table of `table_rows`, or all of it."""

    def __init__(self, rows: MemoryRows, table_rows: int, limits: Limits, rng: np.random.Generator) -> None:
        self.rows, self.table_rows, self.rng = rows, table_rows, rng
        self.limits = limits._replace(shift=0.0)
        self.spent = 0  # passes
        # On a sample that would fit its noise. Hartigan's rule takes one weight for all of a centre's columns.
        self._polishes = rows.n == table_rows and rows.metric.is_euclidean and not rows.metric.gaps
        self._polishes &= not rows.is_sparse  # Its moves are of dense rows.
        self._polished_by_cost: dict[float, Neighbours] = {}

    def improve(self, partition: Partition, effort: float, done: Callable[[float], None]) -> np.ndarray | None:
        """Centres of lower cost than the partition's, if any are found. The partition is left as it is.

        `done` is told the share of the budget that is spent.
        """
        k = partition.k
        given = Neighbours(self.rows, partition)
        budget = effort * budget_of(self.rows, self.table_rows, k)
        patience = _PATIENCE * effort if self.rows.n < self.table_rows else math.inf
        self._polishes &= self.rows.n <= _REMEMBERED_ROWS or budget / min(effort, 1) >= _LEAST_POLISHED_BUDGET
        if not self._polishes:
            best = self._breathe_for(given, budget, patience, done)
        elif k <= _FEW_CLUSTERS:
            first = self._polished(partition.copy(), given)
            self._polished_by_cost[given.cost] = first
            best = self._breathe_for(first, budget, patience, done)
        else:
            polishing = (_PROPOSAL_PASSES + _MOVE_PASSES) * _HARTIGAN_ROUNDS
            best = self._breathe_for(given, budget - polishing, patience, done)
            best = self._polished(Partition(self.rows, best.centers) if self.spent else partition.copy(), best)
        return best.centers if best.cost < given.cost * (1 - _ROUNDING) else None

    def _breathe_for(
        self, first: Neighbours, budget: float, patience: float, done: Callable[[float], None]
    ) -> Neighbours:
        """The best optimum that breaths from `first` find, before the budget or the patience runs out."""
        k = len(first.centers)
        self._polished_by_cost[first.cost] = first
        best = here = first
        depth = deepest = min(max(_SHALLOW, k // _DEEPEST_SHARE), k // 2, self.rows.n - k)
        wandering = False
        failures = 0
        while self.spent < budget and failures < patience and depth > 0 and best.cost > 0:
            done(self.spent / budget)
            found = self._breathe(here, depth, wandering)
            if found is not None and found.cost <= best.cost * (1 - _WORTHWHILE):
                failures = 0
            else:
                failures += 1
                depth = depth * 2 // 3
            allowed_loss = _WANDERING_LOSS / k if wandering else 0.0
            if found is not None and found.cost < best.cost * (1 + allowed_loss):
                here = found
            if here.cost < best.cost:
                best = here
            if not depth:
                depth = min(deepest, _SHALLOW)
                wandering = True
        return best

    def _breathe(self, here: Neighbours, depth: int, wandering: bool) -> Neighbours | None:
        """The optimum after one breath, or None if the rows cannot fill the added centres."""
        k = len(here.centers)
        more_centers = np.concatenate([here.centers, self._new_centers(here, depth, wandering)])
        inhaled, crowd = self._descended(more_centers, here.cost, _ROUGH)
        if inhaled.empty:
            return None
        utilities = crowd.utilities()
        if wandering:
            bias = np.where(np.arange(inhaled.k) < k, 1, _NEW_CENTER_BIAS)
            utilities *= self.rng.random(inhaled.k) ** _UTILITY_NOISE * bias
        dropped = least_useful(utilities, crowd.labels, crowd.second_labels, inhaled.k - k)
        exhaled, found = self._descended(np.delete(crowd.centers, dropped, axis=0), here.cost, _FINE)

        if found.cost in self._polished_by_cost:
            return self._polished_by_cost[found.cost]
        polished = found
        if self._polishes and k <= _FEW_CLUSTERS and found.cost < _PROMISING * here.cost:
            polished = self._polished(exhaled, found)
        if self.rows.n <= _REMEMBERED_ROWS:
            self._polished_by_cost[found.cost] = self._polished_by_cost[polished.cost] = polished
        return polished

    def _descended(self, centers: np.ndarray, cost: float, share: float) -> tuple[Partition, Neighbours]:
        partition = Partition(self.rows, centers)
        descent = descend(partition, loosened(self.limits, cost, partition.k, share))
        self.spent += _DESCENT_PASSES + len(descent.gains)
        return partition, Neighbours(self.rows, partition)

    def _polished(self, partition: Partition, neighbours: Neighbours) -> Neighbours:
        """Take the partition through some rounds of Hartigan's moves."""
        if partition.empty:
            return neighbours
        for _ in range(_HARTIGAN_ROUNDS):
            self.spent += _PROPOSAL_PASSES
            enough = _WORTHWHILE * neighbours.cost / math.sqrt(partition.k)
            centers = hartigan.move_rows(self.rows, partition, neighbours, enough)
            if centers is None:
                break
            self.spent += _MOVE_PASSES
            partition.move_to(partition.device.put(centers))
            neighbours = Neighbours(self.rows, partition)
        return neighbours

    def _new_centers(self, here: Neighbours, count: int, wandering: bool) -> np.ndarray:
        """Centres beside those of the costliest clusters, each toward a row that is drawn by its cost."""
        scores: np.ndarray = here.cluster_costs
        if wandering:
            scores = scores * self.rng.random(len(scores))
        clusters = (-scores).argsort(kind="stable")[: min(count, np.count_nonzero(scores))]
        drawn = here.draw_rows(clusters, self.rng)
        return _SPLIT_OLD * here.centers[clusters] + _SPLIT_NEW * centers_at(self.rows, drawn)


def least_useful(utilities: np.ndarray, labels: np.ndarray, second_labels: np.ndarray, count: int) -> list[int]:
    """`count` clusters to drop. One that would take over most rows of a dropped one is useful after all."""
    dropped: list[int] = []
    heirs: set[int] = set()
    for cluster in np.argsort(utilities, kind="stable").tolist():
        if len(dropped) >= count:
            break
        if cluster not in heirs:
            dropped.append(cluster)
            heirs.add(int(np.bincount(second_labels.compress(labels == cluster), minlength=1).argmax()))
    return dropped
