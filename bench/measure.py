"""Timing side by side, and writing the results down."""

import json
import os
import platform
import re
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import numpy as np

PACKAGES = [
    "xkmeans", "numpy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "superkmeans", "fastkmeanspp",
    "bkmeans", "scipy", "torch", "jax", "cupy-cuda12x", "cupy-cuda13x", "triton", "flashlib",
]  # fmt: skip


@dataclass
class Timing:
    first: float = 0.0  # the warm-up call, which includes any compile
    times: list = field(default_factory=list)
    megabytes: float | None = None
    result: object = None

    @property
    def seconds(self):
        return statistics.median(self.times)

    def record(self):
        return {
            "seconds": self.seconds,
            "spread": (max(self.times) - min(self.times)) / self.seconds,
            "compile_seconds": max(0.0, self.first - max(self.times)),
            "peak_megabytes": self.megabytes,
        }


def _status(name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _once(call, timing, pause):
    """Time one call. On Linux, also note how far the resident memory rose."""
    timing.result = before = None
    time.sleep(pause)  # The last library's threads may still be spinning.
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
    start = time.perf_counter()
    timing.result = call()
    seconds = time.perf_counter() - start
    if before is not None:
        timing.megabytes = max(timing.megabytes or 0, _status("VmHWM") - before)
    return seconds


def side_by_side(calls, repeats=5, patience=3.0, pause=0.1):
    """Warm up each of the named calls, then take turns. A call drops out once it has had `patience` seconds.

    A call of ours always gets its warm-up; a peer's that took longer than the patience counts as its only run.
    """
    timings = {name: Timing() for name in calls}
    for name, timing in timings.items():
        timing.first = _once(calls[name], timing, pause)
        if timing.first > patience and not name.startswith("xkmeans"):
            timing.times.append(timing.first)
        else:
            timing.megabytes = None
    for _ in range(repeats):
        for name, timing in timings.items():
            if sum(timing.times) < patience:
                timing.times.append(_once(calls[name], timing, pause))
    return timings


def cost_and_labels(X, centers, metric="euclidean"):
    """The cost of centres over all rows, and the rows' labels, by code that belongs to no contender."""
    from scipy.spatial.distance import cdist

    centers, total, labels = np.asarray(centers, np.float64), 0.0, []
    for start in range(0, len(X), 4096):
        rows = X[start : start + 4096].astype(np.float64)
        if metric == "euclidean":
            labels.append(((centers**2).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1))
            total += ((rows - centers[labels[-1]]) ** 2).sum()
        else:
            costs = cdist(rows, centers, metric.replace("manhattan", "cityblock"))
            labels.append(costs.argmin(axis=1))
            total += costs.min(axis=1).sum()
    return float(total), np.concatenate(labels)


def machine():
    import xkmeans

    processor, versions = platform.processor(), {}
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "processor": processor,
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "backends": {name: status.detail for name, status in xkmeans.backends().items() if status.available},
        "versions": versions,
    }


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def write(folder, suite, records, text, figure=None):
    """Print the table, and write SUITE.json, SUITE.md and SUITE.png."""
    about = machine()
    versions = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    text += (
        f"\n\n{about['processor']}, {about['cores']} cores, {about['system']}, Python {about['python']}; {versions}.\n"
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{suite}.json").write_text(json.dumps({"machine": about, "results": records}, indent=1), "utf-8")
    (folder / f"{suite}.md").write_text(text, "utf-8")
    if figure is not None:
        figure.savefig(folder / f"{suite}.png", dpi=110)
    print(f"\n{text}\nWritten to {folder / suite}.*")
