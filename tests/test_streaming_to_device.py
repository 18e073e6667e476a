"""Host rows streamed through a device. array-api-strict's second device stands in where a GPU must misbehave."""

import sys
import threading
from functools import cache
from unittest import mock

import numpy as np
import pytest

import xkmeans
from parity import TABLE, WEIGHTS, assert_same
from xkmeans._base.arrays import Space, space_of
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.portable import PortableKernels
from xkmeans._rows import base, opening, streamed, upload

strict = pytest.importorskip("array_api_strict")
X, OPTIONS = TABLE[:3000], {"init": TABLE[[0, 1, 2000]], "sample_weight": WEIGHTS[-3000:], "tol": 0.01}


class OutOfMemoryError(MemoryError):
    pass


@pytest.fixture
def gpu(monkeypatch):
    """A pretend GPU with `free` bytes, which notes the rows in each block that is sent to it."""
    space = Space("cupy", strict, strict.Device("device1"))

    class Copier:
        free, sent = 0, []

        def __init__(self, space):
            pass

        def __call__(self, block):
            self.sent.append(len(block))
            return space.put(block)

        def wait_for_kernels(self):
            pass

    monkeypatch.setattr(Engine, "place", lambda self, *_: space if self.backend == "cupy" else space_of(X))
    monkeypatch.setattr(Engine, "kernels_for", lambda self, X, space, metric, work: PortableKernels(metric, space))
    monkeypatch.setattr(upload, "_PinnedCopier", Copier)
    monkeypatch.setattr(base, "is_gpu_out_of_memory", lambda error: isinstance(error, OutOfMemoryError))
    for module in (opening, streamed):
        monkeypatch.setattr(module, "fits_gpu", lambda size, rows: size <= Copier.free)
    return Copier


def check_on_gpu(table, **options):
    fit = xkmeans.kmeans(table, 3, backend="cupy", **OPTIONS, **options)
    assert (fit.backend, type(fit.labels)) == ("cupy", np.ndarray)
    assert_same(fit, xkmeans.kmeans(X, 3, **OPTIONS))


def out_of_memory(*arguments):
    raise OutOfMemoryError


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_same_bits_on_every_device(xp, kernels, metric, monkeypatch):
    expected = xkmeans.kmeans(X, 3, metric=metric, **OPTIONS)
    monkeypatch.setattr(Engine, "place", lambda *_: space_of(xp.asarray(X[:1])))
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
    monkeypatch.setattr(opening, "MemoryRows", lambda *a: out_of_memory() if a[1].name == "cupy" else held(*a))
    check_on_gpu(X)
    assert sum(gpu.sent) > len(X)


def test_a_gpu_too_full_to_stream_through_is_explained(gpu, monkeypatch):
    monkeypatch.setattr(PortableKernels, "extent", out_of_memory)
    threads = threading.active_count()
    with pytest.raises(MemoryError, match=r"The GPU ran out of memory.*backend='numpy'"):
        xkmeans.kmeans(X, 3, backend="cupy")
    assert threading.active_count() == threads


def test_all_passes_copy_on_one_stream_for_each_gpu(monkeypatch):
    cupy = mock.MagicMock()
    for name in ("cupy", "cupyx"):
        monkeypatch.setitem(sys.modules, name, cupy)
    monkeypatch.setattr(upload, "_copy_stream", cache(upload._copy_stream.__wrapped__))
    for ordinal in (0, 0, 1, 0):
        assert len(list(upload.uploaded(iter([X, X]), Space("cupy", cupy, mock.MagicMock(id=ordinal))))) == 2
    assert cupy.cuda.Device.call_args_list == [mock.call(0), mock.call(1)]
    assert cupy.cuda.Stream.call_count == 2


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
