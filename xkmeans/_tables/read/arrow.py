"""Moving values between NumPy and Arrow.

Arrow's own conversions import pandas, which takes longer than a whole small fit. These work on the buffers.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def from_numpy(values: np.ndarray) -> pa.Array:
    """A vector of numbers as an Arrow array."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def from_strings(strings: Sequence[str]) -> pa.Array:
    """Strings as an Arrow array."""
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def string(text: str) -> pa.Scalar:
    """A string as an argument for `pyarrow.compute`."""
    return from_strings([text])[0]


def to_mask(flags: pa.Array) -> np.ndarray:
    """Booleans, with False for a null."""
    return to_floats(flags) == 1


def to_floats(numbers: pa.Array) -> np.ndarray:
    """Numbers as float64, with NaN for a null."""
    if not len(numbers):
        return np.empty(0)
    numbers = numbers.cast(pa.float64(), safe=False)
    values = np.frombuffer(numbers.buffers()[1], np.float64, numbers.offset + len(numbers))[numbers.offset :]
    if numbers.null_count:
        return np.where(to_mask(numbers.is_valid()), values, np.nan)
    return values


def text_bytes(strings: pa.Array) -> bytes:
    """The text of all cells, end to end."""
    _, offsets, data = strings.buffers()
    if data is None or not len(strings):
        return b""
    ends = np.frombuffer(offsets, np.int32, strings.offset + len(strings) + 1)[strings.offset :]
    return data[int(ends[0]) : int(ends[-1])].to_pybytes()


def is_text(dtype: pa.DataType) -> bool:
    return pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype)


def is_number(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells of any type as strings. Nulls stay null."""
    try:
        return cells.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
