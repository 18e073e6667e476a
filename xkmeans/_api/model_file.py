"""The model file: an `.npz` of plain arrays and one JSON text, with no pickle. docs/model-file.md has the format.

A fit comes and goes as a mapping of the fields of `Clustering`. Its labels are not stored.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from xkmeans._core.device import to_host
from xkmeans._core.files import whole_file
from xkmeans._core.frames import Columns
from xkmeans._core.metrics import Metric

FORMAT = "xkmeans"
VERSION = 2
_MOST_UNPACKED_BYTES = 8 << 30  # of one array: far above any model's, and a small file cannot claim more memory
_SCALAR_FIELDS = {"inertia": float, "n_iter": int, "stop_reason": str, "backend": str, "kernels": str, "occupied": int}
_SEQUENCE_FIELDS = ("history", "restarts")
SIGNS_OF_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def write_model(path: str | os.PathLike[str], fit: Mapping[str, Any], table: dict[str, Any] | None = None) -> None:
    """Write the fields of a fit. `table` says how a table's columns become the fit's, and must suit JSON."""
    meta = {
        "format": FORMAT,
        "version": VERSION,
        "metric": {name: getattr(fit["metric"], name) for name in ("name", "p", "center")},
        "columns": fit["columns"],
        **{name: fit[name] for name in (*_SCALAR_FIELDS, *_SEQUENCE_FIELDS)},
        "table": table,
    }
    text = json.dumps(meta, default=_json_scalar)
    centers = to_host(fit["centers"])
    sizes = to_host(fit["sizes"]).astype(np.int64)
    with whole_file(path) as file:
        np.savez(file, meta=np.frombuffer(text.encode(), np.uint8), centers=centers, sizes=sizes)


def _json_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise ValueError(f"A model file names columns by text or numbers, so it cannot hold {value!r}.")


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The `fit` and the `table` that `write_model` was given."""
    with Path(path).expanduser().open("rb") as file:
        with reporting_damage(path):
            meta = json.loads(_read_array(file, "meta").tobytes())
            if meta["format"] != FORMAT:
                raise ValueError("its format has another name")
            is_newer = meta["version"] > VERSION
        if is_newer:
            raise ValueError(
                f"{os.fspath(path)} is a version {meta['version']} model file, from a newer xkmeans. "
                f"This one reads up to version {VERSION}: upgrade it."
            )
        with reporting_damage(path):
            centers = _read_array(file, "centers")
            sizes = _read_array(file, "sizes")
            return _checked_fields(meta, centers, sizes), meta["table"]


@contextmanager
def reporting_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a file into one clear error."""
    try:
        yield
    except SIGNS_OF_DAMAGE as error:
        raise ValueError(f"{os.fspath(path)} is damaged, or is not an xkmeans model file ({error}).") from error


def _read_array(file: IO[bytes], name: str) -> np.ndarray:
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.getinfo(f"{name}.npy").file_size > _MOST_UNPACKED_BYTES:
                raise ValueError(f"{name} is larger than the limit of {_MOST_UNPACKED_BYTES >> 30} GiB")
            with archive.open(f"{name}.npy") as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read(1)  # Reaching the end checks the checksum.
                return array
    except (OSError, MemoryError) as error:  # from an offset or a shape that makes no sense
        raise ValueError(str(error)) from error


def _checked_fields(meta: dict[str, Any], centers: np.ndarray, sizes: np.ndarray) -> dict[str, Any]:
    columns = _column_names(meta["columns"])
    if centers.ndim != 2 or not centers.size or centers.dtype.char not in "fd" or not np.isfinite(centers).all():
        raise ValueError("its centres are not a matrix of finite numbers")
    k, d = centers.shape
    if sizes.shape != (k,) or sizes.dtype.kind != "i" or (columns is not None and len(columns) != d):
        raise ValueError("its sizes or columns do not match its centres")
    return {
        "centers": centers,
        "labels": None,
        "sizes": sizes,
        "columns": columns,
        "metric": Metric.named(**meta["metric"]),
        **{name: kind(meta[name]) for name, kind in _SCALAR_FIELDS.items()},
        **{name: tuple(map(float, meta[name])) for name in _SEQUENCE_FIELDS},
    }


def _column_names(stored: list[Any] | None) -> Columns | None:
    """JSON has no tuples, so the names of a pandas MultiIndex come back as lists."""
    if stored is None:
        return None
    return tuple(tuple(name) if isinstance(name, list) else name for name in stored)
