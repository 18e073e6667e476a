"""Host rows copied to a device, whole or streamed. The stand-in for CuPy serves where a GPU must misbehave."""

import threading
from functools import cache
from types import SimpleNamespace
from unittest import mock

import cupy_stand_in
import gpus
import numpy as np
import pytest

import xkmeans
from parity import TABLE, WEIGHTS, assert_same
from xkmeans._core import quirks
from xkmeans._core.device import device_of, to_host
from xkmeans._data import opening, upload
from xkmeans._data import rows as base
from xkmeans._kernels import dispatch
from xkmeans._kernels.array_api.kernels import ArrayApiKernels
from xkmeans._kernels.dispatch import Engine

X, OPTIONS = TABLE[:3000], {"init": TABLE[[0, 1, 2000]], "sample_weight": WEIGHTS[-3000:], "tol": 0.01}


class OutOfMemoryError(MemoryError):
    pass


@pytest.fixture
def gpu(monkeypatch):
    """A pretend GPU with `free` bytes, which notes the rows in each block that is streamed to it."""
    if gpus.REAL:
        pytest.skip("the stand-in cannot share a process with CuPy")
    gpu, copy = SimpleNamespace(free=0, sent=[]), upload._copy_beside_kernels
    monkeypatch.setattr(upload, "_copy_beside_kernels", lambda *given: gpu.sent.append(len(given[0])) or copy(*given))
    monkeypatch.setattr(base, "is_out_of_memory", lambda error: isinstance(error, OutOfMemoryError))
    monkeypatch.setattr(dispatch, "fits_gpu", lambda size, rows: size <= gpu.free)
    with cupy_stand_in.installed(major=7):
        yield gpu


def check_on_gpu(table, **options):
    fit = xkmeans.kmeans(table, 3, backend="cupy", **OPTIONS, **options)
    assert (fit.backend, type(fit.labels)) == ("cupy", np.ndarray)
    assert_same(fit, xkmeans.kmeans(X, 3, **OPTIONS))


def out_of_memory(*arguments):
    raise OutOfMemoryError


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_same_bits_on_every_device(xp, kernels, metric, monkeypatch):
    expected = xkmeans.kmeans(X, 3, metric=metric, **OPTIONS)
    monkeypatch.setattr(Engine, "place", lambda *_: device_of(xp.asarray(X[:1])))
    fit = xkmeans.kmeans(X, 3, metric=metric, kernels=kernels, memory="256kB", **OPTIONS)
    assert_same(fit, expected)
    np.testing.assert_array_equal(fit.predict(X, kernels=kernels, memory="256kB"), expected.labels)


def test_a_table_that_does_not_fit_is_streamed_in_blocks_that_do(gpu):
    gpu.free = 40_000
    check_on_gpu(X)
    assert max(gpu.sent) == 750


def test_a_file_that_fits_is_sent_once(gpu, tmp_path):
    gpu.free = 10**9
    np.save(tmp_path / "x.npy", X)
    check_on_gpu(tmp_path / "x.npy")
    assert sum(gpu.sent) == len(X)


def test_a_failed_upload_falls_back_to_streaming(gpu, monkeypatch):
    gpu.free, held = 10**9, opening.MemoryRows
    monkeypatch.setattr(opening, "MemoryRows", lambda *a: out_of_memory() if a[2].name == "cupy" else held(*a))
    check_on_gpu(X)
    assert sum(gpu.sent) > len(X)


def test_a_gpu_too_full_to_stream_through_is_explained(gpu, monkeypatch):
    monkeypatch.setattr(ArrayApiKernels, "extent", out_of_memory)
    threads = threading.active_count()
    with pytest.raises(MemoryError, match=r"The GPU ran out of memory.*backend='numpy'"):
        xkmeans.kmeans(X, 3, backend="cupy")
    assert threading.active_count() == threads


def test_all_passes_copy_on_one_stream_for_each_gpu(gpu, monkeypatch):
    import cupy

    monkeypatch.setattr(cupy.cuda, "Stream", mock.Mock(wraps=cupy.cuda.Stream))
    monkeypatch.setattr(upload, "_copy_stream", cache(upload._copy_stream.__wrapped__))
    for ordinal in (0, 0, 1, 0):
        monkeypatch.setattr(cupy.cuda.Device, "id", ordinal)
        assert len(list(upload.uploaded(iter([X, X]), device_of(cupy.empty(0))))) == 2
    assert cupy.cuda.Stream.call_count == 2


@pytest.mark.parametrize(
    "view", [np.asarray, np.asfortranarray, lambda X: X[::-2, 1:], lambda X: X[:, 0], lambda X: X[:0]]
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_array_goes_up_whole_in_slabs(xp, view, dtype, monkeypatch):
    monkeypatch.setattr(quirks, "_UPLOAD_BYTES", 7000)
    values, device = view(X * np.float32(2.0**-130)), device_of(xp.asarray(np.zeros(1, dtype)))
    np.testing.assert_array_equal(to_host(device.put(values, getattr(device.xp, np.dtype(dtype).name))), values)


@pytest.mark.parametrize("memory", [None, "256kB"])
def test_no_page_locked_copy_is_made(gpu, memory):
    gpu.free = 10**9
    with cupy_stand_in.counting() as counts:
        check_on_gpu(X, memory=memory)
    assert counts["uploads"] > 0
    assert counts["pinned bytes"] == 0


def test_the_next_block_is_fetched_while_this_one_is_in_use(gpu):
    fetched = threading.Event()

    def blocks():
        yield X[:5]
        fetched.set()
        yield X[5:7]

    arrays = upload.uploaded(blocks(), Engine("cupy").place(X, 0))
    assert next(arrays).shape == (5, 4)
    assert fetched.wait(30)
    assert [array.shape for array in arrays] == [(2, 4)]
