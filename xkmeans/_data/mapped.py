"""Files that are mapped into memory. To touch a page after the file has been cut short would kill the process.

Windows lets nobody cut a mapped file. On Linux, a *lease* holds up whoever opens the file for writing, until the pass
has stopped. Where neither holds, the rows of an `.npy` file are read into memory a block at a time.
"""

import io
import os
import signal
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from xkmeans._core.changes import ChangedInputError
from xkmeans._core.device import slices
from xkmeans._core.inputs import as_matrix, check_shape
from xkmeans._data.sources import ArraySource, Source

if sys.platform == "linux":
    import fcntl


def open_npy(path: str | os.PathLike[str]) -> Source:
    """An `.npy` file, read in place where that is safe."""
    return mapped_source(map_npy(path), is_whole_file=True)


def map_npy(path: str | os.PathLike[str]) -> np.memmap:
    """An `.npy` file as a read-only memmap."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)} is not a whole .npy file of numbers: {error}") from error


def mapped_source(array: np.memmap, is_whole_file: bool = False) -> Source:
    """A user's own memmap may be any view of its file, so it is always read in place."""
    try:
        file = MappedFile(array)
    except (OSError, TypeError):  # It has no name, or has been deleted, so nobody can open it.
        return ArraySource(array)
    if is_whole_file and sys.platform != "win32" and not file.can_lease:
        return _CopiedSource(file)
    return _LeasedSource(file)


class MappedFile:
    """The file behind a memmap, as it was when this was made."""

    def __init__(self, array: np.memmap) -> None:
        self.array = array
        self._name = os.fspath(array.filename)  # type: ignore[arg-type]
        self._file = io.FileIO(self._name)
        weakref.finalize(self, self._file.close)
        self._stamp = self._present_stamp()
        self._is_leased = False
        self.can_lease = self._set_lease(True) and self._set_lease(False)

    def check(self) -> None:
        if self._present_stamp() != self._stamp:
            raise ChangedInputError("it was written to, or cut short", self._name)
        if self._is_leased and fcntl.fcntl(self._file, fcntl.F_GETLEASE) != fcntl.F_RDLCK:
            raise ChangedInputError("it was opened for writing", self._name)

    @contextmanager
    def leased(self) -> Iterator[None]:
        if self.can_lease and not self._set_lease(True):
            raise ChangedInputError("it was opened for writing", self._name)
        try:
            self.check()
            yield
        finally:
            if self._is_leased:
                self._set_lease(False)

    def read(self, rows: slice) -> np.ndarray:
        """A copy of some rows. The memmap must be all of the file's array."""
        array = self.array
        if array.flags.c_contiguous:
            copy = np.empty((rows.stop - rows.start, *array.shape[1:]), array.dtype)
            self._fill(copy, rows.start * copy[:1].nbytes)
        else:
            copy = np.empty((rows.stop - rows.start, array.shape[1]), array.dtype, order="F")
            for column, values in enumerate(copy.T):
                self._fill(values, (column * len(array) + rows.start) * array.itemsize)
        self.check()
        return copy

    def _fill(self, values: np.ndarray, start: int) -> None:
        """If the file ends too soon, the rest is left for `check` to refuse."""
        self._file.seek(self.array.offset + start)
        rest = values.reshape(-1).view(np.uint8).data
        while rest and (count := self._file.readinto(rest)):
            rest = rest[count:]

    def _present_stamp(self) -> tuple[int, int]:
        """Some systems date the writes to a writable memmap only when they flush them, which may be much later."""
        facts = os.fstat(self._file.fileno())
        return facts.st_size, facts.st_mtime_ns if self.array.mode in ("r", "c") else 0

    def _set_lease(self, is_held: bool) -> bool:
        """Whether that worked. A lease needs a local file of this user's, that nobody has open for writing."""
        self._is_leased = False
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(self._file, fcntl.F_SETSIG, signal.SIGURG)  # The usual signal would end the process.
                fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_RDLCK if is_held else fcntl.F_UNLCK)
                self._is_leased = is_held
                return True
        return False


class _LeasedSource(ArraySource):
    def __init__(self, file: MappedFile) -> None:
        self._file = file
        with file.leased():
            super().__init__(file.array)

    def _reading(self) -> Any:
        return self._file.leased()

    def _check_unchanged(self) -> None:
        self._file.check()


class _CopiedSource(Source):
    _is_slow_to_decode = False

    def __init__(self, file: MappedFile) -> None:
        check_shape(file.array.shape, "X")
        self._file = file
        self.n, self.d = file.array.shape
        self.dtype = as_matrix(file.read(slice(0, 1))).dtype

    def blocks(self, rows: int) -> Iterator[np.ndarray]:
        return map(self._file.read, slices(self.n, rows))

    def _as_given(self) -> Any:
        return self._file.array

    def _check_unchanged(self) -> None:
        self._file.check()
