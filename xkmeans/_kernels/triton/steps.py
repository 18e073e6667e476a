"""Assignments and descents from the host's side: buffers are allocated and launches bound once, then only queued."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, slices, to_host
from xkmeans._kernels.records import AssignmentState, ClusterSums, StepPlan, StepsTaken, nesterov_momentum
from xkmeans._kernels.screen import LEAST_TERM
from xkmeans._kernels.triton import descent, launching, moves, records, tiles, updates
from xkmeans._kernels.triton.card import Arguments
from xkmeans._kernels.triton.launching import Launcher, Screening
from xkmeans._kernels.triton.lists import OWN_LISTS
from xkmeans._kernels.triton.records import GpuBounds, GpuSums, StageLists
from xkmeans._kernels.triton.sweep import sweep
from xkmeans._kernels.triton.tiles import Tile

_STEPS_PER_READ = records.STEPS_PER_READ.value
_SUM_CELLS = 1 << 18  # in all copies of the sums together, so that they stay in the cache
_ROWS_PER_COPY = 64  # of each cluster, at least. Fewer contend too little to repay the folding.

_LONGEST_LIST = 2048  # A program's own lists need be no longer to keep its tiles full.
_LISTED_ROW_BYTES = 4 * OWN_LISTS.value  # an int32 in each of those lists
_SCRATCH_ONE_IN = 8  # Those of all programs may take this fraction of the table's bytes,
_LEAST_SCRATCH_PER_ROW = 8  # or, beside narrow rows, as many bytes as the labels and the gaps.


def copies_for(cells: int, rows_each: int) -> int:
    """Over how many copies of a table to spread the atomic additions of `rows_each` rows for each cluster."""
    return max(1, min(tiles.FOLD.rows, _SUM_CELLS // cells, rows_each // _ROWS_PER_COPY))


class _Stage(NamedTuple):
    """A launch of `sweep` that still lacks its scratch memory."""

    tile: Tile
    programs: int
    room: int  # in each of a program's own lists
    arguments: Arguments


def _bind_stages(screening: Screening, block: Block, bounds: GpuBounds, sums: GpuSums) -> list[Callable[..., None]]:
    """The launches of `sweep` that label a block, in order: for each slab, one for each screen."""
    launcher = screening.launcher
    screens = len(screening.screens)
    slab_rows = min(block.n, launching.MOST_ROWS)
    row_bytes = block.d * (4 if block.fits_float32 else 8)
    scratch_bytes = slab_rows * max(_LEAST_SCRATCH_PER_ROW, row_bytes // _SCRATCH_ONE_IN)
    in_doubt = launcher.empty((screens - 1, slab_rows), "int32")  # the rows that each stage leaves to the next
    common = screening.arguments | {"sums": sums, "COLUMNS": launcher.variant_of(block).columns}

    launches = []
    for number, slab in enumerate(slices(block.n, slab_rows)):
        gaps = bounds.Gaps[slab] if bounds.has_gaps else bounds.Gaps
        slab_bounds = bounds._replace(Labels=bounds.Labels[slab], Gaps=gaps)
        arguments = common | launcher.rows(block, slab) | {"bounds": slab_bounds}
        stages = _plan_stages(screening, arguments, in_doubt, number * screens, scratch_bytes)
        launches += _bind_with_scratch(screening, stages)
    return launches


def _plan_stages(
    screening: Screening, arguments: Arguments, in_doubt: Array, first_count: int, scratch_bytes: int
) -> list[_Stage]:
    """Chain the stages of one slab by their lists, whose lengths are in `screening.counts` from `first_count` on."""
    launcher = screening.launcher
    last = len(screening.screens) - 1
    stages = []
    for number, tile in enumerate(screening.screens):
        lists = StageLists(
            Incoming=in_doubt[max(number - 1, 0), :],  # The first stage reads no list,
            Outgoing=in_doubt[min(number, last - 1), :],  # and the last writes none.
            Counts=screening.counts[first_count + number :],
            Scratch=launcher.absent("int32"),
            room=0,
            Staged=launcher.absent("float16"),
        )
        given = arguments | {"lists": lists, "FIRST": number == 0, "LAST": number == last}
        programs = screening.programs_for(sweep, arguments["table"].n, tile, given)
        affordable = min(_LONGEST_LIST, scratch_bytes // (_LISTED_ROW_BYTES * programs))
        whole_tiles = max(1, affordable // tile.rows)
        stages.append(_Stage(tile, programs, whole_tiles * tile.rows, given))
    return stages


def _bind_with_scratch(screening: Screening, stages: list[_Stage]) -> list[Callable[..., None]]:
    """The stages run one after another, so they share their scratch memory."""
    launcher = screening.launcher
    listed_rows = max(stage.programs * stage.room for stage in stages)
    scratch = launcher.empty(OWN_LISTS.value * listed_rows, "int32")
    staged = launcher.empty(max(screening.staged_cells(stage.tile, stage.programs) for stage in stages), "float16")
    launches = []
    for tile, programs, room, arguments in stages:
        arguments["lists"] = arguments["lists"]._replace(Scratch=scratch, room=room, Staged=staged)
        launches.append(launcher.bind(sweep, programs, tile, arguments))
    return launches


def nearest(screening: Screening, block: Block, positions: Array) -> Array:
    """Label a block once, without bounds or sums."""
    launcher = screening.launcher
    labels = launcher.empty(block.n, "int32")
    no_singles = launcher.absent("float32")
    no_doubles = launcher.absent("float64")
    bounds = GpuBounds(labels, no_singles, no_singles, no_singles, has_gaps=0)
    no_sums = GpuSums(no_doubles, no_doubles, 1, no_doubles, limbs=0, weight_limbs=0, stride=0, width=0, unit_rows=0)
    screening.pack(Positions=positions, Before=positions)
    for stage in _bind_stages(screening, block, bounds, no_sums):
        stage()
    return labels


class GpuStepper:
    """Takes one block's state and sums through any number of passes."""

    def __init__(self, launcher: Launcher, block: Block, state: AssignmentState, sums: ClusterSums) -> None:
        self.launcher = launcher
        self.state = state
        self.n, self.k, self.d = block.n, sums.k, sums.layout.d
        state.labels = launcher.contiguous(state.labels, "int32")
        state.gaps = launcher.contiguous(state.gaps, "float32")
        state.clusters = launcher.contiguous(state.clusters, "float64")

        assert state.screen is not None
        self.screening = Screening(launcher, block, state.screen, self.k)
        self.sums = self._sums(sums)
        limits = launcher.empty(self.k + 1, "float32")
        bases = launcher.empty(self.k, "float32")
        bounds = GpuBounds(state.labels, state.gaps, limits, bases, has_gaps=1)
        self._stages = _bind_stages(self.screening, block, bounds, self.sums)
        self._open_step = self._bind_open_step(bounds)
        self._fold = self._bind_fold() if self.sums.copies > 1 else None

    def assign(self, positions: Array, sums: ClusterSums) -> None:
        """`Kernels.assign`."""
        self.screening.pack(Positions=positions, Before=self.launcher.contiguous(self.state.centers, "float64"))
        self._open_step()
        self._queue_sweep(0)
        (entry,) = self._read_log(0)
        self.state.centers = positions
        sums.gains.append(entry[records.MOVE_GAIN.value])
        sums.moved += int(entry[records.MOVED.value])

    def descend(self, start: StepsTaken, plan: StepPlan) -> StepsTaken:
        """`Kernels.descend`. Steps are queued several at a time, and those that follow a pause do nothing."""
        planes = self._center_planes(start)
        queue_step = self._bind_step(planes, plan, has_last_update=start.update is not None)
        gains: list[float] = []
        moved = 0
        for queued in slices(plan.most_steps, _STEPS_PER_READ):
            for step in range(queued.start, queued.stop):
                queue_step(step)
            for entry in self._read_log(queued.start):
                gains.append(entry[records.UPDATE_GAIN.value] + entry[records.MOVE_GAIN.value])
                moved = int(entry[records.MOVED.value])
                if plan.tick:
                    plan.tick(moved)
            has_paused = len(gains) < queued.stop
            if has_paused or not moved:
                break
        if not gains:
            return start
        latest = planes[len(gains) % 2, ...]
        centers, positions, update = (latest[plane, ...] for plane in range(records.CENTER_PLANES.value))
        self.state.centers = positions
        return StepsTaken(centers, positions, update, tuple(gains), moved)

    def _center_planes(self, start: StepsTaken) -> Array:
        """Two sets that take turns: a step reads one and writes the other, which counts only if it does not pause."""
        planes = self.launcher.empty((2, records.CENTER_PLANES.value, self.k, self.d), "float64")
        for plane, values in enumerate((start.centers, start.positions, start.update)):
            if values is not None:
                planes[0, plane, ...] = values
        return planes

    def _bind_step(self, planes: Array, plan: StepPlan, has_last_update: bool) -> Callable[[int], None]:
        """A function that queues the launches of the step with a given number."""
        sets = [planes[turn, ...] for turn in (0, 1)]
        positions = [planes[turn, records.POSITIONS.value, ...] for turn in (0, 1)]
        arguments = {"sums": self.sums, "Old": planes, "New": planes, "momentum": 0.0, "k": self.k, "d": self.d}
        programs = math.ceil(self.k / tiles.CENTERS.centers)
        update = self.launcher.bind(
            updates.update_centers, programs, tiles.CENTERS, self.screening.arguments | arguments
        )
        pauses = {"may_pause": 1, "least_shift": float(plan.least_shift), "least_gain": float(plan.least_gain)}

        def queue_step(step: int) -> None:
            old = step % 2
            new = 1 - old
            momentum = 0.0
            if step > 0 or has_last_update:
                momentum = float(nesterov_momentum(plan.momentum, plan.iteration + step))
            update(Old=sets[old], New=sets[new], step=step, momentum=momentum)
            self.screening.pack(Positions=positions[new], Before=positions[old], step=step)
            self._open_step(step=step, **pauses)
            self._queue_sweep(step)

        return queue_step

    def _bind_open_step(self, bounds: GpuBounds) -> Callable[..., None]:
        metric = self.launcher.metric
        arguments = {
            "Clusters": self.state.clusters,
            "Limits": bounds.Limits,
            "Bases": bounds.Bases,
            "k": self.k,
            "n": float(self.n),
            "scanned_share": float(self.state.scanned_share),
            "may_pause": 0,
            "least_shift": 0.0,
            "least_gain": 0.0,
            "p": metric.p,
            "underflow": metric.root(self.d * LEAST_TERM),
        }
        return self.launcher.bind(descent.open_step, 1, tiles.DECISION, self.screening.arguments | arguments)

    def _bind_fold(self) -> Callable[..., None]:
        size = self.k * self.sums.width
        programs = math.ceil(size / tiles.FOLD.columns)
        return self.launcher.bind(moves.fold_copies, programs, tiles.FOLD, {"sums": self.sums, "size": size})

    def _queue_sweep(self, step: int) -> None:
        for stage in self._stages:
            stage(step=step)
        if self._fold:
            self._fold()

    def _read_log(self, first: int) -> list[list[float]]:
        """Wait for the queued steps, and return the entries of those that were taken, from the step `first` on."""
        log = to_host(self.screening.log)
        taken = int(log[records.STEPS.value]) - first
        entries = log[records.FIRST_ENTRY.value :].reshape(_STEPS_PER_READ, -1)[:taken].tolist()
        if entries:
            self.state.scanned_share = entries[-1][records.SCANNED.value] / self.n
        return entries

    def _sums(self, sums: ClusterSums) -> GpuSums:
        """The sums as kernels take them."""
        layout = sums.layout
        device = self.launcher.device
        copies = copies_for(self.k * layout.width, self.n // self.k)
        return GpuSums(
            Totals=sums.table,
            Copies=device.zeros((copies, self.k, layout.width), device.xp.float64) if copies > 1 else sums.table,
            copies=copies,
            Grid=device.put(np.concatenate(layout.grid_arrays)),
            limbs=len(layout.grid),
            weight_limbs=len(layout.weight_grid),
            stride=int(layout.stride),
            width=int(layout.width),
            unit_rows=int(layout.unit_rows),
        )
