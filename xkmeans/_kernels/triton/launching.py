"""What every pass over a block sets up on the host: its rows and centres as kernels take them, and scratch memory."""

from collections.abc import Callable
from typing import Any

from xkmeans._core.blocks import Block
from xkmeans._core.device import Array, Device, round_up
from xkmeans._core.metrics import Metric
from xkmeans._kernels.screen import Screen
from xkmeans._kernels.triton import centers as panel
from xkmeans._kernels.triton import records, scores, tiles, updates
from xkmeans._kernels.triton.card import Arguments, Card, is_dense, steps
from xkmeans._kernels.triton.records import PackedCenters, Plan, Table
from xkmeans._kernels.triton.tiles import Tile, Variant

MOST_ROWS = 1 << 30  # in one launch, so that an int32 counts them with room to spare
# Bytes. Staged rows may take half as much as their table, within these limits: the first is next to nothing on any
# card, and the second still gives every processor a program at 10,000 columns.
_LEAST_STAGED, _MOST_STAGED = 1 << 26, 1 << 30


class Launcher:
    """Allocates and launches on one card, for one metric, on the stream of the library of `device`."""

    def __init__(self, metric: Metric, device: Device, card: Card) -> None:
        self.metric, self.device, self.card, self.xp = metric, device, card, device.xp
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
        """An array as a kernel indexes it: on this device, of this dtype, and row-major without gaps."""
        array = self.device.put(array, getattr(self.xp, dtype))
        if steps(array) == (*array.shape[1:], 1):
            return array
        contiguous = self.empty(tuple(array.shape), dtype)
        contiguous[...] = array
        return contiguous

    def variant_of(self, X: Array) -> Variant:
        return Variant.of(X.dtype == self.xp.float32, self.metric.p, int(X.shape[1]), is_dense(X))

    def rows(self, block: Block, slab: slice) -> Arguments:
        """Some rows of a block, and the constants that their kernels are compiled for."""
        X, variant = block.cells.array[slab, :], self.variant_of(block.cells.array)
        vectors = (*self.optional(block.factors, slab), *self.optional(block.weights, slab))
        table = Table(X, *steps(block.cells.array), *map(int, X.shape), *vectors)  # type: ignore[call-arg]
        return {"table": table, "p": self.metric.p, "P": variant.power, "DENSE": variant.dense}

    def optional(self, values: Array | None, slab: slice) -> tuple[Array, int]:
        """A slab of a float64 vector, if there is one, and whether there is."""
        return (self.absent("float64"), 0) if values is None else (self.contiguous(values[slab], "float64"), 1)

    def bind(self, kernel: Any, programs: int, tile: Tile, arguments: Arguments) -> Callable[..., None]:
        return self.card.bind(kernel, programs, self.device, {"DENSE": False} | arguments | {"TILE": tile})

    def programs_for(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> int:
        """For a kernel whose programs loop over the tiles of `n` rows: as many as run at a time, or one a tile."""
        return min(-(-n // tile.rows), self.card.most_programs(kernel, {"DENSE": False} | arguments | {"TILE": tile}))

    def work_through(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> None:
        self.bind(kernel, self.programs_for(kernel, n, tile, arguments), tile, arguments)()


class Screening:
    """A panel for the screens of one block, and the launch that draws `k` centres on it."""

    def __init__(self, launcher: Launcher, block: Block, screen: Screen, k: int) -> None:
        variant, d, empty = launcher.variant_of(block.cells.array), int(block.d), launcher.empty
        self.launcher, self.screens = launcher, variant.screens(launcher.card.specs)
        self._staged_bytes = min(max(block.cells.nbytes // 2, _LEAST_STAGED), _MOST_STAGED)
        on_tensor_cores = [tile for tile in self.screens if tile.form != "direct"]
        padded_k = round_up(k, max([tiles.PADDING, *(tile.centers for tile in on_tensor_cores)]))
        pitch = round_up(d, max([tiles.PADDING, *(tile.columns for tile in on_tensor_cores)]))
        column_pitch = round_up(k, tiles.PADDING)
        transposed = d * column_pitch + tiles.OVERHANG
        self.panel = PackedCenters(
            Centers=empty((k, d), "float64"),
            Origin=empty(d, "float32" if variant.single else "float64"),
            Columns=empty(transposed, "float64"),
            Images=empty(transposed, "float32"),
            High=empty((padded_k, pitch), "float16"),
            Low=empty((padded_k, pitch), "float16"),
            Addends=empty((2, padded_k, scores.ADDENDS.value), "int16"),
            Offsets=empty((4, padded_k), "float32"),
            k=k,
            padded_k=padded_k,
            pitch=pitch,
            column_pitch=column_pitch,
        )
        self.terms, self.counts = empty(updates.TERMS.value * k, "float64"), empty(panel.COUNTS.value, "int32")
        self.log = empty(records.ENTRIES.value + records.BATCH.value * records.ENTRY.value, "float64")
        plan = Plan(launcher.metric.p, screen.scale, *map(float, screen.slack))
        self.arguments = {"plan": plan, "panel": self.panel, "Log": self.log, "step": 0}
        own = {"Positions": self.panel.Centers, "Before": self.panel.Centers, "Drifts": self.terms, "d": d}
        own |= {"Counts": self.counts, "largest": float(block.largest), "P": variant.power}
        self.draw = launcher.bind(
            panel.draw_centers, padded_k // tiles.CENTERS.centers, tiles.CENTERS, self.arguments | own
        )

    def programs_for(self, kernel: Any, n: int, tile: Tile, arguments: Arguments) -> int:
        """`Launcher.programs_for`, or fewer if very wide rows would take too much scratch memory."""
        affordable = self._staged_bytes // (2 * self.staged_cells(tile, 1))
        return min(self.launcher.programs_for(kernel, n, tile, arguments), max(affordable, 1))

    def staged_cells(self, tile: Tile, programs: int) -> int:
        """The float16 scratch memory that programs of a screen need."""
        return programs * tile.rows * self.panel.pitch * (1 if tile.form == "half" else 2) if tile.staged else 1
