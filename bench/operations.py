"""Everything but the plain fit, each beside what it is held against."""

import argparse
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from timeit import timeit
from unittest import mock

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn import cluster, datasets, metrics

import xkmeans
from bench.measure import duration, markdown, side_by_side, write
from bench.tables import clustered, noise, start_for
from xkmeans._core.machine import default_threads
from xkmeans._core.metrics import Metric
from xkmeans._kernels import readiness
from xkmeans._kernels.numba.variants import FIT, CpuVariant

WHOLE = "all of it on one thread"


def compare(work, ours, others, per=1, **options):
    """A row for each of our calls, against the fastest of the others. Each call does the work `per` times."""
    calls = {f"xkmeans {name}": call for name, call in ours.items()} | others
    seconds = {name: timing.seconds / per for name, timing in side_by_side(calls, **options).items()}
    rival = min(others, key=seconds.get)
    for name in ours:
        yield f"{work}{name and ', '}{name}", seconds[f"xkmeans {name}"], rival, seconds[rival]


def lloyd(X, k, steps=50, **options):
    return partial(xkmeans.kmeans, X, k, init=start_for(np.asarray(X), k), max_iter=steps, tol=0, **options)


def inputs():
    for n, d, k in [(1_000_000, 16, 64), (100_000, 256, 64)]:
        whole = np.clip(clustered(n, d) * 12 + 128, 0, 255).astype(np.uint8)
        X = whole.astype(np.float32)
        ours = {
            "KMeans": partial(xkmeans.KMeans(k, init=start_for(X, k), max_iter=50, tol=0).fit, X),
            "pandas frame": lloyd(pd.DataFrame(X), k),
            "column-major": lloyd(np.asfortranarray(X), k),
            "uint8": lloyd(whole, k),
            "weights": lloyd(X, k, sample_weight=np.random.default_rng(0).random(n)),
        }
        yield from compare(f"50 iterations, {n:,} x {d}, k={k}", ours, {"xkmeans on a plain array": lloyd(X, k)})


def narrow():
    for n, d, k in [(400_000, 128, 64), (60_000, 768, 256)]:
        X = np.clip(clustered(n, d) * 12, -127, 127).round()
        fit = partial(xkmeans.kmeans, n_clusters=k, random_state=0, kernels="tuned")
        ours = {name: partial(fit, X.astype(name)) for name in ("float16", "int8")}
        yield from compare(f"a default fit, {n:,} x {d}, k={k}", ours, {"xkmeans on float32": partial(fit, X)})


def prediction():
    X = clustered(1_000_000, 16)
    ours, theirs = (kind(64, max_iter=2, random_state=0).fit(X[:9000]) for kind in (xkmeans.KMeans, cluster.KMeans))
    for method in ("predict", "transform"):
        calls = [partial(getattr(model, method), X) for model in (ours, theirs)]
        yield from compare(f"{method}, 1,000,000 x 16, k=64", {"": calls[0]}, {"scikit-learn": calls[1]})
    calls = [repeated(partial(model.predict, X[:1]), 500) for model in (ours, theirs)]
    yield from compare("predict, one row", {"": calls[0]}, {"scikit-learn": calls[1]}, per=500)


def search():
    if not find_spec("faiss"):
        return
    X = noise(50_000, 128)
    fit = xkmeans.kmeans(X[:5000], 4096, init=X[:4096], max_iter=1, kernels="tuned")
    index = import_module("faiss").IndexFlatL2(128)
    index.add(fit.centers)
    ours, theirs = partial(fit.nearest, X, 8, kernels="tuned"), partial(index.search, X, 8)
    yield from compare("nearest, 50,000 x 128, k=4,096, m=8", {"": ours}, {"FAISS": theirs})
    ours, theirs = repeated(partial(fit.predict, X[:1]), 200), repeated(partial(index.search, X[:1], 1), 200)
    yield from compare("predict, one row of 128, k=4,096", {"": ours}, {"FAISS": theirs}, per=200)


def elbow_loop():
    X = datasets.load_digits().data
    ours = lambda: [xkmeans.kmeans(X, k, kernels="tuned") for k in range(2, 21)]  # noqa: E731
    theirs = lambda: [cluster.KMeans(k).fit(X) for k in range(2, 21)]  # noqa: E731
    yield from compare("fits at k = 2 to 20, 1,797 x 64", {"": ours}, {"scikit-learn": theirs})


def repeated(call, times):
    return lambda: [call() for _ in range(times)]


def small():
    X = clustered(200, 2, groups=5).astype(float)
    for refine, n_init in [("auto", 10), (False, 1)]:
        ours = repeated(partial(xkmeans.kmeans, X, 5, refine=refine, kernels="tuned"), 100)
        theirs = repeated(partial(cluster.KMeans(5, n_init=n_init).fit, X), 100)
        yield from compare(
            "fit, 200 x 2, k=5", {f"refine={refine}": ours}, {f"scikit-learn n_init={n_init}": theirs}, per=100
        )


def other_metrics():
    X = clustered(1_000_000, 16)
    ours = {metric: lloyd(X, 64, metric=metric) for metric in ("cosine", "manhattan")}
    yield from compare("an iteration, 1,000,000 x 16, k=64", ours, {"xkmeans Euclidean": lloyd(X, 64)}, per=50)


def distances():
    X, Y = clustered(20_000, 32).astype(float), clustered(2000, 32, seed=1).astype(float)
    for metric, p in [
        ("euclidean", {}),
        ("cosine", {}),
        ("manhattan", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 2.7}),
    ]:
        others = {
            "SciPy": partial(cdist, X, Y, metric.replace("manhattan", "cityblock"), **p),
            "scikit-learn": partial(metrics.pairwise_distances, X, Y, metric, **p),
        }
        ours = {f"{metric} {p.get('p', '')}".strip(): partial(xkmeans.pairwise_distances, X, Y, metric=metric, **p)}
        yield from compare("pairwise_distances, 20,000 x 2,000 x 32", ours, others)


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f} MB"


def silhouette():
    X = clustered(50_000, 16).astype(float)
    labels = xkmeans.kmeans(X, 10, random_state=0).labels
    for metric in ("euclidean", "manhattan"):
        ours, theirs = (partial(library.silhouette_score, X, labels, metric=metric) for library in (xkmeans, metrics))
        yield from compare(
            "silhouette, 50,000 x 16", {f"{metric}, in {peak_megabytes(ours)}": ours}, {"scikit-learn": theirs}
        )


def choosing():
    X = clustered(50_000, 10, groups=6).astype(float)

    def loop():
        return [metrics.silhouette_score(X, cluster.KMeans(k, random_state=0).fit_predict(X)) for k in range(2, 11)]

    yield from compare(
        "choose_k, 2..10, 50,000 x 10", {"": partial(xkmeans.choose_k, X, range(2, 11))}, {"scikit-learn loop": loop}
    )
    large = clustered(1_000_000, 16)
    one = {"xkmeans fit at k=20": partial(xkmeans.kmeans, large, 20)}
    yield from compare("choose_k, 2..20, 1,000,000 x 16", {"": partial(xkmeans.choose_k, large, range(2, 21))}, one)


def threads():
    for n, d, k in [(10_000_000, 16, 100), (200_000, 256, 512)]:
        X = clustered(n, d)
        memory = peak_megabytes(partial(xkmeans.kmeans, X, k))
        work = f"20 iterations, {n:,} x {d}, k={k} (a default fit adds {memory} to {X.nbytes / 1e6:.0f} MB)"
        yield from compare(
            work,
            {"two threads": lloyd(X, k, 20, n_threads=2)},
            {"xkmeans on one": lloyd(X, k, 20, n_threads=1)},
            patience=8,
        )


def serial_share():
    """The time of a one-thread fit, against the part of it outside the kernels, which more threads cannot shorten."""
    from xkmeans._kernels.numba import descent, pool

    shared = []

    def timed(call):
        def timed_call(*arguments):
            start = time.perf_counter()
            result = call(*arguments)
            shared.append(time.perf_counter() - start)
            return result

        return timed_call

    X = clustered(10_000_000, 16)
    fits = {
        "50 iterations": lloyd(X, 100, n_threads=1),
        "default fit": partial(xkmeans.kmeans, X, 100, n_threads=1, random_state=0),
    }
    for name, fit in fits.items():
        fit()
        shared.clear()
        entries = readiness.loaded[CpuVariant.of(FIT, X, Metric())]
        steps = {descent.take_steps: timed(entries[descent.take_steps])}
        with (
            mock.patch.object(pool.ThreadPool, "run", timed(pool.ThreadPool.run)),
            mock.patch.dict(entries, steps),
        ):
            whole = timeit(fit, number=1)
        yield f"serial part of {name}, 10,000,000 x 16, k=100", whole - sum(shared), WHOLE, whole


def _reading(X):
    """A call that reads every byte of a contiguous table once, on all cores."""
    parts = np.array_split(X.ravel("K"), default_threads())

    def read():
        with ThreadPoolExecutor() as pool:
            return list(pool.map(np.max, parts))

    return read


def floors():
    """Passes against reading the table, or against a float32 matmul's rate, whichever would take longer."""
    square = noise(3000, 3000)
    for n, d, k in [(4_000_000, 16, 8), (200_000, 32, 64), (70_000, 784, 64), (32_000, 256, 512)]:
        X = noise(n, d)
        calls = {"xkmeans": partial(lloyd(X, k, 1)().predict, X), "read": _reading(X), "dot": lambda: square @ square}
        found = {name: timing.seconds for name, timing in side_by_side(calls).items()}
        # `predict` reads the table twice: to check it, and to label it.
        limits = {"memory": 2 * found["read"], "arithmetic": found["dot"] * n * d * k / 3000**3}
        limit = max(limits, key=limits.get)
        yield f"predict, {n:,} x {d}, k={k}", found["xkmeans"], f"{limit} floor", limits[limit]
    X = np.asfortranarray(clustered(100_000, 256))
    floor = {"memory floor": repeated(_reading(X), 50)}
    yield from compare("50 iterations, 100,000 x 256, k=64", {"column-major": lloyd(X, 64)}, floor)


CLOCK = """
import time
def clock(readings=[time.perf_counter()]):
    readings.append(time.perf_counter())
    return readings[-1] - readings[-2]
"""


def _in_new_process(code, **environment):
    """The numbers that the code prints. It has `clock`, which returns the seconds since it was last called."""
    command = [sys.executable, "-W", "ignore", "-c", CLOCK + code]
    return list(map(float, subprocess.check_output(command, env=os.environ | environment).split()))


def narrow_vectors():
    """Only meaningful on a processor with AVX-512. A process has one target, so the processes take turns."""
    targets = ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}, {})
    for n, d, k in [(1_000_000, 3, 64), (1_000_000, 16, 100), (50_000, 256, 512)]:
        code = f"from bench.operations import *\nrun = lloyd(clustered({n}, {d}), {k})\n"
        code += "for _ in range(3): clock(); run(); print(clock())"
        turns = [[_in_new_process(code, **target)[1:] for target in targets] for _ in range(4)]
        narrow, wide = np.median(turns, axis=(0, 2)).tolist()
        yield f"50 iterations, {n:,} x {d}, k={k}, AVX2 only", narrow, "xkmeans with AVX-512", wide


PARTS = {
    part.__name__: part
    for part in (
        inputs,
        narrow,
        prediction,
        search,
        elbow_loop,
        small,
        other_metrics,
        distances,
        silhouette,
        choosing,
        threads,
        serial_share,
        floors,
        narrow_vectors,
    )
}


def ratio(ours, rival, theirs):
    if rival == WHOLE:
        return f"{ours / theirs:.1%} of it"
    return f"{theirs / ours:.1f}x as fast" if theirs >= ours else f"{ours / theirs:.2f}x as long"


def main():
    parser = argparse.ArgumentParser("python -m bench operations", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, default=Path("bench/out"))
    options, records, rows = parser.parse_args(), [], []
    warnings.simplefilter("ignore")
    for work, ours, rival, theirs in (row for name in options.only for row in PARTS[name]()):
        records.append({"work": work, "seconds": ours, "against": rival, "its_seconds": theirs})
        rows.append([work, duration(ours), f"{rival}: {duration(theirs)}", ratio(ours, rival, theirs)])
        print(*rows[-1], sep="; ", flush=True)
    write(options.out, "operations", records, markdown(["work", "xkmeans", "against", "ratio"], rows))
