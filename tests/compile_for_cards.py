"""Compile the Triton kernels for real cards, without one, and print a line of JSON about each.

    python tests/compile_for_cards.py             # two variants, on one card each
    python tests/compile_for_cards.py --spread    # those for an H100, and every variant on one card or another
    python tests/compile_for_cards.py --spread 13  # the same with every 13th variant
    python tests/compile_for_cards.py --all       # every variant that dispatch can choose, on every card
    python tests/compile_for_cards.py --all 89    # the same on one of them

The kernels are bound and launched as on a GPU, with only the driver left out. Any fault gives exit status 1.
"""

import argparse
import itertools
import json
import re
import subprocess
import sys
import tempfile

import triton

from xkmeans._kernels import cuda
from xkmeans._kernels.triton.card import parameters
from xkmeans._kernels.triton.offline import AbsentCard, compile_variant
from xkmeans._kernels.triton.tiles import Variant

SHARED = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10, 100: 227 << 10, 120: 99 << 10}
MATRIX_INSTRUCTIONS = {90: "wgmma.mma_async", 100: "tcgen05.mma"}
SHAPES = [(2, 4), (2, 16), (2, 32), (2, 64), (2, 128), (2, 256), (1, 8), (3, 8), (1.5, 8), (1.3, 8)]  # p, and columns
VARIANTS = [
    (*layout, *shape) for layout in itertools.product(("float32", "float64"), (True, False)) for shape in SHAPES
]
SOME = [(90, "float32", True, 2, 256), (89, "float64", False, 1.3, 8)]
TUNED = [(90, "float32", True, 2, d) for d in (16, 32, 64, 128, 256)]
TUNED += [(90, "float16", True, 2, 256), (90, "bfloat16", True, 2, 128), (80, "int8", False, 2, 64)]
# Each layout's ten shapes start one card further on, so that a shape meets four cards.
SPREAD = [([*SHARED][(at + at // len(SHAPES)) % len(SHARED)], *variant) for at, variant in enumerate(VARIANTS)]


class NotingCard(AbsentCard):
    """It compiles each kernel afresh, and notes it with its constants."""

    def __init__(self, specs):
        super().__init__(specs)
        self.compiled = []

    def _from_cache(self, key, compile_it):
        return compile_it()

    def _compile(self, kernel, arguments, passed):
        binary = super()._compile(kernel, arguments, passed)
        constants = {name: arguments[name] for name, is_constant in parameters(kernel) if is_constant}
        self.compiled.append((binary, constants))
        return binary


def describe(specs, binary, constants):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(binary.cubin)
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    ptx = binary.ptx
    shared = binary.shared
    tile = constants["TILE"]
    power = constants.get("P", 2)
    is_exact = power > 0 and binary.name != "open_step"  # That takes a general root, for a bound.
    faults = {
        "spills": stack > 0,
        "too much shared memory": shared > specs.shared,
        "no matrix instructions": tile.form != "direct" and MATRIX_INSTRUCTIONS.get(specs.arch, "mma.sync") not in ptx,
        # `pow` is full of fused operations; without a rounding mode, the assembler may fuse as it likes.
        "fused float64": is_exact and re.search(r"\s(fma\.\w+|add|sub|mul)\.f64", ptx) is not None,
    }
    found = {"kernel": binary.name, "form": tile.form, "tile": [tile.rows, tile.centers, tile.columns]}
    return found | {"registers": registers, "shared": shared, "faults": [name for name in faults if faults[name]]}


def main(cases):
    cards = {arch: NotingCard(cuda.Specs(f"sm_{arch}", arch, shared, 100)) for arch, shared in SHARED.items()}
    failed = False
    for arch, *variant in cases:
        card = cards[arch]
        dtype, dense, p, d = variant
        compile_variant(card, Variant.of(dtype, p, d, dense))
        while card.compiled:
            report = {"arch": arch, "variant": variant} | describe(card.specs, *card.compiled.pop(0))
            failed |= bool(report["faults"])
            print(json.dumps(report), flush=True)
    return int(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--spread", nargs="?", type=int, const=1, metavar="STEP")
    parser.add_argument("--all", nargs="*", type=int, choices=SHARED)
    options = parser.parse_args()
    if options.all is not None:
        sys.exit(main([(arch, *variant) for arch in options.all or SHARED for variant in VARIANTS]))
    sys.exit(main(TUNED + SPREAD[:: options.spread] if options.spread else SOME))
