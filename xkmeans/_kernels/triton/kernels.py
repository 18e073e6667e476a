"""`Kernels` that launch Triton programs. An operation reads back once at most, and a descent once in several steps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._core.device import Array, Device, device_of, slices, to_host
from xkmeans._core.exact_sums import POSITIONS, Total
from xkmeans._core.metrics import LEAST_SQUARED_LENGTH, Metric
from xkmeans._kernels.array_api.kernels import len_of
from xkmeans._kernels.contract import (
    Block,
    ClusterSums,
    Pivots,
    PivotStats,
    StepPlan,
    StepsTaken,
    add_pivot_stats,
    blank_pivot_table,
    fresh_marks,
    most_listed,
)
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.screen import Screen, plan_screen, uncentred_screen
from xkmeans._kernels.triton import launching, passes, steps, tiles, updates, vectors
from xkmeans._kernels.triton.availability import DeviceKernels
from xkmeans._kernels.triton.card import Arguments, Card
from xkmeans._kernels.triton.launching import Launcher, Screening
from xkmeans._kernels.triton.tiles import Variant

_WIDEST_DIRECT = 32  # Above this many columns, a float64 matmul is the faster way to all Euclidean costs.


class TritonKernels(DeviceKernels):
    """Replaces the hot operations. What it does not replace, or may not run, the portable kernels do."""

    name = "triton"

    def __init__(self, metric: Metric, device: Device, card: Card) -> None:
        super().__init__(metric, device)
        self.card, self.launcher, self.centers_device = card, Launcher(metric, device, card), device
        self._trusted = False  # whether a variant may run. The trial of each covers the kernels that take no rows.

    def may_run(self, variant: Variant) -> bool:
        return True

    def extent(self, block: Block) -> tuple[float, float]:
        if not self._serves(block):
            return super().extent(block)
        launcher, unit, found = self.launcher, self.metric.unit_rows, []
        tile = replace(tiles.EXTENT, columns=min(tiles.EXTENT.columns, launcher.variant_of(block.X).columns))
        factors = launcher.empty(block.n if unit else 1, "float64")
        for slab in slices(block.n, launching.MOST_ROWS):
            arguments = launcher.rows(block, slab) | {"Factors": factors[slab] if unit else factors, "unit": int(unit)}
            programs = launcher.programs_for(passes.find_extent, block.n, tile, arguments | {"Extents": factors})
            extents = launcher.empty((programs, 4), "float64")
            launcher.bind(passes.find_extent, programs, tile, arguments | {"Extents": extents})()
            found.append(to_host(extents))
        (largest, longest), (least, shortest) = np.vstack(found)[:, ::2].max(0), np.vstack(found)[:, 1::2].min(0)
        if unit and LEAST_SQUARED_LENGTH < shortest <= longest < math.inf:
            block.factors, block.factor_range = factors, (1 / math.sqrt(longest), 1 / math.sqrt(shortest))
        return float(largest), float(least)

    def positions(self, centers: Array) -> Array:
        launcher, xp, (k, d) = self.launcher, self.device.xp, map(int, centers.shape)
        if not self._trusted or device_of(centers).name != self.device.name:
            return self.device.put(self.metric.positions(to_host(centers).astype(np.float64), np))
        arguments = {"Centers": launcher.packed(centers, "float32" if centers.dtype == xp.float32 else "float64")}
        arguments |= {
            "Positions": launcher.empty((k, d), "float64"),
            "k": k,
            "d": d,
            "unit": int(self.metric.unit_rows),
        }
        launcher.bind(updates.find_positions, -(-k // tiles.CENTERS.centers), tiles.CENTERS, arguments)()
        return arguments["Positions"]

    def nearest(self, block: Block, centers: Array) -> Array:
        screen = uncentred_screen(block, block.largest, self.metric)
        if not self._screens(block, screen):
            return super().nearest(block, centers)
        screening = Screening(self.launcher, block, screen, len_of(centers))
        return steps.nearest(screening, block, self.launcher.packed(centers, "float64"))

    def runners_up(self, block: Block, centers: Array, labels: Array, discounts: Array) -> Array:
        launcher, xp, screen = self.launcher, self.device.xp, uncentred_screen(block, block.largest, self.metric)
        if not self._screens(block, screen) or block.n > launching.MOST_ROWS:
            return super().runners_up(block, centers, labels, discounts)
        labels, found = launcher.packed(labels, "int32"), launcher.empty(block.n, "int32")
        arguments = {"Labels": labels, "Discounts": launcher.packed(discounts, "float64"), "Found": found}
        self._screen_once(passes.screen_runners_up, block, centers, screen, arguments)
        doubtful = xp.nonzero(found < 0)[0]
        for slab in self.device.slabs(len_of(doubtful), block.X.shape[1]):
            rows = doubtful[slab]
            factors = None if block.factors is None else xp.take(block.factors, rows)
            few = replace(block, X=block.raw(rows), factors=factors, weights=None, marks=None)
            found[rows] = super().runners_up(few, centers, xp.take(labels, rows), discounts)
        return found

    def assign(self, block: Block, centers: Array, tally: ClusterSums) -> None:
        centers = self.launcher.packed(centers, "float64")
        screen = plan_screen(block, centers, self.metric) if block.marks is None else block.marks.plan
        if not self._screens(block, screen):
            return super().assign(block, centers, tally)
        if block.marks is None:
            block.marks = replace(fresh_marks(block, centers), plan=screen)
        steps.Assigner(self.launcher, block, tally).assign(centers, tally)

    def descend(self, block: Block, tally: ClusterSums, start: StepsTaken, step_plan: StepPlan) -> StepsTaken | None:
        if not self._screens(block, block.marked.plan):
            return None
        return steps.Assigner(self.launcher, block, tally).descend(start, step_plan)

    def costs(self, block: Block, which: slice | Array, centers: Array, labels: Array) -> Array:
        launcher, count = self.launcher, len_of(labels)
        if not count or not self._serves(block):
            return super().costs(block, which, centers, labels)
        if isinstance(which, slice):
            arguments = launcher.rows(block, which) | {"Which": launcher.absent("int64"), "picked": 0}
        else:
            arguments = launcher.rows(block, slice(0, block.n)) | {
                "Which": launcher.packed(which, "int64"),
                "picked": 1,
            }
        arguments |= {"Centers": launcher.packed(centers, "float64"), "Labels": launcher.packed(labels, "int32")}
        arguments |= {"Costs": launcher.empty(count, "float64"), "count": count}
        launcher.bind(passes.pair_costs, -(-count // tiles.PAIRS.rows), tiles.PAIRS, arguments)()
        return arguments["Costs"]

    def total(self, values: Array, weights: Array | None = None) -> Total:
        launcher, n = self.launcher, len_of(values)
        if not self._trusted or not n:
            return super().total(values, weights)
        digits = self.device.zeros(POSITIONS, self.device.xp.int64)
        for slab in slices(n, launching.MOST_ROWS):
            arguments = dict(zip(("Weights", "weighted"), launcher.optional(weights, slab), strict=True))
            arguments |= {
                "Values": launcher.packed(values[slab], "float64"),
                "Digits": digits,
                "n": slab.stop - slab.start,
            }
            launcher.work_through(vectors.add_digits, arguments["n"], tiles.VECTORS, arguments)
        return Total.of_vector(to_host(digits))

    def drawn(self, sample: PoissonSample) -> Array:
        launcher, n = self.launcher, len_of(sample.costs)
        if not self._trusted:
            return super().drawn(sample)
        high, low = divmod(sample.first + (1 << 31), 1 << 32)
        arguments = {"Rates": launcher.packed(sample.rates, "float64"), "Flags": launcher.empty(n, "int8")}
        arguments |= {"Labels": launcher.packed(sample.labels, "int32"), "by_cost": float(sample.by_cost), "n": n}
        arguments |= {"Costs": launcher.packed(sample.costs, "float64"), "high": high, "low": low - (1 << 31)}
        arguments["Weights"] = launcher.packed(sample.weights, "float64")
        launcher.bind(vectors.flag_drawn, -(-n // tiles.VECTORS.rows), tiles.VECTORS, arguments)()
        return self.device.xp.nonzero(arguments["Flags"])[0]

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        launcher, xp, screen = self.launcher, self.device.xp, uncentred_screen(block, block.largest, self.metric)
        if not self._screens(block, screen) or block.n > launching.MOST_ROWS:
            return super().closer(block, centers, costs)
        reach = launcher.packed(self.metric.root(costs) * screen.scale, "float64")
        owners, rows = [], []
        for some in slices(len_of(centers), max(1, 2 * self.device.slab_cells // block.n)):
            flags = launcher.empty((some.stop - some.start, block.n), "int8")
            self._screen_once(passes.flag_closer, block, centers[some, :], screen, {"Reach": reach, "Flags": flags})
            found = xp.nonzero(flags)
            owners.append(found[0] + some.start)
            rows.append(found[1])
        return xp.concat(owners), xp.concat(rows)

    def balance(self, block: Block, probe: Pivots) -> PivotStats:
        if not self._serves(block):
            return super().balance(block, probe)
        (k, d), launcher, device, xp = probe.pivots.shape, self.launcher, self.device, self.device.xp
        copies = steps.copies_for(5 * k * d, block.n // k)
        room = int(most_listed(block)) if probe.reach.any() else 1
        tables = device.put(np.stack([blank_pivot_table(k, d, self.metric.p)] * copies))
        totals, count = device.zeros((copies, k), xp.float64), device.zeros(1, xp.int64)
        listed = launcher.empty((room, 3), "float64")
        common = {"Probes": device.put(np.concatenate(probe, axis=None, dtype=np.float64)), "k": k, "room": room}
        common |= {"Tables": tables, "Totals": totals, "copies": copies, "Listed": listed, "Count": count}
        for slab in slices(block.n, launching.MOST_ROWS):
            own = launcher.rows(block, slab) | {"Labels": launcher.packed(block.marked.labels[slab], "int32")}
            launcher.work_through(passes.weigh, slab.stop - slab.start, tiles.BALANCE, common | own)
        parts = [PivotStats(*each, None) for each in zip(to_host(tables), to_host(totals), strict=True)]
        found = int(count[0])
        return add_pivot_stats(parts, self.metric.p)._replace(
            listed=to_host(listed[:found, :]) if found <= room else None
        )

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        (k, d), launcher, xp, tile = centers.shape, self.launcher, self.device.xp, tiles.MATRIX
        if (self.metric.p == 2 and d > _WIDEST_DIRECT) or not self._serves(block):
            yield from super()._cost_slabs(block, centers)
            return
        transposed = xp.reshape(self.device.put(centers).T, (-1,))
        common = {"Columns": xp.concat([transposed, self.device.zeros(tiles.OVERHANG, xp.float64)]), "k": int(k)}
        for slab in self.device.slabs(block.n, k):
            costs = launcher.empty((slab.stop - slab.start, k), "float64")
            programs = math.ceil(len_of(costs) / tile.rows) * math.ceil(k / tile.centers)
            launcher.bind(passes.all_costs, programs, tile, common | launcher.rows(block, slab) | {"Costs": costs})()
            yield slab, costs

    def _serves(self, block: Block) -> bool:
        self._trusted = self.may_run(self.launcher.variant_of(block.X))
        return self._trusted

    def _screens(self, block: Block, screen: Screen) -> bool:
        """The screens compute images in the rows' own dtype, which float32 cannot at the very ends of its range."""
        return (screen.narrow or not block.is_single) and self._serves(block)

    def _screen_once(self, kernel: Any, block: Block, centers: Array, screen: Screen, own: Arguments) -> None:
        """Run a kernel that takes all rows through the most precise screen that is made for many."""
        launcher, positions = self.launcher, self.launcher.packed(centers, "float64")
        screening = Screening(launcher, block, screen, len_of(centers))
        screening.draw(Positions=positions, Before=positions)
        tile = launcher.variant_of(block.X).seeding(self.card.specs)
        arguments = screening.arguments | launcher.rows(block, slice(0, block.n)) | own
        programs = screening.programs_for(kernel, block.n, tile, arguments | {"Staged": launcher.absent("float16")})
        arguments["Staged"] = launcher.empty(screening.staged_cells(tile, programs), "float16")
        launcher.bind(kernel, programs, tile, arguments)()
