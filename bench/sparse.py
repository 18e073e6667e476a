"""Default fits of TF-IDF rows beside scikit-learn's, and how their time grows with rows and columns."""

import argparse
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfTransformer

import xkmeans
from bench.measure import duration, markdown, side_by_side, write
from bench.tables import topics


def weighed(counts):
    X = TfidfTransformer().fit_transform(counts)
    return sparse.csr_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


def cases(seed):
    if folder := os.environ.get("XKMEANS_DATA"):
        for name, k in [("reuters", 65), ("news20", 20), ("news20", 100)]:
            yield name, weighed(sparse.load_npz(Path(folder, "sparse", f"{name}.npz"))), k
    yield "topics", weighed(topics(20_000, 30_000, seed)), 50


def ours(X, k, seed):
    return partial(xkmeans.kmeans, X, k, random_state=seed, kernels="tuned")


def growth(seed):
    X = weighed(topics(20_000, 30_000, seed))
    wider = sparse.csr_array((X.data, X.indices * 10, X.indptr), shape=(X.shape[0], 10 * X.shape[1]))
    tables = {"": X, "rows": weighed(topics(200_000, 30_000, seed)), "columns": wider}
    calls = {f"xkmeans {name}": ours(rows, 50, seed) for name, rows in tables.items()}
    base, *larger = (timing.seconds for timing in side_by_side(calls, repeats=3).values())
    return "Ten times the rows take {:.1f} times as long, and ten times the columns {:.1f}.".format(
        *np.divide(larger, base)
    )


def main():
    parser = argparse.ArgumentParser("python -m bench sparse", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("bench/out"))
    options, records, rows = parser.parse_args(), [], []
    warnings.simplefilter("ignore")
    for name, X, k in cases(options.seed):
        calls = {
            "xkmeans": ours(X, k, options.seed),
            "scikit-learn": partial(KMeans(k, random_state=options.seed).fit, X),
        }
        mine, theirs = side_by_side(calls, repeats=3).values()
        case, excess = (
            f"{name} {X.shape[0]:,} x {X.shape[1]:,}, k={k}",
            mine.result.inertia / theirs.result.inertia_ - 1,
        )
        records.append({"case": case, **mine.record(), "its_seconds": theirs.seconds, "excess": excess})
        ratio = theirs.seconds / mine.seconds
        rows.append([case, duration(mine.seconds), duration(theirs.seconds), f"{ratio:.1f}x", f"{excess:+.2%}"])
    table = markdown(["case", "xkmeans", "scikit-learn", "ratio", "cost"], rows)
    write(options.out, "sparse", records, f"{table}\n\n{growth(options.seed)}")
