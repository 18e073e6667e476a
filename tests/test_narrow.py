"""float16, bfloat16 and int8 are read where they lie, and give what their values give as float32."""

import tracemalloc

import gpus
import ml_dtypes
import numpy as np
import pytest

import oracle
import xkmeans
from xkmeans._core.device import to_host

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "int8": np.int8}
ORDERS = {"rows": lambda X: X, "strided": lambda X: np.asfortranarray(np.repeat(X, 2, axis=0))[::2]}


def table(name, n=1500, d=21):
    """With the ends of the type's range that a sloppy conversion gets wrong."""
    X = np.clip(oracle.blobs(n, d, 7, spread=1.5) * 20, -128, 127)
    X[0, :3] = -128, 127, 2.0**-24
    return X.astype(DTYPES[name])


def assert_as_widened(fit, X, k, **options):
    is_half = X.dtype != np.int8
    wanted = xkmeans.kmeans(X.astype(np.float32 if is_half else np.float64), k, kernels="portable", **options)
    assert to_host(fit.centers).dtype == wanted.centers.dtype
    np.testing.assert_array_equal(to_host(fit.centers), wanted.centers)
    np.testing.assert_array_equal(to_host(fit.labels), wanted.labels)
    assert fit.inertia == wanted.inertia


@pytest.mark.parametrize(
    ("name", "order", "choice"),
    [
        pytest.param(name, order, choice, marks=[pytest.mark.slow] * (choice == "tuned"))
        for name in DTYPES
        for order in ORDERS
        for choice in ("portable", "tuned")
    ],
)
def test_fits_equal_those_of_the_widened_table(name, order, choice):
    X = ORDERS[order](table(name))
    for k, options in [(5, {}), (4, {"metric": "cosine", "init": "random"}), *[(20, {})] * (order == "rows")]:
        fit = xkmeans.kmeans(X, k, kernels=choice, random_state=0, **options)
        assert_as_widened(fit, X, k, random_state=0, **options)
    wide = X.astype(np.float64)
    np.testing.assert_array_equal(fit.predict(X, kernels=choice), fit.predict(wide))
    np.testing.assert_allclose(fit.transform(X[:50]), fit.transform(wide[:50]), rtol=1e-6)


@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_other_libraries_get_their_own_arrays_back(library, name):
    module, X = pytest.importorskip(library), table(name, 300)
    given = module.asarray(X.astype(np.float32), dtype=getattr(module, name))
    fit = xkmeans.kmeans(given, 3, random_state=0, kernels="portable")
    assert type(fit.centers) is type(given)
    np.testing.assert_array_equal(to_host(fit.labels), oracle.nearest(X.astype(float), to_host(fit.centers)))
    assert name == "int8" or to_host(fit.centers).dtype == np.float32


@pytest.mark.parametrize("name", DTYPES)
def test_streamed_and_on_dask(name):
    X, da = table(name), pytest.importorskip("dask.array")
    assert_as_widened(xkmeans.kmeans(X, 4, random_state=0, memory="1MB", kernels="portable"), X, 4, random_state=0)
    fit = xkmeans.kmeans(da.from_array(X, (400, -1)), 4, random_state=0, kernels="portable")
    assert fit.inertia == xkmeans.kmeans(X, 4, random_state=0, kernels="portable").inertia


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_bad_cell_is_named(name):
    X = table(name)
    X[7, 2] = -np.inf
    with pytest.raises(ValueError, match="-infinity at row 7, column 2"):
        xkmeans.kmeans(X, 3, kernels="portable")


@pytest.mark.parametrize("name", DTYPES)
def test_no_copy_is_made(name):
    X = np.tile(table(name, 1000, 128), (200, 1))
    fit = xkmeans.kmeans(X[:1000], 4, random_state=0, kernels="portable")
    tracemalloc.start()
    fit.predict(X, kernels="portable")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.slow
@pytest.mark.parametrize(("name", "d"), [("float16", 16), ("bfloat16", 132), ("int8", 7)])
def test_the_triton_kernels(name, d):
    pytest.importorskip("triton")
    X = table(name, 200, d)
    options = {"init": X[:5].astype(float), "max_iter": 30}
    with gpus.open_gpu(checked=name == "int8") as (device, _):
        fit = xkmeans.kmeans(device.put_cells(X), 5, kernels="tuned", **options)
        assert fit.kernels == "triton"
        assert_as_widened(fit, X, 5, **options)


def test_a_table_of_bfloat16():
    X = table("bfloat16", 200, 4)
    fit, wanted = (xkmeans.cluster_table(each, 3, random_state=0) for each in (X, X.astype(np.float32)))
    np.testing.assert_array_equal(fit.labels, wanted.labels)
