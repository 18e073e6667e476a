"""Dask arrays and frames, on the local schedulers and on worker processes: the same bits as in memory."""

import os
import pickle
import signal
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

import oracle
import xkmeans
from parity import METRICS, TABLE, WEIGHTS, assert_same, check_fit
from xkmeans._algorithms.partition import Clusters
from xkmeans._core.metrics import Metric
from xkmeans._kernels.dispatch import Engine

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

FRAME = pd.DataFrame(TABLE, columns=list("abcd"))
UNEVEN = (0, 2, 998, 0, 9000, 7500, 0)


def chunked(X=TABLE):
    return da.from_array(X, (UNEVEN, (1, 3)))


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize("memory", [None, "64KiB"])
def test_uneven_and_empty_chunks(scheduler, memory, kernels):
    with dask.config.set(scheduler=scheduler):
        fit = check_fit(chunked(), TABLE, 5, memory, kernels=kernels)
    assert fit.labels.chunks == (UNEVEN,)
    assert type(fit.centers) is np.ndarray
    np.testing.assert_array_equal(fit.labels, oracle.nearest(TABLE, fit.centers))
    np.testing.assert_allclose(fit.transform(chunked()), oracle.costs(TABLE, fit.centers) ** 0.5, rtol=1e-6)


def test_chunks_of_two_none_and_three_integer_rows():
    fit = xkmeans.kmeans(da.from_array(np.array([[10], [0], [1], [11], [2]]), ((2, 0, 3), 1)), 2)
    assert (fit.labels.compute().tolist(), fit.centers.tolist()) == ([1, 0, 0, 1, 0], [[1], [10.5]])


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
@pytest.mark.parametrize("options", [*METRICS, {"init": "random", "n_init": 2}, {"init": "uniform"}], ids=str)
def test_weights_metrics_and_starts(options):
    check_fit(chunked(), TABLE, 3, sample_weight=WEIGHTS, max_iter=4, **options)


def test_unknown_sizes_with_weights_cut_elsewhere():
    kept = (np.arange(len(TABLE)) > 1500) & (TABLE[:, 0] < 150)
    X, weights = chunked()[da.from_array(kept, (UNEVEN,))], da.from_array(WEIGHTS, 4000)[da.from_array(kept, 4000)]
    assert np.isnan([X.shape[0], weights.size]).all()
    fit = xkmeans.kmeans(X, 3, sample_weight=weights, random_state=0)
    assert_same(fit, xkmeans.kmeans(TABLE[kept], 3, sample_weight=WEIGHTS[kept], random_state=0))
    np.testing.assert_array_equal(fit.predict(X), fit.labels)
    assert np.isnan(X.shape[0])


@pytest.mark.slow
def test_frame_with_a_weight_column_takes_its_labels_back(tmp_path):
    whole = FRAME.assign(w=WEIGHTS, note="x")
    dd.from_pandas(whole, npartitions=7).to_parquet(tmp_path)
    frame, whole = dd.read_parquet(tmp_path), whole[whole.w > 0]
    frame = frame[frame.w > 0]
    fit = xkmeans.kmeans(frame[["a", "b"]], 3, sample_weight=frame.w, random_state=0)
    assert_same(fit, xkmeans.kmeans(whole[["a", "b"]], 3, sample_weight=whole.w, random_state=0))
    assert fit.columns == ("a", "b")
    for labels in (fit.labels, fit.predict(frame[["note", "b", "a"]])):
        found = frame.assign(cluster=labels).compute()
        np.testing.assert_array_equal(found.cluster, oracle.nearest(found[["a", "b"]], fit.centers))


def test_lazy_labels_of_frames_that_had_the_same_address_compute_together(monkeypatch):
    """Dask names a frame's layer by its `id`, which Python gives out again once the frame is gone."""
    monkeypatch.setattr("dask.highlevelgraph._get_some_layer_name", lambda collection: "140000")
    fit, parts = xkmeans.kmeans(FRAME, 3), np.array_split(np.arange(len(FRAME)), 3)
    lazy = [fit.predict(dd.from_pandas(FRAME.iloc[part], npartitions=2)) for part in parts]
    joined = da.concatenate(lazy, allow_unknown_chunksizes=True)
    np.testing.assert_array_equal(joined.compute(), fit.labels)


def test_lazy_labels_outlast_a_change_to_the_centres():
    X = TABLE[:500].astype(float)
    fit = xkmeans.kmeans(da.from_array(X, 200), 3, init=X[:3])
    wanted = fit.predict(X)
    fit.centers[...] = 0
    np.testing.assert_array_equal(fit.labels.compute(), wanted)
    assert len(set(wanted)) == 3


def test_predict_computes_nothing_until_asked():
    def refuse(*arguments, **options):
        raise AssertionError("computed")

    fit = xkmeans.kmeans(FRAME, 3)
    with dask.config.set(scheduler=refuse):
        lazy = [fit.predict(chunked()), fit.predict(dd.from_pandas(FRAME, npartitions=3))]
    np.testing.assert_array_equal(dask.compute(*lazy), [fit.labels] * 2)


def test_auto_leaves_chunks_where_they_are(monkeypatch):
    monkeypatch.setattr("xkmeans._kernels.dispatch._gpu_pays", lambda *arguments: True)
    assert xkmeans.kmeans(chunked(), 2, backend="auto").backend == "numpy"


def test_choose_k():
    chosen, whole = (xkmeans.choose_k(X, range(2, 6), sample_weight=2, random_state=0) for X in (chunked(), TABLE))
    assert_same(chosen.best, whole.best)
    pd.testing.assert_frame_equal(chosen.table, whole.table)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])
def test_estimators(name):
    frame, make = dd.from_pandas(FRAME, npartitions=3), getattr(xkmeans, name)
    model, whole = make(3, random_state=0).fit(frame), make(3, random_state=0).fit(FRAME)
    assert isinstance(model.labels_, da.Array)
    np.testing.assert_array_equal(model.cluster_centers_, whole.cluster_centers_)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(frame), whole.labels_)
    assert model.score(frame) == -whole.inertia_
    assert make(3).fit(chunked()).n_features_in_ == 4


def test_refusals():
    bad = TABLE.copy()
    bad[12_345, 2] = np.inf
    frame = dd.from_pandas(FRAME, npartitions=2)
    for X, options, match in [
        (chunked(bad), {}, "infinity at row 12345, column 2"),
        (da.ones(5), {}, "must be 2-D"),
        (frame.a, {}, "Dask DataFrame, got a Series"),
        (frame[frame.a > 1e9], {}, "is empty"),
        (frame.assign(town="Oslo"), {}, "column 'town'"),
        (chunked().map_blocks(lambda chunk: chunk[1:]), {}, "compute_chunk_sizes"),
        (chunked(), {"sample_weight": da.ones(5)}, "one value for each of 17500 rows"),
        (chunked(), {"sample_weight": -np.arange(17_500)}, "-1 at row 1"),
    ]:
        with pytest.raises(ValueError, match=match):
            xkmeans.kmeans(X, 2, **options)
    with pytest.raises(ValueError, match="infinity at row 12345, column 2"):
        xkmeans.kmeans(TABLE, 2).predict(chunked(bad)).compute()


def test_a_task_leaves_its_inputs_as_they_were(kernels):
    from xkmeans._data import dask_tasks as tasks

    setup, group = tasks.Setup(Metric(), Engine("numpy", kernels), None, 0), ([TABLE], [None], [0])
    surveyed = tasks.survey(setup, *group)
    survey = surveyed[1][0]

    def assign(centers, held):
        def operation(kernels, block, state, sums):
            kernels.assign(block, state, sums, centers.astype(float))

        task = tasks.Update(setup, survey.largest, operation, (), centers.astype(float), survey.sum_layout(4, Metric()))
        return task.run(*group, surveyed, held)

    held = assign(TABLE[-3:], None)
    before = deepcopy(held)
    assert assign(TABLE[-6:-3], held)[1][0].moved > 0
    assert pickle.dumps(deepcopy(held)) == pickle.dumps(deepcopy(before))


def test_dask_sees_the_size_of_what_a_worker_holds():
    from dask.sizeof import sizeof

    from xkmeans._data import dask_tasks as tasks

    setup, group = tasks.Setup(Metric("cosine"), Engine(), None, 0), ([TABLE], [None], [0])
    surveyed = tasks.survey(setup, *group)
    layout = surveyed[1][0].sum_layout(4, setup.metric)
    updated = tasks.Update(setup, 1.0, lambda *_: None, (), np.eye(4), layout).run(*group, surveyed, None)
    assert sizeof(surveyed) > 8 * len(TABLE)
    assert sizeof(updated) > 8 * len(TABLE)


@pytest.mark.slow
class TestWorkerProcesses:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with distributed.LocalCluster(**options, silence_logs=50) as cluster, distributed.Client(cluster) as client:
            yield client

    def test_array_and_frame(self, client, kernels):
        check_fit(chunked(), TABLE, 4, sample_weight=WEIGHTS, kernels=kernels)
        check_fit(dd.from_pandas(FRAME, npartitions=5), FRAME, 4, kernels=kernels)

    def test_rows_stay_on_the_workers(self, client, monkeypatch):
        X, received = da.random.default_rng(0).random((600_000, 4), chunks=(50_000, 4)).persist(), []
        gather = client.gather
        monkeypatch.setattr(client, "gather", lambda *a, **k: received.append(gather(*a, **k)) or received[-1])
        xkmeans.kmeans(X, 2, random_state=0, tol=0.01)
        assert 0 < len(pickle.dumps(received)) < X.nbytes / 20

    def test_killing_a_worker_mid_fit_changes_nothing(self, client, monkeypatch):
        from xkmeans._data.dask_rows import _HeldStates

        update, passes, killed = _HeldStates.update, [], []

        def update_and_kill(states, operation, sums, *arguments):
            update(states, operation, sums, *arguments)
            passes.append(sums.moved)
            if len(passes) == 3:
                holder = client.who_has(states.held[:1])[states.held[0].key][0]
                killed.append(client.run(os.getpid, workers=[holder])[holder])
                os.kill(killed[0], signal.SIGKILL)

        monkeypatch.setattr(_HeldStates, "update", update_and_kill)
        check_fit(chunked(), TABLE, 6, init=TABLE[-6:], tol=0, kernels="portable")
        assert len(passes) > 5
        assert killed[0] not in client.run(os.getpid).values()

    @pytest.mark.parametrize("turn", [1, 3])
    def test_a_table_survives_a_workers_death(self, client, monkeypatch, turn):
        wanted, passes, count_weights = (
            xkmeans.cluster_table(FRAME, 5, refine=False, random_state=0),
            [],
            Clusters._count,
        )

        def count_and_kill(clusters):
            count_weights(clusters)
            passes.append(clusters)
            if len(passes) == turn:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        client.wait_for_workers(2)
        monkeypatch.setattr(Clusters, "_count", count_and_kill)
        options = {"refine": False, "random_state": np.random.default_rng(0), "scheduler": client.scheduler.address}
        assert xkmeans.cluster_table(FRAME, 5, **options).labels.equals(wanted.labels)
        assert len(passes) > turn
