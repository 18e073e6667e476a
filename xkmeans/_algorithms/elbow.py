"""Reading a curve of cost against k: where it bends, and whether noise would have done as well."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from xkmeans._algorithms.fit import FitContext, fit
from xkmeans._algorithms.options import Options
from xkmeans._algorithms.passes import without_gaps
from xkmeans._algorithms.sampling import weights_of
from xkmeans._core.device import to_host
from xkmeans._core.sparse import CellRuns, Csr
from xkmeans._data.memory import MemoryRows, SampledRows
from xkmeans._data.rows import Rows

_SHARP = 1.8  # how many times steeper the curve must be before a bend than after it
_FLAT = 0.02  # added to the slope after, so that noise in a flat tail makes no bend
_NOISE_ROWS, _NOISE_ROWS_PER_CLUSTER = 1000, 20  # enough that noise's clusters are not single rows
_LEAST_TABLES, _MOST_TABLES = 4, 16  # of noise. Small ones stray further, and cost less, so there are more of them.
_NOISE_ITERATIONS = 30  # Noise gains little after these, though its descents go on for long.
_NOISE_EFFORT = 0.1  # Without a search, many clusters would fit noise worse than any table.
# Over the root of the rows, how far the log of a share must fall below that of noise: about three of its standard
# deviations. Those fall with the root of the columns, but the shape of real noise is less and less like a box.
_MARGIN, _MARGIN_COLUMNS = 3.4, 3
_MOST_MARGIN = 0.7  # Half of what noise leaves is always enough, or a handful of rows could show no groups.
_FEW_CLUSTERS, _CLUMP_ROWS = (
    10,
    10,
)  # Further clusters of so few rows each find clumps by chance, and double the margin.


def sharpest_bend(costs: dict[int, float], n: int) -> int | None:
    """The k at which log cost against log k flattens most, if that is a sharp bend. Noise gives a straight line."""
    if exact := [k for k, cost in costs.items() if cost == 0 and 1 < k <= n // 2]:
        return exact[0]
    ks = [k for k, cost in costs.items() if cost > 0]
    if len(ks) < 3:
        return None
    slopes = -np.diff(np.log([costs[k] for k in ks])) / np.diff(np.log(ks))
    bends = slopes[:-1] / (np.maximum(slopes[1:], 0) + _FLAT)
    bends[np.array(ks[1:-1]) > max(_FEW_CLUSTERS, n / _CLUMP_ROWS)] = 0  # There, the luck of each fit makes bends.
    return ks[1 + int(bends.argmax())] if bends.max() >= _SHARP else None


def beats_noise(table: Rows, sample: MemoryRows, k: int, remaining: float, rng: np.random.Generator) -> bool:
    """Whether k clusters leave less of the one-cluster cost, the share `remaining`, than they do of noise.

    This is the gap statistic at one k. The noise has the means and variances of the table's sample.
    """
    n = min(sample.n, max(_NOISE_ROWS, _NOISE_ROWS_PER_CLUSTER * k))
    shares, tables = [], int(np.clip(_LEAST_TABLES * _NOISE_ROWS // n, _LEAST_TABLES, _MOST_TABLES))
    for noise in islice((_shuffled_cells if sample.is_sparse else _uniform_noise)(sample, n, rng), tables):
        rows = SampledRows(table, noise.astype(np.float32 if sample.block.fits_float32 else np.float64), None, k)
        context = FitContext(rows, Options(k, refine=_NOISE_EFFORT, max_iter=_NOISE_ITERATIONS), rng)
        shares.append(fit(context, k).cost / (fit(context, 1).cost or 1))
    margin = _MARGIN / math.sqrt(n * min(sample.d, _MARGIN_COLUMNS))
    margin *= 1 + _CLUMP_ROWS * max(0, k - _FEW_CLUSTERS) / n
    return bool(remaining <= np.mean(shares) * math.exp(-min(margin, _MOST_MARGIN)))


def _uniform_noise(sample: MemoryRows, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    values, weights = to_host(sample.block.compared_tile(slice(0, sample.n))), weights_of(sample)
    values = without_gaps(sample, values)
    middle = np.average(values, axis=0, weights=weights)
    half_width = np.sqrt(3 * np.average((values - middle) ** 2, axis=0, weights=weights))
    while True:
        noise = rng.uniform(middle - half_width, middle + half_width, (n, sample.d))
        yield np.clip(noise, -sample.block.largest, sample.block.largest)


def _shuffled_cells(sample: MemoryRows, n: int, rng: np.random.Generator) -> Iterator[Csr]:
    """Noise that is as sparse as the sample: `n` of its rows, with the cells of each column dealt out afresh."""
    from scipy.sparse import csr_array

    weights = weights_of(sample)
    while True:
        drawn = sample.block.compared_runs(rng.choice(sample.n, n, p=weights / weights.sum()))
        by_column = CellRuns.of(drawn.as_array(sample.d).T.tocsr())
        columns = by_column.spread(np.arange(sample.d))
        # Each column steps through the rows from a start of its own, by a stride that meets no row twice.
        strides = rng.choice(np.flatnonzero(np.gcd(np.arange(n), n) == 1), sample.d)
        rows = (by_column.columns * strides[columns] + rng.integers(n, size=sample.d)[columns]) % n
        yield csr_array((by_column.values, (rows, columns)), shape=(n, sample.d))
