"""Turning what users pass as rows, weights and centres into float arrays, or refusing it."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Array, Device, device_of, to_host
from xkmeans._core.frames import Columns, from_frame, is_instance, vector_columns
from xkmeans._core.sparse import as_csr, is_sparse
from xkmeans._core.storage import is_stored_as_is, storage_of
from xkmeans._core.vector_columns import as_vectors, vector_cells

MOST_COLUMNS = 1 << 20  # A float32 sum over more has no useful error bound.
MOST_SPARSE_COLUMNS = 1 << 24  # Centres are dense, and each takes 134 MB at this width.
_EXACT_IN_FLOAT32_BITS = 16  # float32 holds every type of up to this many bits exactly, in half the memory.


@dataclass(frozen=True)
class Matrix:
    """A user's table as a two-dimensional array of one of the `STORAGE_TYPES`, or as a `Csr`."""

    values: Array
    device: Device  # Where the input was, and so where results go.
    dtype: type[np.floating]  # Of centres and distances.
    columns: Columns | None = None

    @property
    def floats(self) -> Array:
        """The values as float32 or float64. Narrower ones are copied."""
        return _as_floats(self.values, self.device, "X") if storage_of(self.values).is_narrow else self.values


def as_matrix(X: Any, name: str = "X", columns: Columns | None = None, widest: int = MOST_COLUMNS) -> Matrix:
    """Check the kind and shape of a table; `columns` picks and orders those of a frame by name.

    Values are not read here: the first pass over the rows checks them, where they live.
    """
    if is_sparse(X):
        check_shape(tuple(X.shape), name, MOST_SPARSE_COLUMNS)
        array, device = as_csr(X, name)
        return Matrix(array, device, array.dtype.type)
    X = collected(X)
    names = None
    if hasattr(X, "columns"):
        X, names = from_frame(X, name, columns)
    elif (cells := vector_cells(X)) is not None:
        X = as_vectors(cells, name, "row {}".format)
    device = device_of(X)
    if device is HOST:
        X = _from_host(X, name)
    elif device.name == "torch":
        X = X.detach()
    check_shape(tuple(X.shape), name, widest)
    if not is_stored_as_is(X):
        X = _as_floats(X, device, name)
    elif storage_of(X).gives_float32:
        return Matrix(X, device, np.float32, names)
    return Matrix(X, device, np.float64 if device.widest_float == device.xp.float64 else np.float32, names)


def collected(X: Any) -> Any:
    """A Polars `LazyFrame` as a frame, and anything else as it is."""
    return X.collect() if is_instance(X, "polars", "LazyFrame") else X


def _as_floats(X: Array, device: Device, name: str) -> Array:
    """X in float32 if that holds its type exactly, and else in float64: on the host, if its device has none."""
    xp = device.xp
    is_narrow = is_stored_as_is(X) and storage_of(X).is_narrow
    if not is_narrow and not xp.isdtype(X.dtype, ("bool", "integral", "real floating")):
        raise ValueError(f"{name} must hold real numbers, got {X.dtype}.")
    fits_float32 = is_narrow or _bits(X.dtype, xp) <= _EXACT_IN_FLOAT32_BITS
    if not fits_float32 and device.widest_float != xp.float64:
        return to_host(X).astype(np.float64)
    with X.device if device.name == "cupy" else nullcontext():  # CuPy computes on its current device.
        return xp.astype(X, xp.float32 if fits_float32 else xp.float64)


def _bits(dtype: Any, xp: Any) -> int:
    if dtype == xp.bool:
        return 1
    info = xp.iinfo if xp.isdtype(dtype, "integral") else xp.finfo
    return int(info(dtype).bits)


def has_vectors(X: Any) -> bool:
    """Whether X is a column of vectors, or a frame with one."""
    return bool(vector_columns(X)) if hasattr(X, "columns") else vector_cells(X) is not None


def as_points(points: Any, name: str, columns: Columns | None = None) -> Array:
    """Centres, of dense or sparse rows, as a dense array of floats."""
    points = points.compute() if is_sparse(getattr(points, "_meta", None)) else points  # a Dask array of sparse chunks
    values = as_matrix(points, name, columns, MOST_SPARSE_COLUMNS).floats
    return values.toarray() if is_sparse(values) else values


def refuse_masked(values: Any, name: str) -> None:
    """Raise `ValueError` for a masked cell, whose hidden value NumPy would otherwise hand over."""
    if is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values):
        raise ValueError(f"{name} is masked at {_place(np.argwhere(values.mask)[0])}. Fill or drop it first.")


def check_shape(shape: tuple[int, ...], name: str, widest: int = MOST_COLUMNS) -> None:
    """Refuse any shape but that of a matrix with cells, and with no more columns than the limit."""
    if len(shape) != 2:
        hint = f" For a single column, pass np.reshape({name}, (-1, 1))." if len(shape) == 1 else ""
        raise ValueError(f"{name} must be 2-D, rows by columns; got a {len(shape)}-D array of shape {shape}.{hint}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: it has {shape[0]} rows and {shape[1]} columns.")
    if shape[1] > widest:
        raise ValueError(f"{name} has {shape[1]:,} columns; the limit is {widest:,}.")


def as_weights(weights: Any, X: Any, n: int, device: Device) -> Array | None:
    """One float64 weight a row, in `device`. A pandas Series is aligned with the index of a pandas `X`."""
    if weights is None:
        return None
    if is_instance(weights, "pandas", "Series") and is_instance(X, "pandas", "DataFrame"):
        weights = _aligned(weights, X.index)
    if device_of(weights) is HOST:
        weights = _from_host(weights, "sample_weight")
    if device_of(weights).xp.isdtype(weights.dtype, "complex floating"):
        raise ValueError(f"sample_weight must hold real numbers, got {weights.dtype}.")
    if weights.ndim == 0:
        return device.full(n, float(weights), device.xp.float64)
    if tuple(weights.shape) != (n,):
        raise ValueError(f"sample_weight must have one value for each of {n} rows, got shape {tuple(weights.shape)}.")
    if device_of(weights).name == "torch":  # NumPy has no bfloat16.
        weights = weights.detach().float() if weights.element_size() < 4 else weights.detach()
    return device.put(weights, device.xp.float64)


def _aligned(weights: Any, index: Any) -> Any:
    """A pandas Series of weights, in the order of a frame's index."""
    if weights.index.equals(index):
        return weights
    if not weights.index.is_unique or not index.isin(weights.index).all():
        raise ValueError(
            "sample_weight is a Series whose index does not match that of X. "
            "Pass sample_weight.to_numpy() to match them by position."
        )
    return weights.reindex(index)


def cell_name(row: int, column: int, columns: Columns | None) -> str:
    """A cell, for a message. Its column goes by name if it has one."""
    return f"row {row}, column {column if columns is None else repr(columns[column])}"


def _from_host(values: Any, name: str) -> np.ndarray:
    """Anything that NumPy converts, as an aligned array of numbers in the machine's byte order."""
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length.") from error
    if array.dtype.kind in "OSU":  # objects or text
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            _refuse_first_non_number(array, name)
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # bfloat16 and its like, from ml_dtypes
        return array if name == "X" and is_stored_as_is(array) else array.astype(np.float32)
    if array.dtype == np.dtype("V2"):
        raise ValueError(
            f"{name} has cells of two bytes and no type. If they were saved as bfloat16, view them as that."
        )
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}.")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def _refuse_first_non_number(array: np.ndarray, name: str) -> None:
    for index, cell in np.ndenumerate(array.astype(object)):
        try:
            float(cell)
        except (TypeError, ValueError):
            raise ValueError(f"{name} must hold numbers, got {cell!r} at {_place(index)}.") from None


def _place(index: Any) -> str:
    """An index of up to two axes, in words."""
    return ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False)) or "its only cell"
