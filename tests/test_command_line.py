"""The `xkmeans` command, mostly in this process, for speed."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xkmeans
from xkmeans._cli.main import main

CUSTOMERS = Path(__file__).parents[1] / "examples/customers.csv"
AWKWARD = 'code;x;note;cluster\n007;1,50;"a;b";old\n008;2,0;=1+1;old\n009; 30 ;"say ""hi""\nthen";\n010;NA;#N/A;new\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CUSTOMERS, "in.csv")
    Path("awkward.csv").write_text(AWKWARD, newline="")

    def run(line, status=0):
        assert main([*line.split(), *["--kernels", "portable"] * line.startswith(("fit ", "predict "))]) == status
        return capsys.readouterr()

    return run


def cells(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def test_fit_needs_no_options_and_repeats(run):
    first = run("fit in.csv")
    assert first.out.startswith("5 clusters in 300 rows")
    assert "numpy backend, portable kernels" in " ".join(first.out.split())
    assert "CustomerID (an id" in first.out
    assert first == run("fit in.csv") == (first.out, "")


def test_json_stands_alone_and_agrees_with_the_library(run):
    options = "-k 4 --columns Age Income --scale minmax --metric minkowski -p 3 --init random --n-init 2 --seed 7"
    record = json.loads(run(f"fit in.csv {options} --refine off --json -o out.csv").out)
    search = {"metric": "minkowski", "p": 3, "init": "random", "n_init": 2, "refine": False, "random_state": 7}
    expected = xkmeans.cluster_table(
        "in.csv", 4, columns=["Age", "Income"], scale="minmax", kernels="portable", **search
    )
    assert [record[key] for key in ("k", "n_rows", "columns", "backend")] == [4, 300, ["Age", "Income"], "numpy"]
    assert (record["inertia"], record["sizes"]) == (expected.inertia, expected.sizes.tolist())
    assert [int(row[-1]) for row in cells("out.csv")[1:]] == expected.labels.tolist()


def test_every_output_keeps_every_cell(run):
    given = cells("awkward.csv", delimiter=";")
    expected = [[*row, label] for row, label in zip(given, ["cluster_2", "0", "0", "1", "-1"], strict=True)]
    for name in ("out.csv", "out.tsv", "out.csv.gz", "out.parquet", "out.xlsx", "out.npy"):
        run(f"fit awkward.csv -k 2 -o {name}")
    assert cells("out.csv", delimiter=";") == cells("out.tsv", delimiter="\t") == expected
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == Path("out.csv").read_bytes()
    assert run("fit awkward.csv -k 2 -o -").out == Path("out.csv").read_text()
    assert pd.read_parquet("out.parquet").fillna("").astype(str).to_numpy().tolist() == expected[1:]
    assert np.load("out.npy").tolist() == [0, 0, 1, -1]
    run("fit out.xlsx -k 2 -o again.xlsx")
    expected[3][1] = "30"  # A padded number is a number in a workbook.
    for name in ("out.xlsx", "again.xlsx"):
        sheet = list(openpyxl.load_workbook(name).active)
        assert [["" if cell.value is None else str(cell.value) for cell in row[:5]] for row in sheet] == expected
        assert {cell.data_type for row in sheet for cell in row} == {"s", "n"}


@given(notes=st.lists(st.text(' ,;"\n\tab=é', max_size=6), min_size=4, max_size=4))
def test_any_text_comes_back(run, notes):
    rows = [["x", "y", "note"], *([str(at * at), "1.5", note] for at, note in enumerate(notes))]
    with open("text.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    run("fit text.csv -k 1 --encoding utf-8 -o out.csv")
    assert [row[:-1] for row in cells("out.csv")] == rows


def test_a_total_and_a_footnote_are_written_without_a_label(run):
    Path("sums.csv").write_text("x,y\n1,5\n2,5\n9,7\n12,17\nSource: us\n")
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        assert "in 3 rows" in run(f"fit sums.csv -k 2 -o {name}").out
    assert Path("out.csv").read_text() == "x,y,cluster\n1,5,0\n2,5,0\n9,7,1\n12,17,\nSource: us,,\n"
    for frame in (pd.read_parquet("out.parquet"), pd.read_excel("out.xlsx")):
        assert frame.cluster.fillna(-9).tolist() == [0, 0, 1, -9, -9]


def test_a_sheets_number_formats_are_kept(run):
    book = openpyxl.Workbook()
    for row in [("code", "share"), (1, 0.25), (20, 0.5), (7, 0.95)]:
        book.active.append(row)
    for code, share in book.active["A2:B4"]:
        code.number_format, share.number_format = "00000", "0%"
    book.save("in.xlsx")
    run("fit in.xlsx -k 2 -o out.xlsx")
    row = openpyxl.load_workbook("out.xlsx").active[2]
    assert [(cell.value, cell.number_format) for cell in row] == [(1, "00000"), (0.25, "0%"), (0, "General")]
    assert run("fit in.xlsx -k 2 -o -").out.splitlines()[1] == "00001,0.25,0"


def test_a_point_for_thousands_never_makes_a_fraction_in_a_sheet(run):
    def first_row(line):
        run(f"{line} -o out.xlsx")
        return [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2]][:3]

    Path("commas.csv").write_text("x;y;n\n1.234;0,5;7\n2.500;1,5;9\n")
    Path("points.csv").write_text("x,y,n\n1.234,0.5,7\n2.500,1.5,9\n")
    assert first_row("fit commas.csv -k 1 --save model.npz") == ["1.234", "0,5", 7]
    assert first_row("predict model.npz commas.csv") == ["1.234", "0,5", 7]
    assert first_row("fit commas.csv -k 1 --columns n --decimal ,") == ["1.234", "0,5", 7]
    assert first_row("fit points.csv -k 1") == [1.234, 0.5, 7]


def test_a_choice_at_the_top_of_the_range_is_pointed_out(run):
    assert "--max-k" in run("fit in.csv --max-k 5").out
    assert "--max-k" not in run("fit in.csv --max-k 6").out


@pytest.mark.parametrize(
    ("content", "keyword", "flag"),
    [
        ("x,y\n1,5\n1,5\n", "(columns=)", "(--columns)"),
        ("x,y\n1,5\n2,7\n4\t5,1,1\n", "(delimiter=)", "(--delimiter)"),
        ("x;y\n1.234;5\n2.500;7\n", "decimal='.' or decimal=','", "--decimal . or --decimal ,"),
        ("x\n1,5,3\n2,5,4\n7,25,1\n", "header_row=0", "--no-header"),
        ("x,y\n1.5,5\n2,\n4,9\n", "missing='skip'", "--missing skip"),
    ],
)
def test_an_error_names_options_in_the_callers_terms(run, content, keyword, flag):
    Path("bad.csv").write_text(content)
    message = run("fit bad.csv -k 1 --missing error", 1).err
    assert flag in message
    assert "=" not in message
    with pytest.raises(ValueError, match=re.escape(keyword)) as caught:
        xkmeans.cluster_table("bad.csv", 1, missing="error")
    assert "--" not in str(caught.value)


def test_a_likely_code_is_missing_unless_the_column_is_taken_as_it_is(run):
    Path("codes.csv").write_text("x\n1.5\n2\n4\n-200\n-200\n")
    assert "-200 in 'x' is read as missing" in run("fit codes.csv -k 1").out
    assert "x (2 with the median" in run("fit codes.csv -k 1 --missing median").out
    assert json.loads(run("fit codes.csv -k 1 --as-is x --json").out)["clusters"][0]["center"] == {"x": -78.5}


def test_a_typed_table_keeps_its_types(run):
    frame = pd.DataFrame({"x": [1.5, 2, 30], "n": pd.array([1, None, 7], "Int64")}, pd.Index(list("abc"), name="who"))
    frame.assign(day=pd.Timestamp("2024-05-01")).to_parquet("in.parquet")
    run("fit in.parquet -k 2 -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").drop(columns="cluster"), pd.read_parquet("in.parquet"))


def test_predict_repeats_the_fit(run):
    run("fit in.csv -k 5 -o fitted.csv --save model.npz")
    frame = pd.read_csv("in.csv", dtype=str).iloc[:, ::-1]
    frame.loc[0, "Gender"] = "unsaid"
    frame.to_csv("new.csv", index=False, sep=";")
    assert "'Gender': 1 cell of a category that the fit never saw" in run("predict model.npz new.csv -o out.csv").out
    assert [row[-1] for row in cells("out.csv", delimiter=";")] == [row[-1] for row in cells("fitted.csv")]


def test_predict_takes_the_model_of_a_matrix(run):
    X = np.array([[0.0, 1], [1, 1], [10, 5], [11, 5]])
    np.save("X.npy", X)
    xkmeans.kmeans(X, 2, random_state=0, kernels="portable").save("model.npz")
    assert json.loads(run("predict model.npz X.npy --json").out)["sizes"] == [2, 2]
    assert "2 columns" in run("predict model.npz in.csv", 1).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "name a command"),
        ("fit", 2, "FILE"),
        ("fit nowhere.csv", 1, "nowhere.csv: No such file"),
        ("fit in.csv -k 0", 2, "at least 1"),
        ("fit in.csv -k 301", 1, "only 300 rows"),
        ("fit in.csv --columns Agee", 1, "Did you mean 'Age'"),
        ("fit in.csv --memory lots", 2, "such as '2GB'"),
        ("fit in.csv --encoding nope", 2, "unknown encoding"),
        ("fit in.csv --delimiter ab", 2, "one ASCII character"),
        ("fit in.csv --n-init 0", 2, "--n-init must be"),
        ("fit in.csv -o in.csv", 2, "never overwritten"),
        ("fit in.csv --report link.csv", 2, "never overwritten"),
        ("fit in.csv -o a.csv --save a.csv", 2, "both named"),
        ("fit in.csv -o no/out.csv", 2, "does not exist"),
        ("fit in.csv -o out.doc", 2, "must end in"),
        ("fit in.csv -o - --json", 2, "choose one"),
        ("fit in.csv -k 2 --plot a.png --plot-columns Age Gender", 1, "two of the number columns"),
        ("fit in.csv -p 3", 2, "minkowski"),
        ("fit in.csv --sheet data", 2, "only an xlsx file"),
        ("fit in.csv --plot-columns Age Score", 2, "needs --plot"),
        ("fit in.csv --weight Gender", 1, "'Gender' cannot be the weights"),
        ("predict in.csv in.csv", 1, "not an xkmeans model file"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, line, status, message):
    os.link("in.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(line, status)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_late_failure_leaves_the_old_output(run, name):
    run("fit in.csv -k 2 --columns Age --save model.npz")
    Path("late.csv").write_text("Age\n" + "30\n" * 20_000 + "old\n")
    Path(name).write_text("kept")
    before = set(Path().iterdir())
    assert "data row 20,001" in run(f"predict model.npz late.csv -o {name}", 1).err
    assert (Path(name).read_text(), set(Path().iterdir())) == ("kept", before)


def test_a_warning_gets_one_line_and_cells_cannot_steer_the_terminal(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x\x1b[2J\n1\n1\n5\n5\n")))
    out, err = run("fit - -k 3 --encoding utf-8")
    assert err.startswith("xkmeans: warning: Number of distinct clusters")
    assert err.count("\n") == 1
    assert "x\\x1b[2J" in out


def test_info(run):
    assert "numpy   yes" in run("info").out
    assert json.loads(run("info --json").out)["backends"]["numpy"]["available"]


def test_as_a_process_on_standard_input_without_large_imports(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "xkmeans", "fit", "-", "-k", "5", "--json"]
    command += ["--kernels", "portable", "-o", tmp_path / "out.csv"]
    done = subprocess.run(command, input=CUSTOMERS.read_bytes(), capture_output=True, check=True)
    assert json.loads(done.stdout)["n_rows"] == 300
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"pandas", "matplotlib", "sklearn", "numba", "scipy", "openpyxl"}
