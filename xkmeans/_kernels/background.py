"""Having kernels compiled by another process, while this one goes on with the portable ones.

All processes that share a cache share one compiler, through files in the cache's folder:

    NAME.wanted    an *order*: some process would like these kernels
    NAME.ready     they have been compiled
    NAME.failed    they could not be, and why
    compiling      the *lease*. Whoever makes it starts the compiler, which touches it for as long as it lives.

`compiler` is the other side.
"""

import os
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

from xkmeans._kernels import cache
from xkmeans._kernels.urgency import Urgency

WANTED, READY, FAILED = ".wanted", ".ready", ".failed"
LEASE = "compiling"
_STALE_SECONDS = 10  # A lease that has not been touched for so long belongs to a compiler that was killed.
_LOOK_SECONDS = 0.1  # between two looks for the same kernels, so that looking costs next to nothing
_NICENESS = 10  # It gets a tenth of a busy core. At the very lowest priority it would never finish beside a long fit.

# The child takes this process's module path before it imports anything, so both run the same xkmeans and Numba.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from xkmeans._kernels.compiler import main; main()"


class _Child(subprocess.Popen[bytes]):
    def __del__(self) -> None:
        """It is meant to outlive this process, so that is no cause for a warning."""


_children: list[_Child] = []  # the last compiler that this process started
_failures_before: dict[str, object] = {}  # for each order placed: the stamps of any note that was there already
_given_up: set[str] = set()
_next_looks: dict[tuple[str, bool], float] = {}


def is_time_to_look(name: str, urgency: Urgency) -> bool:
    """Whether to look for some kernels in the cache again. A tiny call's look does not put off a larger call's."""
    now, key = time.monotonic(), (name, urgency.orders)
    if now < _next_looks.get(key, 0):
        return False
    _next_looks[key] = now + _LOOK_SECONDS
    for child in _children:
        child.poll()  # This lets the system forget one that has ended.
    return True


def order(name: str) -> None:
    """See to it that some process is compiling these kernels. It may be called again and again, and never waits."""
    if name in _given_up or not _may_start_python():
        return
    failures = cache.stamps(name + FAILED)
    if failures != _failures_before.setdefault(name, failures):
        give_up(name, (cache.read(name + FAILED) or b"").decode())
        return
    folder = cache.writable_folder()
    if folder is None or any(child.poll() for child in _children):  # One that has crashed would do so again.
        _given_up.add(name)
        return
    try:
        with suppress(FileExistsError):
            (folder / (name + WANTED)).touch(exist_ok=False)
        if take_lease(folder):
            _children[:] = [_start(folder)]
    except OSError:  # The disk is full, or there are too many processes.
        _given_up.add(name)


def note_ready(name: str) -> None:
    """Tell later processes of kernels that this one has compiled itself."""
    with suppress(OSError):
        cache.write(name + READY, b"")


def give_up(name: str, reason: str) -> None:
    """Stop asking for some kernels. The user is told the first time."""
    is_first = not _given_up
    _given_up.add(name)
    if is_first:
        warnings.warn(f"The tuned kernels cannot run ({reason}), so the slower portable ones do.", stacklevel=2)


def take_lease(folder: Path) -> bool:
    """Whether it was free. If two take a stale one together, both compile, which does no harm."""
    lease = folder / LEASE
    with suppress(FileNotFoundError):
        if abs(time.time() - lease.stat().st_mtime) > _STALE_SECONDS:
            lease.unlink()
    try:
        lease.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _may_start_python() -> bool:
    """In a frozen or embedding application, `sys.executable` is the application itself."""
    if os.environ.get("XKMEANS_BACKGROUND_COMPILE", "").strip().lower() in ("0", "false", "no", "off"):
        return False
    is_frozen = getattr(sys, "frozen", False) or "__compiled__" in globals()  # The second is Nuitka's mark.
    return not is_frozen and Path(sys.executable or "").name.lower().startswith("python")


def _start(folder: Path) -> _Child:
    """The child gets none of this process's streams, nor its working directory, nor its terminal's Ctrl-C."""
    paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
    paths.append(str(Path(__file__).absolute().parents[2]))  # in case `sys.path` no longer has this package
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    if environment.get("NUMBA_CACHE_DIR"):
        environment["NUMBA_CACHE_DIR"] = str(folder.parent)  # It may have been a relative path.
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.BELOW_NORMAL_PRIORITY_CLASS | subprocess.CREATE_NO_WINDOW
    child = _Child(
        [sys.executable, "-c", _PROGRAM, *paths],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=folder,
        env=environment,
        creationflags=flags,
        process_group=None if sys.platform == "win32" else 0,
    )
    if sys.platform != "win32":
        with suppress(OSError):  # This process is nicer still.
            os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
    return child
