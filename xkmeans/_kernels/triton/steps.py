"""Assignments and descents from the host's side: buffers are allocated and launches bound once, then only queued."""

from collections.abc import Callable

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, slices, to_host
from xkmeans._kernels.hamerly import LEAST_TERM
from xkmeans._kernels.records import AssignmentState, ClusterSums, StepPlan, StepsTaken, nesterov_momentum
from xkmeans._kernels.triton import launching, moves, records, sweep, tiles, updates
from xkmeans._kernels.triton.card import Arguments
from xkmeans._kernels.triton.launching import Launcher, Screening
from xkmeans._kernels.triton.records import Bounds, Lists, Sums

_BATCH = records.BATCH.value
_SUM_CELLS = 1 << 18  # in all copies of the sums together, so that they stay in the cache
_LONGEST_LIST = 2048  # A program's own lists need be no longer to keep its tiles full.
_PRIVATE_BYTES = 4 * sweep.PRIVATE_LISTS.value  # for each entry of those lists


def copies_for(cells: int, rows_each: int) -> int:
    """Over how many copies of a table to spread the atomic additions of `rows_each` rows for each cluster."""
    return max(1, min(tiles.FOLD.rows, _SUM_CELLS // cells, rows_each // 64))


def bind_stages(screening: Screening, block: Block, bounds: Bounds, sums: Sums) -> list[Callable[..., None]]:
    """The launches of `sweep.sweep` that label a block, in order."""
    launcher, screens, launches = screening.launcher, screening.screens, []
    longest, row_bytes = min(block.n, launching.MOST_ROWS), block.d * (4 if block.fits_float32 else 8)
    doubtful = launcher.empty((len(screens) - 1, longest), "int32")
    private_bytes = longest * max(8, row_bytes // 8)  # the most that all programs' own lists should take
    common = screening.arguments | {"sums": sums, "COLUMNS": launcher.variant_of(block.cells.array).columns}
    for number, slab in enumerate(slices(block.n, longest)):
        own = bounds._replace(Labels=bounds.Labels[slab], Gaps=bounds.Gaps[slab] if bounds.tracked else bounds.Gaps)
        arguments, stages = common | launcher.rows(block, slab) | {"bounds": own}, []
        for stage, tile in enumerate(screens):
            incoming, outgoing = doubtful[max(stage - 1, 0), :], doubtful[min(stage, len(screens) - 2), :]
            counts = screening.counts[number * len(screens) + stage :]
            lists = Lists(incoming, outgoing, counts, launcher.absent("int32"), 0, launcher.absent("float16"))
            given: Arguments = arguments | {"lists": lists, "FIRST": stage == 0, "LAST": stage == len(screens) - 1}
            programs = screening.programs_for(sweep.sweep, slab.stop - slab.start, tile, given)
            room = min(_LONGEST_LIST, private_bytes // (_PRIVATE_BYTES * programs))
            stages.append((tile, programs, max(1, room // tile.rows) * tile.rows, given))
        entries = max(programs * room for _, programs, room, _ in stages)
        private = launcher.empty(sweep.PRIVATE_LISTS.value * entries, "int32")
        staged = launcher.empty(max(screening.staged_cells(*each[:2]) for each in stages), "float16")
        for tile, programs, room, given in stages:
            given["lists"] = given["lists"]._replace(Private=private, room=room, Staged=staged)
            launches.append(launcher.bind(sweep.sweep, programs, tile, given))
    return launches


def nearest(screening: Screening, block: Block, positions: Array) -> Array:
    launcher = screening.launcher
    labels, singles, doubles = launcher.empty(block.n, "int32"), launcher.absent("float32"), launcher.absent("float64")
    screening.draw(Positions=positions, Before=positions)
    no_sums = Sums(doubles, doubles, 1, doubles, 0, 0, 0, 0, 0)
    for stage in bind_stages(screening, block, Bounds(labels, singles, singles, singles, 0), no_sums):
        stage()
    return labels


class Stepper:
    """Keeps a block's marks, and a tally, up to date with centres that move."""

    def __init__(self, launcher: Launcher, block: Block, state: AssignmentState, sums: ClusterSums) -> None:
        layout, k = sums.layout, sums.k
        self.launcher, self.state, self.n, self.k, self.d = launcher, state, block.n, k, layout.d
        state.labels, state.gaps = (
            launcher.contiguous(state.labels, "int32"),
            launcher.contiguous(state.gaps, "float32"),
        )
        state.clusters = launcher.contiguous(state.clusters, "float64")
        self.screening = screening = Screening(launcher, block, state.plan, k)
        self.sums = self._sums(sums)
        limits, bases = launcher.empty(k + 1, "float32"), launcher.empty(k, "float32")
        self.stages = bind_stages(screening, block, Bounds(state.labels, state.gaps, limits, bases, 1), self.sums)

        metric, size = launcher.metric, k * layout.width
        opening = {"Terms": screening.terms, "Clusters": state.clusters, "Limits": limits, "Bases": bases, "k": k}
        opening |= {"n": float(block.n), "share": float(state.scanned_share), "p": metric.p}
        opening |= {
            "may_pause": 0,
            "least_shift": 0.0,
            "least_gain": 0.0,
            "underflow": metric.root(self.d * LEAST_TERM),
        }
        self.open_step = launcher.bind(updates.open_step, 1, tiles.DECISION, screening.arguments | opening)
        self.fold = None
        if self.sums.copies > 1:
            programs = -(-size // tiles.FOLD.columns)
            self.fold = launcher.bind(moves.fold_copies, programs, tiles.FOLD, {"sums": self.sums, "size": size})

    def assign(self, positions: Array, sums: ClusterSums) -> None:
        self.screening.draw(Positions=positions, Before=self.launcher.contiguous(self.state.centers, "float64"))
        self.open_step()
        self._queue_sweep(0)
        (entry,) = self._read_log(0)
        self.state.centers = positions
        sums.gains.append(entry[records.MOVE_GAIN.value])
        sums.moved += int(entry[records.MOVED.value])

    def descend(self, start: StepsTaken, plan: StepPlan) -> StepsTaken:
        """Two states take turns: a step reads one and writes the other, which counts only if it does not pause."""
        launcher = self.launcher
        states = launcher.empty((2, updates.PLANES.value, self.k, self.d), "float64")
        for plane, values in enumerate((start.centers, start.positions, start.update)):
            if values is not None:
                states[0, plane, ...] = values
        halves = [(states[half, ...], states[half, updates.POSITIONS.value, ...]) for half in (0, 1)]
        arguments = self.screening.arguments | {"sums": self.sums, "Terms": self.screening.terms, "momentum": 0.0}
        arguments |= {"Old": states, "New": states, "k": self.k, "d": self.d}
        update = launcher.bind(updates.update_centers, -(-self.k // tiles.CENTERS.centers), tiles.CENTERS, arguments)
        limits = {"may_pause": 1, "least_shift": float(plan.least_shift), "least_gain": float(plan.least_gain)}

        gains: list[float] = []
        moved = 0
        for batch in slices(plan.most_steps, _BATCH):
            for step in range(batch.start, batch.stop):
                (old, before), (new, positions) = halves[step % 2], halves[1 - step % 2]
                has_moved = step > 0 or start.update is not None
                momentum = nesterov_momentum(plan.momentum, plan.iteration + step) if has_moved else 0.0
                update(Old=old, New=new, step=step, momentum=float(momentum))
                self.screening.draw(Positions=positions, Before=before, step=step)
                self.open_step(step=step, **limits)
                self._queue_sweep(step)
            for entry in self._read_log(batch.start):
                gains.append(entry[records.UPDATE_GAIN.value] + entry[records.MOVE_GAIN.value])
                moved = int(entry[records.MOVED.value])
                if plan.tick:
                    plan.tick(moved)
            if len(gains) < batch.stop or not moved:
                break
        if not gains:
            return start
        centers, positions, last_update = (states[len(gains) % 2, plane, ...] for plane in range(updates.PLANES.value))
        self.state.centers = positions
        return StepsTaken(centers, positions, last_update, tuple(gains), moved)

    def _queue_sweep(self, step: int) -> None:
        for stage in self.stages:
            stage(step=step)
        if self.fold:
            self.fold()

    def _read_log(self, first: int) -> list[list[float]]:
        """Wait for the entries of the steps that were taken, from the first of a batch on."""
        log = to_host(self.screening.log)
        entries = log[records.ENTRIES.value :].reshape(_BATCH, -1)[: int(log[records.STEPS.value]) - first].tolist()
        if entries:
            self.state.scanned_share = entries[-1][records.SCANNED.value] / self.n
        return entries

    def _sums(self, sums: ClusterSums) -> Sums:
        layout, device = sums.layout, self.launcher.device
        copies = copies_for(self.k * layout.width, self.n // self.k)
        return Sums(
            Totals=sums.table,
            Copies=device.zeros((copies, self.k, layout.width), device.xp.float64) if copies > 1 else sums.table,
            copies=copies,
            Grid=device.put(np.concatenate(layout.grid_arrays)),
            limbs=len(layout.grid),
            weight_limbs=len(layout.weight_grid),
            stride=int(layout.stride),
            width=int(layout.width),
            unit_sums=int(layout.unit_rows),
        )
