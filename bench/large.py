"""Holds streaming, Dask and MiniBatchKMeans to their targets, and exits with 1 if one is missed.

    python -m bench large [capped] [npy] [dask] [scaling] [minibatch] [estimate] [--scale 0.1]

`dask` needs dask-ml. At full scale, `capped` needs Linux, 10 GB of memory and 34 GB free in TMPDIR.
Fits have default options. Ours are timed once compiled, and most take the best of a few runs.
"""

import argparse
import hashlib
import math
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import xkmeans

CHUNK = 500_000  # rows


def chunk(number, rows, d, blobs):
    """Part of one mixture of overlapping Gaussians, in float32."""
    centers = 2 * np.random.default_rng(0).standard_normal((blobs, d), np.float32)
    rng = np.random.default_rng([1, number])
    return centers[rng.integers(blobs, size=rows)] + rng.standard_normal((rows, d), np.float32)


def chunks(n, d, blobs):
    return (chunk(start, min(CHUNK, n - start), d, blobs) for start in range(0, n, CHUNK))


def table(n, d, blobs):
    return np.concatenate(list(chunks(n, d, blobs)))


def timed(call, runs=3):
    """The best time, and the last result."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def fit(X, k=64, **options):
    return xkmeans.kmeans(X, k, random_state=0, kernels="tuned", **options)


def verdict(met, text):
    print(f"{'ok  ' if met else 'MISS'} {text}", flush=True)
    return met


@contextmanager
def two_workers():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def on_workers(n, d, blobs):
    import dask
    import dask.array as da
    from distributed import wait

    sizes = {start: min(CHUNK, n - start) for start in range(0, n, CHUNK)}
    parts = [da.from_delayed(dask.delayed(chunk)(at, m, d, blobs), (m, d), np.float32) for at, m in sizes.items()]
    X = da.concatenate(parts).persist()
    wait(X)
    return X


def fit_in_child(path, cap):
    """Seconds, and a digest of the labels. With no cap, the table is loaded whole."""
    import resource

    fit(table(20_000, 64, 64))
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    X = path if cap else np.load(path)
    seconds, result = timed(lambda: fit(X), runs=1)
    return seconds, hashlib.sha256(result.labels).hexdigest()


def capped(scale):
    import pyarrow as pa
    import pyarrow.parquet as pq

    n, d, met = int(32e6 * scale), 64, []
    schema = pa.schema([(f"x{column}", pa.float32()) for column in range(d)])
    with tempfile.TemporaryDirectory() as folder:
        npy, parquet = Path(folder, "x.npy"), Path(folder, "x.parquet")
        with npy.open("wb") as file, pq.ParquetWriter(parquet, schema, use_dictionary=False) as writer:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (n, d)})
            for part in chunks(n, d, 64):
                part.tofile(file)
                writer.write_table(pa.table(list(part.T), schema=schema))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as children:
            whole, expected = children.submit(fit_in_child, npy, None).result()
            for path in (npy, parquet):
                seconds, digest = children.submit(fit_in_child, path, 2 * 10**9).result()
                text = f"{n:,} x {d} from {path.suffix}, capped at 2 GB: {seconds:.1f} s, in memory {whole:.1f} s"
                met.append(verdict(digest == expected, f"{text}; the labels must be the same"))
    return all(met)


def npy(scale):
    X = table(int(10e6 * scale), 16, 64)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "x.npy"), X)
        whole, _ = timed(lambda: fit(X), runs=4)
        met = []
        for memory in (None, max(X.nbytes // 4, 1 << 16)):
            seconds, _ = timed(lambda memory=memory: fit(path, memory=memory))
            text = f"warm .npy, {len(X):,} x 16, memory={memory}: {seconds:.2f} s, in memory {whole:.2f} s"
            met.append(verdict(seconds <= 1.5 * whole, f"{text}: {seconds / whole:.2f}x (at most 1.5x)"))
    return all(met)


def dask(scale):
    from dask_ml.cluster import KMeans

    n = int(10e6 * scale)
    X = table(n, 16, 64)
    threads, _ = timed(lambda: fit(X, n_threads=2), runs=4)
    with two_workers():
        spread = on_workers(n, 16, 64)
        ours, result = timed(lambda: fit(spread), runs=4)
        text = f"Dask, {n:,} x 16, k=64, two workers: {ours:.2f} s"
        near = verdict(ours <= 2 * threads, f"{text}, two threads {threads:.2f} s: {ours / threads:.2f}x (at most 2x)")
        theirs, peer = timed(lambda: KMeans(64, random_state=0).fit(spread), runs=1)
    ratio = result.inertia / sse(X, peer.cluster_centers_)
    text += f", dask-ml {theirs:.1f} s: {theirs / ours:.1f}x (at least 5x), with {ratio:.4f} of its SSE"
    return verdict(theirs >= 5 * ours and ratio <= 1, text) and near


def sse(X, centers):
    """In float64 and by scikit-learn, whoever found the centres."""
    from sklearn.metrics import pairwise_distances_argmin_min as nearest

    parts = np.array_split(X, -(-len(X) // CHUNK))
    return sum(np.square(nearest(part.astype(float), np.asarray(centers, float))[1]).sum() for part in parts)


def scaling(scale):
    sizes, met = (int(2e6 * scale), int(20e6 * scale)), []

    def report(name, few, many):
        text = f"{name}, {sizes[0]:,} then {sizes[1]:,} x 16: {few:.2f} s, {many:.2f} s"
        met.append(verdict(many <= 12 * few, f"{text}: {many / few:.1f}x (at most 12x)"))

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{n}.npy") for n in sizes]
        for n, path in zip(sizes, paths, strict=True):
            np.save(path, table(n, 16, 64))
        report("streamed", *(timed(lambda path=path: fit(path))[0] for path in paths))
    with two_workers():
        report("Dask", *(timed(lambda X=X: fit(X))[0] for X in (on_workers(n, 16, 64) for n in sizes)))
    return all(met)


def minibatch(scale):
    from sklearn import cluster

    X, totals = table(int(1e6 * scale), 16, 100), np.zeros((2, 2))
    xkmeans.MiniBatchKMeans(100, kernels="tuned").fit(X)
    for row, module in enumerate((xkmeans, cluster)):
        for seed in range(3):
            seconds, model = timed(lambda m=module, s=seed: m.MiniBatchKMeans(100, random_state=s).fit(X), runs=1)
            totals[row] += seconds, sse(X, model.cluster_centers_)
    (ours, cost), (theirs, their_cost) = totals / 3
    text = f"MiniBatchKMeans, {len(X):,} x 16, k=100, mean of 3 seeds: {ours:.2f} s, scikit-learn {theirs:.2f} s"
    text += f": {theirs / ours:.1f}x (at least 2x), with {cost / their_cost:.4f} of its SSE"
    return verdict(theirs >= 2 * ours and cost <= their_cost, text)


def estimate(scale):
    """The costs behind the estimate for 10 billion rows of 16 float32 columns on 64 workers of one thread."""
    from xkmeans._data.dask_runners import GROUP_BYTES, ClusterRunner

    n, calls, spent, step = int(10e6 * scale), 500, [], ClusterRunner.step

    def timed_step(runner, work):
        seconds, result = timed(lambda: step(runner, work), runs=1)
        spent.append(seconds)
        return result

    with two_workers() as client:
        X = on_workers(n, 16, 64)
        fit(X)
        with mock.patch.object(ClusterRunner, "step", timed_step):
            fit(X)
        idle, _ = timed(lambda: ClusterRunner(client).step((divmod, call, 1) for call in range(calls)))
    per_row, per_task, passes = 2 * sum(spent) / n, idle / (2 * calls), len(spent)
    tasks = 2 * math.ceil(1e10 * 64 / GROUP_BYTES)
    rows, scheduling = 1e10 * per_row / 64, passes * tasks * per_task
    print(f"     a row costs one worker {per_row * 1e9:.0f} ns over {passes} passes; a task, {per_task * 1e3:.2f} ms")
    print(f"     estimate for 10 billion rows on 64 workers, with {tasks:,} tasks a pass: {rows:.0f} s on rows", end="")
    print(f" + {scheduling:.0f} s on tasks = {rows + scheduling:.0f} s")
    return True


TARGETS = {target.__name__: target for target in (capped, npy, dask, scaling, minibatch, estimate)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="all of them by default")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every number of rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"unknown targets {sorted(unknown)}; choose from {', '.join(TARGETS)}")
    met = [TARGETS[name](arguments.scale) for name in arguments.targets or TARGETS]
    return not all(met)
