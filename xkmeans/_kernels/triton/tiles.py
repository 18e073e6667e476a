"""Which screens a table goes through, and the tile that each kernel works on. None of it depends on n or k."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

from xkmeans._kernels.cuda import Specs

OLDEST_ARCH = 80  # Triton gives older cards no tensor cores.
LEAST_SHARED = 99 << 10  # what the smallest of the newer cards offer one program
_HOPPER = 90  # the arch of an H100
_WIDTHS = (4, 16, 32, 64, 128)  # Each is compiled apart. Tensor cores take powers of two from 16 on.
STREAMED = 0  # The width of a table that is too wide for a tile of rows to stay in registers.
PADDING = 16  # The rows of the packed centres' arrays are multiples of this many cells long, so that they stay aligned.
WARP = 32  # threads


@dataclass(frozen=True)
class Tile:
    """The compile-time shape of a kernel: rows, centres and columns at a time."""

    rows: int
    centers: int = 1
    columns: int = 1  # for a direct screen, how many have their loads in flight together
    form: str = "direct"  # how a screen scores; see `forms`
    ranks: int = 3  # how many of a row's best scores a screen finds; with 3, it decides between the first two itself
    staged: bool = False  # whether the scaled rows go through scratch memory
    warps: int = 4
    stages: int = 1  # loads in flight, each with its own shared memory
    registers: int = 255  # the most for one thread; fewer let more programs run at a time
    moving: int = 4  # how many cells of rows that change their cluster a thread takes at a time
    ahead: bool = False  # whether the next tile of rows loads while this one is ranked

    @property
    def axis(self) -> int:
        """Along which centres lie in a tile of scores, so that a thread holds many of one row's."""
        return 0 if self.form == "direct" else 1

    @property
    def span(self) -> int:
        """How many entries of a list a program takes at a time: four for each thread."""
        return 4 * WARP * self.warps


CENTERS = Tile(1, 8, 64)  # for packing and updating them
DECISION = Tile(1, 1024)  # for `descent.open_step`, whose one program takes all centres
FOLD = Tile(32, columns=32)  # Its rows are the most copies that the sums can have.
EXTENT = Tile(128, columns=16)
VECTORS = Tile(1024)
PAIRS = Tile(128)  # one row and one centre to a thread
PIVOTS = Tile(32, columns=8)
MATRIX = Tile(32, 64)  # for the costs of all rows at all centres
# Few rows get to the last screen, so its threads share out the centres. Roots and powers take many registers.
_LAST_RESORT, _LAST_RESORT_OF_ROOTS = Tile(8, 256, 4), Tile(8, 128, 1)
# For dense float32 rows on an H100, by their width. They are larger than most cards have room for.
_HOPPER_SCREENS = {
    16: (Tile(128, 16, 16, "half", 2, registers=168, ahead=True), Tile(64, 32, 16, "split", stages=2), _LAST_RESORT),
    32: (Tile(128, 32, 32, "half", 2, stages=3, registers=168), Tile(64, 32, 32, "split", stages=2), _LAST_RESORT),
    64: (Tile(128, 64, 64, "half", 2, stages=3), Tile(64, 32, 64, "split", stages=2), _LAST_RESORT),
    128: (Tile(128, 64, 128, "half", 2, warps=8, stages=3), Tile(64, 32, 128, "split", stages=2), _LAST_RESORT),
    STREAMED: (
        Tile(128, 128, 64, "half", staged=True, warps=8, stages=4),
        Tile(64, 64, 64, "split", staged=True, stages=2),
        _LAST_RESORT,
    ),
}
# Cells after the transposed centres, so that a direct tile loads them without a mask.
OVERHANG = max(tile.centers for screens in _HOPPER_SCREENS.values() for tile in (*screens, _LAST_RESORT))


class Variant(NamedTuple):
    """All that the compiled kernels depend on."""

    dtype: str  # the name of the rows' `StorageType`
    power: float  # the metric's p if it is a multiple of 0.5, else 0
    width: int  # the least of `_WIDTHS` that holds a row, or STREAMED
    dense: bool  # whether rows are contiguous and aligned, so that four cells load at once

    @classmethod
    def of(cls, dtype: str, p: float, d: int, dense: bool) -> "Variant":
        power = 0.0 if p % 0.5 else float(p)
        if p != 2:  # Only direct screens serve, and they take any number of columns.
            return cls(dtype, power, _WIDTHS[0], dense)
        width = next((width for width in _WIDTHS if d <= width), STREAMED)
        return cls(dtype, power, width, dense)

    @classmethod
    def all_for(cls, p: float, dtypes: list[str]) -> list["Variant"]:
        choices = product(dtypes, (*_WIDTHS, _WIDTHS[-1] + 1), (True, False))
        return list(dict.fromkeys(cls.of(dtype, p, d, dense) for dtype, d, dense in choices))

    def __str__(self) -> str:
        columns = f"up to {self.width}" if self.width and self.power == 2 else "any"
        return f"{self.dtype}, {columns} columns, {'aligned rows' if self.dense else 'any layout'}"

    @property
    def single(self) -> bool:
        """Whether rows are scaled in float32."""
        return self.dtype != "float64"

    @property
    def columns(self) -> int:
        """How many to take at a time, in kernels that visit each cell once."""
        if self.power != 2:
            return 16
        return min(self.width or 64, 64)

    def screens(self, card: Specs) -> tuple[Tile, ...]:
        """From the fastest to the most precise. Each takes the rows that the one before could not settle."""
        return _screens(self, card.arch)

    def seeding(self, card: Specs) -> Tile:
        """The most precise screen that is made for many rows."""
        return self.screens(card)[-2]


@cache
def _screens(variant: Variant, arch: int) -> tuple[Tile, ...]:
    """Other cards and layouts get tiles with registers to spare."""
    width = variant.width
    if variant.single and variant.dense and arch == _HOPPER and width in _HOPPER_SCREENS:
        return _HOPPER_SCREENS[width]
    if not variant.power or variant.power % 1:
        return Tile(128, 16, ranks=2), _LAST_RESORT_OF_ROOTS
    if width == 4:
        return Tile(256, 16, ranks=2, registers=168 if variant.power == 2 else 255), _LAST_RESORT
    if width in (16, 32, 64):
        first = Tile(128 if width < 64 else 64, min(width, 32), width, "half", 2, stages=2)
        return first, Tile(64, 32, width, "split", stages=2), _LAST_RESORT
    first = Tile(128, 128, 32, "half", staged=True, warps=8, stages=3)
    return first, Tile(64, 32, 32, "split", staged=True, stages=3), _LAST_RESORT
