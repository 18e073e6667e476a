"""Whether the Numba kernels are compiled, found out without the cost of importing Numba.

Once a variant is in Numba's disk cache, an empty file beside it says so.
"""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_loaded: set[str] = set()


@cache
def source_digest() -> str:
    """A fingerprint of every file that compiled code draws on."""
    shared = ["_core/device", "_core/exact_sums", "_core/inputs", "_core/metrics"]
    shared += ["_kernels/hamerly", "_kernels/pivots", "_kernels/poisson", "_kernels/records", "_kernels/screen"]
    files = [*(_PACKAGE / f"{name}.py" for name in shared), *sorted(_PACKAGE.glob("_kernels/numba/*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def _flag_name(variant: str) -> str:
    place = hashlib.sha256(bytes(_PACKAGE)).hexdigest()[:6]
    return f"ready-{variant}-{source_digest()}-{place}.{sys.implementation.cache_tag}"


def is_ready(variant: str) -> bool:
    if variant in _loaded:
        return True
    name = _flag_name(variant)
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return any(Path(chosen).glob(f"*/{name}"))
    if (_PACKAGE / "_kernels/numba/__pycache__" / name).exists():
        return True
    import platformdirs

    return any(platformdirs.user_cache_path("numba", appauthor=False).glob(f"*/{name}"))


def note_ready(variant: str, cache_folder: str | None) -> None:
    if variant not in _loaded and cache_folder is not None:
        with suppress(OSError):
            Path(cache_folder, _flag_name(variant)).touch()
    _loaded.add(variant)
