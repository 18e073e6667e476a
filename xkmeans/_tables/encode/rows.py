"""A table's encoded rows, as the fit takes them: one matrix, a stream, or chunks on a Dask cluster."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xkmeans._core.device import slices
from xkmeans._core.metrics import Metric
from xkmeans._core.streams import rechunked
from xkmeans._data.sources import Source
from xkmeans._tables.encode.encoder import Encoder, clustered_blocks
from xkmeans._tables.encode.scan import ScannedTable

_MOST_CHUNK_BYTES = 64 << 20  # large enough to repay a Dask task, and small beside a worker's memory
_SPREAD_OUT = 8  # Rows that categories widen more than this are sooner encoded again than read back from a file.
_SPARSE_PAYS = 32  # Up to so many times, the dense kernels make up for the zeros.


class EncodedRows(Source):
    """The `n` rows of a table that are clustered, encoded afresh in each pass."""

    def __init__(self, scan: ScannedTable, encoder: Encoder, n: int, metric: Metric, may_be_sparse: bool) -> None:
        self._scan = scan
        self._encoder = encoder
        self._metric = metric
        self.n = n
        self.d = encoder.width
        self.dtype = np.dtype(encoder.dtype).type
        self._is_slow_to_decode = self.d <= _SPREAD_OUT * len(encoder.features)
        self._is_sparse = may_be_sparse and self.d > _SPARSE_PAYS * len(encoder.features)
        if scan.is_weighted:
            weights = (block.weights for block in clustered_blocks(scan, encoder, "weighing"))
            self.weights = self._joined(weights, (n,), np.float64)

    def blocks(self, rows: int = 0) -> Iterator[np.ndarray]:
        for block in clustered_blocks(self._scan, self._encoder, "encoding"):
            yield self._encoder.encode(block.values, self._metric)

    @property
    def n_with_weight(self) -> int:
        """The number of rows whose weight is above zero."""
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def _row_bytes(self) -> int:
        size = np.dtype(self.dtype).itemsize
        return len(self._encoder.features) * (size + np.int32().itemsize) if self._is_sparse else self.d * size

    def as_input(self) -> Any:
        """The X to fit: a matrix if that is sparse or fits the budget, or else this source."""
        if self._is_sparse:
            return self._as_csr()
        if self.n * self._row_bytes <= self._scan.store.left:
            return self._joined(self.blocks(), (self.n, self.d), self.dtype)
        return self

    def _as_csr(self) -> Any:
        """Past the budget, its cells are in a temporary file."""
        from scipy.sparse import csr_array

        shape, store = (self.n, len(self._encoder.features)), self._scan.store
        index = np.int32 if math.prod(shape) < 1 << 31 else np.int64
        columns, values = store.empty(shape, index), store.empty(shape, self.dtype)
        start = 0
        for block in clustered_blocks(self._scan, self._encoder, "encoding"):
            some = slice(start, start + len(block.indices))
            columns[some], values[some] = self._encoder.encode_sparse(block.values, self._metric)
            start = some.stop
        edges = np.arange(0, values.size + 1, shape[1], dtype=index)
        return csr_array((values.ravel(), columns.ravel(), edges), shape=(self.n, self.d))

    def fetch_labels(self, labels: Any) -> np.ndarray:
        """A Dask array of labels, fetched a chunk at a time."""
        return self._joined((chunk.compute() for chunk in labels.blocks), (self.n,), np.int32)

    def _joined(self, parts: Iterator[Any], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Arrays end to end, in one that counts against the budget."""
        array = self._scan.store.empty(shape, dtype)
        start = 0
        for part in parts:
            array[start : start + len(part)] = part
            start += len(part)
        return array

    def scattered(self, client: Any) -> tuple[Any, list[Any]]:
        """The rows as a Dask array, and its chunks. They are sent as they are encoded, so no worker needs the file."""
        import dask.array

        rows_per_worker = math.ceil(self.n / max(1, len(client.nthreads())))
        rows_in_budget = min(_MOST_CHUNK_BYTES, self._scan.store.left) // self._row_bytes
        size = max(1, min(rows_per_worker, rows_in_budget))
        chunks, futures = [], []
        for chunk in self._chunks(size):
            [future] = client.scatter([chunk], hash=False)
            futures.append(future)
            chunks.append(dask.array.from_delayed(future, chunk.shape, meta=chunk[:0, :0]))
        return dask.array.concatenate(chunks), futures

    def _chunks(self, size: int) -> Iterator[Any]:
        if self._is_sparse:
            whole = self._as_csr()
            return (whole[some] for some in slices(self.n, size))
        return rechunked(self.blocks(), size, lambda parts: np.concatenate(list(parts)))
