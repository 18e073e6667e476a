"""Copying host blocks to a device, each while the one before it is computed on."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Array, Device
from xkmeans._core.streams import prefetched


def uploaded(blocks: Iterator[np.ndarray], device: Device) -> Generator[Array, None, None]:
    """The blocks as arrays of `device`, read and copied one ahead by a thread."""
    if device is HOST:
        yield from blocks
        return
    on_cupy = device.name == "cupy"
    copies = (_copy_beside_kernels(block, device) if on_cupy else device.put(block) for block in blocks)
    with closing(prefetched(copies, "xkmeans-upload")) as arrays:
        for array in arrays:
            try:
                yield array
            finally:
                if on_cupy:  # A later copy reuses a dropped block at once, so its kernels must have ended.
                    device.handle.synchronize()


def _copy_beside_kernels(block: np.ndarray, device: Device) -> Array:
    """Copy on a stream of its own, which is what lets a GPU copy as it computes."""
    stream = _copy_stream(device.handle.id)
    with device.handle, stream:
        array = device.put(block)
        stream.synchronize()
    return array


@cache
def _copy_stream(ordinal: int) -> Any:
    """One for each GPU. CuPy keeps what a stream has freed for that stream, so each new one would strand blocks."""
    import cupy

    with cupy.cuda.Device(ordinal):
        return cupy.cuda.Stream(non_blocking=True)
