"""A table's encoded rows, as the fit takes them: one matrix, a stream, or chunks on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xkmeans._core.device import slices
from xkmeans._data.sources import Source
from xkmeans._tables.encoder import Encoder, kept_blocks
from xkmeans._tables.survey import Survey

_CHUNK_BYTES = 1 << 26


class EncodedRows(Source):
    def __init__(self, survey: Survey, encoder: Encoder, n: int) -> None:
        self._survey, self._encoder = survey, encoder
        self.n, self.d, self.dtype = n, int(encoder.starts[-1]), np.dtype(encoder.dtype).type
        if survey.weighted:
            weights = (weights for _, _, weights in kept_blocks(survey, encoder, "weighing"))
            self.weights = _fill(survey.store.empty((n,), np.float64), weights)

    def blocks(self, rows: int = 0) -> Iterator[np.ndarray]:
        return (self._encoder.encode(block) for _, block, _ in kept_blocks(self._survey, self._encoder, "encoding"))

    @property
    def n_weighty(self) -> int:
        """The number of rows whose weight is above zero."""
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def row_bytes(self) -> int:
        return self.d * np.dtype(self.dtype).itemsize

    @contextmanager
    def placed(self, scheduler: str | None) -> Iterator[Any]:
        """The X to fit: a Dask array if there is a scheduler, a matrix if that fits the budget, or else this source."""
        if scheduler is not None:
            with _connect(scheduler) as client:
                yield self._scattered(client)
        elif self.n * self.row_bytes <= self._survey.store.left:
            yield _fill(self._survey.store.empty((self.n, self.d), self.dtype), self.blocks())
        else:
            yield self

    def collected(self, labels: Any) -> np.ndarray:
        """A Dask array of labels, fetched a chunk at a time."""
        return _fill(self._survey.store.empty((self.n,), np.int32), (chunk.compute() for chunk in labels.blocks))

    def _scattered(self, client: Any) -> Any:
        """Rows go to the workers as they are encoded, so the workers need not see the file."""
        import dask.array

        workers = max(1, len(client.nthreads()))
        size = min(_CHUNK_BYTES, max(self._survey.store.left, 1)) // self.row_bytes
        size = max(1, min(size, -(-self.n // workers)))
        chunks = []
        for chunk in _recut(self.blocks(), size):
            (future,) = client.scatter([chunk], hash=False)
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
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error


def _recut(blocks: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same rows in chunks of at least `size`, and less than twice that, but for the last."""
    held: list[np.ndarray] = []
    for part in (block[some] for block in blocks for some in slices(len(block), size)):
        held.append(part)
        if sum(map(len, held)) >= size:
            yield np.concatenate(held)
            held = []
    if held:
        yield np.concatenate(held)


def _fill(array: np.ndarray, parts: Iterator[Any]) -> np.ndarray:
    start = 0
    for part in parts:
        array[start : start + len(part)] = part
        start += len(part)
    return array
