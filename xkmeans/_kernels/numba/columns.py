"""Reading the columns of a few rows, with a row in each SIMD lane, from a table in any memory order."""

from collections.abc import Iterator

from xkmeans._kernels.numba.narrow import is_narrow, widened
from xkmeans._kernels.numba.simd import (
    F32,
    I8,
    I32,
    Memory,
    Value,
    Variable,
    bits,
    constant,
    joined,
    least,
    most,
    shuffle,
    steps,
    vector,
    when,
    where,
)
from xkmeans._kernels.numba.target import AVX2, AVX512, LANES, pick

_WIDTH = 4  # columns that are transposed together: one piece of float32
_PIECE_BITS = 128  # Shuffles are quickest within pieces of a register this long.
_MOST_RUN_LOADS = 24  # Rows that lie within this many vectors of a column are picked out of those, not loaded singly.


def for_columns(*sources: tuple[Memory, list[Value]]) -> Iterator[tuple[Value, list[list[Value]]]]:
    """Loop over the columns of equally wide matrices, from left to right, with the given rows in the lanes.

    Yields the first column's number and a few vectors for each source. The body is written twice: for
    _WIDTH columns at a time, and for those that remain, which may be followed by zeros.
    """
    readers = [_reader_for(matrix, rows) for matrix, rows in sources]
    matrices = [matrix for matrix, _ in sources]
    d = matrices[0].shape[1]
    whole = d & -_WIDTH
    for first in steps(0, whole, _WIDTH):
        yield first, [reader.read(first, _WIDTH) for reader in readers]
    last_width = _last_width(matrices)
    for first in steps(whole, d, last_width):
        yield first, [reader.read(first, min(last_width, _WIDTH - 1), d - first) for reader in readers]


def _last_width(matrices: list[Memory]) -> int:
    """How many of the remaining columns to read at a time. More than one takes masked loads, quick only in AVX-512."""
    if AVX512 and all(matrix.layout == "C" and not is_narrow(matrix) for matrix in matrices):
        return max(_PIECE_BITS // bits(matrix.dtype) for matrix in matrices)
    return 1


class _Reader:
    """Reads columns of a matrix for some rows."""

    def __init__(self, matrix: Memory, rows: list[Value]) -> None:
        self.matrix = matrix
        self.rows = rows
        self.starts = [matrix.row_start(row) for row in rows]

    def read(self, first: Value, width: int, count: Value | None = None) -> list[Value]:
        """A vector for each of `width` columns from `first` on. If only `count` of them exist, the rest are zeros."""
        is_row_major = self.matrix.layout == "C"
        if is_row_major and width > 1:
            if is_narrow(self.matrix):
                return _transposed_narrow(self.matrix, self.starts, first)
            return _transposed(self.starts, first, count)[:width]
        stride = 1 if is_row_major else self.matrix.strides[1]
        columns = [vector([start[(first + offset) * stride] for start in self.starts]) for offset in range(width)]
        return [widened(self.matrix, column) for column in columns]


class _ColumnMajorReader(_Reader):
    """Where columns are contiguous and the rows close together, it loads a run of each and picks their cells out.

    It counts in int32 *words*, so a float64 is picked as two.
    """

    def __init__(self, matrix: Memory, rows: list[Value]) -> None:
        super().__init__(matrix, rows)
        indices = vector(rows)
        cell_words = bits(matrix.dtype) // 32
        self.lowest = indices.fold(least)
        highest = indices.fold(most)
        self.run_words = (highest - self.lowest + 1) * cell_words
        self.are_close = (self.run_words < _MOST_RUN_LOADS * LANES) & (highest + LANES < matrix.shape[0])
        self.are_close &= matrix.strides[0].equals(1)

        first_words = (indices - self.lowest).to(I32) * cell_words
        wanted = len(rows) * cell_words
        within_cell = constant([word % cell_words for word in range(LANES)], I32)
        self.places = []  # in a run, of the words that are wanted, LANES at a time
        for first in range(0, wanted, LANES):
            row_of_word = [word % wanted // cell_words for word in range(first, first + LANES)]
            self.places.append(shuffle(first_words, None, row_of_word) + within_cell)

    def read(self, first: Value, width: int, count: Value | None = None) -> list[Value]:
        columns = [Variable(constant(0.0, self.matrix.dtype, len(self.rows))) for _ in range(width)]
        with when(self.are_close):
            self._pick_from_runs(first, columns)
        with when(~self.are_close):
            for column, cells in zip(columns, super().read(first, width), strict=True):
                column.value = cells
        return [column.value for column in columns]

    def _pick_from_runs(self, first: Value, columns: list[Variable]) -> None:
        matrix = self.matrix
        starts = (matrix + ((first + offset) * matrix.strides[1] + self.lowest) for offset in range(len(columns)))
        runs = [start.view(I32) for start in starts]
        picked = [[Variable(constant(0, I32, LANES)) for _ in self.places] for _ in runs]
        for word in steps(0, self.run_words, LANES):
            for run, parts in zip(runs, picked, strict=True):
                for part, places in zip(parts, self.places, strict=True):
                    part.value = where(places < word.to(I32), part.value, pick(run + word, places))
        for column, parts in zip(columns, picked, strict=True):
            cells = joined([part.value for part in parts]).view(matrix.dtype)
            column.value = shuffle(cells, None, range(len(self.rows)))


def _reader_for(matrix: Memory, rows: list[Value]) -> _Reader:
    if AVX2 and matrix.layout != "C" and not is_narrow(matrix):
        return _ColumnMajorReader(matrix, rows)
    return _Reader(matrix, rows)


def _transposed_narrow(matrix: Memory, starts: list[Memory], first: Value) -> list[Value]:
    """_WIDTH columns of contiguous rows of narrow cells, as float32."""
    if matrix.dtype == I8:  # The columns of a row make one int32.
        words = vector([start.load(first, _WIDTH).view(I32).lane(0) for start in starts])
        if matrix.storage == "int8":
            return [((words << 8 * (3 - column)) >> 24).to(F32) for column in range(_WIDTH)]
        return [((words >> 8 * column) & 0xFF).to(F32) for column in range(_WIDTH)]
    pieces = [start.load(first, _WIDTH) for start in starts]
    vectors = [widened(matrix, joined(pieces[row::_WIDTH])) for row in range(_WIDTH)]
    return _interleaved(_interleaved(vectors))


def _transposed(starts: list[Memory], first: Value, count: Value | None) -> list[Value]:
    """_WIDTH columns of contiguous rows, of which any past `count` are zeros.

    A piece of each row is loaded, the pieces are joined into vectors, and those are shuffled within their pieces.
    """
    piece = _PIECE_BITS // bits(starts[0].dtype)  # cells
    columns = []
    for offset in range(0, _WIDTH, piece):
        if count is None:
            pieces = [start.load(first + offset, piece) for start in starts]
        else:
            pieces = [start.load_first(first + offset, count - offset, piece) for start in starts]
        vectors = [joined(pieces[row::piece]) for row in range(piece)]
        for _ in range(piece.bit_length() - 1):  # Interleaving, log2(piece) times over, is a transposition.
            vectors = _interleaved(vectors)
        columns += vectors
    return columns


def _interleaved(vectors: list[Value]) -> list[Value]:
    """Pair the first half of the vectors with the second, and interleave each pair's cells within their pieces."""
    piece = len(vectors)
    half = piece // 2
    lanes = vectors[0].lanes
    result = []
    for a, b in zip(vectors[:half], vectors[half:], strict=True):
        for offset in (0, half):  # the low half of each piece, then the high one
            cells = [start + offset + cell for start in range(0, lanes, piece) for cell in range(half)]
            from_both = [lane for cell in cells for lane in (cell, lanes + cell)]
            result.append(shuffle(a, b, from_both))
    return result
