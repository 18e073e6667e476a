"""Copying host blocks to a device, each while the one before it is computed on."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from xkmeans._base.arrays import HOST, Array, Space


def uploaded(blocks: Iterator[np.ndarray], space: Space) -> Generator[Array, None, None]:
    """The blocks as arrays of `space`, read and copied one ahead by a thread."""
    if space is HOST:
        yield from blocks
        return
    copier = _PinnedCopier(space) if space.name == "cupy" else None
    copy: Callable[[np.ndarray], Array] = copier or space.put

    def fetch() -> Array | None:
        block = next(blocks, None)
        return None if block is None else copy(block)

    with ThreadPoolExecutor(1, "xkmeans-upload") as thread:
        coming = thread.submit(fetch)
        while (array := coming.result()) is not None:
            coming = thread.submit(fetch)
            try:
                yield array
            finally:
                if copier:
                    copier.wait_for_kernels()


@cache
def _copy_stream(ordinal: int) -> Any:
    """One for each GPU. CuPy keeps what a stream has freed for that stream, so each new one would strand blocks."""
    import cupy

    with cupy.cuda.Device(ordinal):
        return cupy.cuda.Stream(non_blocking=True)


class _PinnedCopier:
    """Copies through page-locked memory on a stream of its own, which is what lets a GPU copy as it computes.

    CuPy pools memory by stream, so a block that is dropped is reused by a later copy at once. Its kernels must have
    ended by then.
    """

    def __init__(self, space: Space) -> None:
        import cupy
        import cupyx

        self._cupy, self._pinned, self._device = cupy, cupyx.empty_pinned, space.device
        self._stream = _copy_stream(space.device.id)

    def __call__(self, block: np.ndarray) -> Array:
        with self._device, self._stream:
            staged = self._pinned(block.shape, block.dtype)
            staged[...] = block
            array = self._cupy.empty(block.shape, block.dtype)
            array.set(staged, self._stream)
            self._stream.synchronize()
        return array

    def wait_for_kernels(self) -> None:
        self._device.synchronize()
