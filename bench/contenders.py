"""Everyone who can run Lloyd iterations here.

A contender takes the rows and the start, moves them to where it computes, and returns a function of the number
of iterations. That waits for its device, and returns the centres and the iterations that it ran.
"""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import xkmeans
from xkmeans._core.device import to_host


def _ours(library, kernels, X, start, metric):
    if library == "jax.numpy":
        import_module("jax").config.update("jax_enable_x64", X.dtype == np.float64)
    rows = import_module(library).asarray(X)
    to_host(rows[:1])

    def run(steps):
        fit = xkmeans.kmeans(rows, len(start), init=start, max_iter=steps, tol=0, metric=metric, kernels=kernels)
        return to_host(fit.centers), fit.n_iter

    return run


def _estimator(module, X, start, metric):
    make = import_module(module).KMeans

    def run(steps):
        model = make(len(start), init=start, n_init=1, max_iter=steps, tol=0).fit(X)
        return model.cluster_centers_, model.n_iter_

    return run


def _faiss(X, start, metric):
    rows = X.astype(np.float32, copy=False)

    def run(steps):
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": len(X)}
        model = import_module("faiss").Kmeans(X.shape[1], len(start), niter=steps, **limits)
        model.train(rows, init_centroids=start.astype(np.float32))
        return model.centroids, steps

    return run


def _superkmeans(X, start, metric):
    """It is approximate and takes no start, so only its time and cost compare."""
    rows = X.astype(np.float32, copy=False)
    whole = {
        "hierarchical": False,
        "sampling_fraction": 1.0,
        "early_termination": False,
        "max_points_per_cluster": len(X),
    }
    make = import_module("superkmeans").SuperKMeans
    return lambda steps: (make(len(start), X.shape[1], iters=steps, **whole).train(rows), steps)


def _fastkmeanspp(X, start, metric):
    rows = X.astype(np.float32, copy=False)

    def run(steps):
        worker = import_module("fastkmeanspp._highway").KMeansWorker(0)
        centers, labels = start.astype(np.float32), np.empty(len(X), np.int64)
        for _ in range(steps):
            worker.lloyd(rows, centers, labels)
        return centers, steps

    return run


def flashlib_lloyd(rows, start, steps, metric="euclidean"):
    """It overwrites its start, so it gets a copy."""
    options = {"max_iters": steps, "tol": 0.0, "metric": metric, "init_centroids": start[None].clone()}
    _, centers, taken = import_module("flashlib").flash_kmeans(rows, len(start), **options)
    return to_host(centers).reshape(start.shape), int(taken)


def _flashlib(X, start, metric):
    rows, first = (import_module("torch").asarray(each, device="cuda").float() for each in (X, start))
    to_host(rows[:1])
    return partial(flashlib_lloyd, rows, first)


def ours():
    usable = {name for name, status in xkmeans.backends().items() if status.available}
    usable |= {name for name in ("torch", "jax") if find_spec(name)}
    options = {
        "numba": ("xkmeans", "numpy", "tuned"),
        "numpy": ("xkmeans NumPy portable", "numpy", "portable"),
        "triton": ("xkmeans CuPy tuned", "cupy", "tuned"),
        "cupy": ("xkmeans CuPy portable", "cupy", "portable"),
        "torch": ("xkmeans PyTorch portable", "torch", "portable"),
        "jax": ("xkmeans JAX portable", "jax.numpy", "portable"),
    }
    return {name: partial(_ours, *how) for needed, (name, *how) in options.items() if needed in usable}


def peers():
    """They are all Euclidean."""
    options = {
        "sklearn": ("scikit-learn", partial(_estimator, "sklearn.cluster")),
        "sklearnex": ("Intel extension", partial(_estimator, "sklearnex.cluster")),
        "faiss": ("FAISS", _faiss),
        "superkmeans": ("SuperKMeans", _superkmeans),
        "fastkmeanspp": ("fastkmeanspp", _fastkmeanspp),
        "flashlib": ("flashlib", _flashlib),
    }
    # They are imported now, as a slow first call may be the only one that is timed.
    return {name: prepare for module, (name, prepare) in options.items() if find_spec(module) and import_module(module)}
