"""What version 0.1.0 saved still opens whole.

The files in `released` are that version's own output, for the synthetic rows in `rows.npy` and `rows.csv`: model
files of format 1 with their labels in `labels.npz`, and pickles. Never write them again with a later version.
"""

import json
import pickle
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import xkmeans
from xkmeans._old_pickles import MOVED

RELEASED = Path(__file__).with_name("released")
X = np.load(RELEASED / "rows.npy")
TABLE = RELEASED / "rows.csv"


def stored(file, name):
    with np.load(RELEASED / file) as arrays:
        return arrays[name]


def assert_within(old, new):
    """All of an old JSON value is in the new one, which may have further keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key])
    elif isinstance(old, list):
        for pair in zip(old, new, strict=True):
            assert_within(*pair)
    else:
        assert old == new


def unpickled(name, kind):
    found = pickle.loads((RELEASED / f"{name}.pkl").read_bytes())
    assert type(found) is kind
    assert b"_fit.result" not in pickle.dumps(found)
    return found


@pytest.mark.parametrize("name", ["euclidean", "cosine", "minkowski", "table", "table_log", "table_robust"])
def test_a_model_file_predicts_its_labels_and_is_written_back_whole(name, tmp_path):
    model = xkmeans.load(RELEASED / f"{name}.npz")
    labels = model.predict(TABLE if name.startswith("table") else X, kernels="portable")
    np.testing.assert_array_equal(labels, stored("labels.npz", name))
    model.save(tmp_path / "again.npz")
    for array in ("centers", "sizes"):
        assert stored(tmp_path / "again.npz", array).tobytes() == stored(f"{name}.npz", array).tobytes()
    old, new = (json.loads(stored(file, "meta").tobytes()) for file in (f"{name}.npz", tmp_path / "again.npz"))
    assert_within(old | {"version": 2}, new)
    again = xkmeans.load(tmp_path / "again.npz")
    np.testing.assert_array_equal(again.predict(TABLE if name.startswith("table") else X, kernels="portable"), labels)


def test_a_pickled_clustering():
    fit = unpickled("clustering", xkmeans.Clustering)
    assert (fit.metric.name, fit.metric.p) == ("minkowski", 3)
    np.testing.assert_array_equal(fit.predict(X, kernels="portable"), fit.labels)


def test_a_pickled_kmeans():
    model = unpickled("kmeans", xkmeans.KMeans)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert model.score(X) == pytest.approx(-model.inertia_)
    assert model.get_params()["metric"] == "cosine"


def test_a_pickled_minibatch_kmeans_goes_on_learning():
    model = unpickled("minibatch", xkmeans.MiniBatchKMeans)  # It has seen the first 120 rows.
    np.testing.assert_array_equal(model.predict(X), stored("pickled.npz", "minibatch"))
    model.partial_fit(X[120:])
    np.testing.assert_allclose(model.cluster_centers_, stored("pickled.npz", "minibatch_continued"), rtol=1e-12)
    assert model.n_steps_ == 2


def test_a_pickled_choice():
    choice = unpickled("choice", xkmeans.Choice)
    assert choice.table.k.tolist() == [1, 2, 3, 4]
    np.testing.assert_array_equal(choice.best.predict(X, kernels="portable"), choice.best.labels)


def test_a_pickled_table_clustering():
    result = unpickled("table_clustering", xkmeans.TableClustering)
    printed = (RELEASED / "table_clustering.txt").read_text("utf-8")
    reworded = printed.replace("highest silhouette", "best silhouette").replace(" after 3 iterations", "")
    assert str(result) + "\n" == reworded
    np.testing.assert_array_equal(result.predict(TABLE, kernels="portable"), result.labels)
    assert result.profile["size"].tolist() == [1, 195, 23, 21]
    drawn = result.plot(columns=["amount", "age"], ax=Figure().subplots()).collections[0]
    assert len(drawn.get_offsets()) == 240


@pytest.mark.parametrize("old", MOVED)
def test_every_old_name_leads_to_its_new_place(old):
    module, _, name = f"xkmeans.{old}".rpartition(".")
    found = getattr(import_module(module), name)
    assert f"{found.__module__}.{found.__name__}" == f"xkmeans.{MOVED[old]}"


def test_other_names_stay_unknown():
    assert not hasattr(import_module("xkmeans._fit.result"), "predict")
    with pytest.raises(ModuleNotFoundError):
        import_module("xkmeans._fit.driver")


def test_a_pickle_opens_before_the_package_is_imported_and_loads_only_what_it_needs():
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); print(*sys.modules)"
    content = (RELEASED / "clustering.pkl").read_bytes()
    done = subprocess.run([sys.executable, "-c", script], input=content, capture_output=True, check=True)
    assert not set(done.stdout.decode().split()) & {"sklearn", "pandas", "pyarrow", "psutil"}
