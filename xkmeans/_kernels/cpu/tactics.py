"""How the next pass saves work, given what the last ones found. No result depends on any of it."""

from dataclasses import dataclass

import numpy as np

from xkmeans._base.arrays import Array
from xkmeans._kernels.contract import Marks
from xkmeans._kernels.cpu.records import DIRECT, INT16, NO_REST, Rest
from xkmeans._kernels.screen import Screen


@dataclass
class Plan:
    """The form of a block's screen, and when its rows queue by label."""

    screen: Screen
    form: int
    passes: int = 0
    queue_from: int = 1  # the next pass in which rows queue by label

    def learn(self, n: int, k: int, d: int, queued: bool, scanned: float, scored: float, rechecked: float) -> None:
        self.passes += 1
        if queued and scored > 0.75 * scanned * k and scanned > 0.25 * n and d > 8:
            self.queue_from = 4 * self.passes  # Neither lists nor bounds gain; centres may spread out later.
        # In cycles: what the rechecks cost, against what the next more precise form would add.
        if self.form != DIRECT and rechecked * (4 * d + 100) > scored * d / (64 if self.form == INT16 else 32):
            self.form += 1


class RestWatch:
    """Keeps a `Rest` for as long as one block's passes follow one another."""

    def __init__(self) -> None:
        self.rest, self.waste = NO_REST, 0
        self.seen: tuple[Marks | None, Array, int] = None, None, 0

    def update(self, marks: Marks, centers: Array) -> Rest:
        k, (last_marks, last_centers, last_pass) = len(centers), self.seen
        self.seen = marks, centers, marks.plan.passes
        if marks is not last_marks or marks.centers is not last_centers or marks.plan.passes != last_pass + 1:
            self.rest, self.waste = NO_REST, 0
            return NO_REST
        still, fences = (centers == marks.centers).all(axis=1), self.rest.fences
        resting = self.rest.resting & still if fences.size else np.zeros(k, np.bool_)
        # Adding centres to the resting ones voids all fences, so wait until not doing so has cost a full scan.
        self.waste += int(np.count_nonzero(still & ~resting))
        if self.waste > 1.5 * k and np.count_nonzero(still) > k / 2:
            resting, fences, self.waste = still, np.zeros(len(marks.labels), np.float32), 0
        count = int(np.count_nonzero(resting))
        order = np.argsort(resting, kind="stable").astype(np.int32)
        self.rest = Rest(resting, order, k - count, fences) if count > k / 4 else NO_REST
        return self.rest
