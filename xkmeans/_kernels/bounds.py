"""Wearing down the leads of `Marks` when the centres move (Hamerly's bound), in Array API terms."""

from xkmeans._base.arrays import Array, Space
from xkmeans._base.metrics import Metric
from xkmeans._kernels.contract import Marks
from xkmeans._kernels.screen import Screen

ROUND_UP, ROUND_DOWN = 1 + 2.0**-20, 1 - 2.0**-20  # Enough to make a few float32 roundings one-sided.


def stale_ratio(marks: Marks) -> float:
    """How many times its latest step the wear may be, before a full scan clears it.

    After a huge move, the wear swamps every lead in float32 and all rows fail, however little moves next.
    """
    return 2.0**12 if marks.share > 0.9 else 2.0**200


def advance(marks: Marks, centers: Array, screen: Screen, metric: Metric, work: Space) -> tuple[Array, Array]:
    """Record a move of the centres. Returns two float32 vectors, `limits` and `bases`.

    A row is safe if its lead exceeds `limits[label + 1]`. A row that is scanned stores its new lead plus
    `bases[label]`. A lead shrinks by at most the move of the row's own centre plus the largest other move.
    """
    xp = work.xp
    drift = metric.root(xp.sum(metric.term((centers - marks.centers) * screen.scale), axis=1))
    drift = drift * ROUND_UP + metric.root(centers.shape[1] * 2.0**-1000)
    ranked = xp.sort(xp.concat([drift, work.zeros(1, xp.float64)]))
    step = drift + xp.where(drift == ranked[-1], ranked[-2], ranked[-1])
    wear = marks.clusters[:, 0] + step
    stale = wear > stale_ratio(marks) * step
    limits = xp.where(stale, work.full(1, xp.inf, xp.float64), wear * ROUND_UP)
    marks.clusters[:, 0] = xp.where(stale, work.zeros(1, xp.float64), wear)
    marks.centers, marks.share = centers, 0.0
    limits = xp.concat([work.full(1, xp.inf, xp.float64), limits])
    return xp.astype(limits, xp.float32), xp.astype(marks.clusters[:, 0] * ROUND_DOWN, xp.float32)
