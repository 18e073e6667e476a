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
from xkmeans._kernels import cuda
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.contract import Kernels
from xkmeans._kernels.pivots import SPREAD, Pivots
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query, StepPlan, StepsTaken, SumLayout
from xkmeans._kernels.triton.card import Card
from xkmeans._kernels.triton.kernels import TritonKernels
from xkmeans._kernels.triton.tiles import Variant

_ROWS, _CENTERS, _STREAMED_COLUMNS = 300, 133, 168  # Each is more than a tile, and no multiple of one.


class CheckedKernels(TritonKernels):
    """Runs only variants that have passed. For one that failed it warns once and turns portable, or if the tuned
    kernels are `required`, raises."""

    def __init__(self, metric: Metric, device: Device, card: Card, required: bool = False) -> None:
        super().__init__(metric, device, card)
        self.required = required

    def may_run(self, variant: Variant) -> bool:
        first = _case(self.metric, variant) not in self.card.verdicts
        fault = verdict(self.card, self.device, self.metric, variant)
        if fault is None:
            return True
        if self.required:
            raise RuntimeError(f"kernels='tuned' cannot run. {fault} Use kernels='auto'.")
        self.name = ArrayApiKernels.name
        if first:
            warnings.warn(f"{fault} The portable kernels run instead, with the same results.", stacklevel=2)
        return False


def verdict(card: Card, device: Device, metric: Metric, variant: Variant) -> str | None:
    """What is wrong with a variant on this card, if anything. Only the first call tries it."""
    case = _case(metric, variant)
    if case not in card.verdicts:
        try:
            with closing(TritonKernels(metric, device, card)) as kernels, np.errstate(all="ignore"):
                wrong = _disagreements(kernels, variant)
            fault = f"they got the {', '.join(wrong)} wrong" if wrong else None
        except Exception as error:
            if cuda.is_out_of_memory(error):  # That says nothing about the kernels.
                raise
            fault = cuda.brief(error)
        card.verdicts[case] = fault and f"The Triton kernels failed their check on the {card.specs.name}: {fault}."
    return card.verdicts[case]


def _case(metric: Metric, variant: Variant) -> tuple[Variant, bool, bool]:
    """What one trial speaks for. Metrics that share their compiled kernels may still take other paths through them."""
    return variant, metric.unit_rows, metric.descends


def _hard_table(variant: Variant) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, weights and centres, with rows for every stage of a sweep to settle."""
    rng = np.random.default_rng(0)
    d = (variant.width or _STREAMED_COLUMNS) if variant.power == 2 else 8
    d -= not variant.dense
    centers = rng.normal(size=(_CENTERS, d)) + 3
    centers[:4] = centers[0] + rng.normal(size=(4, d)) * 0.03  # too close for the first screen
    centers[4:8] = centers[4] + rng.normal(size=(4, d)) * 1e-8  # too close for any
    centers[[-1, -2, -3]] = centers[[8, 9, 9]]  # ties of two and of three, across tiles
    rows = centers[rng.integers(_CENTERS, size=_ROWS)] + rng.normal(size=(_ROWS, d)) * 0.1
    rows[:60] = np.tile(centers[:10], (6, 1)) + rng.normal(size=(60, d)) * 0.01
    rows[60:160] = (centers[10:110] + centers[11:111]) / 2
    if not variant.power:  # A GPU's `pow` is not the host's, so no label may hang on its last bit.
        rows += rng.normal(size=rows.shape) * 1e-9
    weights = rng.random(_ROWS) * (rng.random(_ROWS) > 0.1)
    shrink = 1 / 8 if variant.power > 16 else 1.0  # so that no high power overflows
    return (rows * shrink).astype(np.float32 if variant.single else np.float64), weights, centers * shrink


def _outcomes(kernels: Kernels, device: Device, variant: Variant) -> dict[str, np.ndarray]:
    rows, weights, start = _hard_table(variant)
    largest = float(np.abs(rows).max())
    block = Block.dense(device.put(rows), device, device.put(weights), largest=largest)
    if kernels.metric.unit_rows:
        factors = inverse_lengths(rows.astype(np.float64), np)
        factor_range = float(factors.min()), float(factors.max())
        block = replace(block, factors=device.put(factors), factor_range=factor_range, largest=1.0)
    unit_rows = kernels.metric.unit_rows and kernels.metric.center == "auto"
    layout = SumLayout(rows.shape[1], grid_for(largest, 2.0**-80, _ROWS), grid_for(1.0, 2.0**-53, _ROWS), unit_rows)
    sums = ClusterSums.empty(layout, _CENTERS, device)
    state = AssignmentState.unassigned(block, device.put(start))
    for scale in (1.002, 1.0):  # The second pass skips some rows and moves others.
        centers = device.put(kernels.metric.positions(start + (scale - 1) * start[::-1], np))
        kernels.assign(block, state, sums, centers)
    labels = state.labels
    costs = kernels.costs(block, slice(0, _ROWS), centers, labels)
    owners, which = kernels.closer(block, centers, costs * 1.001 + 1e-300)
    near = to_host(kernels.costs(block, which, centers, owners)) < to_host(costs)[to_host(which)] * 1.0005
    found = {"labels": labels, "sums": sums.table, "moves": np.array(sums.moved), "costs": costs}
    found["seeds"] = np.stack([to_host(owners)[near], to_host(which)[near]])
    found["predictions"] = kernels.nearest(block, Query(centers[:-2, :]))
    found["distances"] = kernels.distances(block, centers[10:20, :], np.float64)
    found["extent"] = np.array(kernels.extent(block)[:2])
    found["gains"] = np.array(sum(sums.gains))
    found["runners-up"] = kernels.nearest(block, Query(centers, labels, device.put(np.linspace(0.9, 1, _CENTERS))))
    found["positions"] = np.stack([to_host(kernels.positions(device.put(start.astype(each)))) for each in ("f4", "f8")])
    values = device.put(np.geomspace(1e-20, 1, _ROWS))
    found["totals"] = np.array(float(kernels.total(values, block.weights)))
    found["draws"] = kernels.drawn(
        PoissonSample(1 << 61, device.put(np.full(_CENTERS, 0.3)), 0.5, labels, values, block.weights)
    )
    found["steps"] = _two_steps(kernels, block, layout, centers[20:22, :])
    if kernels.metric.p != 2:
        found |= _balance(kernels, block, labels, start)
    return {name: to_host(values) for name, values in found.items()}


def _two_steps(kernels: Kernels, block: Block, layout: SumLayout, centers: Array) -> np.ndarray:
    """The sums and the centres after two of Lloyd's steps, if the metric's centres are means."""
    centers = kernels.centers_device.put(centers)
    sums = ClusterSums.empty(layout, 2, kernels.centers_device)
    state = AssignmentState.unassigned(block, centers)
    kernels.assign(block, state, sums, centers)
    if kernels.metric.has_mean_centers:
        centers = kernels.descend(block, state, sums, StepsTaken(centers, centers), StepPlan(2)).positions
    return np.append(to_host(sums.table), to_host(centers))


def _balance(kernels: Kernels, block: Block, labels: Array, pivots: np.ndarray) -> dict[str, np.ndarray]:
    units = np.full_like(pivots, 1.0 if kernels.metric.p == 1 else 1 / 8)
    table, weights, listed = kernels.pivot_stats(
        block, labels, Pivots(pivots, units, units / 50, np.full(_CENTERS, 1 / _ROWS))
    )
    found = {"balance": np.delete(table, SPREAD, axis=0), "spread": table[SPREAD], "weights": weights}
    return found | {"listed cells": np.empty(0) if listed is None else listed[np.lexsort(listed.T)]}


def _disagreements(kernels: TritonKernels, variant: Variant) -> list[str]:
    found = _outcomes(kernels, kernels.device, variant)
    wanted = _outcomes(ArrayApiKernels(kernels.metric, HOST), HOST, variant)
    rounded = {"distances", "gains", "spread"} | (set() if variant.power else {"costs", "balance"})
    return [
        name
        for name, values in wanted.items()
        if values.shape != found[name].shape
        or not np.allclose(found[name], values, *((1e-7, 1e-13) if name in rounded else (0, 0)))
    ]
