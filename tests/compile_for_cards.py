"""Compile the Triton kernels for real cards, without one, and print a line of JSON about each.

    python tests/compile_for_cards.py           # a variant of each form, on one card each
    python tests/compile_for_cards.py --all     # all that dispatch can choose, on sm_80, sm_89 and sm_90
    python tests/compile_for_cards.py --all 89  # the same on one of them

The kernels go through `Card.launch` as on a GPU, with only the start left out. Any fault gives exit status 1.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile

import numpy as np
import triton

from xkmeans._base.arrays import HOST
from xkmeans._base.metrics import Metric
from xkmeans._kernels.contract import Block, Layout, Probe, Tally
from xkmeans._kernels.gpu.card import Card
from xkmeans._kernels.gpu.cuda import Specs
from xkmeans._kernels.gpu.kernels import TritonKernels

SHARED = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}
SHAPES = [(2, 4), (2, 16), (2, 32), (2, 64), (2, 128), (2, 256), (1, 8), (3, 8), (1.5, 8), (1.3, 8)]  # p, and columns
EVERY = [(*case, *shape) for case in itertools.product(SHARED, ("f4", "f8"), (True, False)) for shape in SHAPES]
SOME = [(90, "f4", True, 2, 256), (89, "f8", False, 1.3, 8)]


class Uninstalled(Card):
    def start(self, compiled, programs, space, values):
        assert len(values) == len(compiled.src.signature)


def compile_variant(card, dtype, dense, p, d):
    X = np.ones((8, d - (not dense)), dtype)
    centers, block = X[:2].astype(np.float64), Block(X, HOST, largest=1.0)
    kernels = TritonKernels(Metric("minkowski", float(p)), HOST, card)
    with np.errstate(all="ignore"):  # No kernel runs, so the results are whatever was in memory.
        kernels.extent(block)
        kernels.assign(block, centers, Tally.empty(Layout(X.shape[1], (1.5,), (1.5,)), 2))
        kernels.costs(block, slice(0, 8), centers, block.marked.labels)
        kernels.closer(block, centers, np.ones(8))
        kernels.distances(block, centers, np.float64)
        if p != 2:
            kernels.balance(block, Probe(centers, centers, centers, np.ones(2)))


def describe(specs, key, compiled):
    name, tile, dense, kinds = key
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx, shared = compiled.asm["ptx"], compiled.metadata.shared
    power = dict(zip(compiled.src.signature, kinds, strict=True)).get("P", (1,))[0]
    matrix = "wgmma.mma_async" if specs.arch == 90 else "mma.sync"
    faults = {
        "spills": stack > 0,
        "too much shared memory": shared > specs.shared,
        "no matrix instructions": tile.FORM != "direct" and matrix not in ptx,
        # `pow` is full of fused operations; without a rounding mode, the assembler may fuse as it likes.
        "fused float64": power > 0 and re.search(r"\s(fma\.\w+|add|sub|mul)\.f64", ptx) is not None,
    }
    found = {"arch": specs.arch, "kernel": name, "rows": kinds[0], "p": power, "dense": dense, "tile": tile}
    return found | {"registers": registers, "shared": shared, "faults": [name for name in faults if faults[name]]}


def main(cases):
    cards = {arch: Uninstalled(Specs(f"sm_{arch}", arch, shared, 100)) for arch, shared in SHARED.items()}
    failed = False
    for arch, *variant in cases:
        card, known = cards[arch], len(cards[arch].compiled)
        compile_variant(card, *variant)
        for key, compiled in list(card.compiled.items())[known:]:
            report = describe(card.specs, key, compiled)
            failed |= bool(report["faults"])
            print(json.dumps(report), flush=True)
    return int(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--all", nargs="*", type=int, choices=SHARED)
    named = parser.parse_args().all
    sys.exit(main(SOME if named is None else [case for case in EVERY if case[0] in (named or SHARED)]))
