"""Matrix products that are too small to repay BLAS's threads, done without waking them.

Those threads spin at a barrier. On a busy machine each product then waits for a turn of the scheduler, which made small
fits ten times slower. A limit on the threads would be a setting of the whole process, so a product is cut into tiles
that BLAS does on one thread anyway.
"""

import math

import numpy as np

from xkmeans._core.device import Array, slices

_ONE_THREAD = 1 << 18  # multiply-adds, up to which OpenBLAS keeps to the caller's thread
_LONG_PRODUCT = 1 << 27  # More take as long as a turn of the scheduler, and are left whole.
_LANES = 8  # BLAS is quickest on sides that are multiples of this.


def product(left: Array, right: Array) -> Array:
    """`left @ right`, for two matrices of one library and dtype."""
    (height, depth), width = left.shape, right.shape[1]
    if not isinstance(left, np.ndarray) or not _ONE_THREAD < height * depth * width <= _LONG_PRODUCT:
        return left @ right
    cells = _ONE_THREAD // depth  # of the result, in one tile
    tile_height = min(height, _whole_lanes(math.isqrt(cells)))
    tile_width = min(width, _whole_lanes(cells // tile_height))
    tiled = width - width % tile_width

    def as_tiles(matrix: np.ndarray) -> np.ndarray:
        return matrix[:, :tiled].reshape(len(matrix), -1, tile_width).swapaxes(0, 1)

    result = np.empty((height, width), left.dtype)
    for some in slices(height, tile_height):
        np.matmul(left[some], as_tiles(right), out=as_tiles(result[some]))
        np.matmul(left[some], right[:, tiled:], out=result[some, tiled:])
    return result


def _whole_lanes(size: int) -> int:
    return size - size % _LANES or max(size, 1)
