"""Columns whose cells are equally long lists of numbers, as embeddings are stored.

Coordinate i of `x` is called `x[i]`. Arrow reads them, and is imported only where there is one.
"""

import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import numpy as np

FIRST_ROWS = 256  # of a table that is read in batches: their vectors show how long all must be
_COORDINATE = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)


def coordinate_names(column: Hashable, width: int, present: Iterable[Hashable]) -> list[str]:
    """None may be among the names that are `present` in the table."""
    names = [f"{column}[{place}]" for place in range(width)]
    if taken := sorted(set(names).intersection(present)):
        raise ValueError(f"The column {taken[0]!r} has the name of a coordinate of {column!r}. Rename one of them.")
    return names


def coordinate_of(name: Hashable) -> tuple[str, int] | None:
    """The column and the place that a coordinate's name spells, if it is one."""
    found = _COORDINATE.fullmatch(name) if isinstance(name, str) else None
    return found and (found[1], int(found[2]))


def columns_behind(wanted: Iterable[Hashable], present: Collection[Hashable]) -> tuple[Hashable, ...]:
    """The wanted names, with their column once in place of its coordinates."""
    by_text, known = {str(column): column for column in present}, set(present)

    def behind(name: Hashable) -> Hashable:
        coordinate = None if name in known else coordinate_of(name)
        return by_text.get(coordinate[0], coordinate[0]) if coordinate else name

    return tuple(dict.fromkeys(map(behind, wanted)))


def is_vector_type(kind: Any) -> bool:
    """Of an Arrow type."""
    from pyarrow import types

    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return is_list and (types.is_floating(kind.value_type) or types.is_integer(kind.value_type))


def vector_cells(column: Any) -> Any | None:
    """A column of pandas, Polars, Arrow or NumPy objects in Arrow, if it holds vectors."""
    library = type(column).__module__.partition(".")[0]
    if library == "polars" and hasattr(column, "dtype") and column.dtype.is_nested():
        column = column.to_arrow()
    elif library in ("pandas", "numpy") and column.ndim == 1 and column.dtype.kind == "O":
        column = _from_objects(column)
    is_arrow = "pyarrow" in sys.modules and isinstance(getattr(column, "type", None), sys.modules["pyarrow"].DataType)
    if is_arrow and getattr(column.type, "extension_name", "") == "arrow.fixed_shape_tensor":
        column = column.cast(column.type.storage_type)
    return column if is_arrow and is_vector_type(column.type) else None


def _from_objects(column: Any) -> Any | None:
    first = next((cell for cell in column if isinstance(cell, str) or np.iterable(cell)), "")
    if isinstance(first, str):
        return None
    import pyarrow as pa

    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):  # They are arrays of several dtypes, or not all numbers.
        try:
            return pa.array([np.asarray(cell, float) if np.iterable(cell) else None for cell in column])
        except (pa.ArrowException, TypeError, ValueError):
            return None


def usual_length(cells: Any) -> tuple[int, float]:
    """The commonest length of some vectors, and the share of those that are there which have it."""
    lengths, counts = np.unique(_lengths(cells.drop_null()), return_counts=True)
    return (int(lengths[counts.argmax()]), counts.max() / counts.sum()) if len(counts) else (0, 0.0)


def as_vectors(cells: Any, what: str, row_name: Callable[[int], str], width: int | None = None) -> np.ndarray:
    """The matrix of a column, in its own dtype and if possible in place. A null within a vector becomes NaN."""
    lengths = _lengths(cells)
    width = usual_length(cells)[0] if width is None else width
    for row in np.flatnonzero(lengths != width)[:1].tolist():
        if lengths[row] < 0:
            raise ValueError(f"{what} has no vector in {row_name(row)}. Fill or drop that row first.")
        raise ValueError(
            f"{what} has a vector of {lengths[row]:,} numbers in {row_name(row)}, where {width:,} are wanted."
        )
    parts = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in getattr(cells, "chunks", [cells])]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0)])).reshape(len(cells), width)


def _lengths(cells: Any) -> np.ndarray:
    """Of each vector; -1 for a null."""
    import pyarrow.compute as pc

    return np.asarray(pc.list_value_length(cells).fill_null(-1))
