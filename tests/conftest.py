"""The two fixtures that most tests cross: `xp`, an array library on a device, and `kernels`, a kernel set.

XKMEANS_TEST_BACKENDS names libraries, separated by commas, that must be present. The others are used if they are.
"""

import os
import re
from contextlib import nullcontext
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import cupy_stand_in
import gpus
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from xkmeans._kernels.urgency import Urgency

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("deep", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile("quick")

# Library, and device where it is not the default one.
BACKENDS = ["numpy", "array_api_strict:device1", "array_api_strict:no_float64", "torch", "jax", "cupy"]
REQUIRED = set(os.environ.get("XKMEANS_TEST_BACKENDS", "").replace("-", "_").replace(",", " ").split())
TUNED = ("numpy", "cupy") if gpus.REAL else ("numpy",)

# Besides those that are marked so, these tests are slow: files that take minutes in Triton's interpreter, and cases
# that compile for themselves: JAX's, and the tuned kernels for a metric or a layout of their own.
INTERPRETED = {"test_gpu_counts.py", "test_gpu_descents.py", "test_gpu_dispatch.py", "test_gpu_kernels.py"}
RARE_VARIANTS = re.compile(
    r"jax|(numba|triton)-(manhattan|minkowski)|tuned.*(minkowski|1\.3|strided)|read_in_place\[manhattan"
)


@dataclass(frozen=True)
class Backend:
    name: str
    module: object
    device: object = None
    has_float64: bool = True

    def asarray(self, values):
        """Put values on this backend; NumPy's are read-only. Skips the test if float64 would be lost."""
        values = np.array(values)
        if values.dtype == np.float64 and not self.has_float64:
            pytest.skip(f"{self.name} has no float64 here")
        if self.name == "numpy":
            values.flags.writeable = False
            return values
        return self.module.asarray(values, **({} if self.device is None else {"device": self.device}))


def open_backend(spec):
    name, _, device = spec.partition(":")
    module = import_module("jax.numpy" if name == "jax" else name)
    if name == "cupy":
        module.zeros(1)
    has_float64 = device != "no_float64" and (name != "jax" or module.asarray(0.0).dtype == np.float64)
    return Backend(name, module, module.Device(device) if device else None, has_float64)


def pytest_configure(config):
    for name in REQUIRED:
        if name not in {spec.partition(":")[0] for spec in BACKENDS}:
            raise pytest.UsageError(f"XKMEANS_TEST_BACKENDS names an unknown backend, {name}")
        try:
            open_backend(name)
        except Exception as error:
            raise pytest.UsageError(f"XKMEANS_TEST_BACKENDS requires {name}, which does not work: {error}") from error


@pytest.fixture(scope="session", autouse=True)
def kernels_by_choice_alone():
    """Which kernels a test runs must not depend on what is in the cache, nor its threads on the clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XKMEANS_BACKGROUND_COMPILE", "0")
        if find_spec("numba"):
            patch.setattr("xkmeans._kernels.dispatch.Urgency", lambda work, waits: Urgency(work, waits=True))
            patch.setattr("xkmeans._kernels.numba.pool._WORK_SECONDS_TO_START", 0)
        yield


@pytest.fixture(params=BACKENDS)
def xp(request):
    """Without a GPU, a stand-in plays CuPy on a card too old for Triton, whose interpreter would take too long."""
    with cupy_stand_in.installed(major=7) if request.param == "cupy" and not gpus.REAL else nullcontext():
        try:
            backend = open_backend(request.param)
        except Exception as error:
            if request.param.partition(":")[0] in REQUIRED:
                raise
            pytest.skip(f"{request.param} is not available: {error}")
        yield backend


@pytest.fixture(params=["portable", "tuned"])
def kernels(request):
    """Beside `xp`, the tuned sets are tried on the libraries that they are written for."""
    backend = request.node.callspec.params.get("xp", "numpy")
    if request.param == "tuned" and backend == "numpy":
        pytest.importorskip("numba")
    return request.param


@pytest.hookimpl(tryfirst=True)  # before `-m` picks among the items
def pytest_collection_modifyitems(items):
    def exists(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return params.get("kernels") != "tuned" or params.get("xp", "numpy") in TUNED

    items[:] = filter(exists, items)
    for item in items:
        if (item.path.name in INTERPRETED and not gpus.REAL) or RARE_VARIANTS.search(item.name):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the repository."""
    if not os.environ.get("XKMEANS_DATA"):
        pytest.skip("XKMEANS_DATA does not name the folder of public data")
    return Path(os.environ["XKMEANS_DATA"])
