"""Which screens a table goes through, and the tile that each kernel works on. None of it depends on n or k."""

from typing import NamedTuple

from xkmeans._kernels.gpu.cuda import Specs

OLDEST_ARCH = 80  # Triton gives older cards no tensor cores.
LEAST_SHARED = 99 << 10  # what the smallest of the newer cards offer one program
_ROOMY = 160 << 10
_WIDTHS = (4, 16, 32, 64, 128)
STREAMED = 0  # The width of a table that is too wide for a tile of rows to stay in registers.


class Tile(NamedTuple):
    """The compile-time shape of a kernel: rows, centres and columns at a time."""

    BN: int
    BK: int = 1
    BD: int = 1
    FORM: str = "direct"  # how a screen scores; see `scores`
    warps: int = 4
    stages: int = 1  # loads in flight, each with its own shared memory

    @property
    def AXIS(self) -> int:
        """Along which centres lie in a tile of scores, so that a thread holds many of one row's."""
        return 0 if self.FORM == "direct" else 1


SELECT = Tile(2048)
DRAW = Tile(1, 16, 64)
PAIRS = Tile(128)  # one row and one centre to a thread
BALANCE = Tile(32, BD=8)
MATRIX = Tile(32, 64)
LAST_RESORT = Tile(8, 128)  # Few rows get this far, so the threads share out the centres.
OVERHANG = LAST_RESORT.BK  # Cells after the transposed centres, so that a direct tile loads them without a mask.


class Variant(NamedTuple):
    """All that the compiled kernels depend on."""

    single: bool  # float32 rows, else float64
    power: float  # the metric's p if it is a multiple of 0.5, else 0
    width: int  # the least of `_WIDTHS` that holds a row, or STREAMED
    dense: bool  # whether rows are contiguous and aligned, so that four cells load at once

    @classmethod
    def of(cls, single: bool, p: float, d: int, dense: bool) -> "Variant":
        width = next((width for width in _WIDTHS if d <= width), STREAMED) if p == 2 else _WIDTHS[0]
        return cls(single, 0.0 if p % 0.5 else float(p), width, dense)

    @property
    def cells(self) -> Tile:
        """For kernels that visit each cell once."""
        return Tile(128, BD=4) if self.width == 4 and self.power == 2 else Tile(32, BD=16)

    def screens(self, card: Specs) -> tuple[Tile, ...]:
        """From the fastest to the most precise. Each takes the rows that the one before could not settle."""
        if self.width == 4:
            return (Tile(256, 16),) if self.power else (Tile(128, 16),)
        if self.width == 16:
            return Tile(128, 32, 16, "split", stages=2), LAST_RESORT
        stages = 3 if card.shared >= _ROOMY else 2
        rows = 128 if self.single and self.dense else 64  # Others take more registers to load.
        if self.width == STREAMED:
            columns = 32 if self.dense else 16
            return Tile(rows, 128, columns, "half", 8, stages), Tile(64, 64, columns, "split", 4, 2), LAST_RESORT
        rows, warps = (rows, 8) if self.width == 128 else (64, 4)
        return (
            Tile(rows, 64, self.width, "half", warps, stages),
            Tile(64, 32, self.width, "split", warps, 2),
            LAST_RESORT,
        )

    def seeding(self, card: Specs) -> Tile:
        """The most precise screen that is made for many rows."""
        return [tile for tile in self.screens(card) if tile != LAST_RESORT][-1]
