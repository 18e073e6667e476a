"""What every pass over a block sets up on the host: its rows and centres as kernels take them, and scratch memory."""

import math
from collections.abc import Callable
from typing import Any

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, Device, round_up
from xkmeans._core.metrics import Metric
from xkmeans._kernels.screen import Screen
from xkmeans._kernels.triton import records, tiles
from xkmeans._kernels.triton.card import Arguments, Card, is_dense, strides_of
from xkmeans._kernels.triton.centers import pack_centers
from xkmeans._kernels.triton.forms import ADDENDS
from xkmeans._kernels.triton.records import GpuCenters, GpuTable, ScreenNumbers
from xkmeans._kernels.triton.tiles import Tile, Variant

MOST_ROWS = 1 << 30  # in one launch, so that an int32 counts them with room to spare

# Staged rows may take half as many bytes as their table, within these limits.
_LEAST_STAGED = 1 << 26  # is next to nothing on any card
_MOST_STAGED = 1 << 30  # still gives every processor a program at 10,000 columns
_STAGED_CELL_BYTES = 2  # a float16

_LOG_SIZE = records.FIRST_ENTRY.value + records.STEPS_PER_READ.value * records.ENTRY_SIZE.value


class Launcher:
    """Allocates and launches on one card, for one metric, on the stream of the library of `device`."""

    def __init__(self, metric: Metric, device: Device, card: Card) -> None:
        self.metric = metric
        self.device = device
        self.card = card
        self.xp = device.xp
        self._absent: dict[str, Array] = {}
        card.attach(device)

    def empty(self, shape: int | tuple[int, ...], dtype: str) -> Array:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=self.device.handle)

    def absent(self, dtype: str) -> Array:
        """A stand-in for an array that a kernel is told not to touch."""
        if dtype not in self._absent:
            self._absent[dtype] = self.empty(1, dtype)
        return self._absent[dtype]

    def contiguous(self, array: Array, dtype: str) -> Array:
        """An array as a kernel indexes it: on this device, of this dtype, and row-major with no cell left out."""
        array = self.device.put(array, getattr(self.xp, dtype))
        if strides_of(array) == (*array.shape[1:], 1):
            return array
        contiguous = self.empty(tuple(array.shape), dtype)
        contiguous[...] = array
        return contiguous

    def optional(self, values: Array | None, slab: slice) -> tuple[Array, int]:
        """A slab of a float64 vector, if there is one, and a flag for whether there is."""
        if values is None:
            return self.absent("float64"), 0
        return self.contiguous(values[slab], "float64"), 1

    def variant_of(self, block: Block) -> Variant:
        X = block.cells.array
        return Variant.of(block.cells.storage.name, self.metric.p, int(X.shape[1]), is_dense(X))

    def rows(self, block: Block, slab: slice) -> Arguments:
        """Some rows of a block, and the constants that their kernels are compiled for."""
        X = block.cells.array[slab, :]
        n, d = map(int, X.shape)
        row_stride, column_stride = strides_of(block.cells.array)
        factors, has_factors = self.optional(block.factors, slab)
        weights, has_weights = self.optional(block.weights, slab)
        table = GpuTable(X, row_stride, column_stride, n, d, factors, has_factors, weights, has_weights)
        variant = self.variant_of(block)
        return {"table": table, "p": self.metric.p, "P": variant.power, "DENSE": variant.dense}

    def bind(self, kernel: Any, programs: int, tile: Tile, arguments: Arguments) -> Callable[..., None]:
        """`Card.bind`, for one shape of tile."""
        return self.card.bind(kernel, programs, self.device, _with_tile(arguments, tile))

    def programs_for(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> int:
        """For a kernel whose programs loop over the tiles of `n` rows: as many as run at a time, or one a tile."""
        return min(math.ceil(n / tile.rows), self.card.most_programs(kernel, _with_tile(arguments, tile)))

    def launch(self, kernel: Any, programs: int, tile: Tile, arguments: Arguments) -> None:
        """Queue a kernel once."""
        self.bind(kernel, programs, tile, arguments)()

    def work_through(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> None:
        """Queue a kernel whose programs loop over the tiles of `n` rows."""
        self.launch(kernel, self.programs_for(kernel, n, tile, arguments), tile, arguments)


def _with_tile(arguments: Arguments, tile: Tile) -> Arguments:
    return {"DENSE": False, **arguments, "TILE": tile}


class Screening:
    """What the screens of one block share: room for `k` packed centres, the launch that packs them, and the log."""

    def __init__(self, launcher: Launcher, block: Block, screen: Screen, k: int) -> None:
        variant = launcher.variant_of(block)
        self.launcher = launcher
        self.screens = variant.screens(launcher.card.specs)
        self._staged_bytes = min(max(block.cells.nbytes // 2, _LEAST_STAGED), _MOST_STAGED)

        self.packed = self._room_to_pack(variant, k, int(block.d))
        self.shifts = launcher.empty(records.SHIFT_FACTS.value * k, "float64")
        self.counts = launcher.empty(records.STAGE_COUNTS.value, "int32")
        self.log = launcher.empty(_LOG_SIZE, "float64")
        numbers = ScreenNumbers(launcher.metric.p, screen.scale, *map(float, screen.slack))
        self.arguments = {"screen": numbers, "packed": self.packed, "Shifts": self.shifts, "Log": self.log, "step": 0}

        for_packing = {
            "Positions": self.packed.Centers,  # These two only give the type: each call replaces them.
            "Before": self.packed.Centers,
            "Counts": self.counts,
            "d": int(block.d),
            "largest": float(block.largest),
            "P": variant.power,
        }
        programs = self.packed.padded_k // tiles.CENTERS.centers
        self.pack = launcher.bind(pack_centers, programs, tiles.CENTERS, self.arguments | for_packing)

    def _room_to_pack(self, variant: Variant, k: int, d: int) -> GpuCenters:
        """Tensor cores load whole tiles without a mask, so their arrays are padded for the largest."""
        empty = self.launcher.empty
        on_tensor_cores = [tile for tile in self.screens if tile.form != "direct"]
        padded_k = round_up(k, max([tiles.PADDING, *(tile.centers for tile in on_tensor_cores)]))
        pitch = round_up(d, max([tiles.PADDING, *(tile.columns for tile in on_tensor_cores)]))
        column_pitch = round_up(k, tiles.PADDING)
        transposed_size = d * column_pitch + tiles.OVERHANG
        return GpuCenters(
            Centers=empty((k, d), "float64"),
            Origin=empty(d, "float32" if variant.single else "float64"),
            Columns=empty(transposed_size, "float64"),
            ScaledColumns=empty(transposed_size, "float32"),
            High=empty((padded_k, pitch), "float16"),
            Low=empty((padded_k, pitch), "float16"),
            Addends=empty((2, padded_k, ADDENDS.value), "int16"),
            Floors=empty((2, 2, padded_k), "float32"),
            k=k,
            padded_k=padded_k,
            pitch=pitch,
            column_pitch=column_pitch,
        )

    def programs_for(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> int:
        """`Launcher.programs_for`, or fewer if very wide rows would take too much scratch memory."""
        affordable = self._staged_bytes // (_STAGED_CELL_BYTES * self.staged_cells(tile, 1))
        return min(self.launcher.programs_for(kernel, n, tile, arguments), max(affordable, 1))

    def staged_cells(self, tile: Tile, programs: int) -> int:
        """The float16 scratch memory that programs of a screen need. No array is empty, so it is at least 1."""
        if not tile.staged:
            return 1
        parts = 1 if tile.form == "half" else 2
        return programs * tile.rows * self.packed.pitch * parts
