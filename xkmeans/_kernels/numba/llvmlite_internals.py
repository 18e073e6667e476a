"""All that xkmeans relies on in llvmlite beyond its documented interface. Only speed depends on any of it."""

from typing import Any

from llvmlite import ir

_KEEP_ROLLED = (
    ["llvm.loop.unroll.disable"],
    ["llvm.loop.vectorize.width", ir.IntType(32)(1)],
    ["llvm.loop.interleave.count", ir.IntType(32)(1)],
)


def _loop_hints(module: ir.Module) -> Any:
    """A loop's metadata starts with itself, which llvmlite has no public way to write."""
    hints = [module.add_metadata(hint) for hint in _KEEP_ROLLED]
    node = ir.values.MDValue(module, hints, str(len(module.metadata)))
    node.operands = (node, *node.operands)
    return node


def _can_hint() -> bool:
    try:
        module = ir.Module()
        name = _loop_hints(module).get_reference()
        return f"{name} = !{{ {name}," in str(module)
    except Exception:
        return False


_CAN_HINT = _can_hint()


def keep_rolled(back_branch: Any) -> None:
    """Ask LLVM to leave a loop as it is written, which saves compile time."""
    if _CAN_HINT:
        back_branch.set_metadata("llvm.loop", _loop_hints(back_branch.module))


def factors_of(value: Any) -> tuple[Any, ...] | None:
    """The two factors of a value, if it is known to be a product of floats."""
    factors = tuple(getattr(value, "operands", ()))
    return factors if getattr(value, "opname", "") == "fmul" and len(factors) == 2 else None
