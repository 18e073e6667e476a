"""The portable kernels on a CUDA device."""

from contextlib import ExitStack

from xkmeans._core.device import Device
from xkmeans._core.metrics import Metric
from xkmeans._kernels import cuda
from xkmeans._kernels.array_api.kernels import ArrayApiKernels


class DeviceKernels(ArrayApiKernels):
    """The portable kernels, which keep their GPU the current one until they are closed."""

    def __init__(self, metric: Metric, device: Device) -> None:
        super().__init__(metric, device)
        self._held = ExitStack()
        self._held.enter_context(cuda.made_current(device))

    def close(self) -> None:
        self._held.close()
