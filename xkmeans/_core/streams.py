"""Streams of rows: cutting one into chunks of a fixed size, and reading one ahead in a thread."""

import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeVar

Piece = TypeVar("Piece")
Item = TypeVar("Item")


def rechunked(
    pieces: Iterable[Piece],
    size: int,
    join: Callable[[Iterator[Piece]], Piece],
    *,
    length: Callable[[Any], int] = len,
    cut: Callable[[Any, slice], Any] = operator.getitem,
) -> Generator[Piece, None, None]:
    """The rows of `pieces`, in chunks of exactly `size` but for the last.

    Args:
        pieces: Runs of rows, of any lengths.
        size: The rows in a chunk.
        join: Makes a chunk of its parts, and must take them all. A piece is read only when `join` asks for a part
            of it, so if `join` copies each part as it comes, the reader may reuse one buffer.
        length: The number of rows in a piece.
        cut: Some rows of a piece.
    """
    parts = _cut_at_multiples(pieces, size, length, cut)

    def parts_of_chunk(part: Piece, completes_chunk: bool) -> Iterator[Piece]:
        yield part
        if completes_chunk:
            return
        for part, completes_chunk in parts:
            yield part
            if completes_chunk:
                return

    for first, completes_chunk in parts:
        yield join(parts_of_chunk(first, completes_chunk))


def _cut_at_multiples(
    pieces: Iterable[Piece], size: int, length: Callable[[Piece], int], cut: Callable[[Piece, slice], Piece]
) -> Iterator[tuple[Piece, bool]]:
    """The pieces, cut after every `size` rows of the stream. Each part comes with whether it ends at such a cut."""
    lacking = size
    for piece in pieces:
        start = 0
        while start < length(piece):
            stop = min(start + lacking, length(piece))
            lacking -= stop - start
            yield cut(piece, slice(start, stop)), lacking == 0
            start = stop
            if lacking == 0:
                lacking = size


def prefetched(items: Iterator[Item], thread_name: str) -> Generator[Item, None, None]:
    """The items, each made by a thread while the one before it is in use. No item may be None.

    The thread ends when this generator is used up or closed. It sees the caller's context variables.
    """
    context = copy_context()

    def fetch() -> Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1, thread_name) as thread:
        coming = thread.submit(context.run, fetch)
        while True:
            item = coming.result()
            if item is None:
                return
            coming = thread.submit(context.run, fetch)
            yield item
