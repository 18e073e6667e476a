"""Each script in examples/ runs, in an empty folder, and finds what it should."""

import runpy
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import cupy_stand_in
import gpus
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"

# What each prints, and a check of what it leaves.
EXPECTED = {
    "make_customers": ("", lambda: Path("customers.csv").read_text() == (EXAMPLES / "customers.csv").read_text()),
    "segment_customers": ("The elbow is at k=5", Path("segments.png").exists),
    "textbook_variant": ("Customers in each pair of clusters", None),
    "choose_k": ("k=3 has the highest silhouette, with SSE 802.35", Path("choose_k.png").exists),
    "quantize_colours": (
        "in 16 colours",
        lambda: len(np.unique(np.asarray(Image.open("quantized.png")).reshape(-1, 3), axis=0)) == 16,
    ),
    "cluster_documents": ("cluster 7, ", None),
    "cpu_and_gpu": ("CPU: inertia 3", None),
}


@pytest.mark.parametrize("name", sorted(script.stem for script in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [f"{name}.py"])
    runpy.run_path(f"{name}.py", run_name="__main__")
    pyplot.close("all")
    printed, check = EXPECTED[name]
    out = capsys.readouterr().out
    assert printed in out
    assert check is None or check()


def test_the_gpu_example_finds_the_labels_of_the_cpu(capsys):
    """Where there is no GPU, a stand-in plays one that is too old for Triton, whose interpreter would take too long."""
    with nullcontext() if gpus.REAL else cupy_stand_in.installed(major=7):
        runpy.run_path(str(EXAMPLES / "cpu_and_gpu.py"), run_name="__main__")
    assert "Same labels: True" in capsys.readouterr().out
