"""The tables that benchmarks run on."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[], np.ndarray]
    k: int
    dtype: str = "float32"
    metric: str = "euclidean"

    def rows(self):
        return np.ascontiguousarray(self.make(), self.dtype)

    def title(self, X):
        metric = "" if self.metric == "euclidean" else f", {self.metric}"
        return f"{self.name} {len(X):,} x {X.shape[1]}, k={self.k}, {self.dtype}{metric}"


def clustered(n, d, groups=100, seed=0):
    """Overlapping groups of unequal size that span up to ten dimensions, with noise in all."""
    rng, depth = np.random.default_rng(seed), min(d, 10)
    shares = rng.gamma(2, size=groups)
    hidden = rng.normal(0, 2, (groups, depth))[rng.choice(groups, n, p=shares / shares.sum())]
    hidden += rng.standard_normal((n, depth), np.float32)
    X = hidden.astype(np.float32) @ rng.normal(0, depth**-0.5, (depth, d)).astype(np.float32)
    X += 0.4 * rng.standard_normal((n, d), np.float32)
    return X


def noise(n, d, seed=0):
    return np.random.default_rng(seed).random((n, d), np.float32)


def start_for(X, k):
    """The same k distinct rows for every contender."""
    rng = np.random.default_rng(0)
    return rng.permutation(np.unique(X[rng.choice(len(X), min(len(X), 20 * k + 1000), replace=False)], axis=0))[:k]


def own_table(path):
    """A user's .npy file, or the complete rows of the number columns of a CSV or Parquet file."""
    if path.suffix == ".npy":
        return np.load(path)
    import pandas as pd

    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    return frame.select_dtypes("number").dropna().to_numpy(float)


def _public(name, standardised=False):
    X = np.load(Path(os.environ["XKMEANS_DATA"], "tables", f"{name}.npz"))["X"].astype(float)
    return (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9) if standardised else X


def real_cases():
    if not os.environ.get("XKMEANS_DATA"):
        print("Public tables are skipped: XKMEANS_DATA does not name their folder.", file=sys.stderr)
        return []
    return [
        Case("flights", partial(_public, "flights", True), 8, "float64"),
        Case("flights", partial(_public, "flights", True), 100),
        Case("pixels", partial(_public, "pixels_coffee"), 64),
        Case("cities", partial(_public, "cities"), 500, "float64"),
        Case("covertype", partial(_public, "covertype50k", True), 50),
        Case("mnist", partial(_public, "mnist"), 64),
        Case("tokens", partial(_public, "token_vectors"), 512),
    ]


def synthetic_cases():
    return [Case("clustered", partial(clustered, 1_000_000, 16), 100), Case("noise", partial(noise, 200_000, 32), 64)]


def random_cases(count, seed):
    """Log-uniform n, d and k. A draw is repeated if the table passes 1 GB or scikit-learn would take minutes."""
    rng, cases = np.random.default_rng(seed), []
    while len(cases) < count:
        n, d, k = np.exp(rng.uniform(np.log([1000, 1, 2]), np.log([5e6, 1537, 4097]))).astype(int).tolist()
        if k <= n // 4 and n * d <= 1.2e8 and n * (d + 16) * k <= 2e10:
            kind = (clustered, noise)[rng.integers(2)]
            cases.append(
                Case(kind.__name__, partial(kind, n, d, seed=len(cases)), k, str(rng.choice(["float32", "float64"])))
            )
    return cases


def _patches():
    """Every square of 6 by 6 pixels in the photograph."""
    squares = np.lib.stride_tricks.sliding_window_view(_public("pixels_coffee").reshape(400, 600, 3), (6, 6), (0, 1))
    return squares.reshape(-1, 6 * 6 * 3)


def index_cases():
    """Thousands of clusters, as for a vector index."""
    public = [
        Case("tokens", partial(_public, "token_vectors"), 1024),
        Case("mnist", partial(_public, "mnist"), 1024),
        Case("patches", _patches, 4096),
    ]
    return public * bool(real_cases()) + [Case("clustered", partial(clustered, 300_000, 96), 8192)]


def fresh_cases(seed):
    """Tables that no constant was tuned on: from each of the usual ones, random rows and columns and a random k."""
    rng = np.random.default_rng(seed)

    def part_of(whole, k, seed):
        own, X = np.random.default_rng(seed), whole.make()
        columns = own.permutation(np.flatnonzero(np.ptp(X, axis=0)))
        columns = columns[: max(2, round(len(columns) ** own.uniform(0.6, 1)))]
        n = min(len(X) * own.uniform(0.2, 1), 5e8 / (len(columns) + 10) / (k + 10))  # Ten restarts must be bearable.
        return X[np.sort(own.permutation(len(X))[: max(int(n), 40 * k)])][:, np.sort(columns)]

    cases = []
    for whole in real_cases() + synthetic_cases():
        k, dtype = round(4 * 75 ** rng.random()), str(rng.choice(["float32", "float64"]))
        cases.append(Case(whole.name, partial(part_of, whole, k, rng.integers(1 << 30)), k, dtype))
    return cases


def topics(n, d, seed=0):
    """Word counts of documents of 40 words: half from a Zipf vocabulary, and half from one of 200 topics."""
    from scipy import sparse

    rng = np.random.default_rng(seed)
    words = (d ** rng.random((n, 40))).astype(int) - 1
    words[:, ::2] = (rng.permutation(d)[words[:, ::2]] + rng.integers(200, size=(n, 1)) * (d // 200)) % d
    return sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(40), words.ravel())), shape=(n, d))
