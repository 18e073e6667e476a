"""Defaults of array libraries that must not show in a result: flushed subnormals, autocast, TF32, compiles by shape."""

import numpy as np
import pytest
from gpus import open_gpu
from hypothesis import given
from hypothesis import strategies as st

import oracle
import xkmeans
from oracle import host
from xkmeans._core.device import Device, device_of, to_host
from xkmeans._kernels.array_api.scores import Scorer

pytestmark = pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")


def softmax(logits):
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


SUBNORMAL = {
    "all of them": (np.array([[0], [1], [2], [10], [11], [12]]) * 2.0**-140).astype(np.float32),
    "some of them": softmax(np.eye(3)[np.arange(60) % 2] * 95 + np.random.default_rng(0).normal(size=(60, 3))),
}


def assert_same_fit(rows, X, **options):
    weights = np.full(len(X), 2.0**-135, np.float32)
    fit = xkmeans.kmeans(rows, 2, random_state=0, sample_weight=device_of(rows).put(weights), **options)
    wanted = xkmeans.kmeans(X, 2, random_state=0, sample_weight=weights, kernels="portable")
    np.testing.assert_array_equal(host(fit.centers), wanted.centers)
    np.testing.assert_array_equal(host(fit.labels), wanted.labels)
    np.testing.assert_array_equal(host(fit.predict(rows, **options)), wanted.labels)
    np.testing.assert_allclose(host(fit.transform(rows, **options)), wanted.transform(X), rtol=1e-6)
    assert fit.inertia == wanted.inertia > 0
    assert 0 < np.abs(wanted.centers[wanted.centers != 0]).min() < 2.0**-126


@pytest.mark.parametrize("name", SUBNORMAL)
def test_subnormals_count_on_every_backend(xp, kernels, name):
    assert_same_fit(xp.asarray(SUBNORMAL[name]), SUBNORMAL[name], kernels=kernels)


@pytest.fixture(scope="module")
def gpu():
    pytest.importorskip("triton")
    with open_gpu() as (device, _):
        yield device


@pytest.mark.parametrize("name", SUBNORMAL)
def test_subnormals_count_in_the_triton_kernels(gpu, name):
    assert_same_fit(gpu.put(SUBNORMAL[name]), SUBNORMAL[name], kernels="tuned")


@given(
    st.lists(st.floats(-(2.0**-120), 2.0**-120) | st.floats(-1e38, 1e38) | st.floats(width=32), min_size=1),
    st.integers(-30, 0),
)
def test_casts_on_cupy_are_those_of_numpy(gpu, values, exponent):
    doubles = np.append(values, [2.0**-126 * (1 - 2.0**-25), 2.0**-150, -3 * 2.0**-150, 1.3 * 2.0 ** (exponent - 120)])
    singles = doubles.astype(np.float32)
    for source, target in ((doubles, singles), (singles, singles.astype(np.float64))):
        found = to_host(gpu.put(gpu.put(source), target.dtype))
        np.testing.assert_array_equal(found, target, strict=True)
        np.testing.assert_array_equal(np.signbit(found[target == 0]), np.signbit(target[target == 0]))


@pytest.fixture
def rechecked(monkeypatch):
    """The rows that the portable screen has seen, and those that it left in doubt."""
    counts, nearest = {"seen": 0, "doubtful": 0}, Scorer.screen_rows

    def counting(self, rows, barred):
        found = nearest(self, rows, barred)
        counts["seen"] += rows.shape[0]
        counts["doubtful"] += int(host(found[2]).sum())
        return found

    monkeypatch.setattr(Scorer, "screen_rows", counting)
    return counts


@pytest.mark.parametrize("d", [8, 40])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_autocast_costs_neither_exactness_nor_time(d, half, rechecked):
    torch = pytest.importorskip("torch")
    X, device = oracle.blobs(2000, d, 5, dtype=np.float32), "cuda" if torch.cuda.is_available() else "cpu"
    options = {"init": X[:30], "max_iter": 5, "kernels": "portable"}
    wanted = xkmeans.kmeans(X, 30, **options)
    with torch.autocast(device, getattr(torch, half)):
        fit = xkmeans.kmeans(torch.asarray(X, device=device), 30, **options)
        distances = fit.transform(torch.asarray(X, device=device), kernels="portable")
        assert torch.is_autocast_enabled(device)
    np.testing.assert_array_equal(to_host(fit.labels), oracle.nearest(X, wanted.centers))
    np.testing.assert_array_equal(to_host(fit.centers), wanted.centers)
    np.testing.assert_allclose(to_host(distances), wanted.transform(X), rtol=1e-6)
    assert rechecked["doubtful"] < 0.02 * rechecked["seen"]


def test_jax_on_a_gpu_rechecks_few_rows_and_compiles_nothing_new(rechecked, monkeypatch):
    """Without a GPU, JAX's CPU plays one: its memory is not viewed, and a product is in TF32 unless told otherwise."""
    jax = pytest.importorskip("jax")
    X = oracle.blobs(20_000, 16, 5, spread=1.0, dtype=np.float32)
    rows, compiles = jax.numpy.asarray(X), []
    if jax.default_backend() == "cpu":
        exact = type(rows).__matmul__

        def in_tf32(a, b):
            cut = jax.config.jax_default_matmul_precision != "highest"
            return exact(*(jax.lax.reduce_precision(each, 8, 10) if cut else each for each in (a, b)))

        monkeypatch.setattr(type(rows), "__matmul__", in_tf32)
        monkeypatch.setattr(Device, "on_cpu", property(lambda device: device.name == "numpy"))

    def listen(event, *_, **__):
        compiles.extend([event] * event.endswith("backend_compile_duration"))

    def fit(first):
        return xkmeans.kmeans(rows, 20, init=X[first : first + 20], max_iter=12, tol=0, kernels="portable")

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit(0)
        assert compiles
        compiles.clear()
        other = fit(20)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiles) < other.n_iter == 12
    assert rechecked["doubtful"] < 0.002 * rechecked["seen"]
    np.testing.assert_array_equal(host(other.labels), oracle.nearest(X, host(other.centers)))
