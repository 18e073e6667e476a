"""Time the command line as whole processes, beside the pandas and scikit-learn script that does the same.

    python -m bench command-line [--rows N] [--repeats N]

The first run starts with an empty Numba cache, as after an install. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so this process stays small and has a child write the tables.
WRITE = """
import sys, numpy as np, pandas as pd
n, d, k, percent_missing = map(int, sys.argv[2:])
rng = np.random.default_rng(0)
X = 2 * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))
X[np.random.default_rng(1).random(X.shape) < percent_missing / 100] = np.nan
pd.DataFrame((X * rng.uniform(1, 100, d)).round(4)).add_prefix("x").to_csv(sys.argv[1], index=False)
"""
PEER = """
import sys, pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
table = pd.read_csv(sys.argv[1])
fit = KMeans(20, random_state=0).fit(StandardScaler().fit_transform(table))
table["cluster"] = fit.labels_
table.to_csv(sys.argv[2], index=False)
print(fit.inertia_)
"""


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s  {self.cpu_seconds:6.2f} s of CPU  {self.megabytes:5.0f} MB"


def run(*arguments: object, **environment: str) -> Run:
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as child:
        output, _, status, usage = child.stdout.read(), *os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6, output)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, large, out, cache = (str(Path(folder, name)) for name in ("small.csv", "large.csv", "out.csv", "cache"))
        run("-c", WRITE, small, 200, 4, 5, 0)
        run("-c", WRITE, large, options.rows, 16, 20, 0)
        first = run("-m", "xkmeans", "fit", small, "-k", 5, NUMBA_CACHE_DIR=cache)
        print(f"{'200 rows, k=5, first run':44}{first}", flush=True)
        command = ("-m", "xkmeans", "fit", large, "-k", 20, "-o", out, "--json")
        cold = run(*command, NUMBA_CACHE_DIR=cache)
        run("-m", "xkmeans", "warm", "--metric", "euclidean", NUMBA_CACHE_DIR=cache)
        ours = min(run(*command, NUMBA_CACHE_DIR=cache) for _ in range(options.repeats))
        peer = min(run("-c", PEER, large, out) for _ in range(options.repeats))
        run("-c", WRITE, large, options.rows, 16, 20, 10)
        gaps = min(run(*command, NUMBA_CACHE_DIR=cache) for _ in range(options.repeats))
    results = {"xkmeans, first run": cold, "xkmeans": ours, "a tenth missing": gaps, "pandas, scikit-learn": peer}
    for name, result in results.items():
        print(f"{f'{options.rows:,} x 16, k=20: {name}':44}{result}")
    print(f"SSE: {json.loads(ours.output)['inertia']:,.0f} against {float(peer.output):,.0f}")
    targets = {
        "first run within 1.5 s": first.seconds <= 1.5,
        f"2x faster on the first run ({peer.seconds / cold.seconds:.1f}x)": peer.seconds >= 2 * cold.seconds,
        f"4x faster ({peer.seconds / ours.seconds:.1f}x)": peer.seconds >= 4 * ours.seconds,
        f"gaps cost at most 2x ({gaps.seconds / ours.seconds:.1f}x)": gaps.seconds <= 2 * ours.seconds,
        "no more memory": ours.megabytes <= peer.megabytes,
    }
    for name, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'}  {name}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
