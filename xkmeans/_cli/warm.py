"""`xkmeans warm`: compile the tuned kernels now, so that no later process starts on the portable ones."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, product

from xkmeans._cli.arguments import as_usage_error
from xkmeans._core.metrics import METRICS, Metric
from xkmeans._kernels import background, cache, cuda, readiness
from xkmeans._kernels.numba.variants import BY_ROW, FIT, PAIRS, SHORTLISTS, SKETCH, SPARSE_VARIANT, STRIDED, CpuVariant
from xkmeans._kernels.triton import availability
from xkmeans._kernels.urgency import Urgency

_JOB_NAMES = {FIT: "fits", SKETCH: "many clusters", SHORTLISTS: "nearest", PAIRS: "distances"}
_ORDER_NAMES = {BY_ROW: "row-major", STRIDED: "any order"}


def run(arguments: Namespace) -> None:
    names = arguments.metric or [name for name in METRICS if name != "minkowski" or arguments.p != 2]
    with as_usage_error():
        powers = sorted({Metric.named(name, arguments.p if name == "minkowski" else 2).p for name in names})
    if obstacle := readiness.obstacle():
        raise ValueError(f"Numba cannot compile the kernels here ({obstacle}). The portable ones need no compile.")
    folder = cache.writable_folder()
    if folder is None:
        raise ValueError("No folder for compiled kernels can be written to. Set NUMBA_CACHE_DIR to one.")

    started = time.monotonic()
    for p in reversed(powers):
        for name, what in chain(_compiled_for_cpu(p, arguments.dtype), _compiled_for_gpu(p, arguments.dtype)):
            if not cache.stamps(name + background.READY):
                raise ValueError(f"The kernels for {what} could not be stored in {folder}. Is the disk full?")
            if not arguments.quiet:
                print(f"compiled: {what}", flush=True)
    if not arguments.quiet:
        print(f"The kernels are ready in {folder}, after {time.monotonic() - started:.0f} s.")


def _compiled_for_cpu(p: float, dtypes: list[str]) -> Iterator[tuple[str, str]]:
    """Compile each variant, and then yield its name in the cache and in words."""
    variants = [CpuVariant(job, dtype, order, p) for dtype, job, order in product(dtypes, _JOB_NAMES, _ORDER_NAMES)]
    for variant in filter(_can_come_about, [*variants, CpuVariant(FIT, "float64", BY_ROW, p, gaps=True)]):
        readiness.load(variant, Urgency(0, waits=True))
        words = _JOB_NAMES[variant.job], variant.dtype, _ORDER_NAMES[variant.order]
        yield variant.name, f"p={p:g}, {', '.join(words)}{', with gaps' * variant.gaps}"
    if p == 2:
        readiness.load(SPARSE_VARIANT, Urgency(0, waits=True))
        yield SPARSE_VARIANT.name, "sparse rows"


def _can_come_about(variant: CpuVariant) -> bool:
    if variant.job == PAIRS:
        return variant.order == STRIDED
    return variant.job != SKETCH or variant.p == 2


def _compiled_for_gpu(p: float, dtypes: list[str]) -> Iterator[tuple[str, str]]:
    if cuda.cupy_obstacle() is None:
        yield from availability.compile_all(cuda.cupy_device(), p, dtypes)
