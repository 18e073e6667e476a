"""SIMD code that reads rows of a table in any memory order: transposed, for exact costs, and ahead of time."""

from collections.abc import Iterator
from typing import Any

from numba import types

from xkmeans._base.metrics import Metric
from xkmeans._kernels.cpu.simd import (
    F64,
    I32,
    Memory,
    Value,
    Variable,
    bits,
    builder,
    call_named,
    constant,
    emitted,
    joined,
    least,
    most,
    prefetch,
    shuffle,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.cpu.target import LANES, append_flagged, look_up

PAIRS = max(4, LANES // 2)  # reference costs computed together, one in each float64 lane
_NARROW = 24  # bytes in a row so short that all rows are prefetched, needed or not
_WIDTH = 4  # columns transposed together


def row_start(matrix: Memory, row: Value) -> Memory:
    return matrix + row * (matrix.shape[1] if matrix.layout == "C" else matrix.strides[0])


def fetch_ahead(X: Memory, row: Value, column: Value, columns: int, rows: int) -> None:
    """Prefetch for a pass in row order that is now reading a piece of `rows` by `columns`.

    The processor's own prefetcher does not follow masked or interleaved loads well.
    """
    size, d = bits(X.kind) // 8, X.shape[1]
    if X.layout == "C":
        first = X + (row * d + most(d * rows, 4096 // size) + column * rows)
        for line in range(0, rows * columns * size, 64):
            prefetch(first.address + line)
    elif X.layout == "F":
        for offset in range(columns):
            prefetch((X + ((column + offset) * X.strides[1] + row)).address + 128)


def _transposed(starts: list[Memory], first: Value) -> list[Value]:
    """_WIDTH columns of contiguous rows. Pieces of 16 bytes are joined, then shuffled within those 16 bytes."""
    piece, lanes = 128 // bits(starts[0].kind), len(starts)
    columns = []
    for offset in range(0, _WIDTH, piece):
        vectors = [joined([start.load(first + offset, piece) for start in starts[at::piece]]) for at in range(piece)]
        for _ in range(piece // 2):  # Interleaving two halves, log2(piece) times over, is a transposition.
            vectors = [
                shuffle(
                    a, b, [at + half + i // 2 + i % 2 * lanes for at in range(0, lanes, piece) for i in range(piece)]
                )
                for a, b in zip(vectors[: piece // 2], vectors[piece // 2 :], strict=True)
                for half in (0, piece // 2)
            ]
        columns += vectors
    return columns


def for_columns(*sources: tuple[Memory, list[Value]]) -> Iterator[tuple[Value, list[list[Value]]]]:
    """Loop over the columns of equally wide matrices, from left to right, with the given rows in the lanes.

    Yields the first column's number and a few vectors for each source. The body is written twice: for
    _WIDTH columns at a time, and for those that remain.
    """
    d = sources[0][0].shape[1]
    starts = [[row_start(matrix, row) for row in rows] for matrix, rows in sources]

    def gathered(matrix: Memory, rows: list[Memory], column: Value) -> Value:
        return vector([row[column if matrix.layout == "C" else column * matrix.strides[1]] for row in rows])

    pairs = [(matrix, rows) for (matrix, _), rows in zip(sources, starts, strict=True)]
    for first in steps(0, d & -_WIDTH, _WIDTH):
        yield (
            first,
            [
                _transposed(rows, first)
                if matrix.layout == "C"
                else [gathered(matrix, rows, first + at) for at in range(_WIDTH)]
                for matrix, rows in pairs
            ],
        )
    for first in steps(d & -_WIDTH, d):
        yield first, [[gathered(matrix, rows, first)] for matrix, rows in pairs]


def row_factor(factors: Memory, row: Value) -> Value:
    result = Variable(constant(1.0, F64))
    with when(factors.size > 0):
        result.value = factors[row]
    return result.value


def row_factors(factors: Memory, rows: list[Value], times: Value) -> Value:
    """A vector of `times` by each row's factor, where there are factors."""
    result = Variable(times.splat(len(rows)))
    with when(factors.size > 0):
        result.value *= vector([factors[row] for row in rows])
    return result.value


@emitted()
def reference_costs(metric: Metric, table: Any, centers: Memory, count: Value, desk: Any) -> None:
    """The reference cost of the desk's first `count` pairs of a row and a label."""
    for first in steps(0, count, PAIRS):
        places = [least(first + lane, count - 1) for lane in range(PAIRS)]
        rows = [desk.pair_rows[place] for place in places]
        labels = [desk.pair_labels[place].to(first.kind) for place in places]
        factors = row_factors(table.factors, rows, constant(1.0, F64))
        total = Variable(constant(0.0, F64, PAIRS))
        for column, columns in for_columns((table.X, rows), (centers, labels)):
            fetch_ahead(table.X, rows[0], column, len(columns[0]), PAIRS)
            for row, center in zip(*columns, strict=True):
                total.value += metric.term(row.to(F64) * factors - center)
        desk.pair_costs[first] = total.value


def load_part(matrix: Memory, row: Value, first: Value, lanes: int) -> Value:
    """Some columns of one row as float64, with zeros past its end."""
    start, d = row_start(matrix, row), matrix.shape[1]
    inside = constant(list(range(lanes)), I32) < (d - first).to(I32)
    if matrix.layout != "C":
        cells = vector([start[least(first + lane, d - 1) * matrix.strides[1]] for lane in range(lanes)])
        return where(inside, cells, 0.0).to(F64)
    zeros = constant(0.0, matrix.kind, lanes).code
    address = builder().bitcast((start + first).pointer, zeros.type.as_pointer())
    name = f"llvm.masked.load.v{lanes}f{bits(matrix.kind)}.p0"
    return call_named(name, zeros.type, address, I32(bits(matrix.kind) // 8), inside.code, zeros).to(F64)


@emitted(types.int64)
def list_lines(table: Any, rows: Memory, start: Value, stop: Value, lines: Memory) -> Value:
    """Note the addresses of the cache lines that hold `rows[start:stop]`, for prefetching. Returns how many."""
    X, count, per_line = table.X, Variable(constant(0)), 512 // bits(table.X.kind)

    def note(first: Memory, length: Value) -> None:
        address = first.address & -64
        wanted = ((first + length).address - address + 63) >> 6
        wanted = most(least(wanted, lines.size - 16 - count.value), 0)
        for line in steps(0, wanted, 8):
            lines[count.value + line] = constant(list(range(0, 512, 64))) + (address + line * 64)
        count.value += wanted

    if X.layout == "C":
        size = X.shape[1] * (64 // per_line)
        with when(size > 256):
            for place in steps(start, stop):
                note(row_start(X, rows[place]), X.shape[1])
        with when((size > _NARROW) & (size < 257)):
            ends = where((size & 63).equals(0) & (X.address & 63).equals(0), size, size + 63)
            for offset in steps(0, ends, 64):
                for place in steps(start, stop, 8):
                    addresses = rows.load(place, 8) * size + (X.address + least(offset, size - 1))
                    lines[count.value + place - start] = addresses
                count.value += most(stop - start, 0)
    elif X.layout == "F":
        with when((stop > start) & (X.shape[1] > 4)):
            length = least(rows[stop - 1] - rows[start] + 1, (stop - start) * per_line)
            for column in steps(0, X.shape[1]):
                note(X + (column * X.strides[1] + rows[start]), length)
    return count.value


@emitted(types.int64)
def unsafe_flags(table: Any, bounds: Any, first: Value) -> Value:
    """A bit for each of LANES rows from `first` on whose lead is worn away."""
    for vector_of_rows in (bounds.labels, bounds.leads):
        prefetch((vector_of_rows + first).address + 2048)
    with when(table.factors.size > 0):
        for offset in range(0, 8 * LANES, 64):
            prefetch((table.factors + first).address + offset)
    if table.X.layout == "C":
        size = table.X.shape[1] * (bits(table.X.kind) // 8)
        with when(size < _NARROW + 1):
            for line in steps(0, size * LANES, 64):
                prefetch(table.X.address + first * size + line)
    limits = look_up(bounds.limits, bounds.labels.load(first, LANES) + 1)
    return (~(bounds.leads.load(first, LANES) > limits)).flags()


@emitted(types.int64)
def append_rows(flags: Value, first: Value, rows: Memory, count: Value) -> Value:
    """Append the flagged ones of LANES rows from `first` on. Returns the new count; it may write past that."""
    return append_flagged(flags, first, rows, count)


@emitted(types.int64)
def lowest_bit(flags: Value) -> Value:
    return flags.lowest_bit()
