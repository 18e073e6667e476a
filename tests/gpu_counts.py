"""The launches and blocking reads of some GPU work, counted on the stand-in. They do not depend on the machine."""

import time
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import cupy_stand_in
import gpus
import numpy as np

import xkmeans
from xkmeans._algorithms.partition import Partition
from xkmeans._core import blocks
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.records import StepPlan
from xkmeans._kernels.triton import tiles

FULL_ROWS = 10_000_000
_LONG = 1 << 14  # rows in a tile


def mixture(n, d, k):
    """Overlapping Gaussians, on which a descent keeps moving."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((k, d), np.float32) * np.float32(3 / d**0.5)
    return means[rng.integers(k, size=n)] + rng.standard_normal((n, d), np.float32)


@contextmanager
def stand_in(tile_rows):
    """The stand-in's device. The interpreter takes as long over any tile, so they are made long; no count changes."""
    screens = tiles._screens

    def lengthened(*given):
        return tuple(replace(tile, rows=tile_rows, warps=tile_rows // 128) for tile in screens(*given))

    with ExitStack() as held:
        held.enter_context(warnings.catch_warnings(action="ignore", category=xkmeans.ConvergenceWarning))
        held.enter_context(mock.patch.object(tiles, "_screens", lengthened))
        for name in ("PAIRS", "VECTORS", "EXTENT"):
            held.enter_context(mock.patch.object(tiles, name, replace(getattr(tiles, name), rows=tile_rows)))
        yield held.enter_context(gpus.open_gpu())[0]


def _counted(call):
    with cupy_stand_in.counting() as counts:
        result = call()
    return np.array([counts["launches"], counts["reads"]]), result


def iteration(n, d, k, metric, kernels, first=2, more=8):
    """What each iteration after the first few adds."""
    X, totals = mixture(n, 2, k) @ mixture(2, d, 1), []  # In a plane, a descent goes on for long.
    with stand_in(1 << (n - 1).bit_length()) as device:
        for steps in (first, first + more):
            options = {"init": X[:k], "max_iter": steps, "tol": 0, "metric": metric, "kernels": kernels}
            counts, fit = _counted(lambda options=options: xkmeans.kmeans(device.put(X), k, **options))
            assert fit.n_iter == steps, "the descent ended too soon to be counted"
            totals.append(counts)
    return (totals[1] - totals[0]) / more


def default_fit(n=FULL_ROWS, d=16, k=64):
    """On fewer than FULL_ROWS, slabs shrink in proportion, so that a pass still takes as many."""
    X = mixture(n, d, k)
    with (
        stand_in(min(_LONG, 1 << (n // 32).bit_length())) as device,
        mock.patch.object(blocks, "_MOST_SLAB_ROWS", blocks._MOST_SLAB_ROWS * n // FULL_ROWS),
    ):
        return _counted(lambda: xkmeans.kmeans(device.put(X), k, random_state=0, backend="cupy"))[0]


def predict(d, metric):
    X = mixture(300, d, 5)
    with stand_in(512) as device:
        rows = device.put(X)
        fit = xkmeans.kmeans(rows, 5, init=X[:5], max_iter=1, metric=metric, kernels="tuned")
        return _counted(lambda: fit.predict(rows, kernels="tuned"))[0]


def python_microseconds(iterations=4000):
    """The host's time for one launch of a tuned iteration, with a driver that returns at once."""
    from xkmeans._kernels.triton import card, steps

    X, started = mixture(2048, 16, 8), []
    idle = SimpleNamespace(starter=lambda *_: lambda: started.append(None))
    with stand_in(2048) as device, open_rows(device.put(X), Metric(), Engine(kernels="tuned"), 1) as rows:
        partition, interpreted = Partition(rows, X[:8].astype(float)), card.card_of(device)
        with (
            mock.patch.object(type(interpreted), "bind", card.Card.bind),
            mock.patch.object(interpreted, "_function", return_value=(idle, 0)),
            mock.patch.object(steps.GpuStepper, "_read_log", return_value=[[1.0] * 4] * 8),
        ):
            since = time.perf_counter()
            partition.take_steps(StepPlan(iterations), None)
            return (time.perf_counter() - since) / len(started) * 1e6
