"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xkmeans

rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "town": rng.choice(["Zürich", "Genève", "Bern"], 30),
        "income": rng.normal(40_000, 9000, 30).round(2),
        "change": rng.normal(0, 5, 30).round(1),
        "age": rng.integers(18, 70, 30).astype(float),
    }
)
CLEAN.loc[3, "age"] = np.nan
TEXT = CLEAN.to_csv(index=False)
SUMS = ",".join(f"{each:.2f}" for each in CLEAN.iloc[:, 1:].sum())
HEAD, BODY = TEXT.split("\n", 1)


def fit(table, k=2, **options):
    return xkmeans.cluster_table(table, k, random_state=0, kernels="portable", refine=False, **options)


def spelled(column, spell, **options):
    return CLEAN.assign(**{column: CLEAN[column].map(spell)}).to_csv(index=False, **options)


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(result):
    expected = fit(CLEAN)
    assert result.inertia == expected.inertia
    assert np.array_equal(result.labels, expected.labels)
    assert result.centers.to_numpy().tolist() == expected.centers.to_numpy().tolist()


SAVED = {
    "plain": TEXT,
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "bars": CLEAN.to_csv(index=False, sep="|"),
    "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands commas": spelled("income", "{:,.2f}".format),
    "thousands points": spelled("income", lambda x: swapped(f"{x:,.2f}"), sep=";", decimal=","),
    "thousands spaces": spelled("income", lambda x: f"{x:,.2f}".replace(",", "\N{NO-BREAK SPACE}")),
    "currency": spelled("income", "${:,.2f}".format),
    "units": spelled("change", "{} kg".format),
    "minus signs": TEXT.replace("-", "\N{MINUS SIGN}"),
    "spellings of a category": "bern.".join(TEXT.rsplit("Bern", 1)),
    "ruling": f"{HEAD}\n,-,-,-\n{BODY}",
    "brackets": spelled("change", lambda x: f"({-x})" if x < 0 else x),
    "byte order mark": TEXT.encode("utf-8-sig"),
    "windows": TEXT.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": TEXT.encode("utf-16"),
    "old mac": TEXT.replace("\n", "\r"),
    "title": "Customers, by town\nExported,2024\n\n" + TEXT,
    "padded title": "Customers,,,\n,,,\n" + TEXT,
    "units row": f"{HEAD}\n,[CHF],[%],[years]\n{BODY}",
    "no header": BODY,
    "no header after a mark": BODY.encode("utf-8-sig"),
    "blank rows": TEXT.replace("\n", "\n\n,,,\n  \n"),
    "comment": f"{TEXT}# end of export\n",
    "padded cells": TEXT.replace(",", " , "),
    "trailing separators": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "pandas index": CLEAN.to_csv(),
    "total": TEXT + f"Total,{SUMS}\n",
    "total with an average": TEXT + f"Total,{SUMS.rpartition(',')[0]},44\n",
    "total of uncalculated formulas": TEXT + "Total,,,\n",
    "total without a name": TEXT + f",{SUMS}\n",
    "total in another language": TEXT + f"Summe,{SUMS}\n",
    "footnote": TEXT + "\nSource: CRM export\n",
    "footnotes under a total": TEXT.replace("\n", "\n\n  \n", 3) + f",{SUMS}\nSource: CRM, 2024\n  \n* estimated\n",
    "padded footnote": TEXT + ",,,\nSource: CRM export,,,\n",
    "index of a filtered frame": CLEAN.set_axis(CLEAN.index * 7).to_csv(),
    "index saved twice": CLEAN.set_axis(CLEAN.index * 7).rename_axis("Unnamed: 0").to_csv(),
    "reais": spelled("income", lambda x: swapped(f"R$ {x:.2f}"), sep=";", decimal=","),
    "francs": spelled("income", lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "currency code": spelled("income", "USD {}".format),
    "joined unit": spelled("change", "{}kg".format),
    "plural unit": spelled("change", lambda x: f"{x} month" + "s" * (x > 0)),
    **{f"gap as {word}": CLEAN.to_csv(index=False, na_rep=word) for word in ("NA", "#N/A", "null", "None", "-", "?")},
}


@pytest.mark.parametrize("name", SAVED)
def test_text_files(saved, name):
    result = fit(saved(SAVED[name]))
    assert_clean(result)
    assert result.columns == ([f"column_{at}" for at in range(1, 5)] if "no header" in name else list(CLEAN))


def test_utf_8_is_never_taken_for_windows_text(saved):
    text = "a,b\n" + "".join(f"\N{MINUS SIGN}{at}.5,€{at * at}\n" for at in range(5))
    assert fit(saved(text), 1).centers.iloc[0].tolist() == [-2.5, 6]
    text = "a,b\n" + "".join(f"€{at},Zürich\n" for at in (12, 47, 85))
    assert fit(saved(text), 1, categorical=["b"]).centers.iloc[0].tolist() == [48, "Zürich"]


@pytest.mark.parametrize("filler", ["2", "NA", ""])
@pytest.mark.parametrize("count", [5000, 20_000])
def test_a_rare_decimal_comma_is_found(saved, filler, count):
    rows = [f"{at % 7};{filler}\n" for at in range(count)]
    rows[-3:-1] = ["1;0,5\n", "1;3,5\n"]
    assert fit(saved("x;y\n" + "".join(rows)), 1, columns=["x", "y"]).centers.y[0] == 2


@pytest.mark.parametrize("code", ["-99,9", -99.9])
def test_a_code_for_missing_matches_by_value(saved, code):
    assert fit(saved("x;y\n1,5;-99,90\n3;5\n8;9\n"), 1, na=[code]).centers.y[0] == 7


def test_one_column_with_decimal_commas(saved):
    assert fit(saved("Income\n15000,5\n16000\n17001\n"), 1).centers.Income[0] == 16000.5


@pytest.mark.parametrize("text", ["firm,a,b\nShell,380,90\nEni,130,32\nBP,75,24\nTotal,200,100\n", "x\n1\n2\n4\n7\n"])
def test_a_last_row_that_is_no_total_is_data(saved, text):
    assert fit(saved(text), 1).n_rows == 4


def test_a_total_is_found_below_many_blocks(saved):
    assert fit(saved("x,y\n" + "1.25,3\n2.25,5\n" * 200_000 + "700000,1600000\n"), 1).n_rows == 400_000


def test_predict_trusts_the_fits_decimal_mark_only_in_the_fits_dialect(saved, tmp_path):
    def model(text):
        fit(saved(text)).save(tmp_path / "model.npz")
        return xkmeans.load(tmp_path / "model.npz")

    points, commas = model("x,y\n15.5,1\n15000.5,1\n"), model("x;y\n15,5;1\n15000,5;1\n")
    for fitted, own, other, label in [(points, ",", ";", 0), (commas, ";", ",", 1)]:
        assert fitted.predict(saved(f"x{own}y\n15.000{own}1\n"), kernels="portable").tolist() == [label]
        with pytest.raises(ValueError, match=r"'15\.000'.*decimal='\.' or decimal=','"):
            fitted.predict(saved(f"x{other}y\n15.000{other}1\n"))


def test_na_can_stay_a_value(saved):
    path = saved("region,tick,x\n" + "NA,x,1\nEU,,1\nNA,,1.5\nEU,x,1.5\n")
    assert [reason[:28] for reason in fit(path).dropped.values()] == [
        "only 'EU' and missing cells;",
        "only 'x' and missing cells; ",
    ]
    result = fit(path, 4, categorical=["region"])
    assert (result.encoder.features[0].levels, result.filled) == (("EU", "NA"), {})
    assert np.array_equal(result.predict(path, kernels="portable"), result.labels)


def test_aligned_columns(saved):
    assert_clean(fit(saved(CLEAN.to_string(index=False), "table.txt")))


def test_other_formats(saved, tmp_path):
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert_clean(fit(saved(module.compress(TEXT.encode("cp1252")), f"table.csv.{suffix}")))
    with zipfile.ZipFile(tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", TEXT)
    CLEAN.set_index(CLEAN.index * 7 % 31).to_parquet(tmp_path / "table.parquet")
    (tmp_path / "parts").mkdir()
    for part in range(15):
        CLEAN[2 * part : 2 * part + 2].to_parquet(tmp_path / f"parts/part-{part}.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Read me": ["The data is overleaf"]}).to_excel(book, sheet_name="cover", index=False)
        CLEAN.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["B1"] = "Customers"
    for name in ("table.zip", "table.parquet", "parts", "table.xlsx"):
        assert_clean(fit(tmp_path / name))
    np.save(tmp_path / "table.npy", np.asfortranarray(CLEAN.iloc[:, 1:], ">f8"))
    assert fit(tmp_path / "table.npy").inertia == fit(CLEAN.iloc[:, 1:]).inertia


def test_the_keys_of_parquet_folders_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2, 4, 8], "town": ["São Paulo", "a/b=c", None, "a/b=c"], "year": [9, 10, 10, 11]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["year", "town"], index=False)
    result = fit(tmp_path / "parts", 1, scale="none")
    assert (result.columns, result.filled) == (["x", "year", "town"], {"town": 1})
    assert result.centers.iloc[0].tolist() == [3.875, 10, "a/b=c"]
    assert result.encoder.features[-1].levels == ("a/b=c", "São Paulo")


def test_a_sheets_own_numbers_are_never_ambiguous(tmp_path):
    book = openpyxl.Workbook()
    for row in [("a", "b"), (1.234, "2,5"), (2.125, "3,5"), (7, "4,125")]:
        book.active.append(row)
    book.save(tmp_path / "mixed.xlsx")
    assert fit(tmp_path / "mixed.xlsx", 1).centers.iloc[0].tolist() == pytest.approx([10.359 / 3, 10.125 / 3])


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=3, max_size=8, unique=True),
    st.sampled_from([(".", ","), (".", " "), (".", "'"), (".", ""), (",", "."), (",", " "), (",", "")]),
    st.sampled_from(["{}", " {} ", "€{}", "{} €", "{}%"]),
)
def test_any_notation_gives_the_number(cents, marks, frame):
    cells = [frame.format(f"{each / 100:,.2f}".translate({46: marks[0], 44: marks[1]})) for each in cents]
    result = fit(pd.DataFrame({"x": cells}), len(cents), scale="none")
    assert list(result.centers.x) == sorted(each / 100 for each in cents)


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        (TEXT + "Bern,12o0,1,30\n", "'income'.*data row 31 has '12o0'", {"na": ["12o0"]}),
        ("x,y\n" + "1,2\n3,4\n" * 9000 + "5,soon\n", "'y'.*data row 18,001 has 'soon'", {"exclude": ["y"]}),
        ("x,y\n1.5,1\n2.5,2\n4,3+\n", r"'y'.*data row 3 has '3\+'", {"categorical": ["y"]}),
        ("x;y\n1.234;5\n2.500;7\n", "'1.234'.*decimal=','", {"decimal": ","}),
        (
            "이름,값\n가나,1.5\n다라,4\n".encode("cp949") + "똠,7\n".encode("cp949") * 9,
            "encoding=",
            {"encoding": "cp949"},
        ),
        (TEXT + "Bern,1\n", "row 31 has 2 cells.*Bern,1", None),
        (TEXT + '"Bern,1,2,3\nBern,1,2,3\n', "row 31 has 1 cell", None),
        ("x\n1,5,3\n2,5,4\n7,25,1\n", "too short for the header", None),
        ("x\n15,000\n16,000\n", "'15,000'.*decimal='.'", {"decimal": "."}),
        (TEXT + "Note: see below\nBern,1,2,3\n", "row 31 has 1 cell where.*Note: see below", None),
        ("x;y\n" + "1;3\n2;4\n" * 9000 + "3;1,500\n", "'1,500'.*decimal=','", {"decimal": ","}),
        ("", "empty", None),
        (HEAD, "no rows", None),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_named(saved, content, message, cure):
    with pytest.raises(ValueError, match=message) as caught:
        fit(saved(content), 1)
    assert "--" not in str(caught.value)
    if cure:
        assert fit(saved(content), 1, **cure).n_rows == len(content.splitlines()) - 1


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.xz", "a.zip", "a.xlsx", "a.parquet", "a.npy", "a.xls"])
def test_damaged_files_are_named(saved, name):
    with pytest.raises(ValueError, match=name.partition(".")[2]):
        fit(saved(TEXT, name))


@pytest.mark.parametrize(
    ("text", "columns", "n"),
    [
        ("weight\n1\n5\n9\n", ["weight"], 3),
        ("My data\n\nx\n1.5\n2.5\n7\n", ["x"], 3),
        ("From,the shop\nBy,Ann\n\nx,y\n1.5,3\n2.5,9\n7,1\n8,3\n9,9\n", ["x", "y"], 5),
        (",x\n0,1.5\n1,2\n2,9\n", ["x"], 3),
        ("name,1,2,3\na,1.5,2,3.5\nb,5,1.5,9\nc,7,7,7.5\n", ["1", "2", "3"], 3),
        ('x, n\n1, "a, b"\n5, "c, d"\n9, "a, b"\n', ["x", "n"], 3),
        ("1\n5\n9\n", ["column_1"], 3),
        ("land,2019,2020\na,1.5,3\nb,2.5,9\nc,7,1\n", ["2019", "2020"], 3),
        ("0,1\n1.5,3\n2.5,9\n7,1\n", ["0", "1"], 3),
        ("a,b\nNA,NA\n1,5\n4,2\n", ["a", "b"], 3),
        ("a,a\n1,5\n4,2\n9,9\n", ["a", "a_2"], 3),
        ('"a\nb",c\n1,5\n4,2\n9,9\n', ["a b", "c"], 3),
        ("pet,size\ncat,s\ndog,m\ncat,m\ndog,s\n", ["pet", "size"], 4),
    ],
)
def test_headers(saved, text, columns, n):
    result = fit(saved(text), 1)
    assert (result.columns, result.n_rows) == (columns, n)


@pytest.mark.parametrize(
    ("name", "n", "used", "dropped"),
    [
        ("Mall_Customers", 200, 4, ["CustomerID"]),
        ("winequality-red", 1599, 12, []),
        ("CC_GENERAL", 8950, 17, ["CUST_ID"]),
        ("AirQualityUCI", 9357, 12, ["Date", "Time", "NMHC(GT)", "column_16", "column_17"]),
        ("Telco-Customer-Churn", 7043, 20, ["customerID"]),
        ("SeoulBikeData", 8760, 13, ["Date"]),
    ],
)
def test_public_files(data, name, n, used, dropped):
    result = fit(data / f"files/{name}.csv")
    assert (result.n_rows, len(result.columns), list(result.dropped)) == (n, used, dropped)
    assert ("-200 in" in " ".join(result.notes)) == (name == "AirQualityUCI")


def test_the_mall_example(data):
    columns = ["Annual Income (k$)", "Spending Score (1-100)"]
    result = xkmeans.cluster_table(data / "files/Mall_Customers.csv", columns=columns, scale="none", random_state=0)
    assert sorted(result.sizes) == [22, 23, 35, 39, 81]
    assert result.inertia == pytest.approx(44_448.455)


@pytest.fixture(scope="module")
def long_table():
    rng = np.random.default_rng(1)
    group = rng.integers(3, size=40_000)
    frame = pd.DataFrame(rng.normal(5 * group[:, None], size=(len(group), 3)).round(3), columns=list("abc"))
    frame["kind"], frame["w"] = np.array(["z", "y", "x"])[np.sort(group)], rng.integers(1, 4, len(group))
    frame.loc[::50, "a"] = frame.loc[:20_000, "c"] = np.nan
    return frame


@pytest.mark.parametrize("options", [{}, {"scale": "robust", "sample_weight": "w"}, {"missing": "skip"}], ids=str)
def test_a_streamed_table_gives_the_same_bits(long_table, tmp_path, options):
    long_table.to_csv(tmp_path / "long.csv", index=False)
    long_table.to_parquet(tmp_path / "long.parquet", row_group_size=7001)
    expected = fit(long_table, 3, **options)
    for name in ("long.csv", "long.parquet"):
        result = fit(tmp_path / name, 3, memory="300kB", **options)
        assert (result.inertia, result.encoder, result.clusters) == (
            expected.inertia,
            expected.encoder,
            expected.clusters,
        )
        assert np.array_equal(result.labels, expected.labels)
        assert np.array_equal(result.predict(tmp_path / name, memory="100kB", kernels="portable"), expected.labels)


def test_a_streamed_table_is_not_held(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "big.npy", rng.normal(size=(600_000, 8)) + 9 * rng.integers(2, size=(600_000, 1)))
    fit(CLEAN)
    tracemalloc.start()
    try:
        result = fit(tmp_path / "big.npy", memory="8MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.n_rows == 600_000
    assert peak < 25e6  # of 38 MB


def test_a_dask_cluster_gives_the_same_labels(long_table):
    distributed = pytest.importorskip("distributed")
    options = {"missing": "skip", "sample_weight": "w"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        result = fit(long_table, 3, scheduler=local.scheduler_address, **options)
    assert result.labels.equals(fit(long_table, 3, **options).labels)


WRITERS = {
    **{
        f"{each}.json": partial(CLEAN.to_json, orient=each)
        for each in ("records", "columns", "index", "split", "table")
    },
    "lines.jsonl": partial(CLEAN.to_json, orient="records", lines=True),
    "lines.ndjson.gz": partial(CLEAN.to_json, orient="records", lines=True),
    "plain.feather": CLEAN.to_feather,
    "spaces.data": partial(CLEAN.to_csv, sep=" ", na_rep="?", index=False),
    "dots.csv": partial(CLEAN.to_csv, na_rep="..", index=False),
    "colons.tsv": partial(CLEAN.to_csv, sep="\t", na_rep=": ", index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_give_the_frames_result(tmp_path, name):
    WRITERS[name](tmp_path / name)
    result, expected = fit(tmp_path / name), fit(CLEAN)
    assert (result.columns, result.labels.tolist()) == (expected.columns, expected.labels.tolist())
    assert result.inertia == pytest.approx(expected.inertia)


@pytest.mark.parametrize(
    ("text", "message"),
    [('[{"a": 1}, {"a"', "as JSON"), ("[1, 2]", "no record"), ("3", "no table"), ('{"a": [1], "b": []}', "in length")],
)
def test_json_that_is_no_table_is_refused(tmp_path, text, message):
    (tmp_path / "table.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        fit(tmp_path / "table.json")
