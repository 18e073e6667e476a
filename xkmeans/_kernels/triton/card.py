"""Compiling kernels for one card, and binding them to their arguments.

A kernel takes arrays, integers, floats and the named tuples of `records`. It is compiled for their types and for its
constants, never for a size.
"""

import ctypes
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from xkmeans._core.device import Array, Device
from xkmeans._kernels import cuda
from xkmeans._kernels.triton import driver
from xkmeans._kernels.triton.tiles import PADDING, Tile

_ELEMENTS = {"int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64"}
_ELEMENTS |= {"float16": "fp16", "float32": "fp32", "float64": "fp64"}
_VECTOR_BYTES = 16
# What each argument of these names is known to be a multiple of, so that several cells can load at once.
_MULTIPLES = dict.fromkeys(
    ["Origin", "High", "Low", "Addends", "Offsets", "Images", "Columns", "Staged"], _VECTOR_BYTES
)
_MULTIPLES |= dict.fromkeys(["pitch", "padded_k", "column_pitch"], PADDING)
_DENSE_MULTIPLES = _MULTIPLES | {"X": _VECTOR_BYTES, "row_step": 4, "d": 4}

Arguments = dict[str, Any]


def address(array: Array) -> int:
    if hasattr(array, "data_ptr"):
        return int(array.data_ptr())
    return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)


def steps(array: Array) -> tuple[int, ...]:
    """The strides, in cells."""
    return tuple(array.stride() if hasattr(array, "stride") else (each // array.itemsize for each in array.strides))


def is_dense(X: Array) -> bool:
    row_step, col_step = steps(X)
    sizes = {"X": address(X), "row_step": row_step, "d": X.shape[1]}
    return col_step == 1 and not any(size % _DENSE_MULTIPLES[name] for name, size in sizes.items())


@cache
def _pointer_type(dtype: Any) -> str:
    return "*" + _ELEMENTS[str(dtype).removeprefix("torch.")]


def type_of(value: Any) -> str:
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    return "fp64" if isinstance(value, float) else _pointer_type(value.dtype)


@cache
def parameters(kernel: Any) -> tuple[tuple[str, bool], ...]:
    """The name of each, and whether it is a constant: those are written in capitals."""
    return tuple((name, name.isupper()) for name in kernel.arg_names)


def _leaves(kernel: Any, arguments: Arguments) -> Iterator[tuple[tuple[int, ...], str, Any]]:
    """The path, name and value of everything that is passed at run time."""
    for at, (name, is_constant) in enumerate(parameters(kernel)):
        value = arguments[name]
        if is_constant:
            continue
        if not isinstance(value, tuple):
            yield (at,), name, value
            continue
        for place, (field, member) in enumerate(zip(type(value)._fields, value, strict=True)):  # type: ignore[attr-defined]
            if field != "col_step" or not arguments["DENSE"]:
                yield (at, place), field, member


@dataclass(frozen=True)
class _ConstantTile:
    """A `Tile` whose attributes the compiler knows to be constants."""

    tile: Tile

    def __getattr__(self, name: str) -> Any:
        return triton.language.constexpr(getattr(self.tile, name))


class Launch:
    """A kernel bound to its arguments. Calling it queues the kernel, after replacing the arguments that are named."""

    def __init__(
        self, function: Any, programs: int, stream: int, leaves: list[tuple[Any, str, Any]], spare: int
    ) -> None:
        self._held = [value for _, _, value in leaves]  # Keeps the arrays alive.
        self._places = {name: place for place, (path, name, _) in enumerate(leaves) if len(path) == 1}
        cells = (ctypes.c_int64 * (len(leaves) + spare))()  # One for each parameter; an int32 is its low half.
        self._integers, self._floats = (memoryview(cells).cast("B").cast(code) for code in "qd")  # type: ignore[call-overload]
        for place, value in enumerate(self._held):
            self._write(place, value)
        first = ctypes.addressof(cells)
        self._start = function.starter(programs, stream, range(first, first + 8 * len(cells), 8))

    def __call__(self, **changes: Any) -> None:
        for name, value in changes.items():
            self._held[self._places[name]] = value
            self._write(self._places[name], value)
        self._start()

    def _write(self, place: int, value: Any) -> None:
        if isinstance(value, float):
            self._floats[place] = value
        else:
            self._integers[place] = value if isinstance(value, int) else address(value)


class Card:
    """One GPU. The kernels that it has loaded stay for the life of the process."""

    def __init__(self, specs: cuda.Specs) -> None:
        self.specs = specs
        self.loaded: dict[tuple[Any, ...], tuple[Any, int]] = {}  # each function, and its parameters beyond ours
        self.verdicts: dict[Any, str | None] = {}  # for each case of `trial`: what is wrong with it

    def attach(self, device: Device) -> None:
        """Let this thread load and launch kernels."""
        driver.attach_thread(cuda.ordinal(device))

    def bind(self, kernel: Any, programs: int, device: Device, arguments: Arguments) -> Callable[..., None]:
        """A `Launch` on those of `arguments` that the kernel names, on the stream of the library of `device`."""
        leaves = list(_leaves(kernel, arguments))
        function, spare = self._function(kernel, arguments, leaves)
        return Launch(function, programs, cuda.current_stream(device), leaves, spare)

    def most_programs(self, kernel: Any, arguments: Arguments) -> int:
        """How many programs of a kernel the card runs at a time. Only the types of the arguments matter."""
        function, _ = self._function(kernel, arguments, list(_leaves(kernel, arguments)))
        return int(function.resident * self.specs.processors)

    def load(self, compiled: Any) -> Any:
        about = compiled.metadata
        return driver.Function(compiled.asm["cubin"], about.name, 32 * about.num_warps, about.shared)

    def _function(self, kernel: Any, arguments: Arguments, leaves: list[tuple[Any, str, Any]]) -> tuple[Any, int]:
        constants = tuple(arguments[name] for name, is_constant in parameters(kernel) if is_constant)
        key = kernel.__name__, arguments["DENSE"], constants, tuple(type_of(value) for _, _, value in leaves)
        if key not in self.loaded:
            compiled = self._compile(kernel, arguments, leaves)
            self.loaded[key] = self.load(compiled), _spare_parameters(compiled, len(leaves))
        return self.loaded[key]

    def _compile(self, kernel: Any, arguments: Arguments, leaves: list[tuple[Any, str, Any]]) -> Any:
        types = {path: type_of(value) for path, _, value in leaves}
        signature: dict[str, Any] = {}
        constants: dict[tuple[int, ...], Any] = {}
        members: dict[tuple[int, ...], Any]
        for at, (name, is_constant) in enumerate(parameters(kernel)):
            value = arguments[name]
            if is_constant or not isinstance(value, tuple):
                members = {(at,): _ConstantTile(value) if isinstance(value, Tile) else value}
                signature[name] = types.get((at,), "constexpr")
            else:
                members = {(at, place): member for place, member in enumerate(value)}
                signature[name] = type(value)(*(types.get(path, "constexpr") for path in members))
            constants |= {path: member for path, member in members.items() if path not in types}
        multiples = _DENSE_MULTIPLES if arguments["DENSE"] else _MULTIPLES
        hints = {path: [["tt.divisibility", multiples[name]]] for path, name, _ in leaves if name in multiples}
        tile: Tile = arguments["TILE"]
        options = {"num_warps": tile.warps, "num_stages": tile.stages, "enable_fp_fusion": False}
        options["maxnreg"] = tile.registers  # Left to itself, the assembler spills to reach a round number.
        source = triton.compiler.ASTSource(kernel, signature, constants, hints)
        return triton.compile(source, target=GPUTarget("cuda", self.specs.arch, 32), options=options)


def _spare_parameters(compiled: Any, ours: int) -> int:
    """Triton appends pointers to scratch memory, which may be null if the kernel uses none. Check that this is all."""
    declared = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    count = declared[1].count(".param") if declared else 0
    uses_scratch = any(size for name, size in compiled.metadata._asdict().items() if name.endswith("scratch_size"))
    if count < ours or uses_scratch:
        raise RuntimeError(f"Triton {triton.__version__} passes arguments in a way that xkmeans does not know.")
    return count - ours


_cards: dict[int, Card] = {}


def card_of(device: Device) -> Card:
    return _cards.setdefault(cuda.ordinal(device), Card(cuda.specs_of(device)))
