"""`to_sklearn`, the tools that take its result, and `set_output`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import clone, cluster, config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import oracle
import xkmeans

X = oracle.blobs(300, 4, 3, dtype=np.float32)


@pytest.mark.parametrize("kind", [xkmeans.KMeans, xkmeans.MiniBatchKMeans])
def test_scikit_learns_own_class_predicts_alike(kind):
    frame = pd.DataFrame(X, columns=list("abcd"))
    ours = kind(3, random_state=0).fit(frame)
    theirs = ours.to_sklearn()
    assert type(theirs) is cluster.KMeans
    np.testing.assert_array_equal(theirs.predict(frame), ours.labels_)
    np.testing.assert_allclose(theirs.transform(frame), ours.transform(frame), rtol=1e-3)
    assert type(ours.set_output(transform="pandas").to_sklearn().transform(frame)) is pd.DataFrame
    assert len(theirs.get_feature_names_out()) == 3
    np.testing.assert_array_equal(clone(theirs).fit(frame).labels_, ours.labels_)


def test_another_metric_is_refused():
    with pytest.raises(ValueError, match="cannot use the manhattan metric"):
        xkmeans.KMeans(3, metric="manhattan").fit(X).to_sklearn()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_round_trip_through_onnx():
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    ours = xkmeans.KMeans(3, random_state=0).fit(X)
    model = skl2onnx.to_onnx(ours.to_sklearn(), X[:1]).SerializeToString()
    labels, distances = runtime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"X": X})
    np.testing.assert_array_equal(labels, ours.labels_)
    np.testing.assert_allclose(distances, ours.transform(X), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_skops_needs_no_further_trust():
    io, ours = pytest.importorskip("skops.io"), xkmeans.KMeans(3, random_state=0).fit(X)
    np.testing.assert_array_equal(io.loads(io.dumps(ours.to_sklearn())).predict(X), ours.labels_)


def test_a_pipeline_with_a_sparse_encoder():
    answers = np.random.default_rng(0).integers(2, size=(200, 1)) * 10 + np.arange(5)
    labels = make_pipeline(OneHotEncoder(), xkmeans.KMeans(2, random_state=0)).fit_predict(answers)
    assert len(set(zip(labels, answers[:, 0], strict=True))) == len(set(labels)) == 2


def check_frames(given):
    ours = xkmeans.KMeans(3, init=X[:3])
    wanted = clone(ours).fit_transform(X)
    frame = clone(ours).set_output(transform="pandas").fit_transform(given)
    assert (type(frame), list(frame)) == (pd.DataFrame, ["kmeans0", "kmeans1", "kmeans2"])
    np.testing.assert_allclose(frame.to_numpy(), wanted, rtol=1e-4)
    with config_context(transform_output="polars"):
        frame = ours.fit(given).transform(given)
    assert type(frame) is pl.DataFrame
    np.testing.assert_allclose(frame.to_numpy(), wanted, rtol=1e-4)


def test_set_output_on_every_backend(xp):
    check_frames(xp.asarray(X))


@pytest.mark.parametrize("kind", ["lists", "sparse", "polars", "vectors", "path", "dask", "dask frame"])
def test_set_output_for_other_input(kind, tmp_path):
    np.save(tmp_path / "X.npy", X)
    makers = {
        "lists": X.tolist,
        "sparse": lambda: sparse.csr_array(X),
        "polars": lambda: pl.DataFrame(X),
        "vectors": lambda: pd.Series(list(X)),
        "path": lambda: str(tmp_path / "X.npy"),
        "dask": lambda: pytest.importorskip("dask.array").from_array(X, (100, 4)),
        "dask frame": lambda: pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(X), 2),
    }
    check_frames(makers[kind]())
