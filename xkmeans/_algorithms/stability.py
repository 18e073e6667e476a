"""Whether clusters come back when the rows are resampled (Hennig, 2007).

A *resample* draws the rows with replacement and is fitted afresh. A cluster's *recovery* is its Jaccard similarity to
the most similar of the new clusters: the weight in both, over the weight in either.
"""

from collections.abc import Iterator

import numpy as np

from xkmeans._algorithms.fit import FitContext, fit
from xkmeans._algorithms.options import Options
from xkmeans._algorithms.passes import nearest_labels, positions_for
from xkmeans._algorithms.sampling import weights_of
from xkmeans._algorithms.seeding import working_sample
from xkmeans._core.device import Array, to_host
from xkmeans._data.memory import MemoryRows, SampledRows
from xkmeans._data.rows import Rows

RESAMPLES = 10  # The mean of so many recoveries is within about 0.05.
STABLE = 0.75  # From this mean recovery on, Hennig calls a cluster stable,
DISSOLVED = 0.6  # and below this not to be trusted.

_ROWS, _ROWS_PER_CLUSTER = 1000, 50  # enough to place the centres, and few enough to fit dozens of times
_EFFORT = 0.06  # a few breaths, which mend a start that has merged two clear groups
_TOL = 1e-3  # Finer steps move too few rows to show in a recovery.


def rows_to_resample(rows: Rows, k: int, rng: np.random.Generator) -> MemoryRows:
    return working_sample(rows, k, rng, size=_ROWS + _ROWS_PER_CLUSTER * k).rows


def recoveries(sample: MemoryRows, centers: Array, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Each cluster's recovery, in one resample after another. That of a cluster without rows is 0."""
    k, weights = centers.shape[0], weights_of(sample)
    labels = _labels_at(sample, centers)
    while True:
        resampled = weights * np.bincount(rng.integers(sample.n, size=sample.n), minlength=sample.n)
        if np.count_nonzero(resampled) < k:  # The table has about a row for each cluster.
            resampled = weights
        kept = np.flatnonzero(resampled)
        rows = SampledRows(sample, sample.values_at(kept), resampled[kept], k)
        options = Options(min(k, rows.n), refine=_EFFORT, tol=_TOL)
        found = fit(FitContext(rows, options, rng), options.k).partition.centers
        yield _best_jaccards(labels, _labels_at(sample, found), weights, k)


def _labels_at(sample: MemoryRows, centers: Array) -> np.ndarray:
    return to_host(nearest_labels(sample.kernels, sample.block, positions_for(sample, centers))).astype(np.int64)


def _best_jaccards(old: np.ndarray, new: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
    pairs, pair_of_row = np.unique(old * k + new, return_inverse=True)
    in_both = np.bincount(pair_of_row, weights)
    in_either = np.bincount(old, weights)[pairs // k] + np.bincount(new, weights)[pairs % k] - in_both
    best = np.zeros(k)
    np.maximum.at(best, pairs // k, in_both / np.where(in_either > 0, in_either, 1))
    return np.minimum(best, 1)
