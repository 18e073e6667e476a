"""Turning rows into columns and back."""

import numpy as np

from xkmeans._core.device import slices

_TILE = 256  # entries along the longer side; a tile of so many stays in the cache while it is turned


def transposed(matrix: np.ndarray) -> np.ndarray:
    """A C-contiguous copy of `matrix.T`. It is made tile by tile, to spare the cache."""
    out = np.empty(matrix.shape[::-1], matrix.dtype)
    is_tall = len(matrix) > len(out)
    source = matrix if is_tall else matrix.T
    target = out.T if is_tall else out
    for tile in slices(len(source), _TILE):
        target[tile] = source[tile]
    return out
