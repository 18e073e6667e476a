"""Files and sources, block by block: the same bits as in memory, within the budget."""

import errno
import os
import subprocess
import sys
import tempfile
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oracle
import xkmeans
from parity import METRICS, TABLE, WEIGHTS, assert_same, check_fit
from xkmeans._data.budget import Store, memory_budget
from xkmeans._data.sources import Source, even_blocks

SMALL = "256kB"  # blocks of 1,000 to 2,000 rows, and some per-row state on disk
FRAME = pd.DataFrame(TABLE, columns=list("abcd"))


class Pieces(Source):
    """Blocks cut where the test likes, whatever size is asked for."""

    def __init__(self, X, cuts=()):
        self.pieces, self.reads = np.split(X, sorted(cuts)), 0
        (self.n, self.d), self.dtype = X.shape, X.dtype

    def blocks(self, rows):
        self.reads += 1
        yield from self.pieces


@pytest.fixture
def npy(tmp_path):
    def save(X):
        np.save(tmp_path / "x.npy", X)
        return tmp_path / "x.npy"

    return save


@pytest.fixture
def parquet(tmp_path):
    def save(frame, **options):
        frame.to_parquet(tmp_path / "x.parquet", **options)
        return tmp_path / "x.parquet"

    return save


@pytest.mark.parametrize("memory", [SMALL, None])
@pytest.mark.parametrize("kind", ["npy", "memmap", "parquet", "source"])
def test_same_bits_as_in_memory(kind, memory, kernels, npy, parquet):
    X = {
        "npy": lambda: str(npy(TABLE)),
        "memmap": lambda: np.load(npy(TABLE), mmap_mode="r"),
        "parquet": lambda: parquet(FRAME, row_group_size=3001),
        "source": lambda: Pieces(TABLE, [0, 2, 2, 5, 9000]),
    }[kind]()
    fit = check_fit(X, TABLE, 5, memory, kernels=kernels)
    oracle.assert_consistent(TABLE, fit)
    np.testing.assert_array_equal(fit.predict(X, memory=memory, kernels=kernels), fit.labels)
    distances = fit.transform(X, memory=memory, kernels=kernels)
    np.testing.assert_allclose(distances, oracle.costs(TABLE, fit.centers) ** 0.5, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [*METRICS, {"init": "random", "n_init": 2}, {"init": "uniform"}, {"init": TABLE[:3]}, {"refine": False}],
    ids=str,
)
def test_weights_metrics_and_starts(options, npy):
    check_fit(npy(TABLE), TABLE, 3, SMALL, sample_weight=WEIGHTS, max_iter=6, **options)


@pytest.mark.filterwarnings("ignore::xkmeans.ConvergenceWarning")
@given(st.integers(0, 99), st.integers(1, 6), st.sampled_from([1e-3, 1e9]), st.lists(st.integers(0, 1500), max_size=5))
def test_ties_and_scales_in_any_chunking(seed, k, scale, cuts):
    X = np.random.default_rng(seed).integers(4, size=(1500, 2)) * np.where(np.arange(1500) < 700, 1, scale)[:, None]
    fit = check_fit(Pieces(X, cuts), X, k, "64KiB", init=X[:k], kernels="tuned" if seed % 2 else "portable")
    np.testing.assert_array_equal(fit.labels, oracle.nearest(X, fit.centers))


@given(st.integers(1, 40), st.lists(st.integers(0, 30), max_size=6), st.lists(st.integers(0, 29), max_size=9))
def test_recutting_and_taking(size, cuts, wanted):
    X = np.arange(60.0).reshape(30, 2)
    blocks = list(even_blocks(Pieces(X, cuts), size))
    assert [len(block) for block in blocks] == [min(size, 30 - start) for start in range(0, 30, size)]
    np.testing.assert_array_equal(np.concatenate(blocks), X)
    np.testing.assert_array_equal(Pieces(X, cuts).take(np.array(wanted, int)), X[wanted])


@pytest.mark.parametrize("form", ["int16", "int64", ">f4", "fortran"])
def test_npy_of_any_type_and_order(form, npy):
    X = np.asfortranarray(TABLE) if form == "fortran" else TABLE.astype(form)
    check_fit(npy(X), X, 3, SMALL, kernels="portable")


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, float])
def test_the_centres_of_a_source_of_any_type(dtype, room, monkeypatch):
    monkeypatch.setattr(Store, "has_room", lambda self, size: room)
    source = Pieces(np.array([[0], [1], [10], [13]], dtype), [1])
    source.dtype = dtype
    fit = xkmeans.kmeans(source, 2, random_state=0)
    assert (fit.centers.tolist(), fit.centers.dtype) == (
        [[0.5], [11.5]],
        np.float32 if dtype is np.float16 else np.float64,
    )


@pytest.mark.parametrize("cuts", [[], [1]])
def test_a_float32_source_is_rounded_however_it_is_cut(cuts):
    source = Pieces(np.array([[0.5 + 1e-12], [1]]), cuts)  # Rounded, the first row ties.
    source.dtype = np.float32
    assert xkmeans.kmeans([[0], [1]], 2).predict(source).tolist() == [0, 1]


def test_a_source_names_its_columns_in_a_list():
    source = Pieces(TABLE[:50])
    source.columns = list("abcd")
    fit = xkmeans.kmeans(source, 2, random_state=0)
    assert fit.columns == tuple("abcd")
    np.testing.assert_array_equal(fit.predict(source), fit.labels)
    source.columns = list("abc")
    with pytest.raises(ValueError, match="4 columns, but 3 names"):
        xkmeans.kmeans(source, 2)


def test_choose_k_keeps_the_best_labels(npy):
    streamed = xkmeans.choose_k(npy(TABLE), range(2, 7), random_state=0, memory=SMALL)
    whole = xkmeans.choose_k(TABLE, range(2, 7), random_state=0)
    assert streamed.k < 6
    assert_same(streamed.best, whole.best)
    pd.testing.assert_frame_equal(streamed.table, whole.table)


@pytest.mark.parametrize("name", ["KMeans", "MiniBatchKMeans"])
def test_estimators_take_paths(name, parquet):
    path, make = parquet(FRAME), getattr(xkmeans, name)
    streamed, whole = make(3, random_state=0, memory=SMALL).fit(path), make(3, random_state=0).fit(FRAME)
    np.testing.assert_array_equal(streamed.cluster_centers_, whole.cluster_centers_)
    np.testing.assert_array_equal(streamed.predict(path), whole.labels_)
    assert (list(streamed.feature_names_in_), streamed.score(path)) == (list("abcd"), -whole.inertia_)


def test_a_source_is_read_once_unless_there_is_no_room_to_keep_it(monkeypatch):
    source = Pieces(TABLE)
    source.weights = WEIGHTS
    fit = xkmeans.kmeans(source, 3, random_state=0, memory=SMALL)
    fit.predict(source)
    assert source.reads == 2
    assert_same(fit, xkmeans.kmeans(TABLE, 3, random_state=0, sample_weight=WEIGHTS))
    monkeypatch.setattr(Store, "has_room", lambda self, size: False)
    assert_same(xkmeans.kmeans(source, 3, random_state=0, memory=SMALL), fit)
    assert source.reads > 4


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_memory_stays_within_the_budget_and_no_file_is_left(dtype, npy, tmp_path, monkeypatch):
    X = np.tile(TABLE, (120, 1)).astype(dtype)  # Its labels alone are above the budget.
    path, budget = npy(X), 6_000_000
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    expected = xkmeans.kmeans(X, 3, random_state=0, kernels="tuned", sample_weight=2)
    expected.transform(X[:9], kernels="tuned")  # Compiling takes memory too.
    tracemalloc.start()
    try:
        fit = xkmeans.kmeans(path, 3, random_state=0, kernels="tuned", sample_weight=2, memory=budget)
        distances = fit.transform(path, kernels="tuned", memory=budget)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget < fit.labels.nbytes < distances.nbytes
    assert_same(fit, expected)
    assert os.listdir(tmp_path) == ["x.npy"]


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="disk space is not reserved here")
def test_a_full_disk_is_explained(npy, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(OSError, match="Raise memory, or set TMPDIR"):
        xkmeans.kmeans(npy(TABLE), 3, memory="64KiB")


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2 * 10**9), ("1.5 GiB", 3 << 29), ("500m", 5 * 10**8), ("1e6", 10**6), (2e9, 2 * 10**9)]
)
def test_budget_sizes(text, size):
    assert memory_budget(text) == size


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps allocated memory")
def test_the_default_budget_fits_what_a_capped_process_has_left(parquet):
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
import numpy as np
from xkmeans._data.budget import memory_budget
from xkmeans._data.opening import as_source
source = as_source({str(parquet(FRAME))!r})
budget = memory_budget(None)
rows = list(source.blocks(1000))
print(len(np.empty(3 * budget, np.uint8)))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert int(run.stdout) > 10**7


@pytest.mark.parametrize("memory", ["lots", "2", "-1GB", "1,5GB", 0, 512, True, float("nan"), [1]])
def test_bad_budgets(memory):
    with pytest.raises(ValueError, match="memory must be"):
        xkmeans.kmeans([[0], [1]], 1, memory=memory)


def test_bad_cells_and_weights_are_named_by_their_row_in_the_table(npy, parquet):
    bad, weights = TABLE.copy(), np.ones(len(TABLE))
    bad[12_345, 2], weights[9876] = np.nan, -1
    with pytest.raises(ValueError, match="NaN at row 12345, column 2"):
        xkmeans.kmeans(npy(bad), 3, memory=SMALL)
    with pytest.raises(ValueError, match="NaN at row 12345, column 'c'"):
        xkmeans.kmeans(TABLE, 3).predict(parquet(pd.DataFrame(bad, columns=list("abcd"))), memory=SMALL)
    with pytest.raises(ValueError, match="-1 at row 9876"):
        xkmeans.kmeans(npy(TABLE), 3, sample_weight=weights, memory=SMALL)
    with pytest.raises(ValueError, match="one value for each of 17500 rows"):
        xkmeans.kmeans(npy(TABLE), 3, sample_weight=weights[1:])


def test_bad_files(npy, parquet, tmp_path):
    def refused(X, match, kind=ValueError):
        with pytest.raises(kind, match=match):
            xkmeans.kmeans(X, 1)

    refused(tmp_path, "no Parquet files")
    refused(tmp_path / "absent.parquet", "absent.parquet", FileNotFoundError)
    refused(npy(np.zeros(3)), "must be 2-D")
    refused(npy(np.array([[None]])), "not a whole .npy file of numbers")
    os.truncate(npy(TABLE), 1000)
    refused(tmp_path / "x.npy", "not a whole .npy file")
    refused(parquet(FRAME.assign(town="Oslo")), "column 'town' is")
    refused(parquet(FRAME[:0]), "is empty")
    os.truncate(parquet(FRAME), 1000)
    refused(tmp_path / "x.parquet", "x.parquet cannot be read as one Parquet table")
    refused("x.csv", "use xkmeans.cluster_table")
    for wrong, match in ((-1, "has more"), (1, "has 17,500")):
        source = Pieces(TABLE)
        source.n += wrong
        refused(source, match)
    with pytest.raises(TypeError, match="in memory"):
        xkmeans.pairwise_distances(parquet(FRAME), TABLE)


def test_parquet_folder_in_natural_order_without_its_index(tmp_path):
    frame = pd.DataFrame({"x": np.arange(24.0) ** 2, "y": np.arange(24) % 3}, index=np.arange(24) ** 3)
    for part in range(12):
        frame[2 * part : 2 * part + 2].astype({"x": float if part else int}).to_parquet(tmp_path / f"p.{part}.parquet")
    frame[:0].to_parquet(tmp_path / "p.12.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert check_fit(tmp_path, frame, 4).columns == ("x", "y")
    frame[["x"]].to_parquet(tmp_path / "p.13.parquet")
    with pytest.raises(ValueError, match=r"p.13.parquet do not both have the columns \['y'\]"):
        xkmeans.kmeans(tmp_path, 4)


@pytest.mark.parametrize("first", [9, 1_700_000_000_000])
def test_parquet_partition_keys_are_columns(parquet, first):
    frame = pd.DataFrame({"x": np.arange(12.0), "year": first + np.repeat([0, 1, 2], 4)})
    assert check_fit(parquet(frame, partition_cols=["year"]), frame, 2).columns == ("x", "year")


def test_parquet_partition_keys_that_the_files_hold_too(tmp_path):
    frame = pytest.importorskip("polars").DataFrame({"year": np.repeat([9, 10, 11], 4), "x": np.arange(12.0)})
    frame.write_parquet(tmp_path / "a=b", partition_by="year")
    assert check_fit(tmp_path / "a=b", frame, 2).columns == ("year", "x")


def test_parquet_numbers_of_every_kind(tmp_path):
    columns = {"flag": [True, False], "price": [Decimal("1.50"), Decimal("2.25")], "large": [2**60 + 1, 0]}
    pq.write_table(pa.table({**columns, "half": np.array([0.5, 1], np.float16)}), tmp_path / "x.pq")
    assert xkmeans.kmeans(tmp_path / "x.pq", 2).centers.tolist() == [[0, 2.25, 0, 1], [1, 1.5, 2.0**60, 0.5]]


def test_predict_matches_parquet_columns_by_name(parquet):
    fit = xkmeans.kmeans(FRAME, 3, random_state=0)
    np.testing.assert_array_equal(fit.predict(parquet(FRAME[list("dcba")].assign(town="Oslo"))), fit.labels)
    with pytest.raises(ValueError, match=r"lacks the columns \['d'\]"):
        fit.predict(parquet(FRAME[list("abc")]))
