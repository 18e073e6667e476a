"""Fitting ever more clusters to one table, each time from the centres of the fit before."""

from collections.abc import Iterator

import numpy as np

from xkmeans._algorithms import seeding
from xkmeans._algorithms.fit import FitContext, Outcome, descended, finish, fit, search, start, starting_centers
from xkmeans._algorithms.partition import Partition
from xkmeans._core.device import to_host

_EFFORT_SHARE = 1 / 8  # All but the new centres have been searched for already.


def grow(context: FitContext, earlier: Outcome, k: int) -> Outcome:
    """A fit of `k` clusters from an outcome with fewer, and never at a higher cost than it."""
    rows, kept = context.rows, to_host(earlier.partition.centers)
    starts = _starts(context, kept, k)
    if context.searches(k):
        first, restarts = start(context, k, starts)
        outcome = finish(context, first, search(context, first, context.options.effort * _EFFORT_SHARE), restarts)
    else:
        outcome = fit(context, k, starts)
    if outcome.cost <= earlier.cost or not rows.metric.descends:
        return outcome
    # The sample misled. Repeated centres are empty, so the repair moves them onto the costliest rows.
    repaired = Partition(rows, np.resize(kept, (k, rows.d)))
    return descended(context, repaired)._replace(restarts=outcome.restarts)


def _starts(context: FitContext, kept: np.ndarray, k: int) -> Iterator[np.ndarray]:
    yield seeding.extended(context.sample.rows, kept, k, context.rng)
    yield from starting_centers(context, k, context.options.n_init - 1)
