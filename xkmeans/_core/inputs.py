"""Turning what users pass as rows, weights and centres into float arrays, or refusing it."""

import sys
from collections import Counter
from collections.abc import Hashable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xkmeans._core.device import HOST, Array, Device, device_of, to_host

MOST_COLUMNS = 1 << 20  # A float32 sum over more has no useful error bound.

Columns = tuple[Hashable, ...]


@dataclass(frozen=True)
class Matrix:
    """A user's table as a two-dimensional float32 or float64 array."""

    values: Array
    device: Device  # Where the input was, and so where results go.
    dtype: type[np.floating]  # Of centres and distances.
    columns: Columns | None = None

    def in_floats(self) -> "Matrix":
        """The same table, if it was made with `keep_bytes`, as it would be without."""
        return replace(self, values=as_matrix(self.values).values) if self.device is HOST else self


def as_matrix(X: Any, name: str = "X", columns: Columns | None = None, keep_bytes: bool = False) -> Matrix:
    """Check the kind and shape of a table; `columns` picks and orders those of a frame by name.

    With `keep_bytes`, a row-major NumPy array of uint8 is left as it is. Values are not read here: the first pass
    over the rows checks them, where they live.
    """
    refuse_sparse(X, name)
    names = None
    if hasattr(X, "columns"):
        X, names = _from_frame(X, name, columns)
    device = device_of(X)
    X = _from_host(X, name) if device is HOST else X.detach() if device.name == "torch" else X
    check_shape(tuple(X.shape), name)
    xp = device.xp
    if X.dtype == xp.float32:
        return Matrix(X, device, np.float32, names)
    if X.dtype != xp.float64 and not (keep_bytes and device is HOST and X.dtype == np.uint8 and X.flags.c_contiguous):
        if not xp.isdtype(X.dtype, ("bool", "integral", "real floating")):
            raise ValueError(f"{name} must hold real numbers, got {X.dtype}.")
        # float32 holds every type of up to 16 bits exactly, in half the memory.
        small = X.dtype == xp.bool or (xp.iinfo if xp.isdtype(X.dtype, "integral") else xp.finfo)(X.dtype).bits <= 16
        if not small and device.widest_float != xp.float64:
            return Matrix(to_host(X).astype(np.float64), device, np.float32, names)
        with X.device if device.name == "cupy" else nullcontext():  # CuPy computes on its current device.
            X = xp.astype(X, xp.float32 if small else xp.float64)
    return Matrix(X, device, np.float64 if device.widest_float == xp.float64 else np.float32, names)


def refuse_sparse(X: Any, name: str) -> None:
    if hasattr(type(X), "nnz") or (device_of(X).name == "torch" and "sparse" in str(X.layout)):
        raise TypeError(f"{name} is sparse, and xkmeans needs dense data. Convert it, as with {name}.toarray().")


def refuse_masked(values: Any, name: str) -> None:
    if _is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values):
        raise ValueError(f"{name} is masked at {_place(np.argwhere(values.mask)[0])}. Fill or drop it first.")


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2:
        hint = f" For a single column, pass np.reshape({name}, (-1, 1))." if len(shape) == 1 else ""
        raise ValueError(f"{name} must be 2-D, rows by columns; got a {len(shape)}-D array of shape {shape}.{hint}")
    if 0 in shape:
        raise ValueError(f"{name} is empty: it has {shape[0]} rows and {shape[1]} columns.")
    if shape[1] > MOST_COLUMNS:
        raise ValueError(f"{name} has {shape[1]:,} columns; the limit is {MOST_COLUMNS:,}.")


def as_weights(weights: Any, X: Any, n: int, device: Device) -> Array | None:
    """One float64 weight a row, in `device`. A pandas Series is aligned with the index of a pandas `X`."""
    if weights is None:
        return None
    labelled = _is_instance(weights, "pandas", "Series") and _is_instance(X, "pandas", "DataFrame")
    if labelled and not weights.index.equals(X.index):
        if not weights.index.is_unique or not X.index.isin(weights.index).all():
            raise ValueError(
                "sample_weight is a Series whose index does not match that of X. "
                "Pass sample_weight.to_numpy() to match them by position."
            )
        weights = weights.reindex(X.index)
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


def cell_name(row: int, column: int, columns: Columns | None) -> str:
    return f"row {row}, column {column if columns is None else repr(columns[column])}"


def match_columns(present: Columns, wanted: Columns, name: str) -> list[int]:
    """Where each wanted column stands among those present."""
    counts = Counter(present)
    if missing := [column for column in wanted if column not in counts]:
        raise ValueError(f"{name} lacks the columns {missing}; it has {list(present)}.")
    if repeated := [column for column in wanted if counts[column] > 1]:
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}.")
    places = {column: place for place, column in enumerate(present)}
    return [places[column] for column in wanted]


def _is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: no value can belong to a library that was never loaded."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def _from_host(values: Any, name: str) -> np.ndarray:
    refuse_masked(values, name)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length.") from error
    if array.dtype.kind in "OSU":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError):
            for index, cell in np.ndenumerate(array.astype(object)):
                try:
                    float(cell)
                except (TypeError, ValueError):
                    raise ValueError(f"{name} must hold numbers, got {cell!r} at {_place(index)}.") from None
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}.")
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))


def _place(index: Any) -> str:
    return ", ".join(f"{axis} {at}" for axis, at in zip(("row", "column"), index, strict=False)) or "its only cell"


def _from_frame(frame: Any, name: str, wanted: Columns | None) -> tuple[np.ndarray, Columns]:
    is_pandas = _is_instance(frame, "pandas", "DataFrame")
    if not is_pandas:
        import narwhals

        frame = narwhals.from_native(frame, eager_only=True)
    columns = tuple(frame.columns)
    if wanted is not None and wanted != columns:
        places = match_columns(columns, wanted, name)
        frame, columns = frame.iloc[:, places] if is_pandas else frame[:, places], wanted
    dtypes = list(frame.dtypes if is_pandas else frame.schema.dtypes())
    for column, dtype in zip(columns, dtypes, strict=True):
        if not (dtype.kind in "biuf" if is_pandas else dtype.is_numeric() or dtype == narwhals.Boolean):
            raise ValueError(f"{name} must hold real numbers, but column {column!r} is {dtype}.")
    single = all(str(dtype).lower() == "float32" for dtype in dtypes)
    if not is_pandas:
        return frame.select(narwhals.all().cast(narwhals.Float32 if single else narwhals.Float64)).to_numpy(), columns
    missing = {} if all(isinstance(dtype, np.dtype) for dtype in dtypes) else {"na_value": np.nan}
    return frame.to_numpy(np.float32 if single else np.float64, **missing), columns
