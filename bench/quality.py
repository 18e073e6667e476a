"""Whole fits, seeding included: the cost that each reaches, against the time it takes.

Costs are given against ten restarts of scikit-learn or, with thousands of clusters, against e-means.
"""

import argparse
import statistics
import warnings
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np

import xkmeans
from bench import tables
from bench.measure import cost_and_labels, duration, markdown, side_by_side, write

BASELINE = "scikit-learn n_init=10"


def _faiss(X, k, seed):
    model = import_module("faiss").Kmeans(X.shape[1], k, seed=seed, min_points_per_centroid=1)
    model.train(X.astype(np.float32, copy=False))
    return model.centroids


def _e_means(X, k, seed):
    return import_module("faiss.contrib.e_means").NumpyEmeans(X.shape[1], k, seed=seed).train(X)[0]


def _superkmeans(X, k, seed):
    return import_module("superkmeans").SuperKMeans(k, X.shape[1], hierarchical=True).train(X.astype(np.float32))


def _estimator(module, name="KMeans", **options):
    return lambda X, k, seed: (
        getattr(import_module(module), name)(n_clusters=k, random_state=seed, **options).fit(X).cluster_centers_
    )


def _ours(refine):
    return lambda X, k, seed: xkmeans.kmeans(X, k, refine=refine, random_state=seed, kernels="tuned").centers


FITS = {
    "xkmeans": ("xkmeans", _ours("auto")),
    "xkmeans refine=False": ("xkmeans", _ours(False)),
    "xkmeans refine=10": ("xkmeans", _ours(10)),
    "scikit-learn": ("sklearn", _estimator("sklearn.cluster")),
    BASELINE: ("sklearn", _estimator("sklearn.cluster", n_init=10)),
    "Intel extension": ("sklearnex", _estimator("sklearnex.cluster")),
    "e-means": ("faiss", _e_means),
    "SuperKMeans tree": ("superkmeans", _superkmeans),
    "fastkmeanspp": ("fastkmeanspp", _estimator("fastkmeanspp")),
    "FAISS": ("faiss", _faiss),
    "bkmeans": ("bkmeans", _estimator("bkmeans", "BKMeans")),
}
INDEX_FITS = ("xkmeans", "e-means", "SuperKMeans tree")  # The others would take minutes.


def run_case(case, fits):
    X, found = case.rows(), {name: [] for name in fits}

    def caller(name):
        seeds = count()
        return lambda: found[name].append(fits[name](X, case.k, next(seeds)))

    timings = side_by_side({name: caller(name) for name in fits}, repeats=3)
    judged = 1 if case.k > 1000 else 3  # of each contender's fits
    costs = {name: statistics.mean(cost_and_labels(X, each)[0] for each in found[name][:judged]) for name in fits}
    print(case.title(X), flush=True)
    return [
        {
            "case": case.title(X),
            "who": name,
            **timing.record(),
            "cost": costs[name],
            "excess": costs[name] / costs.get(BASELINE, costs.get("e-means", costs["xkmeans"])) - 1,
        }
        for name, timing in timings.items()
    ]


def chart(results):
    from matplotlib.figure import Figure

    rows = -(-len(results) // 3)
    figure = Figure((11, 0.8 + 2.6 * rows), layout="constrained")
    for place, records in enumerate(results):
        axes = figure.add_subplot(rows, 3, place + 1, xscale="log", xlabel="seconds", ylabel="excess cost, %")
        axes.set_title(records[0]["case"], fontsize=9)
        axes.axhline(0, color="0.8")
        for each in records:
            marker = "*" if each["who"].startswith("xkmeans") else "o"
            axes.plot(
                each["seconds"], 100 * each["excess"], marker, markersize=11 if marker == "*" else 6, label=each["who"]
            )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser("python -m bench quality", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names hold one of these")
    parser.add_argument("--without", nargs="+", default=[], choices=FITS.keys() - {BASELINE, "xkmeans"})
    parser.add_argument("--fresh", type=int, metavar="SEED", help="random parts of the tables, each with a random k")
    parser.add_argument("--index", action="store_true", help="thousands of clusters")
    parser.add_argument("--out", type=Path, default=Path("bench/out"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    fits = {
        name: fit
        for name, (module, fit) in FITS.items()
        if name not in options.without
        and (name in INDEX_FITS or not options.index)
        and find_spec(module)
        and import_module(module)
    }
    if options.index:
        cases = tables.index_cases()
    elif options.fresh is not None:
        cases = tables.fresh_cases(options.fresh)
    else:
        cases = tables.real_cases() + tables.synthetic_cases()
    cases = [case for case in cases if any(part in case.name for part in options.only)]
    if not cases:
        parser.error("no case matches --only")
    results = [run_case(case, fits) for case in cases]
    rows = [
        [records[0]["case"], *(f"{duration(each['seconds'])}, {each['excess']:+.2%}" for each in records)]
        for records in results
    ]
    write(
        options.out,
        "quality",
        [each for records in results for each in records],
        markdown(["case", *fits], rows),
        chart(results),
    )
