"""Which kernels a GPU runs. Triton is imported only once a card is known to suit it."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from xkmeans._core.device import Device
from xkmeans._core.machine import default_threads
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import option_set_to
from xkmeans._kernels import background, cuda
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.array_api.on_gpu import DeviceKernels
from xkmeans._kernels.triton.tiles import LEAST_SHARED, OLDEST_ARCH, Variant
from xkmeans._kernels.urgency import Urgency

_OLDEST_TRITON = (3, 6)


def triton_obstacle(device: Device) -> str | None:
    """Why the Triton kernels are not worth trying on this GPU, if so."""
    specs = cuda.specs_of(device)
    if specs.arch < OLDEST_ARCH or specs.shared < LEAST_SHARED:
        return f"The Triton kernels need an NVIDIA card of compute capability 8.0 or more; this is a {specs.name}."
    try:
        import triton

        version = tuple(map(int, triton.__version__.split(".")[:2]))
        if version < _OLDEST_TRITON:
            return f"Triton {triton.__version__} is too old; install 3.6 or later."
        from xkmeans._kernels.triton import trial  # noqa: F401  It loads every kernel, and `triton_internals`.
    except Exception as error:
        cure = "Install the cuda12 or cuda13 extra." if sys.platform == "linux" else "It needs Linux."
        return f"Triton cannot be loaded ({cuda.brief(error)}). {cure}"
    return None


def open_kernels(metric: Metric, device: Device, choice: str, urgency: Urgency) -> ArrayApiKernels:
    """The kernels for a GPU, given the `kernels` that the user chose."""
    if choice == "portable" or metric.gaps:
        return DeviceKernels(metric, device)
    obstacle = triton_obstacle(device)
    if obstacle:
        if choice == "tuned":
            asked, other = option_set_to("kernels", "tuned"), option_set_to("kernels", "auto")
            raise ValueError(f"{asked} cannot run. {obstacle} Use {other}.")
        return DeviceKernels(metric, device)
    from xkmeans._kernels.triton import card, trial

    return trial.CheckedKernels(metric, device, card.card_of(device), urgency, required=choice == "tuned")


def sample_verdict(device: Device) -> str | None:
    """Try one common variant of the kernels, and say what is wrong with it."""
    from xkmeans._kernels.triton import card, trial

    variant = Variant.of("float32", p=2.0, d=16, dense=True)
    return trial.verdict(card.card_of(device), device, Metric(), variant)


def compile_all(device: Device, p: float, dtypes: list[str]) -> Iterator[tuple[str, str]]:
    """Compile every variant of a metric for a card that can run them. Yields each one's name, and what it is for."""
    if triton_obstacle(device):
        return
    from xkmeans._kernels.triton import offline

    specs = cuda.specs_of(device)

    def compile_one(variant: Variant) -> tuple[str, str]:
        card = offline.AbsentCard(specs)
        offline.compile_variant(card, variant)
        background.note_ready(card.name_of(variant))
        return card.name_of(variant), f"p={p:g} on the {specs.name}, {variant}"

    with ThreadPoolExecutor(default_threads()) as threads:  # Most of a compile is outside Python.
        yield from threads.map(compile_one, Variant.all_for(p, dtypes))
