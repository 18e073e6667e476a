"""Sparse rows: the block format, and turning any library's sparse matrix into it.

The cells stay in main memory, in SciPy's CSR format. SciPy is imported only by those who pass one.
"""

import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xkmeans._core.device import HOST, Device, device_of, to_host
from xkmeans._core.guest import cached_property
from xkmeans._core.storage import StorageType, storage_of

Csr: TypeAlias = Any  # SciPy's `csr_array` of float32 or float64, each row with its columns in order and none twice

SLAB_CELLS = 1 << 16  # stored cells whose temporaries fit a core's own cache
_DENSE_SHARE = 8  # With a stored cell in this many, dense rows are about as small, and their kernels are quicker.
_FEW_CELLS = 1 << 18  # So many take no memory to speak of.


def is_sparse(X: Any) -> bool:
    """Whether X is a sparse matrix of SciPy, CuPy, PyTorch, JAX or the like."""
    return hasattr(type(X), "nnz") or hasattr(type(X), "nse") or (_is_tensor(X) and "sparse" in str(X.layout))


def _is_tensor(X: Any) -> bool:
    return "torch" in sys.modules and isinstance(X, sys.modules["torch"].Tensor)


def is_nearly_dense(n: int, d: int, stored: int) -> bool:
    return n * d <= _DENSE_SHARE * stored + _FEW_CELLS


def as_csr(X: Any, name: str) -> tuple[Csr, Device]:
    """A sparse matrix, and the device that it was on. Sorted CSR of floats in main memory is not copied."""
    from scipy.sparse import csr_array

    if not (X.dense_dim() == 0 if _is_tensor(X) else hasattr(X, "tocsr")):
        raise TypeError(f"{name} is a kind of sparse matrix that cannot be read. Convert it to SciPy's CSR first.")
    if _is_tensor(X):
        X = X.detach().to_sparse_coo().to_sparse_csr() if "csr" not in str(X.layout) else X.detach()
        parts = X.values(), X.col_indices(), X.crow_indices()
    else:
        X = X.tocsr()
        parts = X.data, X.indices, X.indptr
    values, columns, edges = map(to_host, parts)
    if values.dtype.name in ("float16", "bfloat16"):
        values = values.astype(np.float32)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}.")
    try:
        array = csr_array((values, columns, edges), shape=tuple(X.shape))  # The user's own object learns nothing.
        array.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}.") from error
    if not array.has_canonical_format:
        array = array.copy()
        array.sum_duplicates()
    if array.dtype not in (np.float32, np.float64):
        array.data = array.data.astype(np.float64)
    return array, device_of(parts[0])


class CellRuns(NamedTuple):
    """Some sparse rows as plain vectors. Row i has the cells from `edges[i]` to `edges[i + 1]`."""

    edges: np.ndarray  # int64, from 0
    columns: np.ndarray
    values: np.ndarray  # float64

    @classmethod
    def of(cls, array: Csr) -> "CellRuns":
        return cls(array.indptr.astype(np.int64), array.indices, array.data.astype(np.float64, copy=False))

    @property
    def n(self) -> int:
        return len(self.edges) - 1

    def spread(self, by_row: np.ndarray) -> np.ndarray:
        """For each cell, the entry of its row."""
        return by_row.repeat(self.edges[1:] - self.edges[:-1])

    def scaled(self, factors: np.ndarray | None) -> "CellRuns":
        return self if factors is None else self._replace(values=self.values * self.spread(factors))

    def row_sums(self, terms: np.ndarray) -> np.ndarray:
        """Of a term for each cell, added in column order as a reference cost is."""
        return np.bincount(self.spread(np.arange(self.n)), terms, self.n).astype(np.float64, copy=False)

    def squared_lengths(self) -> np.ndarray:
        return self.row_sums(self.values * self.values)

    def as_array(self, d: int) -> Csr:
        from scipy.sparse import csr_array

        fits_int32 = (
            self.columns.dtype == np.int32 and self.edges[-1] < 1 << 31
        )  # SciPy would copy the columns to match.
        edges = self.edges.astype(np.int32) if fits_int32 else self.edges
        return csr_array((self.values, self.columns, edges), shape=(self.n, d))


def runs_of(array: Csr, rows: slice | np.ndarray) -> CellRuns:
    """Some rows. A slice of float64 ones is a view."""
    if not isinstance(rows, slice):
        return CellRuns.of(array[rows])
    edges = array.indptr[rows.start : rows.stop + 1].astype(np.int64)
    cells = slice(edges[0], edges[-1])
    return CellRuns(edges - edges[0], array.indices[cells], array.data[cells].astype(np.float64, copy=False))


def slabs_by_length(lengths: np.ndarray, cells: int = SLAB_CELLS) -> Iterator[slice]:
    """Cut rows of these lengths into runs of about that many cells."""
    running = np.cumsum(lengths + 1)
    cuts: list[int] = running.searchsorted(np.arange(cells, running[-1], cells)).tolist() if len(running) else []
    return (slice(*pair) for pair in pairwise(np.unique([0, *cuts, len(running)]).tolist()))


class SparseCells:
    """The format in which zeros need not be stored."""

    device = HOST

    def __init__(self, array: Csr) -> None:
        self.array = array

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape

    @property
    def nbytes(self) -> int:
        return int(self.array.data.nbytes + self.array.indices.nbytes)

    @property
    def stored(self) -> int:
        return int(self.array.nnz)

    @property
    def storage(self) -> StorageType:
        return storage_of(self.array)

    @cached_property
    def places(self) -> np.ndarray:
        """Each column's int32 place among those that have a stored cell, or -1."""
        is_used = np.zeros(self.shape[1], bool)
        is_used[self.array.indices] = True
        return np.where(is_used, is_used.cumsum(dtype=np.int32) - 1, np.int32(-1))

    def lengths(self, rows: slice | np.ndarray) -> np.ndarray:
        edges = self.array.indptr
        return edges[1:][rows] - edges[:-1][rows]

    def tile(self, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows, dense. Ask for no more than there are centres."""
        return self.array[rows].toarray()

    def subset(self, rows: slice | np.ndarray) -> "SparseCells":
        return SparseCells(self.array[rows])

    def on_host(self) -> "SparseCells":
        return self
