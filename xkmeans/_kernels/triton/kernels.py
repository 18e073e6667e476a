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
from xkmeans._kernels.array_api.on_gpu import DeviceKernels
from xkmeans._kernels.pivots import PLANES, Pivots, PivotStats, add_pivot_stats, blank_pivot_table, most_listed
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Extent, Query, StepPlan, StepsTaken
from xkmeans._kernels.screen import Screen, plan_screen, uncentred_screen
from xkmeans._kernels.triton import launching, passes, steps, tiles, updates, vectors
from xkmeans._kernels.triton.card import Arguments, Card
from xkmeans._kernels.triton.launching import Launcher, Screening
from xkmeans._kernels.triton.pivots import LISTED_WIDTH, weigh
from xkmeans._kernels.triton.tiles import Variant

_WIDEST_DIRECT = 32  # Above this many columns, a float64 matmul is the faster way to all Euclidean costs.
_FLAGS_PER_SLAB_CELL = 2  # A flag is one byte, so a slab of them can be longer than one of numbers.


class TritonKernels(DeviceKernels):
    """Replaces the hot operations. What it does not replace, or may not run, the portable kernels do."""

    name = "triton"

    def __init__(self, metric: Metric, device: Device, card: Card) -> None:
        super().__init__(metric, device)
        self.card = card
        self.launcher = Launcher(metric, device, card)
        self.centers_device = device
        self._trusted = False  # whether the last variant may run. Its trial covers the kernels that take no rows.

    def may_run(self, variant: Variant) -> bool:
        """Always, here. `trial.CheckedKernels` asks for proof."""
        return True

    def extent(self, block: Block) -> Extent:
        if not self._serves(block):
            return super().extent(block)
        unit_rows = self.metric.unit_rows
        factors = self.launcher.empty(block.n if unit_rows else 1, "float64")
        found = np.vstack([self._extents(block, slab, factors) for slab in slices(block.n, launching.MOST_ROWS)])
        largest = float(found[:, passes.LARGEST.value].max())
        smallest = float(found[:, passes.SMALLEST.value].min())
        longest = found[:, passes.LONGEST.value].max()
        shortest = found[:, passes.SHORTEST.value].min()
        if unit_rows and LEAST_SQUARED_LENGTH < shortest <= longest < math.inf:
            return Extent(largest, smallest, factors, (1 / math.sqrt(longest), 1 / math.sqrt(shortest)))
        return Extent(largest, smallest)

    def _extents(self, block: Block, slab: slice, factors: Array) -> np.ndarray:
        """What each program finds in a slab of rows. Under cosine, it also fills that slab of `factors`."""
        launcher = self.launcher
        unit_rows = self.metric.unit_rows
        tile = replace(tiles.EXTENT, columns=min(tiles.EXTENT.columns, launcher.variant_of(block).columns))
        arguments = launcher.rows(block, slab)
        arguments["Factors"] = factors[slab] if unit_rows else factors
        arguments["unit_rows"] = int(unit_rows)
        programs = launcher.programs_for(passes.find_extent, block.n, tile, arguments | {"Extents": factors})
        extents = launcher.empty((programs, passes.EXTENT_FACTS.value), "float64")
        launcher.launch(passes.find_extent, programs, tile, arguments | {"Extents": extents})
        return to_host(extents)

    def positions(self, centers: Array) -> Array:
        if not self._trusted or device_of(centers).name != self.device.name:
            return self.device.put(self.metric.positions(to_host(centers).astype(np.float64), np))
        launcher = self.launcher
        k, d = map(int, centers.shape)
        dtype = "float32" if centers.dtype == self.device.xp.float32 else "float64"
        arguments = {
            "Centers": launcher.contiguous(centers, dtype),
            "Positions": launcher.empty((k, d), "float64"),
            "k": k,
            "d": d,
            "unit_rows": int(self.metric.unit_rows),
        }
        launcher.launch(updates.find_positions, math.ceil(k / tiles.CENTERS.centers), tiles.CENTERS, arguments)
        return arguments["Positions"]

    def nearest(self, block: Block, query: Query) -> Array:
        screen = uncentred_screen(block, block.largest, self.metric)
        if not self._can_screen(block, screen):
            return super().nearest(block, query)
        if query.excluded is not None:
            return self._nearest_other(block, query, screen)
        screening = Screening(self.launcher, block, screen, length(query.centers))
        return steps.nearest(screening, block, self.launcher.contiguous(query.centers, "float64"))

    def _nearest_other(self, block: Block, query: Query, screen: Screen) -> Array:
        """One screen settles nearly all rows. It labels the others -1, and the portable kernels take those."""
        if block.n > launching.MOST_ROWS:
            return super().nearest(block, query)
        launcher = self.launcher
        xp = self.device.xp
        excluded = launcher.contiguous(query.excluded, "int32")
        discounts = launcher.contiguous(query.discounts, "float64")
        found = launcher.empty(block.n, "int32")
        arguments = {"Excluded": excluded, "Discounts": discounts, "Found": found}
        self._screen_once(passes.screen_runners_up, block, query.centers, screen, arguments)

        in_doubt = xp.nonzero(found < 0)[0]
        for slab in self.device.slabs(length(in_doubt), block.d):
            rows = in_doubt[slab]
            found[rows] = super().nearest(block.subset(rows), query._replace(excluded=xp.take(excluded, rows)))
        return found

    def assign(self, block: Block, state: AssignmentState, sums: ClusterSums, centers: Array) -> None:
        centers = self.launcher.contiguous(centers, "float64")
        screen = state.screen or plan_screen(block, centers, self.metric)
        if not self._can_screen(block, screen):
            return super().assign(block, state, sums, centers)
        state.screen = screen
        steps.GpuStepper(self.launcher, block, state, sums).assign(centers, sums)

    def descend(
        self, block: Block, state: AssignmentState, sums: ClusterSums, start: StepsTaken, plan: StepPlan
    ) -> StepsTaken:
        if not self._can_screen(block, state.screen):
            return super().descend(block, state, sums, start, plan.brief())
        return steps.GpuStepper(self.launcher, block, state, sums).descend(start, plan)

    def costs(self, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
        launcher = self.launcher
        count = length(labels)
        if not count or not self._serves(block):
            return super().costs(block, rows, centers, labels)
        if isinstance(rows, slice):
            arguments = launcher.rows(block, rows)
            arguments |= {"Rows": launcher.absent("int64"), "has_rows": 0}
        else:
            arguments = launcher.rows(block, slice(0, block.n))
            arguments |= {"Rows": launcher.contiguous(rows, "int64"), "has_rows": 1}
        arguments |= {
            "Centers": launcher.contiguous(centers, "float64"),
            "Labels": launcher.contiguous(labels, "int32"),
            "Costs": launcher.empty(count, "float64"),
            "count": count,
        }
        launcher.launch(passes.find_costs, math.ceil(count / tiles.PAIRS.rows), tiles.PAIRS, arguments)
        return arguments["Costs"]

    def total(self, values: Array, weights: Array | None = None) -> Total:
        launcher = self.launcher
        if not self._trusted or not length(values):
            return super().total(values, weights)
        digits = self.device.zeros(POSITIONS, self.device.xp.int64)
        for slab in slices(length(values), launching.MOST_ROWS):
            n = slab.stop - slab.start
            slab_weights, has_weights = launcher.optional(weights, slab)
            arguments = {
                "Values": launcher.contiguous(values[slab], "float64"),
                "Weights": slab_weights,
                "has_weights": has_weights,
                "Digits": digits,
                "n": n,
            }
            launcher.work_through(vectors.add_digits, n, tiles.VECTORS, arguments)
        return Total.of_vector(to_host(digits))

    def drawn(self, sample: PoissonSample) -> Array:
        if not self._trusted:
            return super().drawn(sample)
        launcher = self.launcher
        n = length(sample.costs)
        first_high, first_low = _signed_halves(sample.first)
        arguments = {
            "Rates": launcher.contiguous(sample.rates, "float64"),
            "Labels": launcher.contiguous(sample.labels, "int32"),
            "Costs": launcher.contiguous(sample.costs, "float64"),
            "Weights": launcher.contiguous(sample.weights, "float64"),
            "Flags": launcher.empty(n, "int8"),
            "first_high": first_high,
            "first_low": first_low,
            "by_cost": float(sample.by_cost),
            "n": n,
        }
        launcher.launch(vectors.flag_drawn, math.ceil(n / tiles.VECTORS.rows), tiles.VECTORS, arguments)
        return self.device.xp.nonzero(arguments["Flags"])[0]

    def closer(self, block: Block, centers: Array, costs: Array) -> tuple[Array, Array]:
        screen = uncentred_screen(block, block.largest, self.metric)
        if not self._can_screen(block, screen) or block.n > launching.MOST_ROWS:
            return super().closer(block, centers, costs)
        xp = self.device.xp
        distances = self.launcher.contiguous(self.metric.root(costs) * screen.scale, "float64")
        centers_at_once = max(1, _FLAGS_PER_SLAB_CELL * self.device.slab_cells // block.n)
        labels = []
        rows = []
        for some in slices(length(centers), centers_at_once):
            flags = self.launcher.empty((some.stop - some.start, block.n), "int8")
            arguments = {"Distances": distances, "Flags": flags}
            self._screen_once(passes.flag_closer, block, centers[some, :], screen, arguments)
            flagged_centers, flagged_rows = xp.nonzero(flags)
            labels.append(flagged_centers + some.start)
            rows.append(flagged_rows)
        return xp.concat(labels), xp.concat(rows)

    def pivot_stats(self, block: Block, labels: Array, pivots: Pivots) -> PivotStats:
        if not self._serves(block):
            return super().pivot_stats(block, labels, pivots)
        launcher = self.launcher
        device = self.device
        k, d = pivots.values.shape
        copies = steps.copies_for(PLANES * k * d, block.n // k)
        room = int(most_listed(block)) if pivots.windows.any() else 1
        tables = device.put(np.stack([blank_pivot_table(k, d, self.metric.p)] * copies))
        weights = device.zeros((copies, k), device.xp.float64)
        count = device.zeros(1, device.xp.int64)
        listed = launcher.empty((room, LISTED_WIDTH.value), "float64")
        common = {
            "Pivots": device.put(np.concatenate(pivots, axis=None, dtype=np.float64)),
            "k": k,
            "Tables": tables,
            "ClusterWeights": weights,
            "copies": copies,
            "Listed": listed,
            "Count": count,
            "room": room,
        }
        for slab in slices(block.n, launching.MOST_ROWS):
            arguments = common | launcher.rows(block, slab) | {"Labels": launcher.contiguous(labels[slab], "int32")}
            launcher.work_through(weigh, slab.stop - slab.start, tiles.PIVOTS, arguments)

        parts = [PivotStats(*copy, None) for copy in zip(to_host(tables), to_host(weights), strict=True)]
        stats = add_pivot_stats(parts, self.metric.p)
        found = int(count[0])
        return stats._replace(listed=to_host(listed[:found, :]) if found <= room else None)

    def _cost_slabs(self, block: Block, centers: Array) -> Iterator[tuple[slice, Array]]:
        k, d = centers.shape
        if (self.metric.p == 2 and d > _WIDEST_DIRECT) or not self._serves(block):
            yield from super()._cost_slabs(block, centers)
            return
        launcher = self.launcher
        xp = self.device.xp
        transposed = xp.reshape(self.device.put(centers).T, (-1,))
        columns = xp.concat([transposed, self.device.zeros(tiles.OVERHANG, xp.float64)])
        for slab in self.device.slabs(block.n, k):
            costs = launcher.empty((slab.stop - slab.start, k), "float64")
            programs = math.ceil(length(costs) / tiles.MATRIX.rows) * math.ceil(k / tiles.MATRIX.centers)
            arguments = launcher.rows(block, slab) | {"Columns": columns, "k": int(k), "Costs": costs}
            launcher.launch(passes.all_costs, programs, tiles.MATRIX, arguments)
            yield slab, costs

    def _serves(self, block: Block) -> bool:
        """Whether the block's variant may run."""
        self._trusted = self.may_run(self.launcher.variant_of(block))
        return self._trusted

    def _can_screen(self, block: Block, screen: Screen | None) -> bool:
        return screen is not None and screen.suits(block) and self._serves(block)

    def _screen_once(self, kernel: Any, block: Block, centers: Array, screen: Screen, own: Arguments) -> None:
        """Run a kernel that takes all rows through the most precise screen that is made for many."""
        launcher = self.launcher
        positions = launcher.contiguous(centers, "float64")
        screening = Screening(launcher, block, screen, length(centers))
        screening.pack(Positions=positions, Before=positions)
        tile = launcher.variant_of(block).seeding(self.card.specs)
        arguments = screening.arguments | launcher.rows(block, slice(0, block.n)) | own
        programs = screening.programs_for(kernel, block.n, tile, arguments | {"Staged": launcher.absent("float16")})
        arguments["Staged"] = launcher.empty(screening.staged_cells(tile, programs), "float16")
        launcher.launch(kernel, programs, tile, arguments)


def _signed_halves(number: int) -> tuple[int, int]:
    """Two int32, high and low, such that the number is high * 2^32 + low."""
    high, low = divmod(number + (1 << 31), 1 << 32)
    return high, low - (1 << 31)
