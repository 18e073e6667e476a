"""Data frames of pandas, Polars and Arrow as NumPy matrices, with the names of their columns."""

import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from xkmeans._core.vector_columns import as_vectors, columns_behind, coordinate_names, vector_cells

Columns = tuple[Hashable, ...]


def match_columns(present: Columns, wanted: Columns, name: str) -> list[int]:
    """Where each wanted column stands among those present."""
    counts = Counter(present)
    missing = [column for column in wanted if column not in counts]
    if missing:
        raise ValueError(f"{name} lacks the columns {missing}; it has {list(present)}.")
    repeated = [column for column in wanted if counts[column] > 1]
    if repeated:
        raise ValueError(f"{name} has more than one column named {repeated[0]!r}.")
    places = {column: place for place, column in enumerate(present)}
    return [places[column] for column in wanted]


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: no value can belong to a library that was never loaded."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


def from_frame(frame: Any, name: str, wanted: Columns | None) -> tuple[np.ndarray, Columns]:
    """The `wanted` columns of a frame, or all, with NaN for a null; and their names. A vector gives several."""
    vectors = vector_columns(frame)
    if not vectors:
        return _from_numbers(frame, name, wanted)
    present = tuple(frame.column_names if is_instance(frame, "pyarrow", "Table", "RecordBatch") else frame.columns)
    needed = present if wanted is None else columns_behind(wanted, present)
    match_columns(present, needed, name)
    parts, names = [], list[Hashable]()
    for column in needed:
        if column in vectors:
            parts.append(as_vectors(vectors[column], f"Column {column!r} of {name}", "row {}".format))
            names += coordinate_names(column, parts[-1].shape[1], present)
        else:
            parts.append(_from_numbers(frame, name, (column,))[0])
            names.append(column)
    if wanted is not None and tuple(names) != wanted:
        raise ValueError(
            f"The vectors of {name} give it {len(names):,} columns, which are not the fit's {len(wanted):,}."
        )
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1), tuple(names)


def vector_columns(frame: Any) -> dict[Hashable, Any]:
    """The cells of each column that holds vectors."""
    if is_instance(frame, "pandas", "DataFrame"):
        places = [place for place, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
        columns = [(frame.columns[place], frame.iloc[:, place]) for place in places]
    elif is_instance(frame, "polars", "DataFrame"):
        columns = [(column.name, column) for column in frame.get_columns()]
    elif is_instance(frame, "pyarrow", "Table", "RecordBatch"):
        columns = list(zip(frame.column_names, frame.columns, strict=True))
    else:
        columns = []
    return {name: cells for name, column in columns if (cells := vector_cells(column)) is not None}


def _from_numbers(frame: Any, name: str, wanted: Columns | None) -> tuple[np.ndarray, Columns]:
    if is_instance(frame, "pandas", "DataFrame"):
        return _from_pandas(frame, name, wanted)
    import narwhals

    if not isinstance(narwhals.from_native(frame, pass_through=True), narwhals.DataFrame):
        kinds = "an array, or a pandas, Polars, PyArrow or Dask frame"
        raise TypeError(f"{name} must be {kinds}; got a {type(frame).__name__}. Convert it first.")
    frame = narwhals.from_native(frame, eager_only=True)
    columns = tuple(frame.columns)
    if wanted is not None and wanted != columns:
        frame = frame[:, match_columns(columns, wanted, name)]
        columns = wanted
    dtypes = frame.schema.dtypes()
    for column, dtype in zip(columns, dtypes, strict=True):
        if not (dtype.is_numeric() or dtype == narwhals.Boolean):
            raise _not_numbers(name, column, dtype)
    floats = narwhals.Float32 if _all_float32(dtypes) else narwhals.Float64
    return frame.select(narwhals.all().cast(floats)).to_numpy(), columns


def _from_pandas(frame: Any, name: str, wanted: Columns | None) -> tuple[np.ndarray, Columns]:
    columns = tuple(frame.columns)
    if wanted is not None and wanted != columns:
        frame = frame.iloc[:, match_columns(columns, wanted, name)]
        columns = wanted
    dtypes = list(frame.dtypes)
    for column, dtype in zip(columns, dtypes, strict=True):
        if dtype.kind not in "biuf":
            raise _not_numbers(name, column, dtype)
    floats = np.float32 if _all_float32(dtypes) else np.float64
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):  # These have no nulls, and `na_value` would copy.
        return frame.to_numpy(floats), columns
    return frame.to_numpy(floats, na_value=np.nan), columns


def _all_float32(dtypes: list[Any]) -> bool:
    """Or narrower floats."""
    return all(str(dtype).lower() in ("float32", "float16") for dtype in dtypes)


def _not_numbers(name: str, column: Hashable, dtype: Any) -> ValueError:
    return ValueError(f"{name} must hold real numbers, but column {column!r} is {dtype}.")
