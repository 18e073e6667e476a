"""The operations on a sketch. Its int16 cells are read two to an int32 *word*."""

import math
from typing import Any

import numpy as np
from numba import types

from xkmeans._core.device import CACHE_LINE
from xkmeans._kernels.numba.columns import for_columns
from xkmeans._kernels.numba.compiling import MetricTag, at, inlined, kernel
from xkmeans._kernels.numba.jobs import claim, fork, join, own_copy
from xkmeans._kernels.numba.records import BEST, NORM, SECOND, DenseTable, TileScratch
from xkmeans._kernels.numba.rows import load_part, row_factor
from xkmeans._kernels.numba.scores import PARTS, Prefetcher, accumulate
from xkmeans._kernels.numba.simd import (
    F32,
    F64,
    I16,
    I32,
    I64,
    Memory,
    Value,
    Variable,
    call,
    constant,
    emitted,
    least,
    prefetch,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.numba.target import GROUP, LANES, TILE, pair_dot
from xkmeans._kernels.sketch import RowFacts, Sketch, SketchCenters, Transfers, Visit

_OWN = SECOND  # the place in `TileScratch.lanes` of a row's cost at its own centre
_LINE_CELLS = CACHE_LINE // 2
_ROWS_AHEAD = 4  # A row that is fetched so long before its turn has arrived by then.


@emitted(types.int32)
def _round_row(table: Any, row: Value, origin: Memory, scale: Value, cells: Memory) -> Value:
    """Returns its squared length."""
    factor, out, width = row_factor(table.factors, row), cells.row_start(row), cells.shape[1]
    norm = Variable(constant(0.0, F64, LANES))
    for first in steps(0, width, LANES):
        rounded = call("rint", (load_part(table.X, row, first, LANES) * factor - origin.load(first, LANES)) * scale)
        norm.value += rounded * rounded
        narrow = rounded.to(I32).to(I16)
        with when(first + (LANES - 1) < width):
            out[first] = narrow
        with when(first + LANES > width):
            for lane in reversed(range(LANES)):  # Lanes past the end land on the last cell, before its own does.
                out[least(first + lane, width - 1)] = narrow.lane(lane)
    return norm.value.fold(Value.__add__).to(I32)


@kernel
def round_rows(
    tag: MetricTag, thread: int, job: np.ndarray, table: DenseTable, origin: np.ndarray, scale: float, sketch: Sketch
) -> None:
    """`Kernels.sketch`, with `origin` padded by zeros to whole vectors. An item is a row."""
    fork(thread, job)
    rows = claim(thread, job)
    while len(rows):
        for row in rows:
            sketch.norms[row] = _round_row(table, row, origin, scale, sketch.cells)
        rows = claim(thread, job)
    join(thread, job)


def _as_words(cells: Memory) -> Memory:
    words = cells.view(I32)
    words.shape, words.layout = [cells.shape[0], cells.shape[1] >> 1], "C"
    words.strides = [words.shape[1], constant(1)]
    return words


def _load_tile(sketch: Any, rows: Memory, size: Value, scratch: Any) -> None:
    """Put a row in each lane. Spare lanes repeat the last."""
    for part in steps(0, TILE, LANES):
        indices = [rows[least(part + lane, size - 1)] for lane in range(LANES)]
        for first, [columns] in for_columns((_as_words(sketch.cells), indices)):
            for offset, column in enumerate(columns):
                scratch.words[(first + offset) * TILE + part] = column
        scratch.lanes[NORM + part] = vector([sketch.norms[index] for index in indices]).view(F32)


def _list_words(count: Value, scratch: Any) -> Value:
    """List the words that are not zero in every row, as many are in pictures and categories. Returns how many."""
    listed = Variable(constant(0))
    for word in steps(0, count):
        scratch.word_list[listed.value] = word.to(I32)
        listed.value += ((~scratch.words.load(word * TILE, TILE).equals(0)).flags() > 0).to(I64)
    return listed.value


def _list_lines(cells: Memory, rows: Memory, count: Value, lines: Memory) -> Value:
    """Note the addresses of some rows' cache lines, as far as there is room. Returns how many."""
    listed = Variable(constant(0))
    span = least(cells.shape[1], (lines.size / TILE - 2) * _LINE_CELLS)
    for place in steps(0, count):
        start = cells.row_start(rows[place])
        for first in steps(0, span + (_LINE_CELLS - 1), _LINE_CELLS):
            lines[listed.value] = (start + least(first, span - 1)).address
            listed.value += 1
    return listed.value


@emitted()
def _rank_tile(sketch: Any, centers: Any, visit: Any, first: Value, size: Value, scratch: Any) -> None:
    """Find the rivals of some rows of one cluster, and meanwhile prefetch the rows that follow."""
    _load_tile(sketch, visit.rows + first, size, scratch)
    coming = least(visit.rows.size - first - size, TILE)
    prefetcher = Prefetcher(scratch.lines, _list_lines(sketch.cells, visit.rows + first + size, coming, scratch.lines))
    words = _as_words(centers.cells)
    in_use = _list_words(words.shape[1], scratch)

    def costs_at(labels: list[Value]) -> Any:
        columns = (scratch.word_list[place].to(I64) for place in steps(0, in_use))
        for place, part, dot in accumulate(scratch.words, words, columns, labels, pair_dot, prefetcher):
            row_norms = scratch.lanes.load(NORM + part, LANES).view(I32)
            yield labels[place], part, (row_norms + centers.norms[labels[place]] - dot - dot).to(F32)

    own = visit.labels[first]
    for _, part, cost in costs_at([own]):
        scratch.lanes[_OWN + part] = cost
    scratch.lanes[BEST] = constant(math.inf, F32, TILE)
    scratch.winners[0] = own.splat(TILE)
    edges, entries = visit.candidates.edges, visit.candidates.entries
    start, stop = edges[own], edges[own.to(I64) + 1]
    for group in steps(start, stop, GROUP):
        found = list(costs_at([entries[least(group + place, stop - 1)] for place in range(GROUP)]))
        for part in PARTS:
            best, winners = scratch.lanes.load(BEST + part, LANES), scratch.winners.load(part, LANES)
            for label, _, cost in (each for each in found if each[1] == part):
                discounted = cost * visit.discounts[label]
                winners = where(discounted < best, label, winners)
                best = least(discounted, best)
            scratch.lanes[BEST + part], scratch.winners[part] = best, winners
    prefetcher.fetch_rest()


@kernel
def visit_rows(
    tag: MetricTag,
    thread: int,
    job: np.ndarray,
    sketch: Sketch,
    centers: SketchCenters,
    visit: Visit,
    scratches: TileScratch,
    facts: RowFacts,
    moves: np.ndarray,
) -> None:
    """`Kernels.visit`, with a flag in `moves` for each row that does. An item is a place in the visit."""
    fork(thread, job)
    scratch, labels = own_copy(scratches, thread), visit.labels
    places = claim(thread, job)
    while len(places):
        first = places.start
        while first < places.stop:
            size = min(TILE, places.stop - first)
            while labels[at(first + size - 1)] != labels[at(first)]:
                size -= 1
            _rank_tile(sketch, centers, visit, first, size, scratch)
            own = labels[at(first)]
            for lane in range(size):
                row, best = at(visit.rows[at(first + lane)]), scratch.winners[at(lane)]
                best_cost, own_cost = scratch.lanes[at(BEST + lane)], scratch.lanes[at(_OWN + lane)]
                moves[at(first + lane)] = leaves = best_cost < own_cost * visit.surcharges[at(own)]
                facts.labels[row], facts.rivals[row] = (best, own) if leaves else (own, best)
                facts.costs[row], facts.rival_costs[row] = (best_cost, own_cost) if leaves else (own_cost, best_cost)
            first += size
        places = claim(thread, job)
    join(thread, job)


@emitted()
def _fetch_row(cells: Memory, row: Value) -> None:
    for first in steps(0, cells.shape[1], _LINE_CELLS):
        prefetch((cells.row_start(row) + first).address)


@inlined
def _round_mean(centers: SketchCenters, cluster: int) -> None:
    sums, cells = centers.sums[at(cluster)], centers.cells[at(cluster)]
    share, norm = 1 / max(centers.weights[at(cluster)], 1.0), np.int32(0)
    for column in range(len(sums)):
        cell = np.int32(np.rint(sums[column] * share))
        cells[column] = cell
        norm += cell * cell
    centers.norms[at(cluster)] = norm


@kernel
def transfer(
    tag: MetricTag, thread: int, job: np.ndarray, sketch: Sketch, centers: SketchCenters, transfers: Transfers
) -> None:
    """`Kernels.transfer`. An item is one of its clusters."""
    fork(thread, job)
    last = len(transfers.rows) - 1
    items = claim(thread, job)
    while len(items):
        for item in items:
            sums = centers.sums[at(transfers.clusters[item])]
            for place in range(transfers.edges[item], transfers.edges[item + 1]):
                _fetch_row(sketch.cells, transfers.rows[at(min(place + _ROWS_AHEAD, last))])
                cells, weight = sketch.cells[at(transfers.rows[at(place)])], transfers.weights[at(place)]
                for column in range(len(sums)):
                    sums[column] += cells[column] * weight
            _round_mean(centers, transfers.clusters[item])
        items = claim(thread, job)
    join(thread, job)


@kernel
def sort_by_label(tag: MetricTag, labels: np.ndarray, order: np.ndarray, edges: np.ndarray) -> None:
    """`Kernels.sort_by_label`, by counting. `edges` comes as zeros, and has one entry to spare at its end."""
    for label in labels:
        edges[at(label + 2)] += 1
    for place in range(2, len(edges)):
        edges[place] += edges[place - 1]
    for index in range(len(labels)):
        cursor = at(labels[index] + 1)
        order[at(edges[cursor])] = index
        edges[cursor] += 1
