"""Sums that come out the same in any order, and so on any backend, thread count and chunking.

Floating-point addition depends on order only because it rounds. Cut each value into parts that are small
multiples of a power of two, and adding the parts never rounds.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import HOST, Array, Device, device_of, slices, to_host

DIGIT_BITS = 30  # Millions of digits this long add exactly in float64.
DIGITS = 3  # Even if the top one holds a single bit, these hold more than a float64 does.
LOWEST_TOP = -33  # Scaling a lower position up to the units would overflow.
LOWEST_POSITION = LOWEST_TOP - DIGITS + 1
POSITIONS = 96  # in a vector that holds a digit for each, from the lowest: more than the range of float64 needs
NOT_FINITE = 34  # The position of infinity's exponent. The limits on cells and weights keep totals below it.
_PLACES = 2.0 ** (DIGIT_BITS * np.arange(DIGITS))[:, None]
_MOST_DIGITS_ADDED = 1 << (53 - DIGIT_BITS)
_HOST_VALUES = 5000  # Their digits stay below 128 KiB, from which malloc asks the system for fresh pages.
_CELLS_PER_LAUNCH = 1 << 12  # A column this short is copied to the host and added there before a GPU starts on it.
_FEW_TERMS = 8  # A Python loop over this many is as quick as any trick.


def grid_for(largest: float, finest: float, n: int) -> tuple[float, ...]:
    """Rounders that `split` any multiples of `finest` up to `largest` into parts, `n` of which add exactly.

    Adding and then subtracting 1.5 * 2^52 * g rounds a value to a multiple of g.
    """
    bits = min(50, 52 - n.bit_length())  # of a part. A rounder works on up to 2^51 steps of its grid.
    top = math.frexp(largest)[1]
    bottom = math.frexp(min(max(finest, math.ulp(0)), largest))[1] - 1
    limbs = max(1, math.ceil((top - bottom) / bits))
    return tuple(math.ldexp(1.5, 52 + max(top - bits * limb, -1074)) for limb in range(1, limbs + 1))


def split(values: Array, grid: tuple[float, ...]) -> list[Array]:
    """The parts of float64 `values` on a grid, coarsest first."""
    parts = [(values + grid[0]) - grid[0]]
    for rounder in grid[1:]:
        values = values - parts[-1]
        parts.append((values + rounder) - rounder)
    return parts


@dataclass(frozen=True)
class Total:
    """An addable sum of non-negative values whose range is not known beforehand.

    Values are read as numbers in base 2^30, and each digit position is added up as an integer. Only the top
    three positions count, which leaves every value 60 bits or more below the largest.
    """

    digits: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Array, device: Device = HOST) -> "Total":
        """The total of a float64 vector on `device`."""
        at_once = _HOST_VALUES if device is HOST else min(device.slab_cells // (DIGITS + 1), _MOST_DIGITS_ADDED)
        return sum((cls._of_slab(values[slab], device) for slab in slices(values.shape[0], at_once)), cls())

    @classmethod
    def _of_slab(cls, values: Array, device: Device) -> "Total":
        xp = device.xp
        largest = float(xp.max(values))
        if largest == 0:
            return cls()
        if not math.isfinite(largest):
            return cls({NOT_FINITE: 1})
        top = max((math.frexp(largest)[1] - 1) // DIGIT_BITS, LOWEST_TOP)
        scaled = values * math.ldexp(1.0, -top * DIGIT_BITS)
        digits = xp.floor(scaled * device.put(_PLACES))
        digits[1:, :] -= digits[:-1, :] * 2.0**DIGIT_BITS
        sums = to_host(xp.sum(digits, axis=1)).tolist()
        return cls({top - place: int(digit) for place, digit in enumerate(sums)})

    @classmethod
    def of_vector(cls, digits: np.ndarray) -> "Total":
        """From a digit for each position, starting at `LOWEST_POSITION`."""
        return cls({at + LOWEST_POSITION: int(digits[at]) for at in digits.nonzero()[0].tolist()})

    def __add__(self, other: "Total") -> "Total":
        if not self.digits:
            return other
        positions = self.digits.keys() | other.digits.keys()
        return Total({at: self.digits.get(at, 0) + other.digits.get(at, 0) for at in positions})

    def __float__(self) -> float:
        if not self.digits:
            return 0.0
        if max(self.digits) >= NOT_FINITE:
            raise ChangedInputError("its costs are no longer finite")
        lowest = max(self.digits) - DIGITS + 1
        whole = sum(digit << (at - lowest) * DIGIT_BITS for at, digit in self.digits.items() if at >= lowest)
        return math.ldexp(whole, lowest * DIGIT_BITS)


def square_root(values: Array) -> Array:
    """Correctly rounded, which PyTorch's own is not on a CPU."""
    device = device_of(values)
    return device.put(np.sqrt(to_host(values))) if device.on_cpu else device.xp.sqrt(values)


def add_columns(terms: Array) -> Array:
    """Add up the last axis from left to right, the order that defines the reference distance."""
    if terms.shape[-1] > _FEW_TERMS:
        if isinstance(terms, np.ndarray):
            if terms.ndim == 2 and len(terms) > _FEW_TERMS:  # NumPy adds in pairs only along a contiguous axis.
                return np.add.reduce(np.asfortranarray(terms), axis=1)
            return np.add.accumulate(terms, axis=-1)[..., -1]
        if math.prod(terms.shape[:-1]) <= _CELLS_PER_LAUNCH:
            return device_of(terms).put(add_columns(to_host(terms)))
    total = terms[..., 0]
    for column in range(1, terms.shape[-1]):
        total = total + terms[..., column]
    return total
