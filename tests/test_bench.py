import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oracle


@pytest.mark.slow
def test_the_grid_runs_on_a_users_table(tmp_path):
    X = oracle.blobs(500, 3, 4)
    np.save(tmp_path / "own.npy", X)
    who = ["xkmeans NumPy portable", "scikit-learn"]
    options = ["--table", tmp_path / "own.npy", "-k", "4", "--repeats", "1", "--out", tmp_path, "--who", *who]
    subprocess.run([sys.executable, "-m", "bench", "quick", *options], cwd=Path(__file__).parents[1], check=True)
    ours, theirs = json.loads((tmp_path / "quick.json").read_text())["results"]
    assert (theirs["cost"], theirs["agreement"]) == (pytest.approx(ours["cost"]), 1)
    assert "own.npy 500 x 3, k=4" in (tmp_path / "quick.md").read_text()
    assert (tmp_path / "quick.png").stat().st_size
