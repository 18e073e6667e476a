"""All that xkmeans relies on in Numba beyond its documented interface.

Each assumption is checked before anything is built on it. Where a public way exists, a failed check takes that. The
others raise `ImportError` as this module loads, upon which the portable kernels run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types

try:
    from numba.core.cpu import CPUTargetOptions
    from numba.core.registry import cpu_target
except ImportError as error:
    raise ImportError(f"Numba {numba.__version__} has moved a module that xkmeans needs: {error}") from error

# Kernels allocate nothing, so they need no reference counts. A saved call could not be repeated if they had them.
NO_REFERENCE_COUNTS = {"_nrt": False}

_WORD = ir.IntType(64)
_HIDDEN_PARAMETERS = ("retptr", "excinfo")  # where a compiled function leaves its result and its exception
_THREAD_PARAMETER = "arg.thread"


class ArrayParts(NamedTuple):
    """The LLVM values in an array. `shape` and `strides` are aggregates, and strides count bytes."""

    data: Any
    size: Any
    shape: Any
    strides: Any


def array_parts(context: Any, builder: Any, array_type: Any, array: Any) -> ArrayParts:
    parts = context.make_array(array_type)(context, builder, array)
    return ArrayParts(parts.data, parts.nitems, parts.shape, parts.strides)


def with_data(context: Any, builder: Any, array_type: Any, array: Any, data: Any) -> Any:
    """An array like `array`, that starts at another address."""
    parts = context.make_array(array_type)(context, builder, array)
    parts.data = data
    return parts._getvalue()


def emit_repeater(kernel: ir.Function) -> tuple[ir.Function, list[Any]]:
    """Write a function that calls a kernel again, and return it with the kernel's arguments that it needs saved.

    It takes the address of those, each in a word of its own, and the number to pass as the kernel's `thread`.
    """
    _check_convention(kernel)
    hidden, arguments = kernel.args[: len(_HIDDEN_PARAMETERS)], kernel.args[len(_HIDDEN_PARAMETERS) :]
    repeater = ir.Function(kernel.module, ir.FunctionType(ir.VoidType(), [_WORD, _WORD]), f"{kernel.name}.repeat")
    repeater.linkage = "internal"
    builder = ir.IRBuilder(repeater.append_basic_block())
    address, thread = repeater.args

    def saved(place: int, argument: Any) -> Any:
        if argument.name == _THREAD_PARAMETER:
            return thread
        word = builder.inttoptr(builder.add(address, _WORD(8 * place)), argument.type.as_pointer())
        return builder.load(word, typ=argument.type)

    outputs = [builder.bitcast(builder.alloca(_WORD), each.type) for each in hidden]  # Each receives a pointer.
    builder.call(kernel, [*outputs, *map(saved, range(len(arguments)), arguments)])
    builder.ret_void()
    return repeater, list(arguments)


def _check_convention(kernel: ir.Function) -> None:
    """A kernel must take two hidden pointers, and then its arguments taken apart into numbers and pointers."""
    hidden, arguments = kernel.args[: len(_HIDDEN_PARAMETERS)], kernel.args[len(_HIDDEN_PARAMETERS) :]
    threads = [each for each in arguments if each.name == _THREAD_PARAMETER]
    is_known = (
        tuple(each.name for each in hidden) == _HIDDEN_PARAMETERS
        and all(isinstance(each.type, ir.PointerType) for each in hidden)
        and all(each.name.startswith("arg.") and _fits_word(each.type) for each in arguments)
        and [each.type for each in threads] == [_WORD]
    )
    if not is_known:
        raise TypeError("it passes arguments in another way")


def _fits_word(llvm_type: Any) -> bool:
    if isinstance(llvm_type, ir.IntType):
        return bool(llvm_type.width <= _WORD.width)
    return isinstance(llvm_type, ir.PointerType | ir.FloatType | ir.DoubleType)


def _check() -> None:
    """Try the functions above on a kernel that is declared, but neither compiled nor run."""
    if not all(hasattr(CPUTargetOptions, option) for option in NO_REFERENCE_COUNTS):
        raise TypeError("its reference counts cannot be turned off")
    context = cpu_target.target_context
    array_type = types.Array(types.float64, 2, "C")
    argument_types = types.int64, types.Tuple((array_type, types.float32, types.boolean))
    kernel = ir.Function(ir.Module(), context.call_conv.get_function_type(types.none, argument_types), "kernel")
    context.call_conv.decorate_function(kernel, ("thread", "bundle"), argument_types)
    emit_repeater(kernel)

    builder = ir.IRBuilder(kernel.append_basic_block())
    array = context.get_constant_null(array_type)
    with_data(context, builder, array_type, array, array_parts(context, builder, array_type, array).data)


try:
    _check()
except Exception as error:
    raise ImportError(f"xkmeans does not know Numba {numba.__version__}: {error}") from error


def direct_entry(kernel: Any, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """A kernel for arguments of these types, without the dispatcher's look at each, which outlasts a small pass."""
    entry = kernel.compile(tuple(map(numba.typeof, arguments)))
    return entry if callable(entry) else kernel


def load_quickly(kernel: Any) -> None:
    """Have a cached kernel load without Numba's imports of all that it can compile, and of SciPy."""
    cache: Any = getattr(kernel, "_cache", None)
    if hasattr(cache, "load_overload") and hasattr(cache, "_load_overload"):
        cache.load_overload = partial(_load, cache._load_overload, cache.load_overload)


def _load(quick: Callable[..., Any], usual: Callable[..., Any], wanted: tuple[Any, ...], *others: Any) -> Any:
    """Two processes that compile at once can be given the same file name, so a file may hold code for other types."""
    try:
        found = quick(wanted, *others)
    except TypeError:  # The private method takes other arguments now.
        found = usual(wanted, *others)
    return found if found is not None and found.signature.args == wanted else None
