"""Which code multiplies sparse rows: a GPU's, the Numba kernels once they are compiled, or SciPy's."""

from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Array, Device, aligned_zeros, round_up
from xkmeans._core.sparse import CellRuns
from xkmeans._kernels import cuda, readiness
from xkmeans._kernels.array_api import sparse as portable
from xkmeans._kernels.numba.variants import SPARSE_VARIANT
from xkmeans._kernels.records import SUM_LANES
from xkmeans._kernels.urgency import Urgency


def empty_table(columns: int, k: int, dtype: type = np.float64) -> np.ndarray:
    """Zeros for `k` transposed centres, so that a stored cell meets all of them in one run of whole SIMD vectors."""
    return aligned_zeros((max(columns, 1), round_up(k, SUM_LANES)), dtype)


class HotLoops:
    """Of one call. `device` takes the exact passes' tables. Without an `urgency`, only portable code runs."""

    def __init__(self, device: Device, n_threads: int | None, urgency: Urgency | None) -> None:
        self.device, self._n_threads, self._urgency = device, n_threads, urgency
        self._tuned: Any = None
        if urgency and urgency.waits:
            self._on_host()

    @property
    def name(self) -> str:
        return "numba" if self._tuned and self.device is HOST else "portable"

    def empty_sums(self, columns: int, k: int) -> np.ndarray:
        """A table for whole numbers that fit an int32. The Numba kernels take that, in half the memory."""
        return empty_table(columns, k, np.float64 if self._on_host() is portable else np.int32)

    def placed(self, table: np.ndarray) -> Array:
        with cuda.made_current(self.device):
            return self.device.put(table)

    def multiply(self, rows: CellRuns, table: Array) -> np.ndarray:
        if isinstance(table, np.ndarray):
            return self._on_host().multiply(rows, table)
        with cuda.made_current(self.device):
            return portable.multiply_on(self.device, rows, table)

    def carry(self, rows: CellRuns, clusters: np.ndarray, weights: np.ndarray, table: np.ndarray) -> np.ndarray:
        return self._on_host().carry(rows, clusters, weights, table)

    def close(self) -> None:
        if self._tuned:
            self._tuned.pool.close()

    def _on_host(self) -> Any:
        if self._tuned or self._urgency is None:
            return self._tuned or portable
        if SPARSE_VARIANT in readiness.loaded or readiness.load(SPARSE_VARIANT, self._urgency):
            from xkmeans._kernels.numba.sparse import SparseLoops

            self._tuned = SparseLoops(self._n_threads, readiness.loaded[SPARSE_VARIANT])
        return self._tuned or portable
