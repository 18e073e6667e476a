"""Widening cells of one or two bytes to float32, in registers."""

from llvmlite import ir

from xkmeans._kernels.numba.simd import F32, I8, I16, I32, Memory, Value, builder, constant, shuffle
from xkmeans._kernels.numba.target import CONVERTS_HALVES

_FRACTION_SHIFT = 13  # float32 has this many more bits of fraction than float16,
_EXPONENT_GAP = 112  # and a bias that is this much greater.


def is_narrow(matrix: Memory) -> bool:
    return matrix.dtype in (I8, I16)


def widened(matrix: Memory, cells: Value) -> Value:
    """A cell of a matrix, or a vector of them, as float32 if they are narrow. Others pass through."""
    if not is_narrow(matrix):
        return cells
    if not cells.lanes:
        return widened(matrix, cells.splat(4)).lane(0)
    if matrix.storage == "uint8":
        return cells.to(F32)
    if matrix.storage == "int8":
        return Value(builder().sext(cells.code, ir.VectorType(I32, cells.lanes))).to(F32)
    if matrix.storage == "bfloat16":  # the upper half of a float32
        lanes = [lane for cell in range(cells.lanes) for lane in (cell, cells.lanes + cell)]
        return shuffle(constant(0, I16, cells.lanes), cells, lanes).view(F32)
    return _from_float16(cells)


def _from_float16(cells: Value) -> Value:
    if CONVERTS_HALVES:
        halves = builder().bitcast(cells.code, ir.VectorType(ir.HalfType(), cells.lanes))
        return Value(builder().fpext(halves, ir.VectorType(F32, cells.lanes)))
    bits = cells.to(I32)  # LLVM would call a library that Numba does not link. No cell is infinite by now.
    sign, magnitude = bits & -(1 << 31), (bits & 0x7FFF) << _FRACTION_SHIFT
    return (sign | magnitude).view(F32) * 2.0**_EXPONENT_GAP
