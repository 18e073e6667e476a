"""The folder in which compiled kernels wait for later processes.

Nothing in it is trusted to exist or to be whole. A file carries a checksum, and one that fails counts as missing.
"""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path

import platformdirs

from xkmeans._core.files import whole_file
from xkmeans._version import __version__

# The modules that compiled code draws on, by folder. None stands for all.
_SOURCES = {
    "_core": ("device", "exact_sums", "inputs", "metrics", "sparse", "storage"),
    "_kernels": ("hamerly", "pivots", "poisson", "records", "screen"),
    "_kernels/numba": None,
    "_kernels/triton": None,
}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def short_hash(text: str | bytes) -> str:
    """For file names. 64 bits make a clash among a few thousand of them unthinkable."""
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


@cache
def _folder_name() -> str:
    """It changes with the source, wherever that is installed: as files, as bytecode alone, or in a zip."""
    parts = [f"{__version__} {sys.implementation.cache_tag}".encode()]
    try:
        for folder, wanted in _SOURCES.items():
            for file in sorted(resources.files("xkmeans").joinpath(folder).iterdir(), key=lambda file: file.name):
                module, suffix = os.path.splitext(file.name)
                if suffix in (".py", ".pyc") and (wanted is None or module in wanted):
                    parts.append(file.read_bytes())
    except (OSError, ValueError):  # A frozen application has its modules inside its executable.
        parts.append(str(_stamp(Path(sys.executable or ""))).encode())
    return f"xkmeans-{short_hash(b''.join(parts))}"


def _folders() -> Iterator[Path]:
    """Files are read from any of these, and written to the first that takes them."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, _folder_name()).absolute()
        return
    yield Path(__file__).absolute().with_name("__pycache__") / _folder_name()
    with suppress(RuntimeError, KeyError):  # The user has no home.
        yield platformdirs.user_cache_path("xkmeans", appauthor=False) / _folder_name()
    if sys.platform != "win32":  # A container may have no other place to write to.
        with suppress(OSError):
            private = Path(tempfile.gettempdir(), f"{_folder_name()}-{os.getuid()}")
            if _may_trust(private):
                yield private


def _may_trust(folder: Path) -> bool:
    """Whether no other user can have put code in a folder. One that does not exist yet is empty."""
    try:
        facts = folder.lstat()
    except FileNotFoundError:
        return True
    is_shared = facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.getuid() and not is_shared


def writable_folder() -> Path | None:
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK) and folder in _folders():  # Someone else may have made it first.
                return folder
    return None


def read(name: str) -> bytes | None:
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == hashlib.sha256(content).digest():
                return content
    return None


def write(name: str, content: bytes) -> None:
    """Raises `OSError` if the disk is full, or no folder can be written to."""
    folder = writable_folder()
    if folder is None:
        raise PermissionError("no folder for compiled kernels can be written to; set NUMBA_CACHE_DIR to one")
    with whole_file(folder / name) as file:
        file.write(hashlib.sha256(content).digest() + content)


def stamps(name: str) -> list[tuple[int, int]]:
    """Something that changes whenever a file of this name is written. It is empty if there is none."""
    found = (_stamp(folder / name) for folder in _folders())
    return [stamp for stamp in found if stamp]


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_ino, facts.st_mtime_ns
