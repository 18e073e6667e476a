"""Explicit SIMD from Python: a function marked `@emitted` runs once, at compile time, and writes LLVM code.

Inside one, numbers and vectors are `Value`s with the usual operators, and arrays are `Memory`. A Python loop
is unrolled; `steps` and `when` make run-time loops and branches. Arithmetic rounds as written: nothing is
reordered or fused except through `fma`.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import wraps
from types import SimpleNamespace
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xkmeans._kernels.numba.llvmlite_internals import factors_of, keep_rolled
from xkmeans._kernels.numba.numba_internals import array_parts

F32, F64 = ir.FloatType(), ir.DoubleType()
I1, I8, I16, I32, I64 = (ir.IntType(width) for width in (1, 8, 16, 32, 64))

# The operands of LLVM's prefetch.
_FOR_READING = 0
_INTO_SECOND_LEVEL = 2  # of the cache, so that the first keeps the tile
_OF_DATA = 1

_BUILDER: ContextVar[Any] = ContextVar("builder")
builder = _BUILDER.get  # gives llvmlite's builder for the function that is being written


class Value:
    """A number, which has no `lanes`, or a vector. Its `dtype` is the LLVM type of one lane.

    An operator broadcasts its narrower operand, and types a Python number to match. Integers divide to integers.
    """

    def __init__(self, code: Any) -> None:
        self.code = code
        self.lanes: int = getattr(code.type, "count", 0)
        self.dtype = code.type.element if self.lanes else code.type

    @property
    def is_float(self) -> bool:
        return not isinstance(self.dtype, ir.IntType)

    def _apply(self, other: Any, on_floats: str, on_ints: str, *first: str, flip: bool = False) -> "Value":
        """Call the builder's method for floats or for integers. A comparison takes its operator `first`."""
        left, right = _alike(other, self) if flip else _alike(self, other)
        method = getattr(builder(), on_floats if self.is_float else on_ints)
        return Value(method(*first, left, right))

    def __add__(self, other: Any) -> "Value":
        return self._apply(other, "fadd", "add")

    def __sub__(self, other: Any) -> "Value":
        return self._apply(other, "fsub", "sub")

    def __rsub__(self, other: Any) -> "Value":
        return self._apply(other, "fsub", "sub", flip=True)

    def __mul__(self, other: Any) -> "Value":
        return self._apply(other, "fmul", "mul")

    def __truediv__(self, other: Any) -> "Value":
        return self._apply(other, "fdiv", "sdiv")

    def __rtruediv__(self, other: Any) -> "Value":
        return self._apply(other, "fdiv", "sdiv", flip=True)

    def __and__(self, other: Any) -> "Value":
        return self._apply(other, "", "and_")

    def __or__(self, other: Any) -> "Value":
        return self._apply(other, "", "or_")

    def __lshift__(self, other: Any) -> "Value":
        return self._apply(other, "", "shl")

    def __rshift__(self, other: Any) -> "Value":
        return self._apply(other, "", "ashr")

    def __lt__(self, other: Any) -> "Value":
        return self._apply(other, "fcmp_ordered", "icmp_signed", "<")

    def __gt__(self, other: Any) -> "Value":
        return self._apply(other, "fcmp_ordered", "icmp_signed", ">")

    def equals(self, other: Any) -> "Value":
        return self._apply(other, "fcmp_ordered", "icmp_signed", "==")

    __radd__ = __add__
    __rmul__ = __mul__

    def filled_with(self, fill: float) -> "Value":
        """See `metrics.filled`."""
        return where(self.equals(self), self, fill)

    def __invert__(self) -> "Value":
        return Value(builder().not_(self.code))

    def __abs__(self) -> "Value":
        return call("fabs", self)

    def __pow__(self, exponent: float) -> "Value":
        if exponent == 0.5:
            return call("sqrt", self)
        if self.lanes:
            return _power(self, exponent)
        return call("pow", self, exponent)

    def to(self, dtype: Any) -> "Value":
        """Convert each lane's value. Bytes and truth values have no sign."""
        if dtype == self.dtype:
            return self
        if self.dtype == I8 and not isinstance(dtype, ir.IntType):
            return self.to(I32).to(dtype)
        convert = getattr(builder(), _conversion(self.dtype, dtype))
        return Value(convert(self.code, _type(dtype, self.lanes)))

    def view(self, dtype: Any) -> "Value":
        """Read the same bits as lanes of another dtype."""
        return Value(builder().bitcast(self.code, _type(dtype, self.lanes * bits(self.dtype) // bits(dtype))))

    def flags(self) -> "Value":
        """A vector of truth values as the bits of an integer."""
        word = builder().bitcast(self.code, ir.IntType(self.lanes))
        return Value(word if self.lanes == I64.width else builder().zext(word, I64))

    def lowest_bit(self) -> "Value":
        """The place of the lowest bit that is set. One must be."""
        return call_named("llvm.cttz.i64", I64, self.code, I1(1))

    def bit_count(self) -> "Value":
        return call_named("llvm.ctpop.i64", I64, self.code)

    def splat(self, lanes: int) -> "Value":
        """A number in every lane. A vector of that length passes through."""
        if self.lanes == lanes:
            return self
        return shuffle(vector([self]), None, [0] * lanes)

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combine the lanes into one number, half against half."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(shuffle(value, None, range(half)), shuffle(value, None, range(half, 2 * half)))
        return value.lane(0)

    def lane(self, place: int) -> "Value":
        return Value(builder().extract_element(self.code, I32(place)))


def bits(dtype: Any) -> int:
    if isinstance(dtype, ir.IntType):
        return int(dtype.width)
    return 32 if dtype == F32 else 64


def _conversion(source: Any, target: Any) -> str:
    """The LLVM instruction that turns one dtype into another."""
    from_integer = isinstance(source, ir.IntType)
    to_integer = isinstance(target, ir.IntType)
    widens = bits(target) > bits(source)
    if from_integer != to_integer:
        return "sitofp" if from_integer else "fptosi"
    if not from_integer:
        return "fpext" if widens else "fptrunc"
    if not widens:
        return "trunc"
    return "zext" if source in (I1, I8) else "sext"


def _type(dtype: Any, lanes: int) -> Any:
    return ir.VectorType(dtype, lanes) if lanes else dtype


def constant(number: Any, dtype: Any = I64, lanes: int = 0) -> Value:
    """A Python number, or a sequence of them, as a `Value`. A `Value` passes through."""
    if isinstance(number, Value):
        return number
    if isinstance(number, Sequence):
        return Value(ir.Constant(_type(dtype, len(number)), [dtype(each) for each in number]))
    return constant([number] * lanes, dtype) if lanes else Value(dtype(number))


def _alike(*operands: Any) -> list[Any]:
    """The LLVM values of operands, with as many lanes as the widest. Python numbers take the first `Value`'s dtype."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max(value.lanes for value in values)
    return [constant(operand, values[0].dtype, lanes).splat(lanes).code for operand in operands]


def call_named(name: str, result: Any, *arguments: Any) -> Value:
    """Call an LLVM intrinsic, which is declared on its first use."""
    module = builder().module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [argument.type for argument in arguments]), name)
    return Value(builder().call(module.get_global(name), arguments))


def call(name: str, *operands: Any) -> Value:
    """An LLVM floating-point intrinsic whose operands and result have one type."""
    codes = _alike(*operands)
    like = Value(codes[0])
    lanes = f"v{like.lanes}" if like.lanes else ""
    return call_named(f"llvm.{name}.{lanes}f{bits(like.dtype)}", like.code.type, *codes)


def fma(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, fused where the processor can."""
    return call("fmuladd", a, b, c)


def fusing(total: Value, term: Value) -> Value:
    """`total + term`, where a multiplication that ends `term` may be fused with the addition."""
    factors = factors_of(term.code)
    return total + term if factors is None else call("fmuladd", *map(Value, factors), total)


def where(condition: Value, yes: Any, no: Any) -> Value:
    options = map(Value, _alike(yes, no))
    codes = [option.splat(max(condition.lanes, option.lanes)).code for option in options]
    return Value(builder().select(condition.code, *codes))


def least(a: Value, b: Any) -> Value:
    return where(a < b, a, b)


def most(a: Value, b: Any) -> Value:
    return where(a > b, a, b)


class _FloatLayout(NamedTuple):
    """The bits of a float, and the terms of each series that reach its precision."""

    integer: Any  # of the same width
    fraction_bits: int
    bias: int  # of the exponent
    log_terms: int
    exp_terms: int


_FLOAT_LAYOUTS = {32: _FloatLayout(I32, 23, 127, 5, 8), 64: _FloatLayout(I64, 52, 1023, 10, 14)}


def _power(base: Value, exponent: float) -> Value:
    """2^(exponent * log2(base)) for a vector of non-negative numbers, to a few units in the last place.

    LLVM would call the C library once for each lane. Subnormal numbers count as zero.
    """
    layout = _FLOAT_LAYOUTS[bits(base.dtype)]
    scale, log = _log2(base, layout)
    whole = call("rint", (scale.to(base.dtype) + log) * exponent)
    fraction = fma(log, exponent, fma(scale.to(base.dtype), exponent, 0.0 - whole))
    result = _exp2(whole, fraction, layout)
    is_subnormal = base < 2.0 ** (1 - layout.bias)
    result = where(base < math.inf, result, base)
    return where(is_subnormal, 0.0, result)


def _log2(base: Value, layout: _FloatLayout) -> tuple[Value, Value]:
    """An integer, and a number within 0.5 of zero, whose sum is the logarithm.

    With base = 2^scale * m, and m within a factor of sqrt(2) of 1, log(m) = 2 atanh((m - 1) / (m + 1)).
    """
    least_m = constant(math.sqrt(0.5), base.dtype, base.lanes)
    scale = (base.view(layout.integer) - least_m.view(layout.integer)) >> layout.fraction_bits
    m = (base.view(layout.integer) - (scale << layout.fraction_bits)).view(base.dtype)
    ratio = (m - 1.0) / (m + 1.0)
    series = [2 / math.log(2) / (2 * term + 1) for term in range(layout.log_terms)]
    return scale, ratio * _polynomial(ratio * ratio, series)


def _exp2(whole: Value, fraction: Value, layout: _FloatLayout) -> Value:
    """2^(whole + fraction), for a whole number of any size and a fraction within about 0.5 of zero."""
    series = [math.log(2) ** term / math.factorial(term) for term in range(layout.exp_terms)]
    of_fraction = _polynomial(fraction, series)
    exponent = least(most(whole, -layout.bias), layout.bias + 1).to(layout.integer)  # Its ends give 0 and infinity.
    return of_fraction * ((exponent + layout.bias) << layout.fraction_bits).view(whole.dtype)


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """By Horner's rule. The constant coefficient comes first."""
    total = constant(coefficients[-1], x.dtype, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def vector(numbers: Sequence[Value]) -> Value:
    code = _type(numbers[0].dtype, len(numbers))(ir.Undefined)
    for lane, number in enumerate(numbers):
        code = builder().insert_element(code, number.code, I32(lane))
    return Value(code)


def shuffle(first: Value, second: Value | None, lanes: Sequence[int]) -> Value:
    """Pick lanes, numbered through both vectors."""
    return Value(builder().shuffle_vector(first.code, (second or first).code, constant(list(lanes), I32).code))


def joined(parts: Sequence[Value]) -> Value:
    """Equally long vectors, end to end. Their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    first = joined(parts[:half])
    second = joined(parts[half:])
    return shuffle(first, second, range(2 * first.lanes))


class Memory:
    """A pointer to numbers. Offsets and strides count elements."""

    # Only an array that was passed to an `@emitted` function has these.
    size: Value
    shape: list[Value]
    strides: list[Value]
    layout: str  # "C" if each row is contiguous, and "A" for any strides
    storage = ""  # the name of its cells' type

    def __init__(self, pointer: Any, dtype: Any) -> None:
        self.pointer = pointer
        self.dtype = dtype

    def __add__(self, offset: Any) -> "Memory":
        place = constant(offset).to(I64).code
        return Memory(builder().gep(self.pointer, [place], source_etype=self.dtype), self.dtype)

    def row_start(self, row: Value) -> "Memory":
        """Of a matrix."""
        return self + row * self.strides[0]

    def view(self, dtype: Any) -> "Memory":
        """The same bytes, as numbers of another dtype."""
        return Memory(builder().bitcast(self.pointer, dtype.as_pointer()), dtype)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.pointer, I64))

    @property
    def itemsize(self) -> int:
        return bits(self.dtype) // 8

    def _typed(self, offset: Any, lanes: int) -> Any:
        return builder().bitcast((self + offset).pointer, _type(self.dtype, lanes).as_pointer())

    def load(self, offset: Any, lanes: int = 0) -> Value:
        """A number, or a vector of consecutive ones."""
        return Value(builder().load(self._typed(offset, lanes), align=self.itemsize, typ=_type(self.dtype, lanes)))

    __getitem__ = load

    def load_first(self, offset: Any, count: Value, lanes: int) -> Value:
        """A vector of which only the first `count` lanes are read. The others are zero."""
        inside = constant(range(lanes), I32) < count.to(I32)
        zeros = constant(0, self.dtype, lanes).code
        letter = "i" if isinstance(self.dtype, ir.IntType) else "f"
        name = f"llvm.masked.load.v{lanes}{letter}{bits(self.dtype)}.p0"
        return call_named(name, zeros.type, self._typed(offset, lanes), I32(self.itemsize), inside.code, zeros)

    def load_narrow(self, offset: Any, count: Value, lanes: int) -> Value:
        """`load_first` for cells of under four bytes, which AVX2 can mask only one at a time."""
        cells = Variable(constant(0, self.dtype, lanes))
        with when(count > lanes - 1):
            cells.value = self.load(offset, lanes)
        with when(count < lanes):
            cells.value = self.load_first(offset, count, lanes)
        return cells.value

    def __setitem__(self, offset: Any, value: Value) -> None:
        """Store a number, or a vector's lanes one after another."""
        builder().store(value.code, self._typed(offset, value.lanes), align=self.itemsize)


def prefetch(address: Value) -> None:
    pointer = builder().inttoptr(address.code, I8.as_pointer())
    call_named("llvm.prefetch.p0", ir.VoidType(), pointer, I32(_FOR_READING), I32(_INTO_SECOND_LEVEL), I32(_OF_DATA))


class Variable:
    """A `Value` that a run-time loop or branch can change."""

    def __init__(self, start: Value) -> None:
        self._type = start.code.type
        with builder().goto_entry_block():  # Only there does LLVM turn memory into a register.
            self._slot = builder().alloca(self._type)
        self.value = start

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot, typ=self._type))

    @value.setter
    def value(self, new: Value) -> None:
        builder().store(new.code, self._slot)


def steps(start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
    """A run-time loop; its Python body runs once. LLVM is told to leave it rolled, which saves compile time."""
    code = builder()
    index = Variable(constant(start))
    test, body, end = (code.append_basic_block(name) for name in ("test", "body", "end"))
    code.branch(test)
    code.position_at_end(test)
    code.cbranch((index.value < stop).code, body, end)
    code.position_at_end(body)
    yield index.value
    index.value += step
    keep_rolled(code.branch(test))
    code.position_at_end(end)


def when(condition: Value) -> Any:
    """A context whose body runs only if `condition` holds."""
    return builder().if_then(condition.code)


def members(code: Any, aggregate: Any) -> list[Any]:
    """The LLVM values in a tuple."""
    return [code.extract_value(aggregate, place) for place in range(len(aggregate.type))]


def _unpack(context: Any, numba_type: Any, code: Any) -> Any:
    """An argument as an `@emitted` function receives it."""
    if isinstance(numba_type, types.Array):
        return _unpack_array(context, numba_type, code)
    if isinstance(numba_type, types.BaseNamedTuple):
        fields = zip(numba_type.fields, numba_type, members(builder(), code), strict=True)
        return SimpleNamespace(**{name: _unpack(context, *field) for name, *field in fields})
    if isinstance(numba_type, types.Dummy):  # A `MetricTag`, whose type holds its metric.
        return numba_type.value
    return Value(code)


def _unpack_array(context: Any, array_type: Any, code: Any) -> Memory:
    parts = array_parts(context, builder(), array_type, code)
    array = Memory(parts.data, context.get_data_type(array_type.dtype))
    array.size = Value(parts.size)
    array.shape = [Value(length) for length in members(builder(), parts.shape)]
    array.strides = [Value(stride) >> (array.itemsize.bit_length() - 1) for stride in members(builder(), parts.strides)]
    array.layout = array_type.layout
    array.storage = array_type.dtype.name
    return array


def emitted(result: Any = types.none) -> Callable[[Callable[..., Any]], Any]:
    """Make a code-writing function callable from Numba code. `result` is the Numba type of what it returns."""

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, code: Any, signature: Any, arguments: Any) -> Any:
            token = _BUILDER.set(code)
            try:
                value = write(*(_unpack(context, *pair) for pair in zip(signature.args, arguments, strict=True)))
            finally:
                _BUILDER.reset(token)
            return context.get_dummy_value() if value is None else value.code

        @wraps(write)
        def typer(_: Any, *argument_types: Any) -> Any:
            return result(*argument_types), generate

        # Numba reads the typer's signature, which must be that of `write` after a context.
        parameters = inspect.signature(write).parameters.values()
        context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        typer.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
        return intrinsic(typer)

    return decorate
