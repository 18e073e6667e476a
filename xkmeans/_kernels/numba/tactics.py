"""How the next pass saves work, given what the last ones found. No result depends on any of it.

Effort is counted in *scores*: the time that scoring one row at one centre takes. The constants are measured times and
break-even points; `python -m bench lloyd` shows what a change to one does.
"""

from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.compiling import called
from xkmeans._kernels.numba.records import (
    DIRECT,
    EXPANDED,
    INT16,
    MOST_MEASURED_CENTERS,
    RECHECKED,
    SCANNED,
    SCORED,
    UNSAFE,
    BestTwoCache,
)
from xkmeans._kernels.numba.target import AVX2, TILE
from xkmeans._kernels.records import RADIUS

# A record, in an array of one, that compiled code reads and writes.
TACTICS = np.dtype(
    [
        ("form", np.int64),  # of the screen
        ("scattering", np.float64),  # the effort of reading a row apart from its neighbours in the table
        ("queue_from", np.int64),  # the next pass in which rows may queue by label; never the first, pass 0
        # Of the passes so far, and of the last of them for each row of the block:
        ("passes", np.int64),
        ("scanned_share", np.float64),
        ("unsafe_share", np.float64),
        ("effort", np.float64),
        # What the pass under way does; see `sweep`.
        ("moved_centers", np.int64),  # how many the cache lists
        ("cache_form", np.int64),  # the form of the scores that the cache would hold
        ("missed_effort", np.float64),  # what the cache would have saved since it was last used
        ("uses_cache", np.bool_),
        ("by_label", np.bool_),
        ("measures", np.bool_),  # whether it measures the distances between centres again
    ]
)

_FEW_COLUMNS = 4  # Up to here, differences are as quick as products, and a row is one piece of a cache line.
_INT16_COLUMNS, _INT16_CENTERS, _INT16_CELLS = 12, 24, 500  # With fewer, packing the rows costs more than it saves.
_SCATTERED_TERMS = 64  # A cell that is alone in its cache line takes as long to fetch as this many terms.

_LEAST_QUEUED_CENTERS = 12  # A list of nearby centres costs as much as scoring this many.
_ALWAYS_QUEUED_COLUMNS = 8  # In so few, lists pay as soon as the centres have spread out.
_LONG_LISTS, _FULL_LISTS = 0.75, 0.95  # shares of the centres
_FORECAST_ROWS, _FORECAST_CENTERS = 24, 48
_LISTED_RADII = 2.2  # A tile lists the centres within twice its furthest row's distance.
_MANY_SCANNED = 0.25  # share of the rows
_RETRY_SOON, _RETRY_LATE = 4, 16  # Queues that failed are tried again after this many times the passes so far.

_CHEAP_MEASURING = 0.02  # as a share of a pass's effort
_STRAYING = 0.1  # of their clusters' radii, that centres may shift before they are measured, if that costs a whole pass

_FIRST_DOUBTED = 0.05  # a guess at the share of the rows that the cache sends round again
_CACHE_LOADS, _CACHE_CENTERS = 1.5, 0.1  # The cache cannot beat a pass of this many loads and this share of the scores.


def first_form(metric: Metric, k: int, d: int) -> int:
    """The fastest form of the screen, unless it turns out to leave too many rows in doubt."""
    if metric.p != 2 or metric.gaps or d <= _FEW_COLUMNS:
        return DIRECT
    packing_pays = d >= _INT16_COLUMNS and k >= _INT16_CENTERS and d * k >= _INT16_CELLS
    return INT16 if AVX2 and packing_pays else EXPANDED


def plain_tactics(form: int, scattering: float = 0.0) -> np.ndarray:
    """Those of a first pass, in which every row meets every centre."""
    tactics = np.zeros(1, TACTICS)
    tactics["form"] = form
    tactics["scattering"] = scattering
    tactics["scanned_share"] = 1.0
    return tactics


def forecast_queues(tactics: Any, block: Block, centers: np.ndarray, labels: np.ndarray, threads: int) -> None:
    """After the first pass, put queues off if a few rows show that their lists would be long, or their tiles empty."""
    k, d = centers.shape
    if d <= _FEW_COLUMNS or tactics["queue_from"]:
        return
    rows = np.arange(0, block.n, block.n // _FORECAST_ROWS + 1)
    own, others = centers[labels[rows]], centers[:: k // _FORECAST_CENTERS + 1]
    radii = np.square(block.compared_tile(rows) - own).sum(1, keepdims=True)
    own, others = own - others[0], others - others[0]
    apart = np.vecdot(own, own)[:, None] + np.vecdot(others, others) - 2 * np.vecdot(own[:, None], others)
    listed = np.mean(apart < _LISTED_RADII**2 * radii)
    spare_lanes = threads * TILE / 2 * k / block.n  # for each row: every thread ends every queue with half a tile
    if listed * (1 + spare_lanes) > _LONG_LISTS:
        tactics["queue_from"] = _RETRY_LATE


def scattering_of(X: np.ndarray, term_work: int) -> float:
    is_together = X.strides[1] == X.itemsize or X.shape[1] <= _FEW_COLUMNS
    return 0.0 if is_together else _SCATTERED_TERMS / term_work


@called
def _loading_effort(d: int) -> float:
    """What a scan of a row costs besides its scores. The fewer its columns, the more scores that is worth."""
    return 24 + 2000 / (d + 10)


@called
def choose_queues(tactics: Any, n: int, clusters: np.ndarray, unmeasured_shifts: np.ndarray, follows: bool) -> None:
    """Decide whether rows queue by label. `follows` says that the last pass was over the same block and clusters."""
    k = len(clusters)
    has_distances = follows and tactics.by_label
    enough_centers = k >= _LEAST_QUEUED_CENTERS + tactics.scattering
    full_tiles = k <= min(MOST_MEASURED_CENTERS, n // TILE)
    tactics.by_label = (
        tactics.passes >= max(tactics.queue_from, 1) and enough_centers and full_tiles and not tactics.uses_cache
    )

    # The more that measuring costs, the further the centres may stray.
    cost = k * k / (n * tactics.effort + 1)
    strayed = radii = 0.0
    for j in range(k):
        strayed += unmeasured_shifts[j]
        radii += clusters[j, RADIUS]
    has_strayed = strayed > _STRAYING * min(np.sqrt(cost), 1.0) * radii
    tactics.measures = not has_distances or cost < _CHEAP_MEASURING or has_strayed


@called
def choose_cache(tactics: Any, cache: BestTwoCache, centers: np.ndarray, before: np.ndarray, follows: bool) -> None:
    """Decide whether rows start from their last two scores. That must cost less than going by their gaps would."""
    k, d = centers.shape
    was_used, is_valid = tactics.uses_cache, follows and tactics.cache_form == tactics.form
    tactics.uses_cache = False
    tactics.cache_form = tactics.form
    if k < TILE or not is_valid:
        tactics.missed_effort = 0.0
        return
    loading = _loading_effort(d)
    full_scan = k + loading
    # While all rows are scanned, gaps are fresh. Left to drift, about twice as many would be used up.
    without = min(1.0, 2 * tactics.unsafe_share) * full_scan if was_used else tactics.effort
    if without < _CACHE_LOADS * loading + _CACHE_CENTERS * k:
        return
    tactics.moved_centers = _list_moved(centers, before, cache)
    doubted = tactics.scanned_share - 1 if was_used else _FIRST_DOUBTED
    saving = without - (tactics.moved_centers + loading + doubted * full_scan)
    if was_used:
        tactics.missed_effort = 0.0
        tactics.uses_cache = saving > 0
        return
    # To start, it takes a scan of all rows and centres. Wait until doing without has cost as much.
    tactics.missed_effort = max(tactics.missed_effort + saving, 0.0)
    tactics.uses_cache = saving >= loading and tactics.missed_effort >= full_scan - tactics.effort
    if tactics.uses_cache:
        for row in range(len(cache.scores)):
            cache.scores[row, 0] = cache.scores[row, 1] = -np.inf


@called
def _list_moved(centers: np.ndarray, before: np.ndarray, cache: BestTwoCache) -> int:
    """Note in the cache which centres differ from before. Returns how many."""
    k, d = centers.shape
    count = 0
    for j in range(k):
        column = 0
        while column < d and centers[j, column] == before[j, column]:
            column += 1
        cache.moved[j] = column < d
        if column < d:
            cache.listed[count] = j
            count += 1
    for place in range(count, count + TILE):
        cache.listed[place] = k
    return count


@called
def learn(tactics: Any, counts: np.ndarray, n: int, k: int, d: int) -> None:
    """Take in the `counts` of a pass."""
    scanned, scored = counts[SCANNED], counts[SCORED]
    tactics.passes += 1
    tactics.scanned_share = scanned / n
    tactics.unsafe_share = counts[UNSAFE] / n
    tactics.effort = (scored + _loading_effort(d) * scanned) / n

    lists_were_long = scored > scanned * (_LONG_LISTS * k - tactics.scattering)
    if tactics.by_label and lists_were_long and scanned > _MANY_SCANNED * n and d > _ALWAYS_QUEUED_COLUMNS:
        # Neither lists nor bounds gain. Centres may spread out later, though seldom after their first steps.
        is_hopeless = tactics.passes > 2 and scored > _FULL_LISTS * scanned * k
        tactics.queue_from = tactics.passes * (_RETRY_LATE if is_hopeless else _RETRY_SOON)

    # In cycles: what the rechecks cost, against what the next more precise form would add.
    recheck_cycles = counts[RECHECKED] * (4 * d + 100)
    added_cycles = scored * d / (64 if tactics.form == INT16 else 32)
    if tactics.form != DIRECT and recheck_cycles > added_cycles:
        tactics.form += 1
