"""Which kernels a GPU runs. Triton is imported only once a card is known to suit it."""

import sys

from xkmeans._core.device import Device
from xkmeans._core.metrics import Metric
from xkmeans._core.option_names import option_set_to
from xkmeans._kernels import cuda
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
    if choice == "portable":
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

    variant = Variant.of(single=True, p=2.0, d=16, dense=True)
    return trial.verdict(card.card_of(device), device, Metric(), variant)
