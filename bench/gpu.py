"""Check and time xkmeans on a GPU, beside flashlib, plain PyTorch and the CPU. Ends within eight minutes.

    python -m bench gpu [--out gpu.json]
    python -m bench gpu --tiny    # without a GPU: the same steps on toy sizes, in Triton's interpreter

It needs CuPy, Triton and the `test` extra, and no network. PyTorch and flashlib are timed if they are installed.
Each case runs in a process of its own, so one that crashes or overruns costs only its remaining rows.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

import xkmeans  # noqa: E402
from bench.contenders import flashlib_lloyd  # noqa: E402
from xkmeans._base.arrays import slices, to_host  # noqa: E402
from xkmeans._base.metrics import Metric  # noqa: E402
from xkmeans._fit.partition import Partition  # noqa: E402
from xkmeans._kernels.dispatch import Engine  # noqa: E402
from xkmeans._kernels.gpu import cuda  # noqa: E402
from xkmeans._rows.opening import open_rows  # noqa: E402

SECONDS, PARITY_SECONDS = 470, 200
COMPILE_FOR_CPU = "import numpy, xkmeans; xkmeans.kmeans(numpy.eye(2000, 32, dtype='f4'), 24, kernels='tuned')"
M = 1_000_000
SHAPES = [(10 * M, 16, 16), (10 * M, 32, 256), (20 * M, 3, 64), (M, 128, 1024), (M, 768, 1024)]
CASES = [("pass", 10 * M, 16, 16), ("fit", 100 * M, 16, 64), *(("lloyd", *shape) for shape in SHAPES)]
TINY_CASES = [("pass", 100, 16, 4), ("fit", 40, 3, 2), ("lloyd", 100, 3, 4)]
TARGETS = {"times_flashlib": 2, "pass_over_floor": 2, "fit_seconds": 2, "memory_over_allowed": 1}  # on an H100


class Bench:
    """Runs the cases of one process, and prints a line of JSON for each measurement."""

    def __init__(self, space, real, tiny):
        self.space, self.real, self.tiny = space, real, tiny
        self.xp = sys.modules["cupy"] if real else np
        self.iterations = 2 if tiny else 50

    def wait(self):
        if self.real:
            self.xp.cuda.runtime.deviceSynchronize()

    def timed(self, call, repeats=3, warm=None):
        """The median seconds after a warm-up, and the last result. A call of over a second is not repeated."""
        if not self.tiny:
            (warm or call)()
        times = []
        while len(times) < (1 if self.tiny else repeats) and sum(times) < 1:
            self.wait()
            started = time.perf_counter()
            result = call()
            self.wait()
            times.append(time.perf_counter() - started)
        return statistics.median(times), result

    def report(self, case, who, measure):
        try:
            row = measure()
        except Exception as error:
            row = {"error": cuda.brief(error)}
        print(json.dumps({"case": case, "who": who} | row), flush=True)

    def memory_over_allowed(self, X, call):
        """What a call adds to CuPy's pool, against the table's size or 32 bytes a row."""
        if not self.real:
            return None
        pool = self.xp.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        call()
        return (pool.total_bytes() - before) / max(X.nbytes, 32 * len(X))

    def mixture(self, n, d, k):
        """Overlapping Gaussians, on which a descent keeps moving, and a start on random rows."""
        rng = self.xp.random.default_rng(0)
        means = rng.standard_normal((k, d), dtype=np.float32) * np.float32(3 / d**0.5)
        X = self.xp.empty((n, d), np.float32)
        for slab in slices(n, (1 << 24) // d):
            size = slab.stop - slab.start
            X[slab] = means[rng.integers(0, k, size)] + rng.standard_normal((size, d), dtype=np.float32)
        return X, X[:k].copy()

    def ceilings(self):
        side = 32 if self.tiny else 8192
        square = self.mixture(side, side, 1)[0].astype(np.float16)
        source = self.mixture(2 * side, side, 1)[0]
        target = self.xp.empty_like(source)
        moved = 2 * source.nbytes / self.timed(lambda: self.xp.copyto(target, source), 20)[0]
        rate = 2 * side**3 / self.timed(lambda: square @ square, 20)[0]
        return {"card": cuda.specs_of(self.space).name, "bytes_per_second": moved, "flops": rate}

    def run(self, kind, n, d, k):
        X, start = self.mixture(n, d, k)
        for who, measure in getattr(self, f"{kind}_contenders")(X, start).items():
            self.report(f"{kind} {n} {d} {k}", who, measure)

    def pass_contenders(self, X, start):
        """A pass that labels every row, alone and with the sums of all rows."""

        def measure(call):
            with open_rows(X, Metric(), Engine("cupy", "tuned"), len(start)) as rows:
                return {"seconds": self.timed(lambda: call(rows, start.astype(np.float64)), 20)[0], "passes": 1}

        return {
            "triton": lambda: measure(lambda rows, centers: rows.kernels.nearest(rows.block, centers)),
            "triton+sums": lambda: measure(Partition),
        }

    def fit_contenders(self, X, start):
        def call():
            return xkmeans.kmeans(X, len(start), random_state=0, backend="cupy", kernels="tuned")

        def measure():
            seconds, fit = self.timed(call)
            return {"seconds": seconds, "passes": fit.n_iter, "memory_over_allowed": self.memory_over_allowed(X, call)}

        return {"triton": measure}

    def lloyd_contenders(self, X, start):
        labels = {}

        def ours(backend, kernels):
            rows = X if backend == "cupy" else to_host(X)

            def call(max_iter=self.iterations):
                options = {"init": start, "max_iter": max_iter, "tol": 0, "backend": backend, "kernels": kernels}
                return xkmeans.kmeans(rows, len(start), **options)

            seconds, fit = self.timed(call, warm=lambda: call(1))
            row = {"seconds": seconds, "passes": fit.n_iter}
            if fit.kernels == "triton":
                labels["triton"] = to_host(fit.labels)
                return row | {"memory_over_allowed": self.memory_over_allowed(X, call)}
            return row | {"same_labels": np.array_equal(to_host(fit.labels), labels.get("triton"))}

        def peer(descend):
            import torch

            rows, centers = torch.from_dlpack(X), torch.from_dlpack(start)
            seconds, passes = self.timed(
                lambda: descend(rows, centers.clone(), self.iterations), warm=lambda: descend(rows, centers.clone(), 2)
            )
            return {"seconds": seconds, "passes": passes}

        contenders = {
            "triton": lambda: ours("cupy", "tuned"),
            "flashlib": lambda: peer(flashlib_descent),
            "cpu": lambda: ours("numpy", "auto"),
            "torch": lambda: peer(torch_descent),
            "portable": lambda: ours("cupy", "portable"),
        }
        return {who: call for who, call in contenders.items() if who not in ("flashlib", "torch") or find_spec(who)}


def flashlib_descent(X, centers, iterations):
    return flashlib_lloyd(X, centers, iterations)[1]


def torch_descent(X, centers, iterations):
    import torch

    for _ in range(iterations):
        norms = (centers * centers).sum(1)
        chunks = X.split((1 << 27) // len(centers))
        labels = torch.cat([torch.addmm(norms, chunk, centers.T, alpha=-2).argmin(1) for chunk in chunks])
        sizes = torch.bincount(labels, minlength=len(centers))[:, None]
        centers = torch.where(sizes > 0, torch.zeros_like(centers).index_add_(0, labels, X) / sizes, centers)
    return iterations


def run_cases(cases, tiny):
    import gpus

    warnings.simplefilter("ignore", xkmeans.ConvergenceWarning)
    with gpus.open_gpu(checked=gpus.REAL) as (space, _):
        bench = Bench(space, gpus.REAL, tiny)
        for case in cases:
            if case == ["ceilings"]:
                bench.report("ceilings", "cupy", bench.ceilings)
            else:
                bench.run(*case)


def child(command, seconds, **environment):
    """The output of a Python command, and what went wrong, if anything."""
    try:
        done = subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=os.environ | environment, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as stopped:
        return (stopped.stdout or b"").decode(), f"stopped after {seconds:.0f} s"
    fault = f"exit status {done.returncode}: {(done.stderr or done.stdout).decode()[-2000:]}"
    return done.stdout.decode(), fault if done.returncode else None


def parity(tiny):
    """The kernels' tests. Most of their time goes to compiling, which the cases then find cached."""
    command = ["-m", "pytest", "tests/test_gpu_kernels.py"]
    command += ["-k", "whole_fits"] if tiny else ["-n", "4"] if find_spec("xdist") else []
    output, fault = child(command, PARITY_SECONDS, XKMEANS_TEST_BACKENDS="" if tiny else "cupy")
    return {"case": "parity", "who": "pytest", "log": output[-20_000:]} | ({"error": fault} if fault else {})


def measured(cases, tiny, seconds):
    output, fault = child([__file__, "--cases", json.dumps(cases), *["--tiny"] * tiny], max(seconds, 1))
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]
    return rows + [{"case": " ".join(map(str, cases[-1])), "who": "the rest", "error": fault}] * bool(fault)


def compare(rows):
    """Add each row's time a pass over the floor, and that of flashlib over ours."""
    ceilings = next((row for row in rows if "flops" in row), None)
    timed = {(row["case"], row["who"]): row for row in rows if "seconds" in row}
    for (case, who), row in timed.items():
        n, d, k = map(int, case.split()[1:])
        each = row["seconds"] / row["passes"]
        if ceilings:
            floors = {
                "memory": 4 * n * d / ceilings["bytes_per_second"],
                "arithmetic": 2 * n * d * k / ceilings["flops"],
            }
            row |= {"floor": max(floors, key=floors.get), "over_floor": each / max(floors.values())}
        if who == "triton" and (flash := timed.get((case, "flashlib"))):
            row["times_flashlib"] = flash["seconds"] / flash["passes"] / each


def show(row):
    cells = {name: value for name, value in row.items() if name not in ("case", "who", "log") and value is not None}
    words = (f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in cells.items())
    print(f"{row['case']:<26}{row['who']:<13}{' '.join(words) or 'passed'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"), help="where to write the results")
    parser.add_argument("--tiny", action="store_true", help="toy sizes, which need no GPU and whose times mean nothing")
    parser.add_argument("--no-parity", action="store_true", help="leave out the tests")
    parser.add_argument("--cases", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cases:
        return run_cases(options.cases, options.tiny)
    deadline = time.monotonic() + SECONDS
    if not options.tiny and (obstacle := cuda.cupy_obstacle()):
        parser.error(f"{obstacle} Without a GPU, only --tiny runs.")
    with ThreadPoolExecutor() as pool:
        if not options.tiny:
            pool.submit(child, ["-c", COMPILE_FOR_CPU], PARITY_SECONDS)
        rows = [] if options.no_parity else [parity(options.tiny)]
    batches = [[("ceilings",), *TINY_CASES]] if options.tiny else [[case] for case in [("ceilings",), *CASES]]
    for done, batch in enumerate(batches):
        left, waiting = deadline - time.monotonic(), len(batches) - done
        rows += measured(batch, options.tiny, left * min(1, 1.5 / waiting))
        compare(rows)
        options.out.write_text(json.dumps({"tiny": options.tiny, "targets": TARGETS, "rows": rows}, indent=1))
    for row in rows:
        show(row)
    print("Targets on an H100:", TARGETS)
    return int(any("error" in row or row.get("same_labels") is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
