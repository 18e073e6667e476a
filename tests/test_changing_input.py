"""Every call ends, and one whose table changes under it says so."""

import os
import sys
from contextlib import contextmanager
from itertools import count
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
import xkmeans
from processes import python
from xkmeans._algorithms.partition import Clusters, Partition
from xkmeans._data.mapped import MappedFile

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CHANGED = "changed while it was being read"


def test_centres_that_only_round_back_and_forth_stop(kernels):
    X = 0.1 + np.spacing(0.1) * np.array([[2], [2], [2], [1], [4], [1], [3], [1]])
    for seed in range(10):
        fit = xkmeans.kmeans(X, 2, random_state=seed, kernels=kernels)
        assert fit.n_iter < 10
        oracle.assert_consistent(X, fit)


@given(st.integers(0, 9999), st.sampled_from([0.1, 1e15 / 3]), st.sampled_from(["f4", "f8"]), st.integers(1, 3))
@pytest.mark.filterwarnings("ignore:Number of distinct")
def test_rows_a_few_roundings_apart_stop_alike_on_all_kernels(seed, offset, dtype, d):
    middle = np.array(offset, dtype)
    X = (middle + np.spacing(middle) * np.random.default_rng(seed).integers(5, size=(20, d))).astype(dtype)
    settings = {"kernels": "portable"}, {}, {"memory": "1MB"}
    fits = [xkmeans.kmeans(X, 3, random_state=seed, refine=False, tol=0, **each) for each in settings]
    assert fits[0].n_iter < 30
    assert len({(fit.n_iter, fit.stop_reason, fit.centers.tobytes()) for fit in fits}) == 1


@contextmanager
def after_pass(turn, change):
    """Call `change` between two passes of a fit."""
    passes, count_weights = count(1), Clusters._count

    def counted(self):
        count_weights(self)
        if next(passes) == turn:
            change()

    with mock.patch.object(Clusters, "_count", counted):
        yield


CHANGES = {
    "scaled": lambda X: np.multiply(X, 1e30, out=X),
    "nans": lambda X: X.fill(np.nan),
    "one nan": lambda X: X.put(4, np.nan),
    "one infinity": lambda X: X.put(4, np.inf),
    "zeros": lambda X: X.fill(0),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "minkowski-1", "minkowski-3"])
@pytest.mark.parametrize("memory", [None, "64KiB"])
def test_an_array_that_changes(kernels, change, metric, memory):
    name, _, p = metric.partition("-")
    for turn, k in [(1, 3), (2, 40), (3, 5)]:
        X = oracle.blobs(700, 3, 6, dtype="f4")
        options = {"metric": name, "p": int(p or 2), "memory": memory, "kernels": kernels, "random_state": 0}
        with after_pass(turn, lambda: CHANGES[change](X)), pytest.raises(ValueError, match=CHANGED):  # noqa: B023
            xkmeans.kmeans(X, k, init=np.resize(X[:3], (k, 3)), refine=0 if memory else 0.1, **options)


def test_a_repair_that_wins_no_row_ends(monkeypatch):
    monkeypatch.setattr(Partition, "_place", lambda *_: None)
    with pytest.raises(ValueError, match=CHANGED):
        xkmeans.kmeans(np.eye(3), 2, init=np.zeros((2, 3)))


def change_one_cell(path):
    np.load(path, mmap_mode="r+")[1, 1] += 1


@pytest.mark.skipif(os.name != "posix", reason="Windows lets nobody cut a mapped file")
@pytest.mark.parametrize("change", [change_one_cell, lambda path: os.truncate(path, 200)])
@pytest.mark.parametrize("opened", ["path", "memmap", "path without a lease"])
def test_a_file_that_changes(tmp_path, monkeypatch, change, opened):
    np.save(path := tmp_path / "rows.npy", X := oracle.blobs(5000, 3, 6))
    os.utime(path, (0, 0))
    if opened == "path without a lease":
        monkeypatch.setattr(MappedFile, "_set_lease", lambda *_: False)
    given_rows = np.load(path, mmap_mode="r") if opened == "memmap" else path
    with after_pass(1, lambda: change(path)), pytest.raises(ValueError, match=CHANGED):
        xkmeans.kmeans(given_rows, 5, init=X[:5], memory="64KiB")


@pytest.mark.parametrize(("order", "dtype"), [("C", "f4"), ("F", ">f8"), ("F", "i2")])
def test_a_file_that_cannot_be_leased_gives_the_same_fit(tmp_path, monkeypatch, order, dtype):
    np.save(path := tmp_path / "rows.npy", X := oracle.blobs(5000, 3, 6).astype(dtype, order))
    monkeypatch.setattr(MappedFile, "_set_lease", lambda *_: False)
    fits = [xkmeans.kmeans(each, 4, random_state=0, refine=False, memory="64KiB") for each in (path, X)]
    np.testing.assert_array_equal(fits[0].centers, fits[1].centers, strict=True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets nobody cut a mapped file")
def test_a_file_that_is_cut_short_in_the_middle_of_a_pass_kills_no_process(tmp_path):
    code = f"""
        import os, threading
        path, X = {str(tmp_path / "rows.npy")!r}, np.random.default_rng(0).random((400_000, 16))
        for moment in (0.02, 0.1, 0.2):
            np.save(path, X)
            (cutter := threading.Timer(moment, os.truncate, (path, 4096))).start()
            try:
                xkmeans.kmeans(path, 200, init=X[:200], tol=0)
            except ValueError as error:
                print("changed" in str(error) or "not a whole" in str(error))
            cutter.join()
    """
    assert python(code) == ["True"] * 3


def test_a_source_that_gives_other_rows_each_time():
    class Restless(xkmeans.Source):
        n, d = 5000, 3
        _is_slow_to_decode = False

        def blocks(self, rows):
            yield np.random.default_rng().random((self.n, self.d))

    with pytest.raises(ValueError, match=CHANGED):
        xkmeans.kmeans(Restless(), 3, memory="64KiB")


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_table_that_is_saved_again_meanwhile(tmp_path, name):
    frame, path = pd.DataFrame(oracle.blobs(9000, 3, 3), columns=list("abc")), tmp_path / name

    def save(rows):
        rows.to_csv(path, index=False) if name.endswith("csv") else rows.to_parquet(path)

    save(frame)
    os.utime(path, (0, 0))
    with after_pass(1, lambda: save(frame[::-1])), pytest.raises(ValueError, match=CHANGED):
        xkmeans.cluster_table(path, 3, memory="64KiB")
