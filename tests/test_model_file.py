"""Saving and loading."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xkmeans

VERSION_1 = Path(__file__).with_name("model_v1.npz")
B = np.array([[0.0, 1], [1, 1], [2, 1], [10, 3], [11, 3], [12, 3]])


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 2), ("cosine", 2), ("minkowski", 3)])
def test_a_fit_of_any_library_loads_as_numpy(xp, tmp_path, metric, p):
    X = B.astype(np.float32)
    fit = xkmeans.kmeans(xp.asarray(X), 2, metric=metric, p=p, random_state=0, kernels="portable", refine=False)
    fit.save(tmp_path / "model")
    loaded = xkmeans.load(tmp_path / "model")
    assert loaded.centers.dtype == np.float32
    assert (loaded.metric, loaded.inertia, loaded.history) == (fit.metric, fit.inertia, fit.history)
    assert loaded.predict(X, kernels="portable").tolist() == [int(fit.labels[row]) for row in range(6)]


@pytest.mark.parametrize("names", [["a", "b"], [5, 7], [("a", 1), ("a", 2)]])
def test_column_names_survive(tmp_path, names):
    frame = pd.DataFrame(B, columns=names)
    xkmeans.kmeans(frame, 2, random_state=0, kernels="portable").save(tmp_path / "model.npz")
    assert xkmeans.load(tmp_path / "model.npz").predict(frame.iloc[:, ::-1]).tolist() == [0, 0, 0, 1, 1, 1]


def test_a_table_model_keeps_its_rules_and_none_of_its_rows(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 4, -99, 50, 61.5], "c": list("aabbcc")}, [f"secret{at}" for at in range(6)])
    fit = xkmeans.cluster_table(frame, 2, scale="log", missing="skip", na=-99, random_state=0, kernels="portable")
    fit.save(tmp_path / "model.npz")
    loaded = xkmeans.load(tmp_path / "model.npz")
    assert loaded.predict(frame).tolist() == fit.labels.tolist() == [0, 0, 0, -1, 1, 1]
    assert (loaded.encoder, str(loaded)) == (fit.encoder, re.sub("Cluster . .*\n\n?", "", str(fit)))
    assert loaded.centers.equals(fit.centers)
    assert b"secret" not in (tmp_path / "model.npz").read_bytes()
    with pytest.raises(ValueError, match="holds no rows"):
        loaded.plot()


def test_a_version_1_file_still_loads():
    model = xkmeans.load(VERSION_1)
    new = pd.DataFrame({"Score": [80, 20, 50], "Income": [90, 25, 58], "Age": [30, 48, None], "Gender": ["Male"] * 3})
    assert model.columns == ["Gender", "Age", "Income", "Score"]
    assert model.predict(new).tolist() == [0, 1, 3]


def test_a_damaged_file_is_refused_or_gives_the_same_model(tmp_path):
    whole, path, refused = VERSION_1.read_bytes(), tmp_path / "model.npz", 0
    expected = xkmeans.load(VERSION_1)
    for at in range(0, len(whole), 13):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                loaded = xkmeans.load(path)
            except ValueError as error:
                refused += "model.npz is damaged" in str(error)
            else:
                assert loaded.encoder == expected.encoder
                assert np.array_equal(loaded.clustering.centers, expected.clustering.centers)
    assert refused > 1.8 * len(whole) / 13


def test_newer_foreign_and_pickled_files_are_refused(tmp_path):
    with np.load(VERSION_1) as file:
        arrays = dict(file)
    meta = json.loads(arrays["meta"].tobytes())
    for change, message in [
        ({"meta": np.frombuffer(json.dumps(meta | {"version": 3}).encode(), np.uint8)}, "version 3.*upgrade"),
        ({"meta": np.frombuffer(b"[]", np.uint8)}, "not an xkmeans model"),
        ({"centers": np.array([{}])}, "allow_pickle"),
        ({"centers": arrays["centers"][:, 1:]}, "do not match"),
    ]:
        np.savez(tmp_path / "model.npz", **arrays | change)
        with pytest.raises(ValueError, match=message):
            xkmeans.load(tmp_path / "model.npz")


@pytest.mark.parametrize("key", ["scale", "missing", "dtype"])
def test_an_unknown_rule_is_refused_on_loading(tmp_path, key):
    with np.load(VERSION_1) as file:
        arrays = dict(file)
    meta = json.loads(arrays["meta"].tobytes())
    meta["table"][key] = "other"
    np.savez(tmp_path / "model.npz", **arrays | {"meta": np.frombuffer(json.dumps(meta).encode(), np.uint8)})
    with pytest.raises(ValueError, match=f"its {key}"):
        xkmeans.load(tmp_path / "model.npz")
