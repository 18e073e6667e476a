"""Lists that kernels build: those that all programs share, and those in a program's own scratch memory."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# A program's own lists. These run side by side, with an entry for each row that it scans:
CHOSEN = constexpr(0)  # the row
NORM = constexpr(1)  # its cost at the origin
BEST = constexpr(2)  # lower bounds on its three least costs
SECOND = constexpr(3)
THIRD = constexpr(4)
WINNER = constexpr(5)  # the centre of the least
RIVAL = constexpr(6)  # and that of the second
# These hold the rows that are left in doubt:
PAIRED = constexpr(7)  # between the winner and the rival, as places in the lists above
CROWDED = constexpr(8)  # among more centres
# And these run side by side again, with an entry for each row whose label changes:
MOVER = constexpr(9)  # the row
OLD_LABEL = constexpr(10)
NEW_LABEL = constexpr(11)
OWN_LISTS = constexpr(12)


class ListScratch(NamedTuple):
    """A program's own lists, one after another."""

    Start: tensor
    room: tensor  # the entries in each


@triton.jit
def scratch_of(lists: tl.tuple) -> ListScratch:
    """This program's part of the scratch memory in `StageLists`."""
    return ListScratch(lists.Scratch + tl.program_id(0).to(tl.int64) * OWN_LISTS * lists.room, lists.room)


@triton.jit
def ints(scratch: ListScratch, WHICH: constexpr) -> tensor:
    """Where one of a program's own lists starts, as a pointer to int32."""
    return scratch.Start + WHICH * scratch.room


@triton.jit
def floats(scratch: ListScratch, WHICH: constexpr) -> tensor:
    """The same, as a pointer to float32."""
    return ints(scratch, WHICH).to(tl.pointer_type(tl.float32), bitcast=True)


@triton.jit
def append(count: tensor, chosen: tensor) -> tl.tuple:
    """A place for each chosen lane at the end of a program's own list of `count` entries, and the new count."""
    ones = chosen.to(tl.int32)
    return count + tl.cumsum(ones, 0) - 1, count + tl.sum(ones, 0)


@triton.jit
def reserve(Count: tensor, chosen: tensor) -> tensor:
    """A place for each chosen lane in a shared list. Tiles land in any order, on which no result depends."""
    places, wanted = append(0, chosen)
    return tl.atomic_add(Count, wanted, wanted > 0, sem="relaxed") + places
