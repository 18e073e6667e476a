"""Compiling a variant into the cache without a GPU: each operation runs on host arrays, and launches do nothing."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from xkmeans._core.blocks import Block
from xkmeans._core.device import HOST, Array, Device, aligned_zeros
from xkmeans._core.metrics import Metric
from xkmeans._core.storage import STORAGE_TYPES
from xkmeans._kernels import cuda
from xkmeans._kernels.pivots import Pivots
from xkmeans._kernels.poisson import PoissonSample
from xkmeans._kernels.records import AssignmentState, ClusterSums, Query, StepPlan, StepsTaken, SumLayout
from xkmeans._kernels.triton.card import Card
from xkmeans._kernels.triton.kernels import TritonKernels
from xkmeans._kernels.triton.launching import Launcher
from xkmeans._kernels.triton.tiles import LEAST_SHARED, Variant
from xkmeans._kernels.triton.trial import columns_for
from xkmeans._kernels.triton.triton_internals import Binary

_ROWS = 256  # enough for two clusters' sums to have several copies, and so to need folding
_GENERAL_POWER = 1.3  # stands for every p that is no multiple of 0.5


class AbsentCard(Card):
    """Kernels are compiled and bound as on a GPU. Only the driver is left out."""

    def attach(self, device: Device) -> None:
        pass

    def stream(self, device: Device) -> int:
        return 0

    def load(self, binary: Binary) -> Any:
        return SimpleNamespace(resident=1, starter=lambda *_: lambda: None)


class _LauncherOfOnes(Launcher):
    """No kernel fills its outputs here. Ones pass for labels, flags and a log of one step."""

    def empty(self, shape: int | tuple[int, ...], dtype: str) -> Array:
        return np.ones(shape, dtype)


def compile_named(name: str) -> None:
    """The reverse of `Card.name_of`."""
    arch, dtype, power, width, dense = name.split("_")[2:]
    card = AbsentCard(cuda.Specs("absent card", int(arch), LEAST_SHARED, processors=1))
    compile_variant(card, Variant(dtype, float(power), int(width), dense == "1"))


@np.errstate(all="ignore")
def compile_variant(card: AbsentCard, variant: Variant) -> None:
    metric = Metric("minkowski", variant.power or _GENERAL_POWER)
    kernels = TritonKernels(metric, HOST, card)
    kernels.launcher = _LauncherOfOnes(metric, HOST, card)
    X = aligned_zeros((_ROWS, columns_for(variant)), STORAGE_TYPES[variant.dtype].host_dtype)
    block = Block.dense(X, HOST, largest=1.0)
    centers, ones = np.ones((2, block.d)), np.ones(_ROWS)
    sums = ClusterSums.empty(SumLayout(block.d, (1.5,), (1.5,)), len(centers))
    state = AssignmentState.unassigned(block, centers)

    kernels.extent(block)
    kernels.positions(centers.astype(np.float32))
    kernels.assign(block, state, sums, kernels.positions(centers))
    kernels.descend(block, state, sums, StepsTaken(centers, centers), StepPlan(1))
    kernels.costs(block, slice(0, _ROWS), centers, state.labels)
    kernels.closer(block, centers, ones)
    kernels.nearest(block, Query(centers, state.labels, ones[:2]))
    kernels.distances(block, centers, np.float64)
    kernels.total(ones)
    kernels.drawn(PoissonSample(0, ones, 0.0, state.labels, ones, ones))
    if metric.p != 2:
        kernels.pivot_stats(block, state.labels, Pivots(centers, centers, centers, ones[:2]))
