"""`Kernels` that launch Triton programs. An operation reads back once at most, and a descent once in several steps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import Array, Device, device_of, length, slices, to_host
from xkmeans._core.exact_sums import POSITIONS, Total
from xkmeans._core.metrics import LEAST_SQUARED_LENGTH, Metric
from xkmeans._kernels.pivots import Pivots, PivotStats, add_pivot_stats, blank_pivot_table, most_listed
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Query, StepPlan, StepsTaken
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

    def extent(self, block: Block) -> Extent:
        if not self._serves(block):
            return super().extent(block)
        launcher, unit, found = self.launcher, self.metric.unit_rows, []
        tile = replace(tiles.EXTENT, columns=min(tiles.EXTENT.columns, launcher.variant_of(block.cells.array).columns))
        factors = launcher.empty(block.n if unit else 1, "float64")
        for slab in slices(block.n, launching.MOST_ROWS):
            arguments = launcher.rows(block, slab) | {"Factors": factors[slab] if unit else factors, "unit": int(unit)}
            programs = launcher.programs_for(passes.find_extent, block.n, tile, arguments | {"Extents": factors})
            extents = launcher.empty((programs, 4), "float64")
            launcher.bind(passes.find_extent, programs, tile, arguments | {"Extents": extents})()
            found.append(to_host(extents))
        (largest, longest), (least, shortest) = np.vstack(found)[:, ::2].max(0), np.vstack(found)[:, 1::2].min(0)
        if unit and LEAST_SQUARED_LENGTH < shortest <= longest < math.inf:
            return Extent(float(largest), float(least), factors, (1 / math.sqrt(longest), 1 / math.sqrt(shortest)))
        return Extent(float(largest), float(least))

    def positions(self, centers: Array) -> Array:
        launcher, xp, (k, d) = self.launcher, self.device.xp, map(int, centers.shape)
        if not self._trusted or device_of(centers).name != self.device.name:
            return self.device.put(self.metric.positions(to_host(centers).astype(np.float64), np))
        arguments = {"Centers": launcher.contiguous(centers, "float32" if centers.dtype == xp.float32 else "float64")}
        arguments |= {
            "Positions": launcher.empty((k, d), "float64"),
            "k": k,
            "d": d,
            "unit": int(self.metric.unit_rows),
        }
        launcher.bind(updates.find_positions, -(-k // tiles.CENTERS.centers), tiles.CENTERS, arguments)()
        return arguments["Positions"]

    def nearest(self, block: Block, query: Query) -> Array:
        screen = uncentred_screen(block, block.largest, self.metric)
        if not self._screens(block, screen):
            return super().nearest(block, query)
        if query.excluded is not None:
            return self._nearest_other(block, query, screen)
        screening = Screening(self.launcher, block, screen, length(query.centers))
        return steps.nearest(screening, block, self.launcher.contiguous(query.centers, "float64"))

    def _nearest_other(self, block: Block, query: Query, screen: Screen) -> Array:
        """One screen settles nearly all rows. It marks the others with -1, and the portable kernels take those."""
        if block.n > launching.MOST_ROWS:
            return super().nearest(block, query)
        launcher, xp = self.launcher, self.device.xp
        excluded = launcher.contiguous(query.excluded, "int32")
        found = launcher.empty(block.n, "int32")
        arguments = {"Labels": excluded, "Discounts": launcher.contiguous(query.discounts, "float64"), "Found": found}
        self._screen_once(passes.screen_runners_up, block, query.centers, screen, arguments)
        doubtful = xp.nonzero(found < 0)[0]
        for slab in self.device.slabs(length(doubtful), block.d):
            rows = doubtful[slab]
            found[rows] = super().nearest(block.subset(rows), query._replace(excluded=xp.take(excluded, rows)))
        return found

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        centers = self.launcher.contiguous(centers, "float64")
        screen = state.plan or plan_screen(block, centers, self.metric)
        if not self._screens(block, screen):
            return super().assign(block, state, sums, centers)
        state.plan = screen
        steps.Stepper(self.launcher, block, state, sums).assign(centers, sums)

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        if not self._screens(block, state.plan):
            return super().descend(block, state, sums, start, plan)
        return steps.Stepper(self.launcher, block, state, sums).descend(start, plan)

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        launcher, count = self.launcher, length(labels)
        if not count or not self._serves(block):
            return super().costs(block, rows, centers, labels)
        if isinstance(rows, slice):
            arguments = launcher.rows(block, rows) | {"Which": launcher.absent("int64"), "picked": 0}
        else:
            arguments = launcher.rows(block, slice(0, block.n)) | {
                "Which": launcher.contiguous(rows, "int64"),
                "picked": 1,
            }
        arguments |= {
            "Centers": launcher.contiguous(centers, "float64"),
            "Labels": launcher.contiguous(labels, "int32"),
        }
        arguments |= {"Costs": launcher.empty(count, "float64"), "count": count}
        launcher.bind(passes.pair_costs, -(-count // tiles.PAIRS.rows), tiles.PAIRS, arguments)()
        return arguments["Costs"]

    def total(self, values: Array, weights: Array | None = None) -> Total:
        launcher, n = self.launcher, length(values)
        if not self._trusted or not n:
            return super().total(values, weights)
        digits = self.device.zeros(POSITIONS, self.device.xp.int64)
        for slab in slices(n, launching.MOST_ROWS):
            arguments = dict(zip(("Weights", "weighted"), launcher.optional(weights, slab), strict=True))
            arguments |= {
                "Values": launcher.contiguous(values[slab], "float64"),
                "Digits": digits,
                "n": slab.stop - slab.start,
            }
            launcher.work_through(vectors.add_digits, arguments["n"], tiles.VECTORS, arguments)
        return Total.of_vector(to_host(digits))

    def drawn(self, sample: PoissonSample) -> Array:
        launcher, n = self.launcher, length(sample.costs)
        if not self._trusted:
            return super().drawn(sample)
        high, low = divmod(sample.first + (1 << 31), 1 << 32)
        arguments = {"Rates": launcher.contiguous(sample.rates, "float64"), "Flags": launcher.empty(n, "int8")}
        arguments |= {"Labels": launcher.contiguous(sample.labels, "int32"), "by_cost": float(sample.by_cost), "n": n}
        arguments |= {"Costs": launcher.contiguous(sample.costs, "float64"), "high": high, "low": low - (1 << 31)}
        arguments["Weights"] = launcher.contiguous(sample.weights, "float64")
        launcher.bind(vectors.flag_drawn, -(-n // tiles.VECTORS.rows), tiles.VECTORS, arguments)()
        return self.device.xp.nonzero(arguments["Flags"])[0]

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        launcher, xp, screen = self.launcher, self.device.xp, uncentred_screen(block, block.largest, self.metric)
        if not self._screens(block, screen) or block.n > launching.MOST_ROWS:
            return super().closer(block, centers, costs)
        reach = launcher.contiguous(self.metric.root(costs) * screen.scale, "float64")
        owners, rows = [], []
        for some in slices(length(centers), max(1, 2 * self.device.slab_cells // block.n)):
            flags = launcher.empty((some.stop - some.start, block.n), "int8")
            self._screen_once(passes.flag_closer, block, centers[some, :], screen, {"Reach": reach, "Flags": flags})
            found = xp.nonzero(flags)
            owners.append(found[0] + some.start)
            rows.append(found[1])
        return xp.concat(owners), xp.concat(rows)

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        if not self._serves(block):
            return super().pivot_stats(block, labels, pivots)
        (k, d), launcher, device, xp = pivots.values.shape, self.launcher, self.device, self.device.xp
        copies = steps.copies_for(5 * k * d, block.n // k)
        room = int(most_listed(block)) if pivots.windows.any() else 1
        tables = device.put(np.stack([blank_pivot_table(k, d, self.metric.p)] * copies))
        totals, count = device.zeros((copies, k), xp.float64), device.zeros(1, xp.int64)
        listed = launcher.empty((room, 3), "float64")
        common = {"Probes": device.put(np.concatenate(pivots, axis=None, dtype=np.float64)), "k": k, "room": room}
        common |= {"Tables": tables, "Totals": totals, "copies": copies, "Listed": listed, "Count": count}
        for slab in slices(block.n, launching.MOST_ROWS):
            own = launcher.rows(block, slab) | {"Labels": launcher.contiguous(labels[slab], "int32")}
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
            programs = math.ceil(length(costs) / tile.rows) * math.ceil(k / tile.centers)
            launcher.bind(passes.all_costs, programs, tile, common | launcher.rows(block, slab) | {"Costs": costs})()
            yield slab, costs

    def _serves(self, block: Block) -> bool:
        self._trusted = self.may_run(self.launcher.variant_of(block.cells.array))
        return self._trusted

    def _screens(self, block: Block, screen: Screen) -> bool:
        """The screens compute images in the rows' own dtype, which float32 cannot at the very ends of its range."""
        return (screen.narrow or not block.fits_float32) and self._serves(block)

    def _screen_once(self, kernel: Any, block: Block, centers: Array, screen: Screen, own: Arguments) -> None:
        """Run a kernel that takes all rows through the most precise screen that is made for many."""
        launcher, positions = self.launcher, self.launcher.contiguous(centers, "float64")
        screening = Screening(launcher, block, screen, length(centers))
        screening.draw(Positions=positions, Before=positions)
        tile = launcher.variant_of(block.cells.array).seeding(self.card.specs)
        arguments = screening.arguments | launcher.rows(block, slice(0, block.n)) | own
        programs = screening.programs_for(kernel, block.n, tile, arguments | {"Staged": launcher.absent("float16")})
        arguments["Staged"] = launcher.empty(screening.staged_cells(tile, programs), "float16")
        launcher.bind(kernel, programs, tile, arguments)()
