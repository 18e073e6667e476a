"""The host program's settings: NumPy's error state, limits on threads, and signals."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import oracle
import xkmeans
from xkmeans._core import machine
from xkmeans._core.products import product

B = np.array([[0.0], [1], [2], [10], [11], [12]])
LABELS = [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("scale", [1, 1e-90])
def test_no_entry_point_depends_on_numpys_error_state(kernels, scale):
    X = np.hstack([B * scale, np.full_like(B, 1e-310)])
    scores = [getattr(xkmeans, name) for name in xkmeans.__all__ if name.endswith(("_score", "_samples"))]
    with np.errstate(all="raise"):
        fit = xkmeans.kmeans(X, 2, kernels=kernels)
        table = xkmeans.cluster_table(pd.DataFrame(X + np.array([0.5 * scale, 0])), 2, kernels=kernels)
        labels = [fit.predict(X), fit.transform(X).argmin(1), xkmeans.choose_k(X, kernels=kernels).best.labels]
        labels += [table.labels, table.predict(pd.DataFrame(X))]
        for model in (xkmeans.KMeans(2).fit(X), xkmeans.MiniBatchKMeans(2).fit(X).partial_fit(X)):
            assert model.score(X) < 0
            labels.append(model.predict(X))
        assert all(np.all(score(X, LABELS, kernels=kernels) > 0) for score in scores)
        assert xkmeans.pairwise_distances(X, kernels=kernels)[0, 1] == pytest.approx(scale, abs=0, rel=1e-9)
        assert len(xkmeans.kmeans_plusplus(X, 2)[1]) == 2
        table.plot(ax=Figure().subplots())
        assert np.geterr()["under"] == "raise"
    assert fit.inertia == pytest.approx(4 * scale**2)
    assert [list(each) for each in labels] == [LABELS] * len(labels)


def test_warnings_point_at_the_callers_line():
    calls = [xkmeans.kmeans, lambda X, k: xkmeans.KMeans(k).fit(X), lambda X, k: xkmeans.choose_k(X, [k])]
    for call in calls:
        with pytest.warns(UserWarning, match="distinct") as caught:
            call(np.zeros((4, 1)), 2)
        assert caught[0].filename == __file__


@pytest.fixture
def three_cores(monkeypatch, tmp_path):
    """Returns a function that writes a file of this process's control group."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    monkeypatch.setattr(machine, "_pool_sizes", list)
    monkeypatch.setattr(machine, "_cpu_quotas", machine._cpu_quotas.__wrapped__)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    (tmp_path / "own").write_text("0::/pod/app\n")

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


@pytest.mark.usefixtures("three_cores")
def test_threads_follow_the_affinity_and_the_environment(monkeypatch):
    for setting, expected in {"": 3, "2": 2, "2,1": 2, "64": 3, "none": 3}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert machine.default_threads() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 3),
        ({"cpu.max": "150000 100000"}, 2),
        ({"pod/cpu.max": "50000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_threads_follow_a_cpu_quota(three_cores, files, expected):
    for name, text in files.items():
        three_cores(name, text)
    assert machine.default_threads() == expected


def test_threads_follow_threadpoolctl(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert machine.default_threads() == 1


@given(st.integers(1, 300), st.integers(1, 900), st.integers(1, 700), st.sampled_from("CF"))
def test_a_product_in_tiles_is_the_whole_one(height, depth, width, order):
    rng = np.random.default_rng(0)
    left, right = (rng.integers(9, size=shape).astype("f4", order) for shape in ((height, depth), (depth, width)))
    np.testing.assert_array_equal(product(left, right), left @ right, strict=True)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_end_leaves_no_file(tmp_path, name):
    pd.DataFrame(oracle.blobs(60_000, 4, 3)).add_prefix("x").to_csv(
        tmp_path / "in.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1}
    )
    number = getattr(signal, name)
    script = f"import runpy, signal; signal.signal(signal.{name}, signal.SIG_DFL)\n"  # The test run may ignore it.
    script += "runpy.run_module('xkmeans', run_name='__main__')"
    command = [sys.executable, "-c", script, "fit", "in.csv.gz", "-k", "3", "-o", "out.xlsx"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, **options) as child:
        while not any(tmp_path.glob(".*.part")) and child.poll() is None:
            time.sleep(0.01)
        time.sleep(0.5)
        child.send_signal(number)
    assert (child.returncode, os.listdir(tmp_path)) == (128 + number, ["in.csv.gz"])
