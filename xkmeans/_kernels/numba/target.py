"""What the processor offers, and the tile sizes that follow from it."""

import platform

from llvmlite import binding, ir
from numba import config

from xkmeans._kernels.numba.simd import (
    F32,
    I1,
    I16,
    I32,
    Memory,
    Value,
    Variable,
    builder,
    call_named,
    constant,
    shuffle,
    steps,
    vector,
    when,
    where,
)

_AVX2_NAMES = ("haswell", "skylake", "znver2", "znver3")  # processors that Numba's settings may name without features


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
    if not flags and config.CPU_NAME in _AVX2_NAMES:
        return {"avx2"}
    return {flag[1:] for flag in flags.split(",") if flag.startswith("+")}


_FEATURES = _target_features()
PROCESSOR = platform.machine(), config.CPU_NAME or binding.get_host_cpu_name(), sorted(_FEATURES)
AVX512 = "avx512bw" in _FEATURES
AVX2 = "avx2" in _FEATURES
_NEON = "neon" in _FEATURES or platform.machine().lower() in ("aarch64", "arm64")  # LLVM cannot ask every system.
CONVERTS_HALVES = "f16c" in _FEATURES or _NEON


def _register_bits() -> int:
    if AVX512:
        return 512
    return 256 if AVX2 else 128


LANES = _register_bits() // 32  # float32 values in a register
VECTORS = 4 if _NEON else 2  # registers of rows that share each loaded centre value
TILE = LANES * VECTORS  # rows scanned together, one in each lane
GROUP = 8 if AVX512 else 6  # centres scanned together: VECTORS * GROUP accumulators fill most registers

# A table with fewer entries is permuted in registers. A longer one would take more loads than its lanes do singly.
_SHORT_TABLE = 257 if AVX512 else 0


def pair_dot(total: Value, left: Value, right: Value) -> Value:
    """Add to each int32 lane the dot product of the two int16 pairs in that lane."""
    if not AVX2:  # LLVM turns this into SSE's one instruction, or NEON's widening multiplications.
        wide = left.view(I16).to(I32) * right.splat(LANES).view(I16).to(I32)
        return total + shuffle(wide, None, range(0, 2 * LANES, 2)) + shuffle(wide, None, range(1, 2 * LANES, 2))
    name = "llvm.x86.avx512.pmaddw.d.512" if AVX512 else "llvm.x86.avx2.pmadd.wd"
    products = call_named(name, ir.VectorType(I32, LANES), left.view(I16).code, right.splat(LANES).view(I16).code)
    return total + products  # LLVM merges the two into one instruction where there is VNNI.


def _load_singly(table: Memory, places: Value) -> Value:
    return vector([table[places.lane(lane)] for lane in range(LANES)])


def pinned(value: Value) -> Value:
    """A vector, computed before any later load. AVX2's 16 registers hold the inner loop only in the order in which it
    is written, and left to itself LLVM loads ahead and spills."""
    if AVX512 or not AVX2:
        return value
    signature = ir.FunctionType(value.code.type, [value.code.type])
    return Value(builder().asm(signature, "", "=x,0,~{memory}", [value.code], side_effect=True))


def look_up(table: Memory, places: Value) -> Value:
    """`table[places]` for float32, whose length is a multiple of 32. AVX-512 permutes a short table in registers."""
    found = Variable(constant(0.0, F32, LANES))
    is_short = table.size < _SHORT_TABLE
    if AVX512:
        with when(is_short):
            for first in steps(0, table.size, 2 * LANES):
                low = table.load(first, LANES).code
                high = table.load(first + LANES, LANES).code
                some = call_named("llvm.x86.avx512.vpermi2var.ps.512", low.type, low, places.code, high)
                found.value = where(places < first.to(I32), found.value, some)
    with when(~is_short):
        found.value = _load_singly(table, places)
    return found.value


def pick(table: Memory, places: Value) -> Value:
    """`table[places]` for int32, where the table has LANES entries or more, and the places are below 8.

    With AVX2 it is one instruction, and any places will do: they count modulo LANES.
    """
    if not AVX2:
        return _load_singly(table, places)
    name = "llvm.x86.avx512.permvar.si.512" if AVX512 else "llvm.x86.avx2.permd"
    return call_named(name, places.code.type, table.load(0, LANES).code, places.code)


def append_flagged(flags: Value, first: Value, out: Memory, count: Value) -> Value:
    """Write `first + lane` at `out[count:]` for each flagged lane, and return the new count. It may write past that."""
    if AVX512:
        lanes = constant(range(LANES), I32).code
        mask = builder().bitcast(flags.to(I16).code, ir.VectorType(I1, LANES))
        flagged = call_named("llvm.x86.avx512.mask.compress.v16i32", lanes.type, lanes, lanes, mask)
        out[count] = flagged.to(out.dtype) + first.to(out.dtype)
        return count + flags.bit_count()
    for lane in range(LANES):  # Without a branch: a lane that is not flagged is overwritten by the next.
        out[count] = (first + lane).to(out.dtype)
        count += (flags >> lane) & 1
    return count
