"""Which kernels a GPU runs. Triton is imported only once a card is known to suit it."""

import sys
from contextlib import ExitStack

from xkmeans._base.arrays import Space
from xkmeans._base.metrics import Metric
from xkmeans._kernels.gpu import cuda
from xkmeans._kernels.gpu.tiles import LEAST_SHARED, OLDEST_ARCH, Variant
from xkmeans._kernels.portable import PortableKernels

_OLDEST_TRITON = (3, 6)


class DeviceKernels(PortableKernels):
    """The portable kernels, which keep their GPU the current one until they are closed."""

    def __init__(self, metric: Metric, space: Space) -> None:
        super().__init__(metric, space)
        self._held = ExitStack()
        self._held.enter_context(cuda.on_device(space))

    def close(self) -> None:
        self._held.close()


def triton_obstacle(space: Space) -> str | None:
    """Why the Triton kernels are not worth trying on this GPU, if so."""
    specs = cuda.specs_of(space)
    if specs.arch < OLDEST_ARCH or specs.shared < LEAST_SHARED:
        return f"The Triton kernels need an NVIDIA card of compute capability 8.0 or more; this is a {specs.name}."
    try:
        import triton

        if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST_TRITON:
            return f"Triton {triton.__version__} is too old; install 3.6 or later."
        from xkmeans._kernels.gpu import trial  # noqa: F401
    except Exception as error:
        cure = "Install the cuda12 or cuda13 extra." if sys.platform == "linux" else "It needs Linux."
        return f"Triton cannot be loaded ({cuda.brief(error)}). {cure}"
    return None


def open_kernels(metric: Metric, space: Space, choice: str) -> PortableKernels:
    """The kernels for a GPU's space and a user's `kernels`."""
    if choice == "portable":
        return DeviceKernels(metric, space)
    if obstacle := triton_obstacle(space):
        if choice == "tuned":
            raise ValueError(f"kernels='tuned' cannot run. {obstacle} Use kernels='auto'.")
        return DeviceKernels(metric, space)
    from xkmeans._kernels.gpu import card, trial

    return trial.CheckedKernels(metric, space, card.card_of(space), required=choice == "tuned")


def sample_verdict(space: Space) -> str | None:
    """Try one common variant of the kernels, and say what is wrong with it."""
    from xkmeans._kernels.gpu import card, trial

    return trial.verdict(card.card_of(space), space, Metric(), Variant.of(True, 2.0, 16, True))
