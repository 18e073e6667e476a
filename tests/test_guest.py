"""The library as a guest in someone's process: imports, threads, forks, signals and memory."""

import os
import select
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import oracle
import xkmeans
from processes import PRELUDE, python

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_importing_loads_no_large_library():
    heavy = {
        "numba",
        "llvmlite",
        "pandas",
        "sklearn",
        "matplotlib",
        "cupy",
        "triton",
        "torch",
        "scipy",
        "pyarrow",
        "dask",
    }
    assert python(f"print(*{heavy} & set(sys.modules))") == []


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["haswell", "generic"])
def test_narrower_processors_give_the_same_bits(processor):
    pytest.importorskip("numba")
    if processor == "haswell" and not np._core._multiarray_umath.__cpu_features__.get("AVX512BW"):
        pytest.skip("this processor is no wider, so the other tests take this shape or cannot")
    code = """
        for d, k, dtype, order in [(3, 20, "f4", "C"), (41, 70, "f4", "C"), (101, 29, "u1", "C"), (10, 13, "f8", "F")]:
            X = (np.random.default_rng(d).random((3001, d)) * 255).astype(dtype, order)
            a, b = (xkmeans.kmeans(X, k, random_state=0, refine=0.02, kernels=each) for each in ("portable", "tuned"))
            distances = a.transform(X, kernels="portable"), b.transform(X, kernels="tuned")
            print(np.array_equal(a.centers, b.centers) and np.allclose(*distances))
    """
    assert python(code, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES="") == ["True"] * 4


@pytest.mark.slow
def test_the_contract_holds_with_the_tile_shape_of_neon():
    """Four lanes to a vector, and four vectors to a tile. Another processor ignores the feature, but not the shape."""
    pytest.importorskip("numba")
    arguments = [str(Path(__file__).with_name("test_contract.py")), "-k", "numba and not (manhattan or minkowski)"]
    code = f"""
        import pytest
        from xkmeans._kernels.numba import target
        assert (target.LANES, target.TILE) == (4, 16)
        sys.exit(pytest.main({arguments!r}))
    """
    assert "passed," in python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="+neon")


@posix_only
def test_fits_in_a_forked_pool():
    code = """
        import multiprocessing
        X = np.random.default_rng(0).normal(size=(100_000, 4))
        def inertia(seed):
            return xkmeans.kmeans(X, 8, random_state=seed, refine=False, n_threads=2, kernels="tuned").inertia
        serial = list(map(inertia, range(4)))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(inertia, range(4)) == serial)
    """
    pytest.importorskip("numba")
    assert python(code) == ["True"]


def test_four_threads_fit_at_once_and_none_is_left(kernels):
    X, before = oracle.blobs(60_000, 4, 8), set(threading.enumerate())

    def inertia(seed):
        return xkmeans.kmeans(X, 8, random_state=seed, refine=False, n_threads=2, kernels=kernels).inertia

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(inertia, range(4))) == list(map(inertia, range(4)))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("launch", "printed"),
    [
        ("threading.Thread(target=lambda: (time.sleep(0.2), fit(5))).start()", ["5", "5"]),
        ("atexit.register(fit, 5)", ["5", "5"]),
        ("threading.Thread(target=fit, args=[10**6], daemon=True).start(); time.sleep(0.2)", ["5"]),
    ],
)
@pytest.mark.slow
def test_a_fit_works_as_python_exits_and_does_not_hold_it_up(launch, printed):
    pytest.importorskip("numba")
    code = f"""
        import atexit, threading, time
        X = np.random.default_rng(0).random((1_000_000, 16), "f4")
        def fit(steps):
            print(xkmeans.kmeans(X, 64, init=X[:64], tol=0, max_iter=steps, kernels="tuned", n_threads=2).n_iter)
        fit(5)
        {launch}
    """
    assert python(code) == printed


@posix_only
@pytest.mark.slow
def test_ctrl_c_ends_a_fit_in_the_middle_of_a_pass(kernels):
    code = f"""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((1_000_000, 64), "f4")
        xkmeans.kmeans(X[:99_000], 40, init=X[:40], tol=1e9, kernels={kernels!r})  # Compiles all that is needed.
        try:
            print("started", flush=True)
            xkmeans.kmeans(X, 900_000, init=X[:900_000], kernels={kernels!r})  # One pass takes many minutes.
        except KeyboardInterrupt:
            print("interrupted", threading.active_count(), flush=True)
    """
    with subprocess.Popen([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(4)
            child.send_signal(signal.SIGINT)
            assert select.select([child.stdout], [], [], 3)[0], "it went on for seconds after the signal"
            assert child.stdout.readline().split() == [b"interrupted", b"1"]
        finally:
            child.kill()


@posix_only
@pytest.mark.slow
def test_ctrl_c_at_any_moment_neither_hangs_nor_leaves_a_thread():
    pytest.importorskip("numba")
    code = """
        import contextlib, faulthandler, signal, threading, time
        X, rng = np.random.default_rng(0).random((100_000, 16), "f4"), np.random.default_rng(0)
        def fit():
            return xkmeans.kmeans(X, 64, init=X[:64], max_iter=3, kernels="tuned", n_threads=4).inertia
        expected, start = fit(), time.perf_counter()
        fit()
        seconds = time.perf_counter() - start
        faulthandler.dump_traceback_later(200, exit=True)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for moment in rng.uniform(1e-5, seconds, 400):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moment)
                fit()
                signal.setitimer(signal.ITIMER_REAL, 0)
        for thread in set(threading.enumerate()) - {threading.main_thread()}:
            with contextlib.suppress(RuntimeError):  # It was interrupted before it could start.
                thread.join()
        print(fit() == expected)
    """
    assert python(code) == ["True"]


@pytest.mark.parametrize("make", [int, np.random.default_rng, np.random.RandomState])
def test_seeds_of_each_kind_repeat_and_leave_the_global_state(make):
    X, before = oracle.blobs(200, 2, 9), np.random.get_state()  # noqa: NPY002
    first, again, other = (xkmeans.kmeans(X, 20, random_state=make(seed), refine=False).inertia for seed in (1, 1, 2))
    assert first == again != other
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_read_only_input(tmp_path, kernels, metric):
    X = oracle.blobs(300, 3, 4)
    arrays = {"X": X, "init": X[:4], "sample_weight": np.arange(300.0)}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    mapped = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in arrays}
    fit = xkmeans.kmeans(n_clusters=4, metric=metric, kernels=kernels, **mapped)
    np.testing.assert_array_equal(fit.centers, xkmeans.kmeans(n_clusters=4, metric=metric, **arrays).centers)
    np.testing.assert_equal(mapped, arrays)


def peak_memory(run):
    run()
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
@pytest.mark.parametrize(("order", "metric"), [("C", "euclidean"), ("F", "euclidean"), ("C", "cosine")])
@pytest.mark.slow
def test_the_input_is_not_copied(kernels, order, metric):
    X = np.asarray(np.random.default_rng(0).random((600_000, 32), np.float32), order=order)
    _, peak = peak_memory(lambda: xkmeans.kmeans(X, 20, init=X[:20], max_iter=2, metric=metric, kernels=kernels))
    assert peak < X.nbytes / 2


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
def test_bytes_are_not_widened():
    pytest.importorskip("numba")
    X = np.random.default_rng(0).integers(256, size=(300_000, 64), dtype=np.uint8)
    _, peak = peak_memory(lambda: xkmeans.kmeans(X, 20, init=X[:20], max_iter=2, kernels="tuned"))
    assert peak < X.nbytes / 2


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
@pytest.mark.slow
def test_manhattan_makes_no_large_temporary_and_keeps_nothing(kernels):
    X = np.random.default_rng(0).random((20_000, 64), np.float32)
    options = {"init": X[:256], "max_iter": 1, "metric": "manhattan", "kernels": kernels}
    kept, peak = peak_memory(lambda: xkmeans.kmeans(X, 256, **options))
    assert peak < 20_000 * 256 * 4
    assert kept < 100_000


def test_seeding_stays_small_where_the_screen_cannot_tell_rows_apart(kernels):
    X = np.random.default_rng(0).random((10_000, 2), np.float32)
    X[0, 0] = 9.97e36
    with pytest.warns(xkmeans.ConvergenceWarning):
        _, peak = peak_memory(lambda: xkmeans.kmeans(X, 200, refine=False, max_iter=1, tol=0, kernels=kernels))
    assert peak < 30e6  # All pairs of one pass would take 140 MB.


def test_one_tiny_cell_adds_few_limbs_and_still_counts(kernels):
    X = np.random.default_rng(0).normal(size=(600, 200))
    X[:, 0] = 0
    options = {"init": X[:300], "tol": 1e9, "kernels": kernels}
    _, usual = peak_memory(lambda: xkmeans.kmeans(X, 300, **options))
    X[0, 0] = 1e-300
    _, peak = peak_memory(lambda: xkmeans.kmeans(X, 300, **options))
    assert peak < 3 * usual  # Two limbs become four or five. With those between, they would be 27.
    fit = xkmeans.kmeans(X, 3, init=X[:3], tol=0, kernels=kernels)
    assert fit.centers[fit.labels[0], 0] == 1e-300 / fit.sizes[fit.labels[0]]


@pytest.mark.slow
def test_wide_categories_stay_near_the_memory_budget():
    codes = np.random.default_rng(0).integers(1000, size=(20_000, 5))
    table = pd.DataFrame(codes, columns=list("abcde"))
    options = {"categorical": list("abcde"), "memory": "50MB", "refine": False, "tol": 1e9}
    tracemalloc.start()
    try:
        xkmeans.cluster_table(table, 3, **options).predict(table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 250e6  # The whole matrix would take 800 MB.


def test_a_slow_source_holds_up_no_other_fit():
    entered, done = threading.Event(), threading.Event()

    class Slow(xkmeans.Source):
        n, d = 6, 1

        def blocks(self, rows):
            entered.set()
            assert done.wait(20), "the other fit waited for this one"
            yield np.arange(6.0)[:, None]

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(xkmeans.kmeans, Slow(), 2)
        entered.wait()
        assert xkmeans.kmeans(np.arange(6.0)[:, None], 2, memory="1MB").inertia == 4
        done.set()
        assert slow.result().inertia == 4
