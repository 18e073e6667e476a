"""Assignments and descents from Python's side: it allocates arrays and saves calls, and `descent` does the rest."""

from collections.abc import Iterator

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._kernels.numba import centers, descent, jobs, moves, sweep
from xkmeans._kernels.numba.context import CpuContext
from xkmeans._kernels.numba.descent import Request, Workload
from xkmeans._kernels.numba.records import NO_BEST_TWO, NO_CENTER_DISTANCES, NO_CENTERS, BestTwoCache, Bounds
from xkmeans._kernels.numba.tactics import first_form, forecast_queues, plain_tactics, scattering_of
from xkmeans._kernels.numba.target import TILE
from xkmeans._kernels.numba.updates import Centers
from xkmeans._kernels.records import AssignmentState, ClusterSums, StepPlan, StepsTaken

_LOG_ENTRIES = 32  # Steps between two returns to Python, at most. Few descents are longer.
# In multiply-adds, or their like in time.
PACKING_WORK = 32  # for each cell of the centres
_ADDING_WORK = 32  # for each cell of a thread's sums, which comes from another core's cache
_WORTH_A_FORECAST = 5e7  # a pass; the forecast takes about a twentieth of that
_DRIFT_COLUMNS = 8  # The drift between two centres takes as long as scoring this many columns.


class Stepper:
    """Takes one block's state and sums through any number of passes. It keeps the arrays of its saved calls alive."""

    def __init__(self, context: CpuContext, block: Block, state: AssignmentState, sums: ClusterSums) -> None:
        k, d = sums.k, block.d
        self.context, self.state = context, state
        self.view = view = context.view(block)
        if state.tactics is None:
            form = first_form(context.metric, k, d)
            state.tactics = plain_tactics(form, scattering_of(view.table.X, context.term_work))
            if context.metric.gaps:  # Centres that are far apart may be close in the cells that a row has.
                state.tactics["queue_from"] = np.iinfo(np.int64).max
        self.tactics = state.tactics
        self.workload = _workload(context, block, sums)

        assert state.screen is not None
        self._packed = view.packed(state.screen, k)
        self._positions, self._before = np.empty((k, d)), np.empty((k, d))
        self._bounds = Bounds.of(state.labels, state.gaps, state.clusters)
        self._sums = context.sums(self.workload.threads, sums)
        self._scratches, self._thread_locals = context.scratch(self.workload.threads, k, d)
        self._cache = BestTwoCache.of(0, k) if k >= TILE else NO_BEST_TWO
        self._center_distances = NO_CENTER_DISTANCES
        self._stale_ratio = np.empty(1)
        self._progress = np.zeros(1, descent.PROGRESS)
        self._log = np.empty((_LOG_ENTRIES, 2))
        self._calls = np.empty((descent.GATHER + 1, jobs.CALL_WORDS), np.int64)
        self._last_centers: np.ndarray | None = None  # those of this stepper's last pass
        self._save_calls()

    def serves(self, block: Block, state: AssignmentState, sums: ClusterSums) -> bool:
        is_same_state = state is self.state and state.clusters is self._bounds.clusters
        return is_same_state and block is self.view.block and sums.table is self._sums.table

    def assign(self, positions: np.ndarray, sums: ClusterSums) -> None:
        """`Kernels.assign`."""
        self._before[...] = self.state.centers
        self._positions[...] = positions
        request = Request(1, 0.0, 0.0, 0.0, 0, False, follows=self.state.centers is self._last_centers)
        arrays = Centers(self._positions, self._before, NO_CENTERS, NO_CENTERS, NO_CENTERS)
        for gain, moved in self._steps(request, arrays):
            sums.gains.append(gain)
            sums.moved += int(moved)
        self._note_pass(positions)
        if self.tactics["passes"][0] == 1 and self.workload.sweep > _WORTH_A_FORECAST:
            forecast_queues(self.tactics[0], self.view.block, positions, self.state.labels, self.workload.threads)

    def descend(self, start: StepsTaken, plan: StepPlan) -> StepsTaken:
        """`Kernels.descend`."""
        self._positions[...] = start.positions
        centers = np.array(start.centers, order="C")
        last_update = np.empty_like(centers) if start.update is None else np.array(start.update, order="C")
        arrays = Centers(self._positions, self._before, centers, last_update, np.empty_like(centers))
        request = Request(
            most_steps=int(plan.most_steps),
            least_shift=float(plan.least_shift),
            least_gain=float(plan.least_gain),
            momentum=float(plan.momentum),
            iteration=plan.iteration,
            has_last_update=start.update is not None,
            follows=self.state.centers is self._last_centers,
        )
        gains, moved = [], 0.0
        for gain, moved in self._steps(request, arrays):
            gains.append(gain)
            if plan.tick:
                plan.tick(int(moved))
        if not gains:
            return start
        positions = self._positions.copy() if self._sums.unit_rows else centers
        self._note_pass(positions)
        return StepsTaken(centers, positions, last_update, tuple(gains), int(moved))

    def _steps(self, request: Request, arrays: Centers) -> Iterator[list[float]]:
        """Take steps until a decision is due, and yield each one's entry in the log."""
        pool, take_steps = self.context.pool, self.view.compiled[descent.take_steps]
        while True:
            is_due, logged = take_steps(
                None,
                pool.job,
                self._calls.reshape(-1),
                self._progress,
                self.tactics,
                request,
                self.workload,
                arrays,
                self._sums,
                self._bounds,
                self._stale_ratio,
                self._cache,
                self._center_distances.size > 0,
                self._thread_locals,
                self._log,
            )
            yield from self._log[:logged].tolist()
            if is_due:
                return
            self._allocate_for_tactics()
            progress = self._progress[0]
            pool.expect(int(progress["threads"]), float(progress["work"]))

    def _allocate_for_tactics(self) -> None:
        """The larger arrays wait until a pass wants them."""
        tactics = self.tactics[0]
        if tactics["uses_cache"] and not self._cache.scores.size:
            self._cache = self._cache._replace(scores=BestTwoCache.of(self.view.block.n, 0).scores)
            self._save_calls()
        if tactics["by_label"] and not self._center_distances.size:
            self._center_distances = self.context.center_distances(len(self._positions))
            self._save_calls()

    def _save_calls(self) -> None:
        """One for each stage that can come about with the present arrays."""
        tactics, bounds, packed, distances = self.tactics, self._bounds, self._packed, self._center_distances

        def save(stage: int, kernel: object, *arguments: object) -> None:
            self.context.pool.save_call(self._calls[stage], self.view.compiled[kernel], *arguments)

        save(descent.PACK, centers.pack_centers, tactics, self._positions, self._before, packed, bounds.shifts)
        given = tactics, self.view.table, self._positions, packed, distances, self._cache
        save(descent.SWEEP, sweep.sweep, *given, bounds, self._scratches, self._thread_locals, self._sums)
        if distances.size:
            given_to_drift = tactics, self._stale_ratio, self.view.block.d, bounds, packed
            save(descent.LOCAL_DRIFT, centers.add_local_drift, *given_to_drift, self._scratches, distances)
        if distances.size or self.workload.threads > 1:
            save(descent.GATHER, moves.gather, self.workload.threads, self._thread_locals, self._sums, bounds.clusters)

    def _note_pass(self, positions: np.ndarray) -> None:
        self.state.centers = self._last_centers = positions
        self.state.scanned_share = float(self.tactics["scanned_share"][0])


def _workload(context: CpuContext, block: Block, sums: ClusterSums) -> Workload:
    k, d = sums.k, block.d
    sweep_work = block.n * context.scan_work(k, d)
    threads = context.pool.threads_for(sweep_work)
    local_drift = k * context.scan_work(k, _DRIFT_COLUMNS)
    return Workload(
        threads=threads,
        pack=float(PACKING_WORK * k * d),
        local_drift=local_drift,
        measuring=k * context.scan_work(k, d + _DRIFT_COLUMNS) - local_drift,
        sweep=sweep_work,
        gather=float(_ADDING_WORK * (threads - 1) * sums.table.size),
    )
