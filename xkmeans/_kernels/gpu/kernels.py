"""`Kernels` that launch Triton programs. The host side is in Array API terms, and an assignment reads back once."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from xkmeans._base.arrays import Array, Space, slices, to_host
from xkmeans._base.metrics import Metric
from xkmeans._kernels.bounds import advance
from xkmeans._kernels.contract import (
    Balance,
    Block,
    Layout,
    Probe,
    Tally,
    add_balances,
    blank_balance,
    fresh_marks,
    most_listed,
)
from xkmeans._kernels.gpu import passes, scores, sweep, tiles
from xkmeans._kernels.gpu.card import Card, is_dense, steps
from xkmeans._kernels.gpu.device import DeviceKernels
from xkmeans._kernels.gpu.tiles import Tile, Variant
from xkmeans._kernels.portable import len_of
from xkmeans._kernels.screen import Screen, plan_screen

Arguments = dict[str, Any]

_LIST_BYTES = 32  # for each row of a slab: two lists of rows, and two of rows with two labels
_SLAB_ROWS = (1 << 18, 1 << 25)
_PROGRAMS_EACH = 16  # for a processor, where programs loop over a list whose length the host does not know
_SUM_CELLS = 1 << 20  # in all copies of the sums together
_MOST_COPIES = 64
_WIDEST_DIRECT = 32  # Above this many columns, a float64 matmul is the faster way to all Euclidean costs.


def _copies(k: int, width: int, rows: int) -> int:
    """Over how many copies of a table of sums to spread the atomic additions of some rows."""
    return int(max(1, min(_MOST_COPIES, _SUM_CELLS // (k * width), rows // (64 * k))))


class TritonKernels(DeviceKernels):
    """Replaces the hot operations. What it does not replace, or may not run, the portable kernels do."""

    name = "triton"

    def __init__(self, metric: Metric, space: Space, card: Card) -> None:
        super().__init__(metric, space)
        self.card = card
        self._grids: dict[Layout, Array] = {}
        self._planned: tuple[Screen, Array] | None = None

    @cached_property
    def _power(self) -> Array:
        """The start of a plan, for kernels that do not screen."""
        return self.space.full(1, self.metric.p, self.space.xp.float64)

    @cached_property
    def _absent(self) -> dict[str, Array]:
        """Stand-ins for arrays that a kernel is told not to read."""
        return {dtype: self._empty(1, getattr(self.space.xp, dtype)) for dtype in ("int64", "float32", "float64")}

    def may_run(self, variant: Variant) -> bool:
        return True

    def variant_of(self, X: Array) -> Variant:
        return Variant.of(X.dtype == self.space.xp.float32, self.metric.p, int(X.shape[1]), is_dense(X))

    def extent(self, block: Block) -> tuple[float, float]:
        variant, found = self.variant_of(block.X), []
        if not self.may_run(variant):
            return super().extent(block)
        for slab in slices(block.n, _SLAB_ROWS[1]):
            table = self._table(block, slab)
            extents = self._empty((self._programs(table["n"], variant.cells), 2), block.X.dtype)
            self._work_through(passes.find_extent, variant.cells, table | {"Extents": extents})
            found.append(extents)
        largest, least = to_host(self.space.xp.concat(found)).T
        return float(largest.max()), float(least.min())

    def nearest(self, block: Block, centers: Array) -> Array:
        screen, xp = plan_screen(block, centers, self.metric), self.space.xp
        if not self._screens(block, screen):
            return super().nearest(block, centers)
        labels, absent = self._empty(block.n, xp.int32), self._absent["float32"]
        common = self._panel(centers, screen) | {"Leads": absent, "Limits": absent, "Bases": absent, "tracked": 0}
        for slab in self._slabs(block):
            self._sweep(block, common | self._table(block, slab) | {"Labels": labels[slab]})
        return labels

    def assign(self, block: Block, centers: Array, tally: Tally) -> None:
        if block.marks is None:
            block.marks = fresh_marks(block, centers)
            block.marks.plan = plan_screen(block, centers, self.metric)
        marks, xp = block.marks, self.space.xp
        if not self._screens(block, marks.plan):
            return super().assign(block, centers, tally)
        marks.labels, marks.leads = self._packed(marks.labels, xp.int32), self._packed(marks.leads, xp.float32)
        common = self._panel(centers, marks.plan) | self._sums(tally, int(marks.share * block.n))
        limits, bases = advance(marks, centers, marks.plan, self.metric, self.space)
        common |= {"Limits": limits, "Bases": bases, "tracked": 1}
        for slab in self._slabs(block):
            own = {"Labels": marks.labels[slab], "Leads": marks.leads[slab]}
            lists = self._sweep(block, common | self._table(block, slab) | own)
            self._work_through(sweep.move, self.variant_of(block.X).cells, lists)
            del lists  # before the next slab allocates its own
        tally.table += xp.sum(common["Sums"], axis=0) if common["copies"] > 1 else common["Sums"][0, ...]
        gain, moved, scanned = to_host(common["Report"]).tolist()
        tally.gains.append(gain)
        tally.moved += int(moved)
        marks.share = scanned / block.n

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        count, xp = len_of(labels), self.space.xp
        if not count or not self.may_run(self.variant_of(block.X)):
            return super().costs(block, which, centers, labels)
        if isinstance(which, slice):
            arguments = self._table(block, which) | {"Which": self._absent["int64"], "picked": 0}
        else:
            arguments = self._table(block, slice(0, block.n)) | {"Which": self._packed(which, xp.int64), "picked": 1}
        costs = self._empty(count, xp.float64)
        arguments |= {"Plan": self._power, "Centers": self._packed(centers, xp.float64), "Costs": costs, "n": count}
        arguments["Labels"] = self._packed(labels, xp.int32)
        self._launch(passes.pair_costs, -(-count // tiles.PAIRS.BN), tiles.PAIRS, arguments)
        return costs

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        screen, xp = plan_screen(block, centers, self.metric), self.space.xp
        if not self._screens(block, screen) or block.n > _SLAB_ROWS[1]:
            return super().closer(block, centers, costs)
        tile = self.variant_of(block.X).seeding(self.card.specs)
        table = self._table(block, slice(0, block.n))
        table["Reach"] = self._packed(self.metric.root(costs) * screen.scale, xp.float64)
        owners, rows = [], []
        for some in slices(len_of(centers), max(1, 2 * self.space.slab_cells // block.n)):
            flags = self._empty((some.stop - some.start, block.n), xp.int8)
            arguments = table | self._panel(centers[some, :], screen) | {"Flags": flags}
            self._launch(passes.flag_closer, -(-block.n // tile.BN), tile, arguments)
            found = xp.nonzero(flags)
            owners.append(found[0] + some.start)
            rows.append(found[1])
        return xp.concat(owners), xp.concat(rows)

    def balance(self, block: Block, probe: Probe) -> Balance:
        if not self.may_run(self.variant_of(block.X)):
            return super().balance(block, probe)
        (k, d), space, xp = probe.pivots.shape, self.space, self.space.xp
        copies, room = _copies(k, 16 * d, block.n), int(most_listed(block)) if probe.reach.any() else 1
        tables = self._packed(np.stack([blank_balance(k, d, self.metric.p)] * copies), xp.float64)
        totals, count = space.zeros((copies, k), xp.float64), space.zeros(1, xp.int64)
        listed = self._empty((room, 3), xp.float64)
        common = {"Plan": self._power, "Probes": space.put(np.concatenate(probe, axis=None, dtype=np.float64)), "k": k}
        common |= {"Tables": tables, "Totals": totals, "copies": copies, "Listed": listed, "Count": count, "room": room}
        for slab in slices(block.n, _SLAB_ROWS[1]):
            own = self._table(block, slab) | {"Labels": self._packed(block.marked.labels[slab], xp.int32)}
            self._work_through(passes.weigh, tiles.BALANCE, common | own)
        parts = [Balance(*each, None) for each in zip(to_host(tables), to_host(totals), strict=True)]
        found = int(count[0])
        return add_balances(parts, self.metric.p)._replace(listed=to_host(listed[:found, :]) if found <= room else None)

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        (k, d), xp, tile = centers.shape, self.space.xp, tiles.MATRIX
        if (self.metric.p == 2 and d > _WIDEST_DIRECT) or not self.may_run(self.variant_of(block.X)):
            yield from super()._cost_slabs(block, centers)
            return
        columns = xp.concat([xp.reshape(centers.T, (-1,)), self.space.zeros(tiles.OVERHANG, xp.float64)])
        common = {"Plan": self._power, "Columns": columns, "k": int(k)}
        for slab in self.space.slabs(block.n, k):
            costs = self._empty((slab.stop - slab.start, k), xp.float64)
            programs = math.ceil(len_of(costs) / tile.BN) * math.ceil(k / tile.BK)
            self._launch(passes.all_costs, programs, tile, common | self._table(block, slab) | {"Costs": costs})
            yield slab, costs

    def _screens(self, block: Block, screen: Screen) -> bool:
        """The screens compute images in the rows' own dtype, which float32 cannot at the very ends of its range."""
        variant = self.variant_of(block.X)
        return (screen.narrow or not variant.single) and self.may_run(variant)

    def _sweep(self, block: Block, arguments: Arguments) -> Arguments:
        """Find the labels of one slab. Returns the arguments with its lists, among them the rows that moved."""
        n, xp = arguments["n"], self.space.xp
        screens = self.variant_of(block.X).screens(self.card.specs)
        lists = self._empty((_LIST_BYTES // 4, n), xp.int32)
        counts = self.space.zeros(sweep.WAITING.value + len(screens) + 1, xp.int32)
        arguments = arguments | {"Waiting": lists[0, :], "Later": lists[1, :], "Counts": counts}
        arguments |= {"Duels": lists[2:5, :], "Moves": lists[5:8, :]}
        self._launch(sweep.select, -(-n // tiles.SELECT.BN), tiles.SELECT, arguments)
        for stage, tile in enumerate([*screens, tiles.LAST_RESORT]):
            arguments |= {"Waiting": arguments["Later"], "Later": arguments["Waiting"], "stage": stage}
            self._work_through(sweep.screen if stage < len(screens) else sweep.exhaust, tile, arguments)
        self._work_through(sweep.duel, tiles.PAIRS, arguments)
        return arguments

    def _slabs(self, block: Block) -> Iterator[slice]:
        """Few and large, but with lists that take at most half of the table's size, or 16 bytes a row."""
        row_bytes = max(block.X.shape[1] * (4 if block.X.dtype == self.space.xp.float32 else 8) // 2, 16)
        least, most = _SLAB_ROWS
        return slices(block.n, min(most, max(least, -(-block.n * row_bytes // _LIST_BYTES))))

    def _table(self, block: Block, slab: slice) -> Arguments:
        X, variant = block.X[slab, :], self.variant_of(block.X)
        arguments = {"X": X, "n": len_of(X), "d": int(X.shape[1]), "P": variant.power, "dense": variant.dense}
        arguments |= dict(zip(("row_step", "col_step"), steps(block.X), strict=True))
        arguments |= {"Factors": self._part(block.factors, slab), "factored": int(block.factors is not None)}
        arguments |= {"Weights": self._part(block.weights, slab), "weighted": int(block.weights is not None)}
        return arguments | {"WHOLE": variant.width != tiles.STREAMED}

    def _panel(self, centers: Array, screen: Screen) -> Arguments:
        """The centres in every form that a kernel reads."""
        (k, d), xp = map(int, centers.shape), self.space.xp
        if self._planned is None or self._planned[0] is not screen:
            numbers = self.space.put(np.array([self.metric.p, screen.scale, *screen.slack]))
            self._planned = screen, xp.concat([numbers, self.space.put(screen.origin)])
        cells = d * k + tiles.OVERHANG
        panel = {"Centers": self._packed(centers, xp.float64), "Plan": self._planned[1], "k": k}
        panel |= {name: self._empty((k, -(-d // 16) * 16), xp.float16) for name in ("High", "Low")}
        panel |= {"Columns": self._empty(cells, xp.float64), "Images": self._empty(cells, xp.float32)}
        panel["Offsets"] = self._empty((4, k), xp.float32)
        self._launch(scores.draw_centers, -(-k // tiles.DRAW.BK), tiles.DRAW, panel | {"d": d, "dense": False})
        return panel

    def _sums(self, tally: Tally, most_moves: int) -> Arguments:
        """Zeroed sums for the moves of one pass."""
        layout, xp, k = tally.layout, self.space.xp, len_of(tally.table)
        if layout not in self._grids:
            self._grids[layout] = self.space.put(np.concatenate(layout.arrays))
        copies = _copies(k, layout.width, most_moves)
        arguments = {"Sums": self.space.zeros((copies, k, layout.width), xp.float64), "copies": copies}
        arguments |= {"Grid": self._grids[layout], "limbs": len(layout.grid), "weight_limbs": len(layout.weight_grid)}
        arguments |= {"stride": int(layout.stride), "width": int(layout.width)}
        return arguments | {"unit_sums": int(self.metric.center == "auto"), "Report": self.space.zeros(3, xp.float64)}

    def _work_through(self, kernel: Any, tile: Tile, arguments: Arguments) -> None:
        self._launch(kernel, self._programs(arguments["n"], tile), tile, arguments)

    def _programs(self, n: int, tile: Tile) -> int:
        return min(-(-n // tile.BN), _PROGRAMS_EACH * self.card.specs.processors)

    def _launch(self, kernel: Any, programs: int, tile: Tile, arguments: Arguments) -> None:
        self.card.launch(kernel, programs, tile, self.space, arguments | tile._asdict() | {"AXIS": tile.AXIS})

    def _part(self, values: Array | None, slab: slice) -> Array:
        """A slab of an optional float64 vector."""
        return self._absent["float64"] if values is None else self._packed(values[slab], self.space.xp.float64)

    def _empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.space.xp.empty(shape, dtype=dtype, device=self.space.device)

    def _packed(self, array: Array, dtype: Any) -> Array:
        """An array as a kernel indexes it: on this device, of this dtype, and row-major without gaps."""
        array = self.space.put(array, dtype)
        if steps(array) == (*array.shape[1:], 1):
            return array
        packed = self._empty(tuple(array.shape), dtype)
        packed[...] = array
        return packed
