"""The process that `background` starts. It works through the orders in its working directory, and ends."""

import gc
import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

from xkmeans._kernels import cache, cuda
from xkmeans._kernels.background import FAILED, LEASE, READY, WANTED, take_lease
from xkmeans._kernels.numba.variants import NAME_PREFIX, CpuVariant

# It may outlive its parent by a minute at most. What it has compiled by then is kept, and whoever still wants the rest
# starts another.
_LIFE_SECONDS = 50
_TOUCH_SECONDS = 0.5


def main() -> None:
    gc.disable()  # Collecting takes a tenth of a compile, and frees little.
    folder = Path.cwd()
    Thread(target=_keep_lease, args=(folder / LEASE,), daemon=True).start()
    while True:
        while orders := _orders(folder):
            _fill(orders[0])
        (folder / LEASE).unlink(missing_ok=True)
        if not _orders(folder) or not take_lease(folder):  # An order may have come just before the lease was free.
            os._exit(0)


def _orders(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(f"*{WANTED}"), key=os.path.getmtime)


def _fill(order: Path) -> None:
    name = order.name.removesuffix(WANTED)
    try:
        _compile(name)
        cache.write(name + READY, b"")
    except OSError:  # The cache is at fault. Nothing else can be stored either, and the exit status says so.
        raise
    except Exception as error:
        cache.write(name + FAILED, cuda.brief(error).encode())
    order.unlink(missing_ok=True)


def _compile(name: str) -> None:
    if name.startswith(NAME_PREFIX):
        from xkmeans._kernels.numba.storing import store_all

        store_all(CpuVariant.named(name))
    else:
        from xkmeans._kernels.triton.offline import compile_named

        compile_named(name)


def _keep_lease(lease: Path) -> None:
    """Show that this process lives, and end it when its time is up or someone has deleted the cache."""
    deadline = time.monotonic() + _LIFE_SECONDS
    folder = lease.parent.stat()
    with suppress(OSError):
        while time.monotonic() < deadline and os.path.samestat(folder, lease.parent.stat()):
            with suppress(FileNotFoundError):
                os.utime(lease)
            time.sleep(_TOUCH_SECONDS)
        lease.unlink()
    os._exit(0)
