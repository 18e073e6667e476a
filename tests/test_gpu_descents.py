"""Descents that kernels take by themselves, and every public entry point on a GPU, against the CPU."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from gpus import open_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
import xkmeans
from strategies import seeds, some_weights
from xkmeans._algorithms.lloyd import Limits, descend
from xkmeans._algorithms.partition import Partition
from xkmeans._algorithms.sampling import Sample
from xkmeans._cli.main import main
from xkmeans._core.device import HOST, device_of, to_host
from xkmeans._core.metrics import Metric
from xkmeans._data.dask_tasks import Setup
from xkmeans._data.memory import SampledRows
from xkmeans._data.opening import open_rows
from xkmeans._kernels.dispatch import Engine

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")

ON_GPU, ON_CPU = {"backend": "cupy", "kernels": "tuned"}, {"kernels": "portable"}
NOISE = np.random.default_rng(1).normal(size=(400, 3))  # A descent on it takes many steps.


@pytest.fixture(scope="module", autouse=True)
def gpu():
    with open_gpu() as (device, _):
        yield device


def descent_on(options, X, start, limits, metric="euclidean", weights=None):
    ticks = []
    with open_rows(X, Metric.named(metric), Engine(**options), 1, weights=weights) as rows:
        partition = Partition(rows, np.array(start, float))
        descent = descend(partition, limits._replace(tick=ticks.append))
        state = [to_host(each).copy() for each in (partition.centers, partition.positions, partition.sums.table)]
        return descent, ticks, [*state, partition.labels()]


def assert_same_descent(*problem, **more):
    (ours, ticks, state), (theirs, their_ticks, their_state) = (
        descent_on(options, *problem, **more) for options in (ON_GPU, ON_CPU)
    )
    np.testing.assert_equal(state, their_state)
    assert (ours.reason, len(ticks)) == (theirs.reason, len(their_ticks))
    assert ours.gains == pytest.approx(theirs.gains, rel=1e-6, abs=1e-12)
    return ours


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(300), "converged"),
        (Limits(8), "max_iter"),
        (Limits(9), "max_iter"),
        (Limits(300, shift=0.02), "tol"),
        (Limits(300, gain=1.0), "settled"),
    ],
    ids=["converged", "one batch", "two batches", "tol", "settled"],
)
def test_each_way_to_stop(limits, reason):
    assert assert_same_descent(NOISE, NOISE[:3], limits).reason == reason


@pytest.mark.parametrize("share", [1 - 1e-15, 1, 1 + 1e-15, 1 - 1.5e-6])
def test_a_gain_on_its_limit_is_judged_by_the_one_rule(share):
    """Just short of the limit, the kernels pause, the rule lets the descent go on, and the kernels take it up again."""
    before, after = (descent_on(ON_CPU, NOISE, NOISE[:3], Limits(steps))[2] for steps in (2, 3))
    gain = float(np.square(after[0] - before[0]).sum(axis=1) @ before[2][:, -1])
    assert len(assert_same_descent(NOISE, NOISE[:3], Limits(6, gain=gain * share, momentum=0)).gains) >= 3


def test_a_cluster_that_empties_on_the_way_is_repaired():
    X = np.array([[2.9], [4], [8], [9.1], [2.8], [9.2], [-1.9], [13.9]])
    weights = np.array([9, 1, 1, 9, 9, 9, 0.1, 0.1])
    first = descent_on(ON_CPU, X, [[0], [6], [12]], Limits(1), weights=weights)[2][0]
    assert first[1, 0] in X  # The middle cluster lost its rows, so its centre moved onto one.
    assert_same_descent(X, [[0], [6], [12]], Limits(300), weights=weights)


def test_rows_that_cancel_leave_their_centre_where_it_is():
    X = np.array([[0, 1, 0], [0, -1, 0], [-1, 0, 0], [-1, 0, 0.5], [-1, 0, -0.1]])
    assert_same_descent(X, [[3, 0, 0], [-1, 0, 2]], Limits(300), "cosine")


@settings(max_examples=max(8, settings().max_examples // 10))
@given(seeds, st.sampled_from([3, 16, 70]), st.sampled_from(["euclidean", "cosine"]), st.sampled_from([0, 0.8]))
def test_steps_give_the_bits_of_the_cpu(seed, d, metric, momentum):
    X = (np.random.default_rng(seed).normal(size=(120, d)) + seed % 3).astype("f4" if seed % 2 else "f8")
    assert_same_descent(X, X[: 2 + seed % 9], Limits(4, momentum=momentum), metric, some_weights(seed, 120))


X = oracle.blobs(90, 3, 3, dtype="f4")
LABELS = np.arange(90) % 3


def estimator(model, rows):
    model.fit(rows, sample_weight=np.arange(90.0))
    return model.cluster_centers_, model.labels_, model.predict(rows), model.transform(rows), model.score(rows)


def saved_and_pickled(rows, tmp_path, **options):
    fit = xkmeans.kmeans(rows, 3, init="uniform", random_state=0, **options)
    fit.save(tmp_path / "fit.npz")
    return [
        each.predict(rows, **options) for each in (xkmeans.load(tmp_path / "fit.npz"), pickle.loads(pickle.dumps(fit)))
    ]


def chosen(rows, **options):
    choice = xkmeans.choose_k(rows, range(2, 5), random_state=0, **options)
    return choice.k, choice.best.labels, choice.table.to_numpy()


ENTRY_POINTS = {
    "KMeans": lambda rows, **options: estimator(xkmeans.KMeans(3, n_init=2, random_state=0, **options), rows),
    "MiniBatchKMeans": lambda rows, **options: estimator(xkmeans.MiniBatchKMeans(3, random_state=0, **options), rows),
    "partial_fit": lambda rows, **options: [
        xkmeans.MiniBatchKMeans(3, random_state=0, **options).partial_fit(rows).partial_fit(rows[:40]).cluster_centers_
    ],
    "choose_k": chosen,
    "pairwise_distances": lambda rows, **options: [xkmeans.pairwise_distances(rows, rows[:7], **options)],
    "silhouettes": lambda rows, **options: [
        xkmeans.silhouette_samples(rows, LABELS, **options),
        xkmeans.silhouette_score(rows, LABELS, sample_size=9, random_state=0, **options),
        xkmeans.center_silhouette_score(rows, LABELS, metric="cosine", **options),
    ],
    "dispersion": lambda rows, **options: [
        xkmeans.calinski_harabasz_score(rows, LABELS, **options),
        xkmeans.davies_bouldin_score(rows, LABELS, **options),
    ],
    "kmeans_plusplus": lambda rows, **options: xkmeans.kmeans_plusplus(rows, 3, random_state=0),
}


def assert_same_results(ours, theirs):
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(to_host(found), wanted, rtol=1e-6)


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point(gpu, name):
    assert_same_results(ENTRY_POINTS[name](gpu.put(X), **ON_GPU), ENTRY_POINTS[name](X, **ON_CPU))


def test_a_model_from_the_gpu_is_saved_and_pickled(gpu, tmp_path):
    assert_same_results(saved_and_pickled(gpu.put(X), tmp_path, **ON_GPU), saved_and_pickled(X, tmp_path, **ON_CPU))


def test_tables_and_the_command_line(tmp_path, capsys):
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    table.to_csv(tmp_path / "in.csv", index=False)
    ours, theirs = (xkmeans.cluster_table(table, 3, random_state=0, **options) for options in (ON_GPU, ON_CPU))
    assert ours.labels.tolist() == ours.predict(table, **ON_GPU).tolist() == theirs.labels.tolist()
    main(["fit", str(tmp_path / "in.csv"), "-k", "3", "--backend", "cupy", "--json", "-o", str(tmp_path / "out.csv")])
    assert json.loads(capsys.readouterr().out).items() >= {"backend": "cupy", "kernels": "triton"}.items()
    assert pd.read_csv(tmp_path / "out.csv")["cluster"].tolist() == theirs.labels.tolist()


def test_a_small_table_is_fitted_on_the_host_unless_the_gpu_is_asked_for(gpu):
    rows, options = gpu.put(X), {"init": X[:3], "max_iter": 1}
    fit = xkmeans.kmeans(rows, 3, **options)
    assert fit.backend == "numpy"
    assert {device_of(each).name for each in (fit.centers, fit.labels, fit.sizes, fit.predict(rows))} == {"cupy"}
    for asked in ({"backend": "cupy"}, {"kernels": "tuned"}, {"kernels": "portable"}):
        assert xkmeans.kmeans(rows, 3, **options, **asked).backend == "cupy"
    assert Engine().place(rows, work=1e12).name == "cupy"


@pytest.mark.parametrize(
    ("kernels", "k", "on_host"), [("tuned", 3, True), ("tuned", 10**7, False), ("portable", 3, False)]
)
def test_a_sample_goes_to_the_host_if_its_passes_are_short(gpu, kernels, k, on_host):
    with open_rows(gpu.put(X), Metric(), Engine("cupy", kernels), 1) as rows:
        assert (Sample.whole(rows, k).rows.device is HOST) == on_host


def test_a_sample_of_a_sample_uses_kernels_that_the_table_closes(gpu):
    with open_rows(gpu.put(X), Metric(), Engine("cupy"), 1) as rows:
        on_gpu = SampledRows(rows, X, None, 10**7)
        assert on_gpu.device is rows.device
        assert on_gpu.place_sample(10, 1) == (HOST, rows.place_sample(10, 1)[1])


def test_a_dask_task_leaves_a_small_chunk_on_its_gpu(gpu):
    block = Setup(Metric(), Engine(), None, work=0).unchecked_block(gpu.put(X), None, 0)
    assert block.device.name == "cupy"


@pytest.mark.parametrize("init_size", [10, 10**6])
@pytest.mark.parametrize("backend", [None, "cupy"])
def test_a_function_that_seeds_a_sample_gets_the_library_of_the_table(gpu, init_size, backend):
    def init(rows, k, random_state):
        seen.append(device_of(rows).name)
        return rows[:k]

    seen = []
    model = xkmeans.MiniBatchKMeans(3, init=init, n_init=1, init_size=init_size, max_iter=1, backend=backend)
    model.fit(gpu.put(X))
    assert seen == ["cupy"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_search_that_stays_on_the_gpu(metric, monkeypatch):
    monkeypatch.setattr(Engine, "sample_goes_to_host", lambda *_: False)
    ours, theirs = (
        xkmeans.kmeans(X, 4, metric=metric, refine=0.1, random_state=0, **each) for each in (ON_GPU, ON_CPU)
    )
    np.testing.assert_equal((ours.centers, ours.labels, ours.inertia), (theirs.centers, theirs.labels, theirs.inertia))
