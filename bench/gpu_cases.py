"""The measurements of `bench gpu`, which starts this in a process for each case. It prints a line of JSON for each."""

import json
import statistics
import sys
import time
import warnings
from contextlib import nullcontext
from functools import partial

import gpus
import numpy as np
from scipy.sparse import csr_array

import xkmeans
from bench.contenders import flashlib_lloyd
from xkmeans._algorithms.partition import Partition
from xkmeans._api.result import inertia
from xkmeans._core.device import slices, to_host
from xkmeans._core.metrics import Metric
from xkmeans._data.opening import open_rows
from xkmeans._kernels import cuda
from xkmeans._kernels.dispatch import Engine
from xkmeans._kernels.records import Query

NEEDS = {
    "triton": {"triton"},
    "triton+sums": {"triton"},
    "predict": {"triton"},
    "nearest": {"triton"},
    **{dtype: {"triton"} for dtype in ("float32", "float16", "int8")},
    "torch": {"torch"},
    "flashlib": {"torch", "flashlib"},
    "e-means": {"torch", "faiss.contrib.e_means"},
}


class Bench:
    def __init__(self, device, tiny):
        self.device, self.tiny = device, tiny
        self.cupy = sys.modules["cupy"]
        self.iterations = 2 if tiny else 50

    def timed(self, call, repeats=3, warm=None):
        """The median seconds after a warm-up, and the last result. A call of over a second is not repeated."""
        if not self.tiny:
            (warm or call)()
        times = []
        while len(times) < (1 if self.tiny else repeats) and sum(times) < 1:
            self.device.handle.synchronize()
            started = time.perf_counter()
            result = call()
            self.device.handle.synchronize()
            times.append(time.perf_counter() - started)
        return statistics.median(times), result

    def memory_over_allowed(self, X, call):
        """What a call adds to CuPy's pool, against the table's size or 32 bytes a row."""
        if not gpus.REAL:
            return None
        pool = self.cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        call()
        return (pool.total_bytes() - before) / max(X.nbytes, 32 * len(X))

    def mixture(self, n, d, k):
        """Overlapping Gaussians, on which a descent keeps moving, and a start on random rows."""
        xp = self.cupy if gpus.REAL else np
        rng = xp.random.default_rng(0)
        means = rng.standard_normal((k, d), dtype=np.float32) * np.float32(3 / d**0.5)
        X = xp.empty((n, d), np.float32)
        for slab in slices(n, (1 << 24) // d):
            size = slab.stop - slab.start
            X[slab] = means[rng.integers(0, k, size)] + rng.standard_normal((size, d), dtype=np.float32)
        return self.device.put(X), self.device.put(X[:k].copy())

    def ceilings(self):
        side = 32 if self.tiny else 8192
        square = self.mixture(side, side, 1)[0].astype(np.float16)
        source = self.mixture(8 * side, side, 1)[0]
        moved = 2 * source.nbytes / self.timed(source.copy, 20)[0]
        rate = 2 * side**3 / self.timed(lambda: square @ square, 20)[0]
        return {"card": cuda.specs_of(self.device).name, "bytes_per_second": moved, "flops": rate}

    def pass_contenders(self, X, start, metric):
        """A pass that labels every row: alone, with the sums of all rows, and after the check of the table."""
        centers = start.astype(np.float64)

        def measure(call):
            with open_rows(X, Metric.named(metric), Engine("cupy", "tuned"), len(start)) as rows:
                return {"seconds": self.timed(lambda: call(rows), 20)[0], "passes": 1}

        def predict(method="predict", *m):
            fit = xkmeans.kmeans(X, len(start), init=start, max_iter=1, metric=metric, kernels="tuned")
            return {"seconds": self.timed(lambda: getattr(fit, method)(X, *m, kernels="tuned"), 20)[0], "passes": 1}

        return {
            "triton": lambda: measure(lambda rows: rows.kernels.nearest(rows.block, Query(centers))),
            "triton+sums": lambda: measure(lambda rows: Partition(rows, centers)),
            "predict": predict,
            "nearest": lambda: predict("nearest", 3),
        }

    def lloyd_contenders(self, X, start, metric):
        """The same iterations from one start."""
        labels = {}

        def ours(who, rows, kernels):
            def call(max_iter=self.iterations):
                options = {"init": start, "max_iter": max_iter, "tol": 0, "metric": metric, "kernels": kernels}
                return xkmeans.kmeans(rows, len(start), **options)

            seconds, fit = self.timed(call, warm=lambda: call(1))
            row, labels[who] = {"seconds": seconds, "passes": fit.n_iter}, to_host(fit.labels)
            if who == "triton":
                return row | {"memory_over_allowed": self.memory_over_allowed(X, call)}
            return row | {"same_labels": np.array_equal(labels[who], next(iter(labels.values())))}

        def peer(descend):
            call = partial(descend, as_tensor(X), as_tensor(start), metric)
            seconds, passes = self.timed(lambda: call(self.iterations), warm=lambda: call(2))
            return {"seconds": seconds, "passes": passes}

        return {
            "triton": lambda: ours("triton", X, "tuned"),
            "flashlib": lambda: peer(flashlib_descent),
            "cpu": lambda: ours("cpu", to_host(X), "tuned"),
            "portable": lambda: ours("portable", X, "portable"),
            "torch": lambda: peer(torch_descent),
        }

    def small_contenders(self, X, start, metric):
        """Default and plain fits of the first rows, from the device and from main memory."""

        def measure(n, refine):
            def seconds(rows):
                return self.timed(lambda: xkmeans.kmeans(rows, len(start), refine=refine, random_state=0), 15)

            for rows in (X[:n], to_host(X[:n])):  # so that no timed call runs the portable kernels in their place
                xkmeans.kmeans(rows, len(start), kernels="tuned")
            (on_gpu, fit), (on_cpu, _) = seconds(X[:n]), seconds(to_host(X[:n]))
            return {"seconds": on_gpu, "over_cpu": on_gpu / on_cpu, "backend": fit.backend}

        sizes = [len(X) // share for share in (500, 50, 5, 1) if len(X) // share > len(start)]
        return {
            f"{n} {'default' if refine else 'plain'}": partial(measure, n, refine) for n in sizes for refine in (1, 0)
        }

    def fit_contenders(self, X, start, metric):
        call = partial(xkmeans.kmeans, X, len(start), metric=metric, random_state=0, kernels="tuned")

        def measure():
            seconds, fit = self.timed(call)
            return {"seconds": seconds, "cost": fit.inertia, "memory_over_allowed": self.memory_over_allowed(X, call)}

        return {"triton": measure}

    def table_contenders(self, X, start, metric):
        """What `cluster_table` adds: a fit with a tenth of the cells missing, and each cluster's stability."""
        k, holed = len(start), to_host(X).copy()
        holed[:, 1:][np.random.default_rng(0).random(holed[:, 1:].shape) < 0.1] = np.nan

        def with_gaps(rows, backend):
            options = {"metric": Metric(gaps=True), "random_state": 0, "backend": backend}
            seconds, fit = self.timed(lambda: xkmeans.kmeans(rows, k, **options))
            return {"seconds": seconds, "cost": fit.inertia}

        def stability():
            fit = xkmeans.kmeans(X, k, init=start, max_iter=self.iterations)
            return {"seconds": self.timed(lambda: xkmeans.stability(X, fit, random_state=0))[0]}

        return {
            "gaps": lambda: with_gaps(self.device.put(holed), "cupy"),
            "gaps on cpu": lambda: with_gaps(holed, "numpy"),
            "stability": stability,
        }

    def formats_contenders(self, X, start, metric):
        """Lloyd's iterations on narrow cells, and a default fit of the rows' largest cells as a sparse matrix."""
        k = len(start)

        def narrow(dtype):
            rows = (X * 16).astype(dtype)
            options = {"init": rows[:k], "max_iter": self.iterations, "tol": 0, "kernels": "tuned"}
            seconds, fit = self.timed(lambda: xkmeans.kmeans(rows, k, **options))
            return {"seconds": seconds, "passes": fit.n_iter}

        def sparse(backend):
            values = to_host(X)
            rows = csr_array(values * (values > np.quantile(values[:100], 0.95)))
            seconds, fit = self.timed(lambda: xkmeans.kmeans(rows, k, random_state=0, backend=backend))
            return {"seconds": seconds, "cost": fit.inertia}

        return {dtype: partial(narrow, dtype) for dtype in ("float32", "float16", "int8")} | {
            "sparse": partial(sparse, "cupy"),
            "sparse on cpu": partial(sparse, "numpy"),
        }

    def index_contenders(self, X, start, metric):
        """Default fits with many clusters. Ours warms up on a part of the table, and runs last as it may take long."""
        k = len(start)

        def ours():
            call = partial(xkmeans.kmeans, metric=metric, random_state=0, kernels="tuned")
            seconds, fit = self.timed(lambda: call(X, k), warm=lambda: call(X[: len(X) // 10], 64))
            return {"seconds": seconds, "cost": fit.inertia}

        def e_means():
            from faiss.contrib.e_means import Emeans

            rows, spherical = as_tensor(X), metric == "cosine"
            rows = rows / rows.norm(dim=1, keepdim=True) if spherical else rows
            options = {"assignment_backend": "triton", "spherical": spherical}
            seconds, (centers, _) = self.timed(lambda: Emeans(X.shape[1], k, **options).train(rows))
            return {"seconds": seconds, "cost": inertia(X, centers, Metric.named(metric), Engine())}

        return {"e-means": e_means, "triton": ours} if gpus.REAL else {"triton": ours}


def as_tensor(array):
    import torch

    return torch.from_dlpack(array) if gpus.REAL else torch.asarray(to_host(array))


def flashlib_descent(X, centers, metric, iterations):
    return flashlib_lloyd(X, centers, iterations, metric)[1]


def torch_descent(X, centers, metric, iterations):
    import torch

    def unit(rows):
        return torch.nn.functional.normalize(rows) if metric == "cosine" else rows

    X = unit(X)
    for _ in range(iterations):
        centers = unit(centers)
        norms = (centers * centers).sum(1)
        chunks = X.split((1 << 27) // len(centers))
        labels = torch.cat([torch.addmm(norms, chunk, centers.T, alpha=-2).argmin(1) for chunk in chunks])
        sizes = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(sizes > 0, torch.zeros_like(centers).index_add_(0, labels, X) / sizes, centers)
    return iterations


def report(case, who, measure):
    try:
        row = measure()
    except Exception as error:
        row = {"error": cuda.brief(error)}
    print(json.dumps({"case": " ".join(map(str, case)), "who": who} | row), flush=True)


def main(cases, tiny, missing, without):
    warnings.simplefilter("ignore", xkmeans.ConvergenceWarning)
    with nullcontext((cuda.cupy_device(), None)) if gpus.REAL else gpus.open_gpu() as (device, _):
        bench = Bench(device, tiny)
        for case in cases:
            if case == ["ceilings"]:
                report(case, "cupy", bench.ceilings)
                continue
            kind, n, d, k, metric = case
            for who, measure in getattr(bench, f"{kind}_contenders")(*bench.mixture(n, d, k), metric).items():
                if who not in without and not NEEDS.get(who, set()) & set(missing):
                    report(case, who, measure)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
