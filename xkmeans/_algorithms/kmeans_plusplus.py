"""Greedy k-means++ (Arthur and Vassilvitskii, 2007): for each centre, draw a few rows by cost and keep the best.

One pass over the rows serves many centres. Candidates are drawn ahead, by the costs as they were, and each is later
accepted with the probability that its cost has kept. That is rejection sampling, and the same as drawing it afresh.
"""

import math
from itertools import islice

import numpy as np

from xkmeans._algorithms.sampling import centers_at, weights_of
from xkmeans._core.device import to_host
from xkmeans._core.exact_sums import add_columns
from xkmeans._data.memory import MemoryRows

_MOST_CANDIDATES = 512  # in one pass; the list of the rows that they would take grows with their number
_FEW_CELLS = 30_000  # So few differences are quicker to compute than to screen.
_LEAST_GROUP = 16  # candidates that are screened together
_PAIRS_PER_ROW, _PAIRS_FOR_FREE = 16, 1 << 16  # The pairs that a group lists should take no more memory than this.
_LEAST_MASS = 1e-290  # A smaller total has lost its digits to underflow.


def greedy_seeds(
    rows: MemoryRows,
    k: int,
    rng: np.random.Generator,
    trials: int | None = None,
    costs: np.ndarray | None = None,
    existing: int = 0,
) -> np.ndarray:
    """The indices of the rows that make up `k` centres, each the best of `trials` candidates.

    To go on from `existing` centres, pass the rows' `costs` at those.
    """
    trials = trials or 2 + int(math.log(k))  # as the authors suggest
    table = _Table(rows)
    if costs is None:
        seeds = _draw_rows(table.weights, 1, rng).tolist()
        costs = table.costs_at_row(seeds[0])
    else:
        seeds = []
        costs = costs.copy()
    wanted = k - existing
    while len(seeds) < wanted:
        placed, missing = existing + len(seeds), wanted - len(seeds)
        # Costs fall little while the centres grow by two thirds, so most candidates drawn for those are accepted.
        ahead = max(1, min(missing + 1, 2 * placed // 3, _MOST_CANDIDATES // trials))
        candidates = _draw_rows(table.weighted(costs), ahead * trials, rng)
        if not len(candidates):  # Every distinct row is a centre already.
            return np.array(seeds + [0 if existing else seeds[0]] * missing, np.int64)
        seeds += _choose(table, candidates, costs, trials, missing, rng)
    return np.array(seeds, np.int64)


def _draw_rows(mass: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn with replacement, in proportion to `mass`; none if it is all zero."""
    running = np.add.accumulate(mass)
    if not running[-1] > _LEAST_MASS:
        return np.empty(0, np.int64)
    return running.searchsorted((1 - rng.random(count)) * running[-1])


def _choose(
    table: "_Table", candidates: np.ndarray, costs: np.ndarray, trials: int, most: int, rng: np.random.Generator
) -> list[int]:
    """Up to `most` seeds, for as long as the candidates last. Each lowers the rows' `costs` in place.

    A candidate is accepted if its cost, when its turn comes, is still above a random share of its cost now.
    """
    bars = (rng.random(len(candidates)) * costs[candidates]).tolist()
    rows = candidates.tolist()
    accepted = (place for place, row in enumerate(rows) if costs[row] > bars[place])
    offers = table.offers(candidates, costs)
    seeds: list[int] = []
    while len(seeds) < most:
        rivals = list(islice(accepted, trials))
        if not rivals or (seeds and len(rivals) < trials):
            break
        first, last = rivals[0], rivals[-1]
        savings = dict(enumerate(offers.savings(first, last + 1, costs, table).tolist(), first))
        best = max(rivals, key=savings.__getitem__)
        offers.lower(best, costs)
        seeds.append(rows[best])
    return seeds


class _AllOffers:
    """The cost of every row at every candidate."""

    def __init__(self, costs: np.ndarray) -> None:
        self._costs = costs  # candidates by rows

    def savings(self, start: int, stop: int, costs: np.ndarray, table: "_Table") -> np.ndarray:
        """What each of a run of candidates would save, added in the order of the rows."""
        by_row = table.weighted(np.maximum(costs - self._costs[start:stop], 0.0))
        return np.add.accumulate(by_row, axis=1)[:, -1]

    def lower(self, candidate: int, costs: np.ndarray) -> None:
        """Make a candidate a centre."""
        np.minimum(costs, self._costs[candidate], out=costs)


class _ListedOffers:
    """Like `_AllOffers`, from a list of the rows whose cost each candidate would lower, sorted by candidate."""

    def __init__(self, count: int, candidates: np.ndarray, rows: np.ndarray, costs: np.ndarray) -> None:
        self._candidates, self._rows, self._costs = candidates, rows, costs
        self._edges = candidates.searchsorted(np.arange(count + 1)).tolist()

    def savings(self, start: int, stop: int, costs: np.ndarray, table: "_Table") -> np.ndarray:
        span = slice(self._edges[start], self._edges[stop])
        rows = self._rows[span]
        by_pair = table.weighted(np.maximum(costs[rows] - self._costs[span], 0.0), rows)
        return np.bincount(self._candidates[span], by_pair, stop)[start:]

    def lower(self, candidate: int, costs: np.ndarray) -> None:
        span = slice(self._edges[candidate], self._edges[candidate + 1])
        rows = self._rows[span]
        costs[rows] = np.minimum(costs[rows], self._costs[span])


class _Table:
    """The rows, as seeding asks about them: their reference costs at candidates, on the host."""

    def __init__(self, rows: MemoryRows) -> None:
        self.rows, self.weights = rows, weights_of(rows)
        self._group = _LEAST_GROUP
        self._is_small = rows.n * rows.d <= _FEW_CELLS
        if self._is_small:
            compared = to_host(rows.block.compared_tile(slice(0, rows.n)))
            self._columns = np.ascontiguousarray(compared.T)[:, None, :]

    def weighted(self, values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return values if self.rows.block.weights is None else values * self.weights[rows]

    def costs_at_row(self, index: int) -> np.ndarray:
        rows, device = self.rows, self.rows.compute_device
        if self._is_small:
            return self._all_costs(np.array([index]))[0]
        center = device.put(centers_at(rows, np.array([index])))
        labels = device.zeros(rows.n, device.xp.int32)
        return to_host(rows.kernels.costs(rows.block, slice(0, rows.n), center, labels))

    def offers(self, candidates: np.ndarray, costs: np.ndarray) -> _AllOffers | _ListedOffers:
        """What the rows at the indices `candidates` offer as centres, against the present `costs`."""
        if len(candidates) * self.rows.n * self.rows.d <= _FEW_CELLS:
            return _AllOffers(self._all_costs(candidates))
        return _ListedOffers(len(candidates), *self._lower_costs(centers_at(self.rows, candidates), costs))

    def _all_costs(self, candidates: np.ndarray) -> np.ndarray:
        """Candidates by rows. The cells lie a column after another, so that NumPy's loops run along the long axis."""
        columns = self._columns
        terms = self.rows.metric.term(columns - columns.take(candidates, axis=2).swapaxes(1, 2))
        return add_columns(terms.transpose(1, 2, 0))

    def _lower_costs(self, centers: np.ndarray, costs: np.ndarray) -> list[np.ndarray]:
        """Each centre and row whose reference cost is below the row's present one, and that cost.

        On a hard table the screen lets most pairs through, so centres go in groups sized by the last group's yield.
        """
        rows, put = self.rows, self.rows.compute_device.put
        room = _PAIRS_PER_ROW * rows.n + _PAIRS_FOR_FREE
        parts = []
        start = 0
        while start < len(centers):
            group = centers[start : start + self._group]
            placed = put(group)
            labels, which = rows.kernels.closer(rows.block, placed, put(costs))
            found = rows.kernels.costs(rows.block, which, placed, labels)
            labels, which, found = map(to_host, (labels, which, found))
            is_lower = found < costs[which]
            parts.append((labels[is_lower] + start, which[is_lower], found[is_lower]))
            start += len(group)
            self._group = max(_LEAST_GROUP, len(group) * room // (len(which) + 1))
        return list(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True)))
