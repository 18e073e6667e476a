"""All that xkmeans relies on in Numba beyond its documented interface.

Each assumption is checked before anything is built on it. A failed check raises `ImportError` as this module loads,
upon which the portable kernels run.
"""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba import types

try:
    from numba.core import serialize
    from numba.core.compiler import CompileResult
    from numba.core.compiler_lock import global_compiler_lock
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
    if not all(hasattr(CompileResult, method) for method in ("_reduce", "_rebuild")):
        raise TypeError("it stores compiled code in another way")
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


def compile_entry(kernel: Any, argument_types: tuple[Any, ...]) -> Callable[..., Any]:
    """A kernel for arguments of these types, without the dispatcher's look at each, which outlasts a small pass."""
    kernel.compile(argument_types)
    return kernel.get_overload(argument_types)


def as_bytes(kernel: Any, argument_types: tuple[Any, ...]) -> bytes:
    """A compiled kernel, in the form in which Numba's own cache stores it."""
    result = kernel.overloads[argument_types]
    if result.library.has_dynamic_globals:
        raise TypeError("it has written an address of this process into a kernel")
    return serialize.dumps(result._reduce())


def entry_from_bytes(stored: bytes) -> Callable[..., Any]:
    """The reverse of `as_bytes`. Unlike Numba's cache, it does not first import all that Numba can compile."""
    with global_compiler_lock:
        return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(stored)).entry_point
