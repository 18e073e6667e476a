"""How often `choose_k` finds the k of tables whose groups are known, beside the highest silhouette among 2 to 10.

    python -m bench choosing [--seed N] [--draws N] [--each]

The synthetic tables are drawn from the seed. The public ones need XKMEANS_DATA, and are standardised.
"""

import argparse
import os
from collections import defaultdict
from pathlib import Path

import numpy as np

import xkmeans

PUBLIC = {
    **{f"balanced/s{number}": 15 for number in range(1, 5)},
    "optima/d31": 31,
    "optima/gmd5x5": 25,
    "optima/unbalance": 8,
    "optima/ruspini": 4,
    "optima/aggregation": 7,
    "balanced/iris": 3,
    "balanced/wine": 3,
    "balanced/thyroid": 3,
    "balanced/ionosphere": 2,
    "balanced/vowel": 11,
}


def groups(rng, k, apart, uneven=False):
    """Gaussians of unit variance, no two of whose means are closer than `apart`."""
    d = int(rng.choice([2, 3, 5, 10, 20]))
    means = np.zeros((1, d))
    while len(means) < k:
        point = rng.uniform(-1, 1, d) * apart * k ** (1 / d) * min(0.8, 2 / d**0.5)
        if np.linalg.norm(means - point, axis=1).min() >= apart:
            means = np.vstack([means, point])
    sizes = rng.integers(30, 300 if uneven else 100, k) * max(1, 8 // k)
    return means.repeat(sizes, axis=0) + rng.normal(size=(sizes.sum(), d))


def synthetic(rng):
    """One table of each family: its name, its rows, and the ks that are right. None is right for noise."""
    few, many = int(rng.integers(2, 10)), int(rng.integers(11, 61))
    yield "2 to 9 clear groups", groups(rng, few, 8, uneven=True), {few}
    yield "2 to 9 overlapping groups", groups(rng, few, 3.5), {few}
    yield "11 to 60 clear groups", groups(rng, many, 8), {many}
    X = groups(rng, few, 8)
    outliers = X[:2] + 30 * X.std() * np.eye(X.shape[1])[0]
    yield "clear groups and two far rows", np.vstack([X, outliers]), {few, few + 1}  # They may have a cluster.
    shape = int(rng.integers(200, 3000)), int(rng.choice([1, 2, 3, 5, 10]))
    yield "uniform noise", rng.random(shape), None
    yield "Gaussian noise", rng.normal(size=shape), None


def public():
    for name, k in PUBLIC.items() if os.environ.get("XKMEANS_DATA") else ():
        X = np.load(Path(os.environ["XKMEANS_DATA"], f"{name}.npz"))["X"].astype(float)
        X = X[:, X.std(axis=0) > 0]
        yield Path(name).name, X / X.std(axis=0), k


def both_rules(X, seed):
    choice = xkmeans.choose_k(X, random_state=seed, kernels="tuned")
    return choice, max(choice.scores[1:10], key=lambda score: score.silhouette).k


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=20, help="of each family")
    parser.add_argument("--each", action="store_true", help="print each synthetic table that the rule misses")
    options = parser.parse_args()
    rng, right = np.random.default_rng(options.seed), defaultdict(list)
    for _ in range(options.draws):
        for family, X, ks in synthetic(rng):
            choice, plain = both_rules(X, options.seed)
            right[family].append((not choice.clear, None) if ks is None else (choice.k in ks, plain in ks))
            if options.each and not right[family][-1][0]:
                print(family, X.shape, ks, choice.k, choice.reason, choice.elbow, plain)
    print("| tables | `choose_k` | highest silhouette |\n| --- | --- | --- |")
    for family, outcomes in right.items():
        ours, plain = zip(*outcomes, strict=True)
        cells = [f"{sum(ours)} said to have no clear k", ""] if None in plain else [sum(ours), sum(plain)]
        print(f"| {family} | {cells[0]} | {cells[1]} |")
    print("\n| table | classes | `choose_k` | highest silhouette |\n| --- | --- | --- | --- |")
    for name, X, k in public():
        choice, plain = both_rules(X, options.seed)
        print(f"| {name} | {k} | {choice.k}{'' if choice.clear else ', not clear'} | {plain} |")
