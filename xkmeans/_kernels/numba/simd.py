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
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from xkmeans._kernels.numba.llvmlite_internals import factors_of, keep_rolled
from xkmeans._kernels.numba.numba_internals import array_parts

F32, F64 = ir.FloatType(), ir.DoubleType()
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))

_BUILDER: ContextVar[Any] = ContextVar("builder")
builder = _BUILDER.get


class Value:
    """A number or a vector. An operator broadcasts its narrower operand, and types a Python number to match."""

    def __init__(self, code: Any) -> None:
        self.code = code
        self.lanes: int = getattr(code.type, "count", 0)
        self.kind = code.type.element if self.lanes else code.type

    @property
    def is_float(self) -> bool:
        return not isinstance(self.kind, ir.IntType)

    def _apply(self, other: Any, on_floats: str, on_ints: str, *first: str, flip: bool = False) -> "Value":
        left, right = _alike(self, other)[:: -1 if flip else 1]
        return Value(getattr(builder(), on_floats if self.is_float else on_ints)(*first, left, right))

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

    __radd__, __rmul__ = __add__, __mul__

    def __invert__(self) -> "Value":
        return Value(builder().not_(self.code))

    def __abs__(self) -> "Value":
        return call("fabs", self)

    def __pow__(self, exponent: float) -> "Value":
        return (
            call("sqrt", self)
            if exponent == 0.5
            else _power(self, exponent)
            if self.lanes
            else call("pow", self, exponent)
        )

    def to(self, kind: Any) -> "Value":
        """Convert each lane's value. Bytes have no sign."""
        if kind == self.kind:
            return self
        wider = bits(kind) > bits(self.kind)
        if isinstance(kind, ir.IntType):
            name = "fptosi" if self.is_float else "trunc" if not wider else "zext" if bits(self.kind) <= 8 else "sext"
        elif self.kind == I8:
            return self.to(I32).to(kind)
        else:
            name = "sitofp" if not self.is_float else "fpext" if wider else "fptrunc"
        return Value(getattr(builder(), name)(self.code, _type(kind, self.lanes)))

    def view(self, kind: Any) -> "Value":
        """Read the same bits as lanes of another kind."""
        return Value(builder().bitcast(self.code, _type(kind, self.lanes * bits(self.kind) // bits(kind))))

    def flags(self) -> "Value":
        """A vector of truth values as the bits of an integer."""
        words = builder().bitcast(self.code, ir.IntType(self.lanes))
        return Value(words if self.lanes == 64 else builder().zext(words, I64))

    def lowest_bit(self) -> "Value":
        return call_named("llvm.cttz.i64", I64, self.code, ir.IntType(1)(1))

    def bit_count(self) -> "Value":
        return call_named("llvm.ctpop.i64", I64, self.code)

    def splat(self, lanes: int) -> "Value":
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


def bits(kind: Any) -> int:
    return 32 if kind == F32 else 64 if kind == F64 else kind.width


def _type(kind: Any, lanes: int) -> Any:
    return ir.VectorType(kind, lanes) if lanes else kind


def constant(number: Any, kind: Any = I64, lanes: int = 0) -> Value:
    """A Python number, or a sequence of them, as a `Value`. A `Value` passes through."""
    if isinstance(number, Value):
        return number
    if isinstance(number, Sequence):
        return Value(ir.Constant(_type(kind, len(number)), [kind(each) for each in number]))
    return constant([number] * lanes, kind) if lanes else Value(kind(number))


def _alike(*operands: Any) -> list[Any]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max(value.lanes for value in values)
    return [constant(operand, values[0].kind, lanes).splat(lanes).code for operand in operands]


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
    return call_named(f"llvm.{name}.{f'v{like.lanes}' if like.lanes else ''}f{bits(like.kind)}", codes[0].type, *codes)


def fma(a: Any, b: Any, c: Any) -> Value:
    return call("fmuladd", a, b, c)


def fusing(total: Value, term: Value) -> Value:
    """`total + term`, where a multiplication that ends `term` may be fused with the addition."""
    factors = factors_of(term.code)
    return total + term if factors is None else call("fmuladd", *map(Value, factors), total)


def where(condition: Value, yes: Any, no: Any) -> Value:
    options = [Value(code).splat(max(condition.lanes, Value(code).lanes)).code for code in _alike(yes, no)]
    return Value(builder().select(condition.code, *options))


def least(a: Value, b: Any) -> Value:
    return where(a < b, a, b)


def most(a: Value, b: Any) -> Value:
    return where(a > b, a, b)


def _power(base: Value, exponent: float) -> Value:
    """2^(exponent * log2(base)) for a vector of non-negative numbers, to a few units in the last place.

    LLVM would call the C library once for each lane. Subnormal numbers count as zero.
    """
    whole, digits, bias = (I32, 23, 127) if base.kind == F32 else (I64, 52, 1023)
    # base = 2^scale * m, with m within a factor of sqrt(2) of 1; then log(m) = 2 atanh((m - 1) / (m + 1)).
    scale = (base.view(whole) - constant(math.sqrt(0.5), base.kind, base.lanes).view(whole)) >> digits
    m = (base.view(whole) - (scale << digits)).view(base.kind)
    ratio = (m - 1.0) / (m + 1.0)
    log = ratio * _polynomial(ratio * ratio, [2 / math.log(2) / odd for odd in range(1, digits // 3 + 4, 2)])
    power = call("rint", (scale.to(base.kind) + log) * exponent)
    fraction = fma(log, exponent, fma(scale.to(base.kind), exponent, 0.0 - power))
    result = _polynomial(fraction, [math.log(2) ** i / math.factorial(i) for i in range(digits // 5 + 4)])
    result *= ((least(most(power, -bias), bias + 1).to(whole) + bias) << digits).view(base.kind)
    return where(base < 2.0 ** (1 - bias), 0.0, where(base < math.inf, result, base))


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    total = constant(coefficients[-1], x.kind, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def vector(numbers: Sequence[Value]) -> Value:
    code = _type(numbers[0].kind, len(numbers))(ir.Undefined)
    for lane, number in enumerate(numbers):
        code = builder().insert_element(code, number.code, I32(lane))
    return Value(code)


def shuffle(first: Value, second: Value | None, lanes: Sequence[int]) -> Value:
    """Pick lanes, numbered through both vectors."""
    return Value(builder().shuffle_vector(first.code, (second or first).code, constant(list(lanes), I32).code))


def joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return shuffle(first, second, range(2 * first.lanes))


class Memory:
    """A pointer to numbers. Offsets count elements. For an array it also has `size`, `shape` and `strides`."""

    def __init__(self, pointer: Any, kind: Any, **about: Any) -> None:
        self.pointer, self.kind = pointer, kind
        self.__dict__.update(about)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __add__(self, offset: Any) -> "Memory":
        place = constant(offset).to(I64).code
        return Memory(builder().gep(self.pointer, [place], source_etype=self.kind), self.kind)

    def view(self, kind: Any) -> "Memory":
        """The same bytes, as numbers of another kind."""
        return Memory(builder().bitcast(self.pointer, kind.as_pointer()), kind)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.pointer, I64))

    def _typed(self, offset: Any, lanes: int) -> Any:
        return builder().bitcast((self + offset).pointer, _type(self.kind, lanes).as_pointer())

    def load(self, offset: Any, lanes: int = 0) -> Value:
        code = builder().load(self._typed(offset, lanes), align=bits(self.kind) // 8, typ=_type(self.kind, lanes))
        return Value(code)

    __getitem__ = load

    def load_first(self, offset: Any, count: Value, lanes: int) -> Value:
        """A vector of which only the first `count` lanes are read. The others are zero."""
        inside, zeros = constant(list(range(lanes)), I32) < count.to(I32), constant(0, self.kind, lanes).code
        name = f"llvm.masked.load.v{lanes}{'i' if self.kind == I8 else 'f'}{bits(self.kind)}.p0"
        align = I32(bits(self.kind) // 8)
        return call_named(name, zeros.type, self._typed(offset, lanes), align, inside.code, zeros)

    def __setitem__(self, offset: Any, value: Value) -> None:
        builder().store(value.code, self._typed(offset, value.lanes), align=bits(self.kind) // 8)


def prefetch(address: Value) -> None:
    pointer = builder().inttoptr(address.code, I8.as_pointer())
    call_named("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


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


def steps(start: Any, stop: Any, step: int = 1) -> Iterator[Value]:
    """A run-time loop; its Python body runs once. LLVM is told to leave it rolled, which saves compile time."""
    code, index = builder(), Variable(constant(start))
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
        array = array_parts(context, builder(), numba_type, code)
        element = context.get_data_type(numba_type.dtype)
        shape = [Value(each) for each in members(builder(), array.shape)]
        strides = [Value(each) / (bits(element) // 8) for each in members(builder(), array.strides)]
        return Memory(
            array.data, element, size=Value(array.size), shape=shape, strides=strides, layout=numba_type.layout
        )
    if isinstance(numba_type, types.BaseNamedTuple):
        fields = zip(numba_type.fields, numba_type, members(builder(), code), strict=True)
        return SimpleNamespace(**{name: _unpack(context, *field) for name, *field in fields})
    return numba_type.value if isinstance(numba_type, types.Dummy) else Value(code)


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
        def typer(_: Any, *kinds: Any) -> Any:
            return result(*kinds), generate

        parameters = inspect.signature(write).parameters.values()
        context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        typer.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
        return intrinsic(typer)

    return decorate
