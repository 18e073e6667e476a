"""All that xkmeans relies on in Triton beyond its documented interface.

That is chiefly how to compile a kernel without launching it, and what the result holds. What can be checked without a
compile is checked as this module loads, and a failure raises `ImportError`. The rest is checked after each compile,
and a failure there fails the variant's `trial`. Either way the portable kernels run.
"""

import inspect
import re
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import triton
import triton.language as tl

from xkmeans._kernels.triton.tiles import OLDEST_ARCH, WARP, Tile

try:
    from triton import constexpr_function as constexpr_function  # runs Python while a kernel compiles
    from triton.backends.compiler import BaseBackend, GPUTarget
    from triton.backends.nvidia.compiler import CUDAOptions
    from triton.compiler import ASTSource
    from triton.language import condition as condition  # gives options to a `while` loop
except ImportError as error:
    raise ImportError(f"Triton {triton.__version__} has moved something that xkmeans needs: {error}") from error

BUILD = triton.__version__.replace("_", "-")  # of the compiler, for file names

Path = tuple[int, ...]  # a parameter's place and, for a member of a named tuple, its place in that


class Leaf(NamedTuple):
    """A number or a pointer that a kernel receives at run time."""

    type_name: str  # such as "i32" or "*fp64"
    multiple: int | None  # that it is known to be


class Binary(NamedTuple):
    """A compiled kernel. Its parameters are its leaves in order, and then the spare ones."""

    name: str
    cubin: bytes
    ptx: str
    threads: int
    shared: int  # bytes of shared memory
    spare_parameters: int  # pointers that may be null


@dataclass(frozen=True)
class _ConstantTile:
    """A `Tile` whose attributes the compiler knows to be constants."""

    tile: Tile

    def __getattr__(self, name: str) -> Any:
        return tl.constexpr(getattr(self.tile, name))


def parameter_names(kernel: Any) -> list[str]:
    return list(kernel.arg_names)


def compile_kernel(kernel: Any, arguments: list[Any], leaves: dict[Path, Leaf], tile: Tile, arch: int) -> Binary:
    """Compile a kernel for a card. Whatever in its `arguments` is not among the `leaves` becomes a constant."""
    compiled = triton.compile(_source(kernel, arguments, leaves), target=_target(arch), options=_options(tile))
    return Binary(
        name=compiled.metadata.name,
        cubin=compiled.asm["cubin"],
        ptx=compiled.asm["ptx"],
        threads=WARP * compiled.metadata.num_warps,
        shared=compiled.metadata.shared,
        spare_parameters=_spare_parameters(compiled, len(leaves)),
    )


def _source(kernel: Any, arguments: list[Any], leaves: dict[Path, Leaf]) -> Any:
    constants: dict[Path, Any] = {}

    def declare(path: Path, value: Any) -> Any:
        """The type of a value, as a signature spells it. Constants are noted on the way."""
        if path in leaves:
            return leaves[path].type_name
        if isinstance(value, tuple):
            return type(value)(*(declare((*path, place), member) for place, member in enumerate(value)))
        constants[path] = _ConstantTile(value) if isinstance(value, Tile) else value
        return "constexpr"

    signature = {name: declare((place,), arguments[place]) for place, name in enumerate(parameter_names(kernel))}
    hints = {path: _multiple_hint(leaf.multiple) for path, leaf in leaves.items() if leaf.multiple}
    return ASTSource(kernel, signature, constants, hints)


def _multiple_hint(multiple: int) -> list[list[Any]]:
    return [["tt.divisibility", multiple]]


def _target(arch: int) -> Any:
    return GPUTarget(backend="cuda", arch=arch, warp_size=WARP)


def _options(tile: Tile) -> dict[str, Any]:
    return {
        "num_warps": tile.warps,
        "num_stages": tile.stages,
        "enable_fp_fusion": False,  # The reference cost must round as it does on the host.
        "maxnreg": tile.registers,  # Left to itself, the assembler spills to reach a round number.
    }


def _spare_parameters(compiled: Any, ours: int) -> int:
    """Triton appends pointers to scratch memory, which may be null if the kernel uses none. Check that this is all."""
    declared = re.search(r"\.entry \w+\((.*?)\)", compiled.asm["ptx"], re.DOTALL)
    count = declared[1].count(".param") if declared else 0
    uses_scratch = any(size for name, size in compiled.metadata._asdict().items() if name.endswith("scratch_size"))
    if count < ours or uses_scratch:
        raise RuntimeError(f"Triton {triton.__version__} passes arguments in a way that xkmeans does not know.")
    return count - ours


def _probe(Values: tl.tensor, SIZE: tl.constexpr) -> None:
    """A kernel that is declared, but neither compiled nor run."""


def _check() -> None:
    """Take a kernel up to the point of compiling it."""
    kernel = triton.jit(_probe)
    if parameter_names(kernel) != ["Values", "SIZE"]:
        raise TypeError("it names a kernel's parameters in another way")

    source = _source(kernel, [None, 1], {(0,): Leaf("*fp32", 16)})
    if source.constants != {(1,): 1}:
        raise TypeError("it takes constants in another way")
    if source.attrs != {(0,): BaseBackend.parse_attr("D")}:  # its own mark for a multiple of 16
        raise TypeError("it takes hints of alignment in another way")

    options = _options(Tile(1))
    unknown = options.keys() - {each.name for each in fields(CUDAOptions)}
    if unknown:  # The compiler would ignore them.
        raise TypeError(f"it has no option {', '.join(sorted(unknown))}")
    inspect.signature(triton.compile).bind(source, target=_target(OLDEST_ARCH), options=options)
    inspect.signature(condition).bind(True, disable_licm=True)


try:
    _check()
except Exception as error:
    raise ImportError(f"xkmeans does not know Triton {triton.__version__}: {error}") from error
