"""Exact nearest centres: a float32 screen settles most rows, and the reference cost decides the rest."""

from xkmeans._core.blocks import Block, RowIndex
from xkmeans._core.device import HOST, Array, Device, length, slices, to_host
from xkmeans._core.guest import cached_property
from xkmeans._core.metrics import Metric
from xkmeans._kernels.array_api.scores import Scorer, matmul_unit
from xkmeans._kernels.records import Query
from xkmeans._kernels.screen import Screen, plan_screen


def reference_costs(metric: Metric, block: Block, rows: RowIndex, centers: Array, labels: Array) -> Array:
    """`Kernels.costs`, a slab at a time."""
    device = block.compute_device
    centers = device.put(centers)
    costs = device.zeros(length(labels), device.xp.float64)
    for slab in device.slabs(length(labels), block.d):
        some = slice(rows.start + slab.start, rows.start + slab.stop) if isinstance(rows, slice) else rows[slab]
        costs[slab] = metric.cost(block.compared_tile(some), device.xp.take(centers, labels[slab], axis=0))
    return costs


class Scanner:
    """Prepares the scans of one call, for one metric and device."""

    def __init__(self, metric: Metric, device: Device) -> None:
        self.metric, self.device = metric, device

    @cached_property
    def _matmul_unit(self) -> float:
        return matmul_unit(self.device)

    def prepare(self, block: Block, query: Query, screen: Screen | None = None) -> "Scan":
        centers = to_host(query.centers)
        discounts = None if query.discounts is None else to_host(query.discounts)
        screen = screen or plan_screen(block, centers, self.metric)
        return Scan(block, Scorer(block, centers, screen, self.metric, self._matmul_unit, discounts), query.excluded)


class Scan:
    """Answers one query for any rows of one block."""

    def __init__(self, block: Block, scorer: Scorer, excluded: Array | None) -> None:
        self.block, self.scorer, self.excluded = block, scorer, excluded
        self.device = block.compute_device

    @cached_property
    def device_centers(self) -> Array:
        return self.device.put(self.scorer.centers)

    def all_labels(self) -> Array:
        labels = self.device.zeros(self.block.n, self.device.xp.int32)
        for slab in slices(self.block.n, self.scorer.rows_at_once):
            labels[slab] = self._nearest_at_once(self.device.arange(slab.start, slab.stop))[0]
        return labels

    def nearest(self, rows: Array) -> tuple[Array, Array]:
        """The labels of the rows at these indices, and their gaps."""
        parts = [self._nearest_at_once(rows[some]) for some in slices(length(rows), self.scorer.rows_at_once)]
        if len(parts) == 1:
            return parts[0]
        labels, gaps = zip(*parts, strict=True)
        return self.device.xp.concat(labels), self.device.xp.concat(gaps)

    def _nearest_at_once(self, rows: Array) -> tuple[Array, Array]:
        device, xp = self.device, self.device.xp
        excluded = None if self.excluded is None else xp.take(self.excluded, rows)
        screened = self.scorer.screen_rows(rows, excluded)
        places = xp.nonzero(screened.in_doubt)[0]
        if length(places):
            doubted = xp.take(rows, places)
            if device.on_accelerator and length(places) * len(self.scorer.centers) <= HOST.slab_cells:
                exact = self._recheck_on_host(doubted)
            else:
                exact = self._recheck(doubted, self.scorer.contenders_by_row(screened, places))
            whole = slice(0, length(rows))
            device.scatter(screened.labels, whole, screened.in_doubt, places, device.put(exact, xp.int32))
        return screened.labels, screened.gaps

    def _recheck(self, rows: Array, contenders: Array) -> Array:
        """Each row's best centre by the reference cost, among those that `contenders` marks for it."""
        xp, scorer = self.device.xp, self.scorer
        places, labels = xp.nonzero(contenders)
        costs = self.device.full(tuple(contenders.shape), xp.inf, xp.float64)
        paired_rows = xp.take(rows, places)
        costs[contenders] = reference_costs(scorer.metric, self.block, paired_rows, self.device_centers, labels)
        if scorer.discounts is not None:
            costs = costs * self.device.put(scorer.discounts)
        return xp.argmin(costs, axis=1)

    def _recheck_on_host(self, rows: Array) -> Array:
        """The host is through a few rows before an accelerator has launched the many operations of a recheck."""
        few = Block.dense(to_host(self.block.compared_tile(rows)), HOST, largest=self.block.largest)
        excluded = None if self.excluded is None else to_host(self.device.xp.take(self.excluded, rows))
        query = Query(self.scorer.centers, excluded, self.scorer.discounts)
        return Scanner(self.scorer.metric, HOST).prepare(few, query).all_labels()
