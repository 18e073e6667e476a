"""No call waits for a compile, and none fails because a compiler or its cache does."""

import os
import shutil
import time
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import oracle
import xkmeans
from processes import python
from xkmeans._kernels import cache, readiness
from xkmeans._kernels.cpu import CpuKernels

pytest.importorskip("numba")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

# Work enough to be worth a compiler, though it is soon done. `show` prints the kernels and a result that is known.
FIT = """
    X = np.resize(X, (200_000, 2))
    def show(**options):
        fit = xkmeans.kmeans(X, 200, init=X[:200], **options)
        print(fit.kernels, fit.sizes.max(), flush=True)
"""
COUNT_STARTS = """
    sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print("started", flush=True))
"""
METRICS = pytest.mark.parametrize("metric", ["euclidean", "cosine", pytest.param("manhattan", marks=pytest.mark.slow)])
PORTABLE, TUNED = ["portable", "1000"], ["numba", "1000"]


def in_cache(folder):
    return {"NUMBA_CACHE_DIR": folder, "XKMEANS_BACKGROUND_COMPILE": "1"}


def wait_for_the_compiler(folder):
    deadline = time.monotonic() + 300
    while any(folder.glob("*/compiling")):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def empty(tmp_path):
    """Deleting a cache ends its compiler."""
    yield tmp_path / "cache"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def filled(empty):
    """A copy of the tests' own cache, which has the kernels of `FIT`."""
    xkmeans.kmeans(np.eye(2), 1, kernels="tuned")
    shutil.copytree(cache.writable_folder(), empty / cache.writable_folder().name)
    return empty


def test_a_tiny_job_starts_nothing_and_writes_nothing(empty):
    code = "print(xkmeans.kmeans(X, 5).kernels, 'numba' in sys.modules)"
    assert python(COUNT_STARTS, code, **in_cache(empty)) == ["portable", "False"]
    assert not empty.exists()


def test_no_dtype_layout_or_metric_waits_and_all_share_one_compiler(empty):
    code = """
        import pandas as pd
        show()
        wide = np.resize(X, (2000, 4))
        for rows in (wide.astype("f4"), pd.DataFrame(wide), wide[:, 1:3], wide[:, ::2]):
            xkmeans.kmeans(rows, 3, refine=False).transform(rows)
        xkmeans.kmeans(wide, 3, metric="cosine")
        print("numba" in sys.modules)
    """
    assert python(COUNT_STARTS, FIT, code, **in_cache(empty)) == ["started", *PORTABLE, "False"]


@posix_only
def test_a_process_pool_starts_one_compiler(empty):
    code = """
        import multiprocessing
        def work(_):
            show()
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(work, range(3))
    """
    assert "".join(python(COUNT_STARTS, FIT, code, **in_cache(empty))).count("started") == 1


@pytest.mark.parametrize(
    "setting",
    ["sys.frozen = True", "sys.executable = '/opt/blender'", "os.environ['XKMEANS_BACKGROUND_COMPILE'] = '0'"],
)
def test_no_compiler_starts_in_a_frozen_application_or_when_it_is_turned_off(empty, setting):
    assert python("import os", setting, COUNT_STARTS, FIT, "show()", **in_cache(empty)) == PORTABLE


@pytest.mark.slow
def test_a_later_process_has_the_kernels_even_from_a_zip(empty, tmp_path):
    package = Path(xkmeans.__file__).parent
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        for path in [package, *package.rglob("*")]:
            if "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(package.parent))
    settings = in_cache(empty) | {"PYTHONPATH": tmp_path / "app.zip", "PYTHONSAFEPATH": 1}
    runs = []
    while TUNED not in runs:  # On a busy machine, one compiler's time may not be enough.
        assert len(runs) < 8
        runs.append(python("assert 'app.zip' in xkmeans.__file__", FIT, "show()", **settings))
        wait_for_the_compiler(empty)
    assert runs[0] == PORTABLE


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_file_counts_as_missing(filled, kept):
    assert python(FIT, "show()", NUMBA_CACHE_DIR=filled) == TUNED
    for path in filled.glob("*/rename-*.kernel"):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert python(FIT, "show(); show(kernels='tuned')", NUMBA_CACHE_DIR=filled) == PORTABLE + TUNED
    assert python(FIT, "show()", NUMBA_CACHE_DIR=filled) == TUNED


@posix_only
def test_a_full_cache_disk_changes_no_result(filled):
    for path in filled.glob("*/rename-*.kernel"):
        path.unlink()
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    assert python(full, FIT, "show(); show(kernels='tuned')", **in_cache(filled)) == PORTABLE + TUNED


def test_a_cache_that_cannot_be_made_changes_no_result(tmp_path):
    (tmp_path / "file").touch()
    assert python(COUNT_STARTS, FIT, "show()", **in_cache(tmp_path / "file" / "cache")) == PORTABLE


def test_with_the_compiler_disabled_the_portable_kernels_serve(filled):
    code = """
        show()
        print(xkmeans.backends()["numba"].available)
        try:
            show(kernels="tuned")
        except ValueError as error:
            print("NUMBA_DISABLE_JIT" in str(error))
    """
    assert python(FIT, code, NUMBA_DISABLE_JIT=1, **in_cache(filled)) == [*PORTABLE, "False", "True"]


def test_without_numba_it_says_so_once(empty):
    code = """
        sys.modules["numba"] = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            show()
            show()
        print(len(caught))
    """
    assert python(FIT, code, **in_cache(empty)) == [*PORTABLE, *PORTABLE, "1"]


def test_a_compiler_that_fails_is_reported_once(empty, tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('too old')")
    code = """
        import time
        with warnings.catch_warnings(record=True, action="always") as caught:
            deadline = time.monotonic() + 60
            while not caught and time.monotonic() < deadline:
                show()
            show()
        print(["too old" in str(each.message) for each in caught])
    """
    assert python(FIT, code, PYTHONPATH=tmp_path, **in_cache(empty))[-3:] == [*PORTABLE, "[True]"]


CHANGES_TO_NUMBA = {
    "another hidden parameter": """
        from llvmlite import ir
        usual = callconv.CPUCallConv.get_function_type
        def longer(*given):
            known = usual(*given)
            return ir.FunctionType(known.return_type, [known.args[0], *known.args])
        callconv.CPUCallConv.get_function_type = longer
    """,
    "no switch for reference counts": "del options.DefaultOptions._nrt, cpu._options_mixin._nrt",
    "a module that has moved": "sys.modules['numba.core.registry'] = None",
}


@pytest.mark.parametrize("change", CHANGES_TO_NUMBA)
def test_a_numba_whose_internals_have_changed_gives_way_to_the_portable_kernels(filled, change):
    parts = "import numba; from numba.core import callconv, cpu, options", CHANGES_TO_NUMBA[change], FIT
    code = "show(n_threads=2); print('Numba' in xkmeans.backends()['numba'].detail.partition('(')[2])"
    assert python(*parts, code, NUMBA_CACHE_DIR=filled) == [*PORTABLE, "True"]


@posix_only
def test_ctrl_c_during_a_compile_is_a_keyboard_interrupt(empty):
    code = """
        import signal, threading
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for moment in (0.05, 0.2, 0.3, 0.5):
            try:
                signal.setitimer(signal.ITIMER_REAL, moment)
                show(kernels="tuned")
            except KeyboardInterrupt:
                print("interrupted", threading.active_count())
        show()
    """
    assert python(FIT, code, NUMBA_CACHE_DIR=empty) == ["interrupted", "1"] * 4 + PORTABLE


@posix_only
def test_a_child_that_is_forked_during_a_compile_fits(filled):
    for path in filled.glob("*/pack_centers-*.kernel"):
        path.unlink()
    code = """
        import os, threading, time
        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target=xkmeans.kmeans, args=(X[:9], 2), kwargs={"kernels": "tuned"}).start()
        for _ in range(3):
            time.sleep(0.2)
            if not os.fork():
                show(kernels="tuned")
                os._exit(0)
            os.wait()
    """
    assert python(FIT, code, NUMBA_CACHE_DIR=filled) == TUNED * 3


@METRICS
@pytest.mark.parametrize(("d", "k", "dtype"), [(3, 40, "f4"), (40, 70, "f8")])
def test_a_fit_that_changes_over_at_any_point_has_the_same_bits(monkeypatch, metric, d, k, dtype):
    X = oracle.blobs(4000, d, 9, dtype=dtype)
    options = {"init": X[:k], "refine": 0.05, "max_iter": 40, "tol": 1e-3, "metric": metric, "random_state": 0}
    wanted = xkmeans.kmeans(X, k, kernels="tuned", **options)
    set_for = CpuKernels._set_for
    for turn in (1, 4, 5, 6, 8, 11):
        calls = count()
        late = lambda self, *given: set_for(self, *given) if next(calls) >= turn else self.portable  # noqa: B023, E731
        monkeypatch.setattr(CpuKernels, "_set_for", late)
        fit = xkmeans.kmeans(X, k, **options)
        assert next(calls) > turn
        assert (fit.inertia, fit.n_iter) == (wanted.inertia, wanted.n_iter)
        np.testing.assert_array_equal(fit.centers, wanted.centers)


@METRICS
def test_compiled_code_gets_the_types_that_it_takes_on_trust(monkeypatch, metric):
    from numba import typeof

    from xkmeans._kernels.numba.signatures import signatures_of

    def fits(value, wanted):
        if isinstance(value, tuple):
            return len(value) == len(wanted) and all(map(fits, value, wanted))
        if not isinstance(value, np.ndarray):
            return value is None or typeof(value) == wanted
        is_table = not wanted.mutable
        is_laid_out = value.flags.c_contiguous or is_table
        return is_laid_out and (typeof(value).dtype, value.ndim) == (wanted.dtype, wanted.ndim)

    def checked(kernel, entry, types):
        def call(*arguments):
            assert fits(arguments, types), kernel.__name__
            called.add(kernel)
            return entry(*arguments)

        return call

    def use_all():
        X, weights = oracle.blobs(40_000, 4, 5), np.arange(80_000.0)[::2]
        fit = xkmeans.kmeans(X[:, :3], 30, sample_weight=weights, metric=metric, refine=0.1, n_threads=2)
        xkmeans.kmeans(X[:, :3], 5, init="random", memory="1MB", metric=metric, tol=0.1)
        xkmeans.choose_k(X[:300], [2, 3], metric=metric)
        fit.transform(X[:9, :3])

    called = set()
    use_all()
    for variant, entries in readiness.loaded.items():
        for kernel, types in signatures_of(variant).items():
            monkeypatch.setitem(entries, kernel, checked(kernel, entries[kernel], types))
    use_all()
    assert len(called) >= 14


@pytest.mark.slow
def test_warm_compiles_ahead(filled):
    warm = "from xkmeans._cli.main import main; sys.exit(main(['warm', '--metric', 'cosine', '-q']))"
    assert python(warm, NUMBA_CACHE_DIR=filled) == []
    code = "X = np.asfortranarray(X, 'f4'); show(); X = np.ascontiguousarray(X); show()"
    assert python(FIT, code, NUMBA_CACHE_DIR=filled) == TUNED * 2
