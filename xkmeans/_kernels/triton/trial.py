"""The check that each variant of the kernels must pass on a card before it sees a user's data.

It runs every operation on a small table made to be hard, and demands the bits that the portable kernels give on the
host. That also compiles all that the variant needs, so no compile fails in the middle of a fit.
"""

import warnings
from contextlib import closing
from dataclasses import replace

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, to_host
from xkmeans._core.exact_sums import grid_for
from xkmeans._core.metrics import Metric, inverse_lengths
from xkmeans._core.option_names import option_set_to
from xkmeans._core.storage import STORAGE_TYPES
from xkmeans._kernels import background, cuda
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.pivots import SPREAD, Pivots
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query, StepPlan, StepsTaken, SumLayout
from xkmeans._kernels.triton.card import Card
from xkmeans._kernels.triton.kernels import TritonKernels
from xkmeans._kernels.triton.tiles import Variant
from xkmeans._kernels.urgency import Urgency

# Each is more than a tile, and no multiple of one.
_ROWS = 300
_CENTERS = 133
_STREAMED_COLUMNS = 168

_DIRECT_COLUMNS = 8  # for a metric whose screens take any number
_WHOLE_STEPS = 12  # in a unit, for a table of whole numbers. It then fits an int8.
_HIGH_POWER = 16  # Above it, the table is made smaller, so that no cost overflows.
_ROUNDED = frozenset({"distances", "gains", "spread"})  # outcomes that the contract fixes only to within rounding
_ROUNDED_BY_POW = frozenset({"costs", "pivot statistics"})  # A GPU's `pow` is not the host's.

Outcomes = dict[str, Array]  # by the names that a verdict gives them


class CheckedKernels(TritonKernels):
    """Runs only variants that are compiled and have passed their trial. Until then it is portable.

    For one that failed it warns once and stays portable, or if the tuned kernels are `required`, raises.
    """

    def __init__(self, metric: Metric, device: Device, card: Card, urgency: Urgency, required: bool = False) -> None:
        super().__init__(metric, device, card)
        self.urgency, self.required = urgency, required

    def may_run(self, variant: Variant) -> bool:
        is_trusted = self._is_at_hand(variant) and self._has_passed(variant)
        self.name = TritonKernels.name if is_trusted else ArrayApiKernels.name
        return is_trusted

    def _is_at_hand(self, variant: Variant) -> bool:
        """If it would have to be compiled, another process is asked to do that."""
        if self.urgency.waits or _case(self.metric, variant) in self.card.verdicts:
            return True
        if self.card.has_compiled(variant):
            return True
        name = self.card.name_of(variant)
        if self.urgency.orders and background.is_time_to_look(name, self.urgency):
            background.order(name)
        return False

    def _has_passed(self, variant: Variant) -> bool:
        is_first = _case(self.metric, variant) not in self.card.verdicts
        fault = verdict(self.card, self.device, self.metric, variant)
        if fault is None:
            return True
        if self.required:
            asked, other = option_set_to("kernels", "tuned"), option_set_to("kernels", "auto")
            raise RuntimeError(f"{asked} cannot run. {fault} Use {other}.")
        if is_first:
            warnings.warn(f"{fault} The portable kernels run instead, with the same results.", stacklevel=2)
        return False


def verdict(card: Card, device: Device, metric: Metric, variant: Variant) -> str | None:
    """What is wrong with a variant on this card, if anything. Only the first call tries it."""
    case = _case(metric, variant)
    if case not in card.verdicts:
        fault = _find_fault(card, device, metric, variant)
        card.verdicts[case] = fault and f"The Triton kernels failed their check on the {card.specs.name}: {fault}."
        if not fault and not card.has_compiled(variant):
            background.note_ready(card.name_of(variant))
    return card.verdicts[case]


def _find_fault(card: Card, device: Device, metric: Metric, variant: Variant) -> str | None:
    try:
        with closing(TritonKernels(metric, device, card)) as kernels, np.errstate(all="ignore"):
            wrong = _disagreements(kernels, variant)
    except Exception as error:
        if cuda.is_out_of_memory(error):  # That says nothing about the kernels.
            raise
        return cuda.brief(error)
    return f"they got the {', '.join(wrong)} wrong" if wrong else None


def _case(metric: Metric, variant: Variant) -> tuple[Variant, bool, bool]:
    """What one trial speaks for. Metrics that share their compiled kernels may still take other paths through them."""
    return variant, metric.unit_rows, metric.descends


def columns_for(variant: Variant) -> int:
    """A number of columns that chooses this variant."""
    d = _DIRECT_COLUMNS
    if variant.power == 2:
        d = variant.width or _STREAMED_COLUMNS
    return d if variant.dense else d - 1


def _hard_table(variant: Variant) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, weights and centres, with rows for every stage of a sweep to settle."""
    rng = np.random.default_rng(0)
    d = columns_for(variant)
    centers = rng.normal(size=(_CENTERS, d)) + 3
    centers[:4] = centers[0] + rng.normal(size=(4, d)) * 0.03  # too close for the first screen
    centers[4:8] = centers[4] + rng.normal(size=(4, d)) * 1e-8  # too close for any
    centers[[-1, -2, -3]] = centers[[8, 9, 9]]  # ties of two and of three, across tiles
    rows = centers[rng.integers(_CENTERS, size=_ROWS)] + rng.normal(size=(_ROWS, d)) * 0.1
    rows[:60] = np.tile(centers[:10], (6, 1)) + rng.normal(size=(60, d)) * 0.01  # near all of those
    rows[60:160] = (centers[10:110] + centers[11:111]) / 2  # halfway between two
    if not variant.power:  # A GPU's `pow` is not the host's, so no label may hang on its last bit.
        rows += rng.normal(size=rows.shape) * 1e-9
    weights = rng.random(_ROWS)
    weights[rng.random(_ROWS) <= 0.1] = 0
    if variant.power > _HIGH_POWER:
        rows /= 8
        centers /= 8
    dtype = STORAGE_TYPES[variant.dtype].host_dtype
    if dtype.kind in "iu":
        rows, centers = np.rint(np.abs(rows) * _WHOLE_STEPS), centers * _WHOLE_STEPS
    return rows.astype(dtype), weights, centers


def _surveyed(rows: np.ndarray, weights: np.ndarray, metric: Metric, device: Device) -> tuple[Block, SumLayout]:
    """The table as a block, and a layout that gives its sums several limbs."""
    largest = float(np.abs(rows.astype(np.float64)).max())
    block = Block.dense(device.put_cells(rows), device, device.put(weights), largest=largest)
    if metric.unit_rows:
        factors = inverse_lengths(rows.astype(np.float64), np)
        factor_range = float(factors.min()), float(factors.max())
        block = replace(block, factors=device.put(factors), factor_range=factor_range, largest=1.0)
    grid = grid_for(largest, 2.0**-80, _ROWS)
    weight_grid = grid_for(1.0, 2.0**-53, _ROWS)
    unit_rows = metric.unit_rows and metric.center == "auto"
    return block, SumLayout(rows.shape[1], grid, weight_grid, unit_rows)


def _outcomes(kernels: Kernels, device: Device, variant: Variant) -> Outcomes:
    """What every operation gives on the hard table, on the host."""
    rows, weights, start = _hard_table(variant)
    block, layout = _surveyed(rows, weights, kernels.metric, device)
    sums = ClusterSums.empty(layout, _CENTERS, device)
    state = AssignmentState.unassigned(block, device.put(start))
    for scale in (1.002, 1.0):  # The second pass skips some rows and moves others.
        centers = device.put(kernels.metric.positions(start + (scale - 1) * start[::-1], np))
        kernels.assign(block, state, sums, centers)

    labels = state.labels
    costs = kernels.costs(block, slice(0, _ROWS), centers, labels)
    discounts = device.put(np.linspace(0.9, 1, _CENTERS))
    values = device.put(np.geomspace(1e-20, 1, _ROWS))
    sample = PoissonSample(1 << 61, device.put(np.full(_CENTERS, 0.3)), 0.5, labels, values, block.weights)
    found = {
        "labels": labels,
        "sums": sums.table,
        "moves": np.array(sums.moved),
        "costs": costs,
        "seeds": _closer_pairs(kernels, block, centers, costs),
        "predictions": kernels.nearest(block, Query(centers[:-2, :])),
        "distances": kernels.distances(block, centers[10:20, :], np.float64),
        "extent": np.array(kernels.extent(block)[:2]),
        "gains": np.array(sum(sums.gains)),
        "runners-up": kernels.nearest(block, Query(centers, labels, discounts)),
        "positions": np.stack([to_host(kernels.positions(device.put(start.astype(each)))) for each in ("f4", "f8")]),
        "totals": np.array(float(kernels.total(values, block.weights))),
        "draws": kernels.drawn(sample),
        "steps": _two_steps(kernels, block, layout, centers[20:22, :]),
    }
    if kernels.metric.p != 2:
        found |= _pivot_outcomes(kernels, block, labels, start)
    return {name: to_host(outcome) for name, outcome in found.items()}


def _closer_pairs(kernels: Kernels, block: Block, centers: Array, costs: Array) -> np.ndarray:
    """The pairs that `closer` must find below a little more than `costs`. It is free to add others."""
    labels, rows = kernels.closer(block, centers, costs * 1.001 + 1e-300)
    is_closer = to_host(kernels.costs(block, rows, centers, labels)) < to_host(costs)[to_host(rows)] * 1.0005
    return np.stack([to_host(labels)[is_closer], to_host(rows)[is_closer]])


def _two_steps(kernels: Kernels, block: Block, layout: SumLayout, centers: Array) -> np.ndarray:
    """The sums and the centres after two of Lloyd's steps, if the metric's centres are means."""
    centers = kernels.centers_device.put(centers)
    sums = ClusterSums.empty(layout, 2, kernels.centers_device)
    state = AssignmentState.unassigned(block, centers)
    kernels.assign(block, state, sums, centers)
    if kernels.metric.has_mean_centers:
        centers = kernels.descend(block, state, sums, StepsTaken(centers, centers), StepPlan(2)).positions
    return np.append(to_host(sums.table), to_host(centers))


def _pivot_outcomes(kernels: Kernels, block: Block, labels: Array, values: np.ndarray) -> Outcomes:
    units = np.full_like(values, 1.0 if kernels.metric.p == 1 else 1 / 8)
    pivots = Pivots(values, units, windows=units / 50, weight_units=np.full(_CENTERS, 1 / _ROWS))
    table, weights, listed = kernels.pivot_stats(block, labels, pivots)
    return {
        "pivot statistics": np.delete(table, SPREAD, axis=0),
        "spread": table[SPREAD],
        "weights": weights,
        "listed cells": np.empty(0) if listed is None else listed[np.lexsort(listed.T)],
    }


def _disagreements(kernels: TritonKernels, variant: Variant) -> list[str]:
    """The names of the outcomes that differ from those of the portable kernels on the host."""
    found = _outcomes(kernels, kernels.device, variant)
    wanted = _outcomes(ArrayApiKernels(kernels.metric, HOST), HOST, variant)
    rounded = _ROUNDED if variant.power else _ROUNDED | _ROUNDED_BY_POW
    return [name for name in wanted if not _agree(found[name], wanted[name], is_rounded=name in rounded)]


def _agree(found: np.ndarray, wanted: np.ndarray, is_rounded: bool) -> bool:
    if found.shape != wanted.shape:
        return False
    if is_rounded:
        return np.allclose(found, wanted, rtol=1e-7, atol=1e-13)
    return np.array_equal(found, wanted)
