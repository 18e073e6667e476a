"""Tables built to break a low-precision screen: ties, near ties, offsets, mixed scales and duplicates."""

import numpy as np
from hypothesis import strategies as st


def hard_table(seed, n, d, dtype, trait):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    if trait == "ties":
        X = rng.integers(3, size=(n, d)).astype(float)
    elif trait == "near ties":
        X = rng.integers(1, 4, size=(n, d)) * (1 + np.finfo(dtype).eps * rng.integers(-2, 3, size=(n, d)))
    elif trait == "offset":
        X += 0.05 / np.finfo(dtype).eps
    elif trait == "far groups":
        X += rng.choice([-1, 1], size=(n, 1)) * 1e-3 / np.finfo(dtype).eps
    elif trait == "column scales":
        X *= 10.0 ** rng.integers(-12, 12, size=d)
    elif trait == "row scales":
        X *= 10.0 ** rng.integers(-30, 30, size=(n, 1))
    elif trait == "duplicates":
        X = X[rng.integers(max(1, n // 8), size=n)]
    elif trait == "mostly zeros":
        X *= rng.random((n, d)) < 0.3 * rng.random(d) ** 4
    elif trait == "heavy tails":
        X = rng.standard_cauchy(size=(n, d))
    return X.astype(dtype)


TRAITS = [
    "plain",
    "ties",
    "near ties",
    "offset",
    "far groups",
    "column scales",
    "row scales",
    "duplicates",
    "mostly zeros",
    "heavy tails",
]
seeds = st.integers(0, 2**32 - 1)


def tables(rows=(2, 300), widths=(1, 2, 3, 5, 8, 17, 33, 101), dtypes=(np.float32, np.float64)):
    parts = st.integers(*rows), st.sampled_from(widths), st.sampled_from(dtypes), st.sampled_from(TRAITS)
    return st.builds(hard_table, seeds, *parts)


def some_weights(seed, n):
    """None, whole numbers with zeros, or a wide range."""
    rng = np.random.default_rng(seed)
    return [None, np.maximum(rng.integers(4, size=n), np.arange(n) == 0).astype(float), rng.lognormal(0, 4, n)][
        seed % 3
    ]


def hard_centers(X, k, seed):
    """Rows, midpoints of rows and repeats of both, so that ties abound."""
    pairs = X[np.random.default_rng(seed).integers(len(X), size=(2, k))].astype(np.float64)
    return np.where(np.arange(k)[:, None] % 2, pairs[0], pairs.mean(axis=0))
