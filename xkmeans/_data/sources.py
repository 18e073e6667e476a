"""Tables that are read a block at a time, as often as needed, and never held whole."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, slices
from xkmeans._core.frames import Columns
from xkmeans._core.inputs import as_matrix, as_weights, check_shape, refuse_masked
from xkmeans._core.streams import rechunked

# A batch that is being decoded: enough to repay a call, and few enough to stay in the cache.
_MOST_BATCH_ROWS = 1 << 16
_MOST_BATCH_CELLS = 1 << 20


class Source(ABC):
    """Rows that can be read again and again, in the same order. Pass one wherever X is taken.

    Cells are checked by the reader, which names the row and column of a bad one.
    """

    n: int
    d: int
    dtype: type[np.floating] = np.float64  # of the cells; float32 and float16 give float32 centres, and others float64
    columns: Columns | None = None
    weights: Any = None  # one for each row, used unless the call gives `sample_weight`; may be a memmap
    _is_slow_to_decode = True  # If so, a fit keeps the decoded rows, even if that takes a temporary file.

    @abstractmethod
    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        """All rows in order, as NumPy arrays of about `rows` each. Any may be shorter, or empty."""

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at `indices`. This reads the table; a source that can seek does better."""
        order = np.argsort(indices, kind="stable")
        wanted = indices[order]
        found = np.empty((len(indices), self.d), float_type(self))
        start = 0
        for block in self.blocks(batch_rows(self.d)):
            first, last = wanted.searchsorted([start, start + len(block)])
            found[order[first:last]] = block[wanted[first:last] - start]
            start += len(block)
            if last == len(wanted):
                break
        return found

    def _as_given(self) -> Any:
        """The table as a callable `init` receives it."""
        return self

    def _reading(self) -> AbstractContextManager[None]:
        """Held for as long as any of its blocks is in use."""
        return nullcontext()

    def _check_unchanged(self) -> None:  # noqa: B027
        """Raise `ChangedInputError` if the files behind it have changed."""


class ArraySource(Source):
    """A NumPy array, usually a mapped file. Blocks are views, unless their type must be converted."""

    def __init__(self, array: np.ndarray) -> None:
        refuse_masked(array, "X")
        check_shape(array.shape, "X")
        self.array = np.asarray(array)
        self.n, self.d = array.shape
        first = as_matrix(self.array[:1])
        self.dtype = first.dtype
        self.converts = not np.may_share_memory(first.values, self.array)

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        for some in slices(self.n, rows):
            yield as_matrix(self.array[some]).values

    def take(self, indices: np.ndarray) -> np.ndarray:
        if not len(indices):
            return np.empty((0, self.d), self.dtype)
        return as_matrix(self.array[indices]).values

    def _as_given(self) -> Any:
        return self.array


def float_type(source: Source) -> type[np.floating]:
    """The dtype of a source's centres and distances."""
    return np.float32 if np.dtype(source.dtype).name in ("float32", "float16", "bfloat16") else np.float64


def column_names(source: Source) -> Columns | None:
    """The names of a source's columns, if it has any, checked against their number."""
    if source.columns is None:
        return None
    if len(source.columns) != source.d:
        raise ValueError(f"X has {source.d} columns, but {len(source.columns)} names for them.")
    return tuple(source.columns)


def even_blocks(source: Source, rows: int) -> Iterator[np.ndarray]:
    """The table in blocks of exactly `rows`, but for the last, so that every pass cuts it in the same places."""
    dtype = float_type(source)
    sizes = (some.stop - some.start for some in slices(source.n, rows))

    def join(parts: Iterator[np.ndarray]) -> np.ndarray:
        return _one_block(parts, next(sizes), dtype)

    return rechunked(_checked_blocks(source, rows), rows, join)


def _checked_blocks(source: Source, rows: int) -> Iterator[np.ndarray]:
    """A source's own blocks, refused unless they add up to the shape that it declared."""
    count = 0
    for block in source.blocks(rows):
        if block.ndim != 2 or block.shape[1] != source.d:
            raise ValueError(f"X has {source.d} columns, but one of its blocks has shape {block.shape}.")
        count += len(block)
        if count > source.n:
            raise ValueError(f"X should have {source.n:,} rows, but has more. Did it change while it was read?")
        yield block
    if count < source.n:
        raise ValueError(f"X should have {source.n:,} rows, but has {count:,}. Did it change while it was read?")


def _one_block(parts: Iterator[np.ndarray], size: int, dtype: type[np.floating]) -> np.ndarray:
    """Parts that have `size` rows in all, as one block. A lone part is not copied."""
    first = as_matrix(next(parts)).values
    if len(first) == size:
        if dtype is np.float32 and first.dtype == np.float64:  # It is rounded as a block of several parts would be.
            return first.astype(dtype, copy=False)
        return first
    block = np.empty((size, first.shape[1]), dtype)
    block[: len(first)] = first
    filled = len(first)
    for part in parts:
        block[filled : filled + len(part)] = as_matrix(part).values
        filled += len(part)
    return block


def batch_rows(d: int) -> int:
    """How many rows of `d` columns to decode at a time."""
    return max(1, min(_MOST_BATCH_ROWS, _MOST_BATCH_CELLS // d))


def checked_weights(weights: Any, n: int, X: Any = None) -> np.ndarray:
    """One weight a row on the host, left in their own type and file so that they take no memory."""
    if np.isscalar(weights):
        return np.broadcast_to(np.asarray(as_weights(weights, X, 1, HOST)), n)
    if type(weights) in (np.ndarray, np.memmap) and weights.shape == (n,) and weights.dtype.kind in "biuf":
        return np.asarray(weights)
    return np.asarray(as_weights(weights, X, n, HOST))
