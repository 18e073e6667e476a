"""Noticing that a table has changed during a call. A full check would double the reading, so these are cheap signs."""

import os
from collections.abc import Iterable

import numpy as np

_SPOT_ROWS = 64  # Rescaling or refilling a table shows in any row, and a change to a large part of it in some of these.


class ChangedInputError(ValueError):
    def __init__(self, sign: str, name: str = "X") -> None:
        super().__init__(sign, name)

    def __str__(self) -> str:
        sign, name = self.args
        return f"{name} changed while it was being read: {sign}. Wait until it is written, or use a copy."


def spot_rows(values: np.ndarray) -> bytes:
    """The bytes of a few evenly spaced rows, the last among them."""
    return values[:: -1 - len(values) // _SPOT_ROWS].tobytes()


class FileStamps:
    """The sizes of some files and the times of their last writes, as they were when this was made."""

    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._stamps = {os.fspath(path): _stamp(path) for path in paths}

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise ChangedInputError("it was written to, replaced or deleted", path)


def _stamp(path: str | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_size, facts.st_mtime_ns
