"""Time whole first processes, with nothing compiled, beside scikit-learn's; and the compile itself.

python -m bench first-run [--seed N] [--repeats N]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from bench.command_line import run

SHAPES = [(5_000, 10, 6, "f8"), (50_000, 20, 10, "f8"), (300_000, 16, 50, "f4"), (40_000, 384, 64, "f4")]
WRITE = """
import sys, numpy as np
n, d, k, seed = map(int, sys.argv[3:])
rng = np.random.default_rng(seed)
X = rng.normal(size=(3 * k, d))[rng.integers(3 * k, size=n)] + rng.normal(size=(n, d))
np.save(sys.argv[1], X.astype(sys.argv[2]))
"""
FIT = "import sys, numpy; from {} import KMeans; KMeans(int(sys.argv[2]), random_state=0).fit(numpy.load(sys.argv[1]))"
COMPILE = """
import time, numpy as np, xkmeans
for dtype in ("f8", "f4"):
    start = time.perf_counter()
    xkmeans.kmeans(np.eye(3, dtype=dtype), 2, kernels="tuned")
    print(time.perf_counter() - start)
"""


def first_process(*arguments, **environment):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:  # Deleting it ends the compiler.
        return run("-c", *arguments, NUMBA_CACHE_DIR=cache, **environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        for n, d, k, dtype in SHAPES:
            run("-c", WRITE, path, dtype, n, d, k, options.seed)
            turns = [
                [first_process(FIT.format(module), path, k).seconds for module in ("sklearn.cluster", "xkmeans")]
                for _ in range(options.repeats)
            ]
            theirs, ours = map(statistics.median, zip(*turns, strict=True))
            print(f"| {n:,} x {d}, k={k} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.2f}x |", flush=True)
    for name, setting in (("two processes", "1"), ("one process", "0")):
        first, further = map(float, first_process(COMPILE, XKMEANS_BACKGROUND_COMPILE=setting).output.split())
        print(f"Compiling in {name}: {first:.1f} s for the first variant, and {further:.1f} s for a further one.")
