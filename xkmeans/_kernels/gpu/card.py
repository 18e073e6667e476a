"""Compiling kernels for one card, and launching them on the stream of the library that owns the arrays.

Triton's own launcher is not used, as it takes PyTorch's stream or the default one, and compiles again for sizes that
happen to be 1 or multiples of 16.
"""

from functools import cache
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xkmeans._base.arrays import Array, Space
from xkmeans._kernels.gpu import cuda
from xkmeans._kernels.gpu.tiles import Tile

_ELEMENTS = {"int8": "i8", "int32": "i32", "int64": "i64", "float16": "fp16", "float32": "fp32", "float64": "fp64"}
_ALIGNED = {"High": 16, "Low": 16}  # What each is known to be a multiple of.
_DENSE = _ALIGNED | {"X": 16, "row_step": 4, "d": 4}


def address(array: Array) -> int:
    if hasattr(array, "data_ptr"):
        return int(array.data_ptr())
    return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)


def steps(array: Array) -> tuple[int, ...]:
    """The strides, in cells."""
    return tuple(array.stride() if hasattr(array, "stride") else (each // array.itemsize for each in array.strides))


def is_dense(X: Array) -> bool:
    row_step, col_step = steps(X)
    return col_step == 1 and not (address(X) % _DENSE["X"] or row_step % _DENSE["row_step"] or X.shape[1] % _DENSE["d"])


@cache
def _pointer_type(dtype: Any) -> str:
    return "*" + _ELEMENTS[str(dtype).removeprefix("torch.")]


def _type_of(value: Any) -> str:
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    return _pointer_type(value.dtype)


class Card:
    """One GPU. The kernels that it has loaded stay for the life of the process."""

    def __init__(self, specs: cuda.Specs) -> None:
        self.specs = specs
        self.compiled: dict[tuple[Any, ...], Any] = {}
        self.verdicts: dict[Any, str | None] = {}  # for each `Variant` tried: what is wrong with it

    def launch(self, kernel: Any, programs: int, tile: Tile, space: Space, arguments: dict[str, Any]) -> None:
        """Run a kernel on those of `arguments` that it names: arrays of `space`, integers and constants."""
        values = [arguments[name] for name in kernel.arg_names]
        fixed = {param.name for param in kernel.params if param.is_constexpr}
        fixed |= {"col_step"} if arguments["dense"] else set()
        pairs = list(zip(kernel.arg_names, values, strict=True))
        kinds = tuple((value,) if name in fixed else _type_of(value) for name, value in pairs)
        key = kernel.__name__, tile, arguments["dense"], kinds
        if key not in self.compiled:
            self.compiled[key] = self._compile(kernel, tile, arguments["dense"], kinds)
        values = [address(value) if hasattr(value, "dtype") else value for value in values]
        self.start(self.compiled[key], programs, space, values)

    def start(self, compiled: Any, programs: int, space: Space, values: list[Any]) -> None:
        compiled[programs, 1, 1](*values, stream=cuda.current_stream(space))

    def _compile(self, kernel: Any, tile: Tile, dense: bool, kinds: tuple[Any, ...]) -> Any:
        """`kinds` holds each argument's type, or in a tuple the constant that it is."""
        named = dict(zip(kernel.arg_names, kinds, strict=True))
        constants = {name: kind[0] for name, kind in named.items() if isinstance(kind, tuple)}
        multiples = _DENSE if dense else _ALIGNED
        hints = {(at,): [["tt.divisibility", multiples[name]]] for at, name in enumerate(named) if name in multiples}
        source = triton.compiler.ASTSource(kernel, named | dict.fromkeys(constants, "constexpr"), constants, hints)
        options = {"num_warps": tile.warps, "num_stages": tile.stages, "enable_fp_fusion": False}
        options["maxnreg"] = 255  # Left to itself, the assembler spills to reach a round number of registers.
        return triton.compile(source, target=GPUTarget("cuda", self.specs.arch, 32), options=options)


_cards: dict[int, Card] = {}


def card_of(space: Space) -> Card:
    return _cards.setdefault(cuda.ordinal(space), Card(cuda.specs_of(space)))
