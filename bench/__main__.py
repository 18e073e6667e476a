"""Benchmark xkmeans beside every peer that is installed: python -m bench SUITE [options].

  quick         the grid on a few small tables, in about a minute (the default)
  grid          Lloyd iterations from one start, over n, d, k, dtype and metric, or on your own --table
  real          the same on public tables; XKMEANS_DATA names their folder
  fresh         the same on random parts of those, which no constant was tuned on
  shapes        the same on 30 random shapes, beside scikit-learn
  quality       whole default fits: cost against time; with --fresh, or --index for thousands of clusters
  sparse        default fits of TF-IDF rows
  choosing      how often choose_k finds the k of labelled tables, and says that noise has none
  operations    other inputs, metrics, scores and choose_k, small tables, memory and threads
  command-line  the command line, as whole processes
  first-run     first processes with nothing compiled, and the compile itself
  large         streaming, Dask and mini-batches
  gpu           parity tests and timings on a GPU; without one, counts of launches and reads

Each suite has its own --help.
"""

import os
import sys
from importlib import import_module

SUITES = dict.fromkeys(["quick", "grid", "real", "fresh", "shapes"], "lloyd") | {
    name: name.replace("-", "_")
    for name in ["quality", "sparse", "choosing", "operations", "command-line", "first-run", "large", "gpu"]
}

if __name__ == "__main__":
    for pinned in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # A pinned BLAS core would slow the peers down.
        os.environ.pop(pinned, None)
    suite = sys.argv.pop(1) if len(sys.argv) > 1 else "quick"
    if suite not in SUITES:
        print(__doc__)
        sys.exit(0 if suite in ("-h", "--help") else 2)
    module = import_module(f"bench.{SUITES[suite]}")
    sys.exit(module.main(suite) if SUITES[suite] == "lloyd" else module.main())
