"""SIMD code that reads rows of a table in any memory order: transposed, for exact costs, and ahead of time."""

from collections.abc import Iterator
from typing import Any

from numba import types

from xkmeans._core.metrics import Metric
from xkmeans._kernels.numba.simd import (
    F64,
    I8,
    I32,
    Memory,
    Value,
    Variable,
    bits,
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
from xkmeans._kernels.numba.target import AVX2, AVX512, LANES, append_flagged, look_up, pick

PAIRS = max(4, LANES // 2)  # reference costs computed together, one in each float64 lane
_NARROW = 24  # bytes in a row so short that all rows are prefetched, needed or not
_WIDTH = 4  # columns transposed together


def _row_start(matrix: Memory, row: Value) -> Memory:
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


def _transposed(starts: list[Memory], first: Value, count: Value | None) -> list[Value]:
    """_WIDTH columns of contiguous rows, of which any past `count` are zeros.

    Pieces of 16 bytes are joined, then shuffled within those 16 bytes.
    """
    if starts[0].kind == I8:  # The columns of a row make one int32.
        word_list = vector([start.load(first, _WIDTH).view(I32).lane(0) for start in starts])
        return [word_list >> 8 * column & 0xFF for column in range(_WIDTH)]
    piece, lanes = 128 // bits(starts[0].kind), len(starts)
    columns = []
    for offset in range(0, _WIDTH, piece):
        pieces = [
            start.load(first + offset, piece)
            if count is None
            else start.load_first(first + offset, count - offset, piece)
            for start in starts
        ]
        vectors = [joined(pieces[at::piece]) for at in range(piece)]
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


class _Columns:
    """Reads columns of a matrix for some rows, one in each lane."""

    def __init__(self, matrix: Memory, rows: list[Value]) -> None:
        self.matrix, self.rows = matrix, rows
        self.starts = [_row_start(matrix, row) for row in rows]

    def read(self, first: Value, width: int, count: Value | None = None) -> list[Value]:
        if self.matrix.layout == "C" and width > 1:
            return _transposed(self.starts, first, count)[:width]
        step = 1 if self.matrix.layout == "C" else self.matrix.strides[1]
        return [vector([start[(first + at) * step] for start in self.starts]) for at in range(width)]


class _ColumnMajor(_Columns):
    """Where the rows lie close together, it loads whole runs of each column and picks their cells out of those."""

    def __init__(self, matrix: Memory, rows: list[Value]) -> None:
        super().__init__(matrix, rows)
        indices, self.word_list = vector(rows), bits(matrix.kind) // 32  # A float64 is picked as two int32.
        self.lowest, highest = indices.fold(least), indices.fold(most)
        self.span = (highest - self.lowest + 1) * self.word_list
        self.close = (self.span < 24 * LANES) & (highest + LANES < matrix.shape[0])
        starts, count = (indices - self.lowest).to(I32) * self.word_list, len(rows) * self.word_list
        self.places = [
            shuffle(starts, None, [word % count // self.word_list for word in range(first, first + LANES)])
            + constant([word % self.word_list for word in range(LANES)], I32)
            for first in range(0, count, LANES)
        ]

    def read(self, first: Value, width: int, count: Value | None = None) -> list[Value]:
        matrix, lanes = self.matrix, len(self.rows)
        columns = [Variable(constant(0.0, matrix.kind, lanes)) for _ in range(width)]
        with when(self.close):
            runs = [(matrix + ((first + at) * matrix.strides[1] + self.lowest)).view(I32) for at in range(width)]
            found = [[Variable(constant(0, I32, LANES)) for _ in self.places] for _ in runs]
            for word in steps(0, self.span, LANES):
                for run, parts in zip(runs, found, strict=True):
                    for part, places in zip(parts, self.places, strict=True):
                        part.value = where(places < word.to(I32), part.value, pick(run + word, places))
            for column, parts in zip(columns, found, strict=True):
                column.value = shuffle(joined([part.value for part in parts]).view(matrix.kind), None, range(lanes))
        with when(~self.close):
            for column, cells in zip(columns, super().read(first, width), strict=True):
                column.value = cells
        return [column.value for column in columns]


def for_columns(*sources: tuple[Memory, list[Value]]) -> Iterator[tuple[Value, list[list[Value]]]]:
    """Loop over the columns of equally wide matrices, from left to right, with the given rows in the lanes.

    Yields the first column's number and a few vectors for each source. The body is written twice: for
    _WIDTH columns at a time, and for those that remain, which may be followed by zeros.
    """
    readers = [(_ColumnMajor if AVX2 and matrix.layout == "F" else _Columns)(matrix, rows) for matrix, rows in sources]
    d, piece = sources[0][0].shape[1], 1
    if AVX512 and all(matrix.layout == "C" and matrix.kind != I8 for matrix, _ in sources):  # Masked loads are quick.
        piece = max(128 // bits(matrix.kind) for matrix, _ in sources)
    for first in steps(0, d & -_WIDTH, _WIDTH):
        yield first, [reader.read(first, _WIDTH) for reader in readers]
    for first in steps(d & -_WIDTH, d, piece):
        yield first, [reader.read(first, min(piece, _WIDTH - 1), d - first) for reader in readers]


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
def reference_costs(metric: Metric, table: Any, centers: Memory, count: Value, scratch: Any) -> None:
    """The reference cost of the desk's first `count` pairs of a row and a label."""
    for first in steps(0, count, PAIRS):
        places = [least(first + lane, count - 1) for lane in range(PAIRS)]
        rows = [scratch.pair_rows[place] for place in places]
        labels = [scratch.pair_labels[place].to(first.kind) for place in places]
        factors = row_factors(table.factors, rows, constant(1.0, F64))
        total = Variable(constant(0.0, F64, PAIRS))
        for column, columns in for_columns((table.X, rows), (centers, labels)):
            fetch_ahead(table.X, rows[0], column, len(columns[0]), PAIRS)
            for row, center in zip(*columns, strict=True):
                total.value += metric.term(row.to(F64) * factors - center)
        scratch.pair_costs[first] = total.value


def load_part(matrix: Memory, row: Value, first: Value, lanes: int) -> Value:
    """Some columns of one row as float64, with zeros past its end."""
    start, d = _row_start(matrix, row), matrix.shape[1]
    if matrix.layout == "C":
        return start.load_first(first, d - first, lanes).to(F64)
    cells = vector([start[least(first + lane, d - 1) * matrix.strides[1]] for lane in range(lanes)])
    return where(constant(list(range(lanes)), I32) < (d - first).to(I32), cells, 0.0).to(F64)


@emitted(types.float64)
def quick_cost(metric: Metric, table: Any, centers: Memory, row: Value, label: Value) -> Value:
    """The terms of a reference cost, added in another order: the sum is within a share d * 2^-52 of it."""
    factor, total = row_factor(table.factors, row), Variable(constant(0.0, F64, LANES))
    for first in steps(0, table.X.shape[1], LANES):
        cells, center = load_part(table.X, row, first, LANES), load_part(centers, label.to(row.kind), first, LANES)
        total.value += metric.term(cells * factor - center)
    return total.value.fold(Value.__add__)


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
                note(_row_start(X, rows[place]), X.shape[1])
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
def flag_unsafe(table: Any, bounds: Any, start: Value, stop: Value, flags: Memory) -> Value:
    """For each LANES rows, note a bit for each whose lead is worn away. Returns how many there are."""
    count, size = Variable(constant(0)), table.X.shape[1] * (bits(table.X.kind) // 8)
    for group in steps(0, (stop - start) / LANES * (bounds.gaps.size > 0).to(start.kind)):
        first = start + group * LANES
        for vector_of_rows in (bounds.labels, bounds.gaps):
            prefetch((vector_of_rows + first).address + 2048)
        with when(table.factors.size > 0):
            for offset in range(0, 8 * LANES, 64):
                prefetch((table.factors + first).address + offset)
        if table.X.layout == "C":
            with when(size < _NARROW + 1):
                for line in steps(0, size * LANES, 64):
                    prefetch(table.X.address + first * size + line)
        limits = look_up(bounds.limits, bounds.labels.load(first, LANES) + 1)
        flags[group] = found = (~(bounds.gaps.load(first, LANES) > limits)).flags()
        count.value += found.bit_count()
    return count.value


@emitted(types.int64)
def list_flagged(flags: Memory, flagged: Value, start: Value, stop: Value, rows: Memory, count: Value) -> Value:
    """Append rows to the `count` in `rows`: by their flags in the first `flagged` groups, and then all.

    Returns the new count, and may write past it. In one loop with `flag_unsafe`, loads would wait for these stores.
    """
    total = Variable(count)
    for group in steps(0, flagged):
        total.value = append_flagged(flags[group], start + group * LANES, rows, total.value)
    rest = start + flagged * LANES
    for first in steps(rest, stop, LANES):
        rows[total.value + first - rest] = constant(list(range(LANES))) + first
    return total.value + stop - rest


@emitted(types.int64)
def lowest_bit(flags: Value) -> Value:
    return flags.lowest_bit()
