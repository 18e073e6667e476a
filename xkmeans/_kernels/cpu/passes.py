"""The passes that keep no state: the extent of a table, reference costs, and the rows that a seed would win."""

from typing import Any

import numpy as np
from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import ROUND_UP
from xkmeans._kernels.cpu.compiling import Kind, at, kernel
from xkmeans._kernels.cpu.loading import load_tile
from xkmeans._kernels.cpu.records import BATCH, UPPER, Desk, Panel, Table
from xkmeans._kernels.cpu.rows import lowest_bit, reference_costs
from xkmeans._kernels.cpu.scoring import score_tile
from xkmeans._kernels.cpu.screening import aim_below, under_ceiling
from xkmeans._kernels.cpu.sharing import claim, dismiss, invite, own_copy
from xkmeans._kernels.cpu.simd import Value, emitted
from xkmeans._kernels.cpu.target import TILE


@kernel
def find_extent(
    kind: Kind, thread: int, board: np.ndarray, cells: np.ndarray, unsigned: Any, found: np.ndarray
) -> None:
    """Update `found` with the largest magnitude, and the smallest less one, of cells viewed as integers.

    `unsigned` masks out the sign. Magnitudes order as their bits do, with NaN on top. Taking one off wraps zero round
    to the largest integer.
    """
    invite(thread, board)
    word = cells.dtype.type
    items = claim(thread, board)
    while len(items):
        largest, smallest = found[thread, 0], found[thread, 1]
        for i in range(at(items.start), at(items.stop)):
            size = word(cells[i] & unsigned)
            largest, smallest = max(largest, size), min(smallest, word(size - word(1)))
        found[thread, 0], found[thread, 1] = largest, smallest
        items = claim(thread, board)
    dismiss(thread, board)


@kernel
def find_costs(
    kind: Kind,
    thread: int,
    board: np.ndarray,
    table: Table,
    rows: Any,
    centers: np.ndarray,
    labels: np.ndarray,
    desks: Desk,
    costs: np.ndarray,
) -> None:
    """Reference costs. `rows` is a list of rows, or an empty list and the first of a run."""
    invite(thread, board)
    (listed, first_row), desk = rows, own_copy(desks, thread)
    items = claim(thread, board)
    while len(items):
        for first in range(items.start, items.stop, BATCH):
            count = min(BATCH, items.stop - first)
            for pair in range(count):
                desk.pair_rows[pair] = listed[at(first + pair)] if listed.size else first_row + first + pair
                desk.pair_labels[pair] = labels[at(first + pair)]
            reference_costs(kind, table, centers, count, desk)
            for pair in range(count):
                costs[at(first + pair)] = desk.pair_costs[pair]
        items = claim(thread, board)
    dismiss(thread, board)


@emitted(types.float64)
def _root(metric: Metric, cost: Value) -> Value:
    return metric.root(cost)


@kernel
def flag_closer(
    kind: Kind,
    thread: int,
    board: np.ndarray,
    form: int,
    table: Table,
    costs: np.ndarray,
    panel: Panel,
    desks: Desk,
    flags: np.ndarray,
) -> None:
    """For each centre and tile of rows, a bit for each row that may cost less there. An item is a tile."""
    invite(thread, board)
    (n, d), k, desk = table.X.shape, flags.shape[0], own_copy(desks, thread)
    rows = desk.pair_rows
    items = claim(thread, board)
    while len(items):
        for tile in items:
            for lane in range(TILE):
                rows[lane] = min(tile * TILE + lane, n - 1)
                desk.lanes[UPPER + lane] = _root(kind, costs[at(rows[lane])]) * panel.scale * ROUND_UP
            load_tile(kind, form, table, rows, panel, desk)
            score_tile(kind, form, panel, d, k, desk)
            aim_below(kind, form, panel, d, desk)
            real = (1 << min(TILE, n - tile * TILE)) - 1
            for j in range(k):
                flags[j, tile] = under_ceiling(j, desk) & real
        items = claim(thread, board)
    dismiss(thread, board)


@kernel
def list_flags(kind: Kind, flags: np.ndarray, owners: np.ndarray, rows: np.ndarray) -> None:
    count = 0
    for j in range(flags.shape[0]):
        for tile in range(flags.shape[1]):
            rest = np.int64(flags[j, tile])
            while rest:
                owners[at(count)], rows[at(count)] = j, tile * TILE + lowest_bit(rest)
                count += 1
                rest &= rest - 1
