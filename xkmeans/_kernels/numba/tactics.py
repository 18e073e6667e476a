"""How the next pass saves work, given what the last ones found. No result depends on any of it."""

from dataclasses import dataclass

import numpy as np

from xkmeans._core.device import Array
from xkmeans._kernels.contract import AssignmentState
from xkmeans._kernels.numba.records import DIRECT, EXPANDED, INT16, MOST_MEASURED_CENTERS, NO_BEST_TWO, BestTwoCache
from xkmeans._kernels.numba.target import AVX2, TILE
from xkmeans._kernels.screen import Screen


def first_form(p: float, k: int, d: int) -> int:
    """The fastest form of the screen, unless it turns out to leave too many rows in doubt."""
    if p != 2 or d <= 4:
        return DIRECT
    return INT16 if AVX2 and d >= 12 and k >= 24 and d * k >= 500 else EXPANDED


def _loading(d: int) -> float:
    """What a scan of a row costs besides its scores, counted in scores."""
    return 24 + 2000 / (d + 10)


@dataclass
class Plan:
    """The form of a block's screen, and when its rows queue by label."""

    screen: Screen
    form: int
    scattering: float  # in scores, what it costs to read a row apart from its neighbours in the table
    passes: int = 0
    queue_from: int = 1  # the next pass in which rows queue by label
    effort: float = 0.0  # of the last pass, in scores for each row of the block
    unsafe: float = 1.0  # the share of the rows whose leads had worn away in it

    def queues(self, n: int, k: int) -> bool:
        return self.passes >= self.queue_from and 12 + self.scattering <= k <= min(MOST_MEASURED_CENTERS, n // TILE)

    def learn(
        self, n: int, k: int, d: int, queued: bool, unsafe: float, scanned: float, scored: float, rechecked: float
    ) -> None:
        self.passes, self.effort, self.unsafe = self.passes + 1, (scored + _loading(d) * scanned) / n, unsafe / n
        if queued and scored > scanned * (0.75 * k - self.scattering) and scanned > 0.25 * n and d > 8:
            # Neither lists nor bounds gain. Centres may spread out later, though seldom after their first steps.
            self.queue_from = self.passes * (16 if self.passes > 2 and scored > 0.95 * scanned * k else 4)
        # In cycles: what the rechecks cost, against what the next more precise form would add.
        if self.form != DIRECT and rechecked * (4 * d + 100) > scored * d / (64 if self.form == INT16 else 32):
            self.form += 1


class StandingsKeeper:
    """Keeps `BestTwoCache` while one block's passes follow one another, and they cost less than its leads would."""

    def __init__(self) -> None:
        self.scores = NO_BEST_TWO.scores
        self._missed = 0.0  # the effort that they would have saved since they were last kept
        self._seen: tuple[Array, int, int] = None, 0, 0

    def for_pass(self, marks: AssignmentState, centers: Array) -> BestTwoCache:
        (k, d), plan, (last_centers, *last) = centers.shape, marks.plan, self._seen
        self._seen = centers, plan.passes + 1, plan.form
        kept, self.scores, loading = self.scores, NO_BEST_TWO.scores, _loading(d)
        if marks.centers is not last_centers or last != [plan.passes, plan.form]:
            self._missed = 0.0
            return NO_BEST_TWO
        # While all rows are scanned, leads are fresh. Left to wear, about twice as many would fail.
        without = min(1.0, 2 * plan.unsafe) * (k + loading) if kept.size else plan.effort
        if without < 1.5 * loading + 0.1 * k:
            return NO_BEST_TWO
        moved = (centers != marks.centers).any(axis=1)
        listed = np.flatnonzero(moved)
        doubted = marks.share - 1 if kept.size else 0.05  # the share of the rows that go round again
        saving = without - (len(listed) + loading + doubted * (k + loading))
        self._missed = max(self._missed + saving, 0.0) * (not kept.size)
        # To start, they take a scan of all rows and centres. Wait until doing without has cost as much.
        if saving <= 0 or (not kept.size and (saving < loading or self._missed < k + loading - plan.effort)):
            return NO_BEST_TWO
        self.scores = kept if kept.size else np.full((len(marks.labels), 2), -np.inf, np.float32)
        return BestTwoCache(self.scores, moved, np.concatenate([listed, [k] * TILE]).astype(np.int32))
