"""A table's encoded rows, as the fit takes them: one matrix, a stream, or chunks on a Dask cluster."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xkmeans._core.streams import rechunked
from xkmeans._data.sources import Source
from xkmeans._tables.encode.encoder import Encoder, clustered_blocks
from xkmeans._tables.encode.scan import ScannedTable

_MOST_CHUNK_BYTES = 64 << 20  # large enough to repay a Dask task, and small beside a worker's memory
_CONNECT_SECONDS = 10  # A wrong address should fail before the user gives up.


class EncodedRows(Source):
    """The `n` rows of a table that are clustered, encoded afresh in each pass."""

    def __init__(self, scan: ScannedTable, encoder: Encoder, n: int) -> None:
        self._scan = scan
        self._encoder = encoder
        self.n = n
        self.d = encoder.width
        self.dtype = np.dtype(encoder.dtype).type
        if scan.is_weighted:
            weights = (block.weights for block in clustered_blocks(scan, encoder, "weighing"))
            self.weights = self._joined(weights, (n,), np.float64)

    def blocks(self, rows: int = 0) -> Iterator[np.ndarray]:
        for block in clustered_blocks(self._scan, self._encoder, "encoding"):
            yield self._encoder.encode(block.values)

    @property
    def n_with_weight(self) -> int:
        """The number of rows whose weight is above zero."""
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def _row_bytes(self) -> int:
        return self.d * np.dtype(self.dtype).itemsize

    @contextmanager
    def as_input(self, scheduler: str | None) -> Iterator[Any]:
        """The X to fit: a Dask array if there is a scheduler, a matrix if that fits the budget, or else this source."""
        if scheduler is not None:
            with _connect(scheduler) as client:
                yield self._scattered(client)
        elif self.n * self._row_bytes <= self._scan.store.left:
            yield self._joined(self.blocks(), (self.n, self.d), self.dtype)
        else:
            yield self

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

    def _scattered(self, client: Any) -> Any:
        """The rows as a Dask array. They go to the workers as they are encoded, so those need not see the file."""
        import dask.array

        rows_per_worker = math.ceil(self.n / max(1, len(client.nthreads())))
        rows_in_budget = min(_MOST_CHUNK_BYTES, self._scan.store.left) // self._row_bytes
        size = max(1, min(rows_per_worker, rows_in_budget))
        chunks = []
        for chunk in rechunked(self.blocks(), size, lambda parts: np.concatenate(list(parts))):
            [future] = client.scatter([chunk], hash=False)
            chunks.append(dask.array.from_delayed(future, chunk.shape, chunk.dtype))
        return dask.array.concatenate(chunks)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            'A scheduler needs Dask: install xkmeans with its extra, as in pip install ".[dask]"'
        ) from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error
