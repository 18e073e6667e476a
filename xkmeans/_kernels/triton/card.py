"""Compiling kernels for one card, and binding them to their arguments.

A kernel takes arrays, integers, floats and the named tuples of `records`. It is compiled for their types and for its
constants, never for a size.
"""

import ctypes
import functools
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from xkmeans._core.device import Array, Device
from xkmeans._core.guest import shielded
from xkmeans._kernels import cache, cuda
from xkmeans._kernels.background import READY
from xkmeans._kernels.triton import driver
from xkmeans._kernels.triton.tiles import PADDING, Variant
from xkmeans._kernels.triton.triton_internals import BUILD, Binary, Leaf, Path, compile_kernel, parameter_names

_TYPE_NAMES = {
    "int8": "i8",
    "uint8": "u8",
    "bfloat16": "bf16",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
}
_VECTOR_BYTES = 16  # the most that a thread loads at once
_VECTOR_CELLS = 4  # of float32
_WORD_BYTES = 8  # room for any one parameter

# What each argument of these names is known to be a multiple of, so that several cells can load at once.
_ALIGNED_ARRAYS = ("Origin", "High", "Low", "Addends", "Floors", "ScaledColumns", "Columns", "Staged")
_PADDED_SIZES = ("pitch", "padded_k", "column_pitch")
_MULTIPLES = dict.fromkeys(_ALIGNED_ARRAYS, _VECTOR_BYTES) | dict.fromkeys(_PADDED_SIZES, PADDING)
_DENSE_MULTIPLES = _MULTIPLES | {"X": _VECTOR_BYTES, "row_stride": _VECTOR_CELLS, "d": _VECTOR_CELLS}

Arguments = dict[str, Any]  # by the names of parameters; "DENSE" says whether the table `is_dense`
_Passed = tuple[Path, str, Any]  # the path, name and value of something that is passed at run time


def address(array: Array) -> int:
    """Of the first cell of an array of PyTorch, NumPy or CuPy."""
    if hasattr(array, "data_ptr"):
        return int(array.data_ptr())
    return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)


def strides_of(array: Array) -> tuple[int, ...]:
    """In cells, which is how PyTorch alone counts them."""
    if hasattr(array, "stride"):
        return tuple(array.stride())
    return tuple(stride // array.itemsize for stride in array.strides)


def is_dense(X: Array) -> bool:
    """Whether the rows are contiguous and aligned, so that several cells can load at once."""
    row_stride, column_stride = strides_of(X)
    sizes = {"X": address(X), "row_stride": row_stride, "d": X.shape[1]}
    return column_stride == 1 and not any(size % _DENSE_MULTIPLES[name] for name, size in sizes.items())


@functools.cache
def _pointer_type(dtype: Any) -> str:
    return "*" + _TYPE_NAMES[str(dtype).removeprefix("torch.")]


def type_of(value: Any) -> str:
    """Triton's name for the type that a number or an array is passed as."""
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64"
    return "fp64" if isinstance(value, float) else _pointer_type(value.dtype)


@functools.cache
def parameters(kernel: Any) -> tuple[tuple[str, bool], ...]:
    """The name of each parameter of a kernel, and whether it is a constant: those are written in capitals."""
    return tuple((name, name.isupper()) for name in parameter_names(kernel))


def _passed(kernel: Any, arguments: Arguments) -> Iterator[_Passed]:
    """All that a kernel receives at run time, in order, with named tuples taken apart."""
    for at, (name, is_constant) in enumerate(parameters(kernel)):
        value = arguments[name]
        if is_constant:
            continue
        if not isinstance(value, tuple):
            yield (at,), name, value
            continue
        for place, (field, member) in enumerate(zip(type(value)._fields, value, strict=True)):  # type: ignore[attr-defined]
            is_known = field == "column_stride" and arguments["DENSE"]
            if not is_known:
                yield (at, place), field, member


def _key(kernel: Any, arguments: Arguments, passed: list[_Passed]) -> tuple[Any, ...]:
    """All that a compiled kernel depends on, but for the card."""
    constants = tuple(arguments[name] for name, is_constant in parameters(kernel) if is_constant)
    return kernel.__name__, arguments["DENSE"], constants, tuple(type_of(value) for _, _, value in passed)


class _Loaded(NamedTuple):
    function: Any  # a `driver.Function`
    spare_parameters: int


class Launch:
    """A kernel bound to its arguments. Calling it queues the kernel, after replacing the arguments that are named."""

    def __init__(self, loaded: _Loaded, programs: int, stream: int, passed: list[_Passed]) -> None:
        function, spare_parameters = loaded
        self._held = [value for _, _, value in passed]  # Keeps the arrays alive.
        self._places = {name: place for place, (path, name, _) in enumerate(passed) if len(path) == 1}

        words = (ctypes.c_int64 * (len(passed) + spare_parameters))()  # An int32 is the low half of one.
        as_bytes = memoryview(words).cast("B")
        self._integers = as_bytes.cast("q")
        self._floats = as_bytes.cast("d")
        for place, value in enumerate(self._held):
            self._write(place, value)

        first = ctypes.addressof(words)
        addresses = range(first, first + _WORD_BYTES * len(words), _WORD_BYTES)
        self._start = function.starter(programs, stream, addresses)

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
        self.loaded: dict[tuple[Any, ...], _Loaded] = {}
        self.verdicts: dict[Any, str | None] = {}  # for each case of `trial`: what is wrong with it

    def attach(self, device: Device) -> None:
        """Let this thread load and launch kernels."""
        driver.attach_thread(cuda.ordinal(device))

    def stream(self, device: Device) -> int:
        return cuda.current_stream(device)

    def name_of(self, variant: Variant) -> str:
        """That of a variant's kernels for this card, in the cache."""
        dtype, power, width, dense = variant
        return f"triton_{BUILD}_{self.specs.arch}_{dtype}_{power}_{width}_{dense:d}"

    def has_compiled(self, variant: Variant) -> bool:
        return bool(cache.stamps(self.name_of(variant) + READY))

    def bind(self, kernel: Any, programs: int, device: Device, arguments: Arguments) -> Callable[..., None]:
        """A `Launch` on those of `arguments` that the kernel names, on the stream of the library of `device`."""
        passed = list(_passed(kernel, arguments))
        return Launch(self._function(kernel, arguments, passed), programs, self.stream(device), passed)

    def most_programs(self, kernel: Any, arguments: Arguments) -> int:
        """How many programs of a kernel the card runs at a time. Only the types of the arguments matter."""
        loaded = self._function(kernel, arguments, list(_passed(kernel, arguments)))
        return int(loaded.function.resident * self.specs.processors)

    def load(self, binary: Binary) -> Any:
        return driver.Function(binary.cubin, binary.name, binary.threads, binary.shared)

    def _function(self, kernel: Any, arguments: Arguments, passed: list[_Passed]) -> _Loaded:
        """The kernel for these constants and types. The first call loads it, and compiles it if it must."""
        key = _key(kernel, arguments, passed)
        if key not in self.loaded:
            binary = self._from_cache(key, lambda: self._compile(kernel, arguments, passed))
            self.loaded[key] = _Loaded(self.load(binary), binary.spare_parameters)
        return self.loaded[key]

    def _from_cache(self, key: tuple[Any, ...], compile_it: Callable[[], Binary]) -> Binary:
        """Triton's own cache trusts damaged files, and a first look in it takes longer than most fits."""
        name = f"{key[0]}-{cache.short_hash(repr((BUILD, self.specs.arch, key)))}.kernel"
        if stored := cache.read(name):
            return Binary(*pickle.loads(stored))
        binary = shielded(lambda _: compile_it())
        with suppress(OSError):
            cache.write(name, pickle.dumps(tuple(binary)))
        return binary

    def _compile(self, kernel: Any, arguments: Arguments, passed: list[_Passed]) -> Binary:
        multiples = _DENSE_MULTIPLES if arguments["DENSE"] else _MULTIPLES
        leaves = {path: Leaf(type_of(value), multiples.get(name)) for path, name, value in passed}
        in_order = [arguments[name] for name, _ in parameters(kernel)]
        return compile_kernel(kernel, in_order, leaves, arguments["TILE"], self.specs.arch)


_cards: dict[int, Card] = {}


def card_of(device: Device) -> Card:
    return _cards.setdefault(cuda.ordinal(device), Card(cuda.specs_of(device)))
