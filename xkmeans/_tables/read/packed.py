"""Compressed files."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa


def _only_member(path: Path) -> IO[bytes]:
    """The one file in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it and name one.")
        return archive.open(names[0])


# By suffix, what opens a stream of the plain bytes.
UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
    ".zip": _only_member,
}


def format_suffix(path: Path) -> str:
    """The suffix that names a file's format, before that of any compression."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACKERS else path).suffix.lower()
