"""A column of equally long lists is a matrix."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import oracle
import xkmeans
from xkmeans._cli.main import main

X = oracle.blobs(600, 5, 3, dtype=np.float32) * np.float32([1, 9, 0.1, 3, 1])
WANTED = xkmeans.kmeans(X, 3, random_state=0)
LISTS = pa.array(list(X))


def parquet(cells, folder):
    pq.write_table(pa.table({"emb": cells}), folder / "x.parquet", row_group_size=100)
    return folder / "x.parquet"


FRAMES = {
    "pandas": lambda cells, _: pd.DataFrame({"emb": cells.to_pandas()}),
    "pandas on Arrow": lambda cells, _: pd.DataFrame({"emb": pd.arrays.ArrowExtensionArray(cells)}),
    "Polars": lambda cells, _: pl.DataFrame({"emb": cells}),
    "Arrow in chunks": lambda cells, _: pa.table({"emb": pa.chunked_array([cells[:70], cells[70:]])}),
    "Parquet": parquet,
}
SERIES = {
    "pandas series": lambda cells, _: cells.to_pandas(),
    "objects": lambda cells, _: cells.to_pandas().to_numpy(),
    "Polars series": lambda cells, _: pl.Series(cells),
    "Arrow array": lambda cells, _: cells,
}


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("kind", FRAMES | SERIES)
def test_it_gives_the_fit_of_the_matrix(kind, fixed, tmp_path):
    given = (FRAMES | SERIES)[kind](LISTS.cast(pa.list_(pa.float32(), 5)) if fixed else LISTS, tmp_path)
    fit = xkmeans.kmeans(given, 3, random_state=0)
    np.testing.assert_array_equal(fit.centers, WANTED.centers, strict=True)
    np.testing.assert_array_equal(fit.predict(given), WANTED.labels)
    np.testing.assert_array_equal(xkmeans.KMeans(3, random_state=0).fit(given).predict(given), WANTED.labels)


@pytest.mark.parametrize(("cell", "message"), [(None, "no vector in"), (X[0, :4], "a vector of 4 numbers in")])
@pytest.mark.parametrize("row", [0, 400])
@pytest.mark.parametrize("kind", FRAMES | SERIES)
def test_a_null_or_ragged_vector_is_refused_with_its_row(kind, row, cell, message, tmp_path):
    given = (FRAMES | SERIES)[kind](pa.array([*X[:row], cell, *X[row:]]), tmp_path)
    with pytest.raises(ValueError, match=f"{message} row {row}\\b"):
        xkmeans.kmeans(given, 3)
    if kind in FRAMES:
        with pytest.raises(ValueError, match=f"'emb' has {message} (row {row}|data row {row + 1})\\b"):
            xkmeans.cluster_table(given, 3)


def test_beside_numbers_columns_are_matched_by_name():
    frame = pd.DataFrame({"age": X[:, 0], "emb": list(X[:, 1:])})
    fit = xkmeans.kmeans(frame, 3, random_state=0)
    assert fit.columns == ("age", "emb[0]", "emb[1]", "emb[2]", "emb[3]")
    np.testing.assert_array_equal(fit.predict(frame.assign(note="x")[["note", "emb", "age"]]), WANTED.labels)
    with pytest.raises(ValueError, match="not the fit's 5"):
        fit.predict(frame.assign(emb=list(X)))


def test_halves_stay_in_place():
    halves = X.astype(np.float16)
    fit = xkmeans.kmeans(pa.FixedSizeListArray.from_arrays(halves.ravel(), 5), 3, random_state=0, kernels="portable")
    np.testing.assert_array_equal(
        fit.centers, xkmeans.kmeans(halves.astype("f4"), 3, random_state=0).centers, strict=True
    )


def test_a_dask_frame(tmp_path):
    frame = pytest.importorskip("dask.dataframe").read_parquet(parquet(LISTS, tmp_path), split_row_groups=True)
    fit = xkmeans.kmeans(frame, 3, random_state=0)
    np.testing.assert_array_equal(fit.predict(frame).compute(), WANTED.labels)
    assert xkmeans.KMeans(3).fit(frame).n_features_in_ == 5


@pytest.mark.parametrize("scale", ["auto", "log"])
@pytest.mark.parametrize("kind", FRAMES)
def test_a_table_does_not_scale_coordinates_one_by_one(kind, scale, tmp_path):
    given = FRAMES[kind](LISTS, tmp_path)
    result = xkmeans.cluster_table(given, 3, random_state=0, scale=scale)
    np.testing.assert_array_equal(result.clustering.centers, WANTED.centers)
    assert "emb (5 numbers), unscaled" in repr(result)
    result.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(xkmeans.load(tmp_path / "model.npz").predict(given), WANTED.labels)
    for start in (result, result.centers):
        np.testing.assert_array_equal(xkmeans.cluster_table(given, init=start, scale=scale).labels, WANTED.labels)


def test_beside_other_columns_a_vector_counts_as_one(tmp_path):
    rng = np.random.default_rng(0)
    orders = [list(range(size)) for size in rng.integers(6, size=600)]
    result = xkmeans.cluster_table(pd.DataFrame({"age": rng.normal(40, 9, 600), "emb": list(X), "items": orders}), 3)
    assert [each.spread for each in result.encoder.features[1:]] == pytest.approx([X.var(0).sum() ** 0.5] * 5, rel=1e-3)
    assert list(result.dropped) == ["items"]
    result.report(tmp_path / "page.html")


def test_the_command_line(tmp_path):
    file, out = str(tmp_path / "x.feather"), str(tmp_path / "out.parquet")
    feather.write_feather(pa.table({"price": X[:, 0] * 100, "emb": LISTS}), file)
    assert main(["fit", file, "-k", "3", "--columns", "emb", "-o", out]) == 0
    written = pq.read_table(out)
    assert written["emb"].combine_chunks().to_pylist() == LISTS.to_pylist()
    np.testing.assert_array_equal(written["cluster"], WANTED.labels)


def test_a_column_named_as_a_coordinate_is_refused():
    frame = pd.DataFrame({"emb": list(X), "emb[0]": X[:, 0]})
    for fit in (xkmeans.kmeans, xkmeans.cluster_table):
        with pytest.raises(ValueError, match="has the name of a coordinate of 'emb'"):
            fit(frame, 3)


def test_an_arrow_tensor():
    fit = xkmeans.kmeans(pa.table({"emb": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), 3, random_state=0)
    np.testing.assert_array_equal(fit.labels, WANTED.labels)
