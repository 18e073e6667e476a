"""What the processor offers, and the tile sizes that follow from it."""

from llvmlite import binding, ir
from numba import config

from xkmeans._kernels.numba.simd import (
    F32,
    I16,
    I32,
    Memory,
    Value,
    Variable,
    builder,
    call_named,
    constant,
    steps,
    vector,
    when,
    where,
)


def _target_features() -> set[str]:
    """Those that Numba compiles for: the processor's own, unless its settings name others."""
    flags = config.CPU_FEATURES
    if flags is None:
        try:
            flags = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot ask this system.
            flags = ""
        if not config.ENABLE_AVX:
            flags = flags.replace("+avx", "-avx")
    if not flags and config.CPU_NAME in ("haswell", "skylake", "znver2", "znver3"):
        return {"avx2"}
    return {flag[1:] for flag in flags.split(",") if flag.startswith("+")}


_FEATURES = _target_features()
AVX512 = "avx512bw" in _FEATURES
AVX2 = "avx2" in _FEATURES
_NEON = "neon" in _FEATURES

LANES = 16 if AVX512 else 8 if AVX2 else 4  # float32 values in a register
VECTORS = 4 if _NEON else 2  # registers of rows that share each loaded centre value
TILE = LANES * VECTORS  # rows scanned together, one in each lane
GROUP = 8 if AVX512 else 6  # centres scanned together: VECTORS * GROUP accumulators fill most registers


def pair_dot(total: Value, left: Value, right: Value) -> Value:
    """Add to each int32 lane the dot product of the two int16 pairs in that lane. It needs AVX2."""
    name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
    products = call_named(name, ir.VectorType(I32, LANES), left.view(I16).code, right.splat(LANES).view(I16).code)
    return total + products  # LLVM merges the two into one instruction where there is VNNI.


def look_up(table: Memory, places: Value) -> Value:
    """`table[places]` for float32, whose length is a multiple of 32. A short table is permuted in registers."""
    found = Variable(constant(0.0, F32, LANES))
    short = table.size < (257 if AVX512 else 0)
    if AVX512:
        with when(short):
            for first in steps(0, table.size, 32):
                low, high = table.load(first, LANES).code, table.load(first + LANES, LANES).code
                some = call_named("llvm.x86.avx512.vpermi2var.ps.512", low.type, low, places.code, high)
                found.value = where(places < first.to(I32), found.value, some)
    with when(~short):
        found.value = vector([table[places.lane(lane)] for lane in range(LANES)])
    return found.value


def pick(table: Memory, places: Value) -> Value:
    """`table[places]` for int32, where the table has LANES entries or more, and the places are below 8.

    With AVX2 it is one instruction, and any places will do: they count modulo LANES.
    """
    if not AVX2:
        return vector([table[places.lane(lane)] for lane in range(LANES)])
    name = "llvm.x86.avx512.permvar.si.512" if AVX512 else "llvm.x86.avx2.permd"
    return call_named(name, places.code.type, table.load(0, LANES).code, places.code)


def append_flagged(flags: Value, first: Value, out: Memory, count: Value) -> Value:
    """Write `first + lane` at `out[count:]` for each flagged lane, and return the new count."""
    if AVX512:
        lanes = constant(list(range(LANES)), I32).code
        mask = builder().bitcast(flags.to(I16).code, ir.VectorType(ir.IntType(1), LANES))
        words = call_named("llvm.x86.avx512.mask.compress.v16i32", lanes.type, lanes, lanes, mask)
        out[count] = words.to(out.kind) + first.to(out.kind)
        return count + flags.bit_count()
    for lane in range(LANES):
        out[count] = (first + lane).to(out.kind)
        count += (flags >> lane) & 1
    return count
