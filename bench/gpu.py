"""Check and time xkmeans on a GPU, beside flashlib, e-means, plain PyTorch and the CPU.

    python -m bench gpu [--out gpu.json]
    python -m bench gpu --count   # without a GPU: launches and blocking reads, counted on a stand-in for CuPy
    python -m bench gpu --tiny    # without a GPU: the steps of the first form on toy sizes, in Triton's interpreter

It needs no network. It names each peer or module that it lacks, and runs the rest. Each case runs in a process of its
own, so one that crashes or overruns costs only its remaining rows.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
M = 1_000_000
SHAPES = [(10 * M, 16, 16), (10 * M, 32, 256), (20 * M, 3, 64), (M, 128, 1024), (M, 768, 1024)]
CASES = [
    ("pass", 10 * M, 16, 16, "euclidean"),
    *(("lloyd", *shape, "euclidean") for shape in SHAPES),
    ("lloyd", M, 768, 1024, "cosine"),
    ("small", 100_000, 16, 8, "euclidean"),
    ("fit", 100 * M, 16, 64, "euclidean"),
    ("table", 10 * M, 16, 20, "euclidean"),
    ("formats", M, 256, 256, "euclidean"),
    ("index", M, 128, 4096, "euclidean"),
    ("index", M, 768, 1024, "cosine"),
    ("index", 10 * M, 96, 65_536, "euclidean"),
]
TINY_CASES = [(kind, 100, 3, 4, "euclidean") for kind in ("pass", "lloyd", "small", "fit", "table", "formats", "index")]
TINY_CASES.append(("lloyd", 100, 3, 4, "cosine"))
TARGETS = {  # on an H100
    "lloyd: times_flashlib": ">= 2",
    "index: times_e-means": ">= 2, at no higher cost",
    "pass: over_floor": "<= 2",
    "fit: seconds": "<= 1",
    "small: over_cpu": "<= 1.2",
    "memory_over_allowed": "<= 1",
}
NEEDED = ["numpy", "array_api_compat", "platformdirs"]  # by xkmeans itself
# What else is used, and what is left out without it.
OPTIONAL = {
    "triton": "the tuned GPU kernels",
    "numba": "the tuned CPU kernels",
    "pytest": "the parity tests",
    "hypothesis": "the parity tests",
    "torch": "plain PyTorch, flashlib and e-means",
    "flashlib": "flashlib",
    "faiss.contrib.e_means": "e-means",
}
PARITY_TESTS = [
    f"tests/test_{name}.py" for name in ("contract", "gpu_kernels", "gpu_descents", "quirks", "narrow", "sparse")
]


def is_installed(module):
    try:
        return find_spec(module) is not None
    except ImportError:  # A package above it is missing.
        return False


def child(command, seconds, **environment):
    """The output of a Python command, and what went wrong, if anything."""
    paths = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | environment | {"PYTHONPATH": os.pathsep.join(paths)}
    try:
        done = subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, timeout=seconds
        )
    except subprocess.TimeoutExpired as stopped:
        return (stopped.stdout or b"").decode(), f"stopped after {seconds:.0f} s"
    fault = f"exit status {done.returncode}: {(done.stderr or done.stdout).decode()[-2000:]}"
    return done.stdout.decode(), fault if done.returncode else None


def parity(tiny, seconds):
    """The kernels' tests. Most of their time goes to compiling, which the cases then find cached."""
    command = ["-m", "pytest", "-m", "", *PARITY_TESTS]
    command += ["-k", "whole_fits"] if tiny else ["-n", "logical"] if is_installed("xdist") else []
    output, fault = child(command, seconds, XKMEANS_TEST_BACKENDS="" if tiny else "cupy")
    return {"case": "parity", "who": "pytest", "log": output[-20_000:]} | ({"error": fault} if fault else {})


def measured(cases, settings, seconds):
    output, fault = child(["-m", "bench.gpu_cases", json.dumps({"cases": cases} | settings)], max(seconds, 1))
    rows = [json.loads(line) for line in output.splitlines() if line.startswith('{"case"')]
    return rows + [{"case": " ".join(map(str, cases[-1])), "who": "the rest", "error": fault}] * bool(fault)


def compare(rows):
    """Add each row's time a pass over the floor, and to ours each peer's time over it."""
    ceilings = next((row for row in rows if "flops" in row), None)
    timed = {(row["case"], row["who"]): row for row in rows if "seconds" in row}
    for (case, who), row in timed.items():
        each = row["seconds"] / row.get("passes", 1)
        if ceilings and "passes" in row:
            n, d, k = map(int, case.split()[1:4])
            floors = {
                "memory": 4 * n * d / ceilings["bytes_per_second"],
                "arithmetic": 2 * n * d * k / ceilings["flops"],
            }
            row |= {"floor": max(floors, key=floors.get), "over_floor": each / max(floors.values())}
        for peer in ("flashlib", "e-means", "cpu"):
            if who == "triton" and (theirs := timed.get((case, peer))):
                row[f"times_{peer}"] = theirs["seconds"] / theirs.get("passes", 1) / each


def show(row):
    cells = {name: value for name, value in row.items() if name not in ("case", "who", "log") and value is not None}
    words = (f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in cells.items())
    print(f"{row['case']:<36}{row['who']:<13}{' '.join(words) or 'passed'}", flush=True)


def count(rows):
    os.environ["TRITON_INTERPRET"] = "1"  # The stand-in serves even beside a GPU.
    sys.path.insert(0, str(ROOT / "tests"))
    import gpu_counts

    def line(work, counts):
        print(f"{work:<52}{counts[0]:>9.1f}{counts[1]:>16.2f}", flush=True)

    print(f"{'work':<52}{'launches':>9}{'blocking reads':>16}")
    for kernels, n in (("tuned", 3000), ("portable", 30_000)):
        for d, metric in ((3, "euclidean"), (16, "euclidean"), (16, "cosine"), (768, "euclidean"), (768, "cosine")):
            line(f"a {kernels} iteration, d={d}, {metric}", gpu_counts.iteration(n, d, 16, metric, kernels))
    for metric in ("euclidean", "cosine"):
        line(f"predict, d=16, {metric}", gpu_counts.predict(16, metric))
    line(f"a default fit of {rows:,} x 16, k=64", gpu_counts.default_fit(rows))
    print(f"Python takes {gpu_counts.python_microseconds():.1f} us for each launch of a tuned iteration.")


def parsed():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("gpu.json"), help="where to write the results")
    parser.add_argument("--seconds", type=float, default=900, help="the most that the whole run may take")
    parser.add_argument("--only", nargs="+", metavar="WORDS", help="cases whose names start so, such as 'lloyd'")
    parser.add_argument("--without", nargs="+", default=[], metavar="WHO", help="contenders to leave out")
    parser.add_argument("--no-parity", action="store_true", help="leave out the tests")
    parser.add_argument("--tiny", action="store_true", help="toy sizes, which need no GPU and whose times mean nothing")
    counting = "count, with this many rows in the default fit, whose slabs shrink to match"
    parser.add_argument("--count", nargs="?", type=int, const=250_000, metavar="ROWS", help=counting)
    return parser.parse_args()


def main():
    options = parsed()
    deadline = time.monotonic() + options.seconds
    needed = [*NEEDED, "triton" if options.tiny or options.count else "cupy"]
    if lacking := [module for module in needed if not is_installed(module)]:
        return f"This needs {', '.join(lacking)}, which cannot be imported. --count and --tiny need no GPU."
    if options.count:
        return count(options.count)
    from xkmeans._kernels.cuda import cupy_obstacle

    if not options.tiny and (obstacle := cupy_obstacle()):
        return f"{obstacle} Without a GPU, only --count and --tiny run."
    missing = [module for module in OPTIONAL if not is_installed(module)]
    for module in missing:
        print(f"{module} is not installed, so this leaves out {OPTIONAL[module]}.")

    can_test = not options.no_parity and not {"pytest", "hypothesis", "triton"} & set(missing)
    rows = [parity(options.tiny, options.seconds / 4)] if can_test else []
    cases = TINY_CASES if options.tiny else CASES
    cases = [case for case in cases if " ".join(map(str, case)).startswith(tuple(options.only or [""]))]
    batches = [[("ceilings",), *cases]] if options.tiny else [[case] for case in [("ceilings",), *cases]]
    settings = {"tiny": options.tiny, "missing": missing, "without": options.without}
    for done, batch in enumerate(batches):
        left, waiting = deadline - time.monotonic(), len(batches) - done
        rows += measured(batch, settings, left * min(1, 3 / waiting))
        compare(rows)
        options.out.write_text(json.dumps(settings | {"targets": TARGETS, "rows": rows}, indent=1))
    for row in rows:
        show(row)
    print("Targets on an H100:", TARGETS)
    return int(any("error" in row or row.get("same_labels") is False for row in rows))
