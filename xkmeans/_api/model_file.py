"""The model file: an `.npz` of plain arrays and one JSON text, with no pickle. docs/model-file.md has the format."""

import json
import os
import secrets
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

import numpy as np

from xkmeans._api.result import Clustering
from xkmeans._core.device import to_host
from xkmeans._core.metrics import Metric

FORMAT, VERSION = "xkmeans", 1
_MOST_BYTES = 1 << 33  # unpacked
_PLAIN_FIELDS = ("inertia", "n_iter", "stop_reason", "backend", "kernels", "occupied")


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write a file under another name, and give it its own only once it is complete."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # A pipe or a device cannot be replaced.
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def save_clustering(result: Clustering, path: str | os.PathLike[str], table: dict[str, Any] | None = None) -> None:
    """Write a fit without its labels. `table` says how a table's columns become the fit's."""
    meta = {"format": FORMAT, "version": VERSION, "metric": asdict(result.metric), "columns": result.columns}
    meta |= {name: getattr(result, name) for name in (*_PLAIN_FIELDS, "history", "restarts")} | {"table": table}
    text = json.dumps(meta, default=_plain)
    arrays: dict[str, Any] = {"centers": to_host(result.centers), "sizes": to_host(result.sizes).astype(np.int64)}
    with whole_file(path) as file:
        np.savez(file, meta=np.frombuffer(text.encode(), np.uint8), **arrays)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise ValueError(f"A model file names columns by text or numbers, so it cannot hold {value!r}.")


@contextmanager
def damaged(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever goes wrong in making sense of a file into one clear error."""
    try:
        yield
    except (ValueError, LookupError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{os.fspath(path)} is damaged, or is not an xkmeans model file ({error}).") from error


def read_clustering(path: str | os.PathLike[str]) -> tuple[Clustering, dict[str, Any] | None]:
    """The inverse of `save_clustering`."""
    with Path(path).expanduser().open("rb") as file:
        with damaged(path):
            meta = json.loads(_member(file, "meta").tobytes())
            if meta["format"] != FORMAT:
                raise ValueError("its format has another name")
            newer = meta["version"] > VERSION
        if newer:
            raise ValueError(
                f"{os.fspath(path)} is a version {meta['version']} model file, from a newer xkmeans. "
                f"This one reads up to version {VERSION}: upgrade it."
            )
        with damaged(path):
            return _clustering(meta, _member(file, "centers"), _member(file, "sizes")), meta["table"]


def _member(file: IO[bytes], name: str) -> np.ndarray:
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.getinfo(f"{name}.npy").file_size > _MOST_BYTES:
                raise ValueError(f"{name} is larger than the limit of {_MOST_BYTES >> 30} GiB")
            with archive.open(f"{name}.npy") as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                member.read(1)  # Reaching the end checks the checksum.
                return array
    except (OSError, MemoryError) as error:  # from an offset or a shape that makes no sense
        raise ValueError(str(error)) from error


def _clustering(meta: dict[str, Any], centers: np.ndarray, sizes: np.ndarray) -> Clustering:
    columns = meta["columns"] and tuple(tuple(name) if isinstance(name, list) else name for name in meta["columns"])
    if centers.ndim != 2 or not centers.size or centers.dtype.kind != "f" or not np.isfinite(centers).all():
        raise ValueError("its centres are not a matrix of finite numbers")
    if sizes.shape != centers.shape[:1] or (columns is not None and len(columns) != centers.shape[1]):
        raise ValueError("its sizes or columns do not match its centres")
    return Clustering(
        centers=centers,
        labels=None,
        sizes=sizes,
        history=tuple(meta["history"]),
        restarts=tuple(meta["restarts"]),
        columns=columns,
        metric=Metric.named(**meta["metric"]),
        **{name: meta[name] for name in _PLAIN_FIELDS},
    )
