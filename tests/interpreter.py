"""A stand-in for a card: the real kernels on host memory, in Triton's interpreter. Import it before Triton.

It is stricter than a card in one way, as any load, store or atomic outside the launch's arrays is an error. With
`truncating`, its matrix products also lose as many bits as the error bound allows tensor cores to.
"""

import os
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from cupy_stand_in import COUNTS
from numpy.lib.array_utils import byte_bounds
from triton.runtime import interpreter

from xkmeans._kernels.triton import rows
from xkmeans._kernels.triton.card import Card, parameters, type_of

BUILDER = interpreter.interpreter_builder
_patched = set()


def _passed(value, arrays):
    """An argument as a compiled kernel receives it. Its arrays are added to `arrays`."""
    if isinstance(value, tuple):
        return type(value)(*(_passed(each, arrays) for each in value))
    kind = tl.str_to_ty(type_of(value), None)
    if kind.is_ptr():
        arrays.append(value.host if hasattr(value, "host") else np.asarray(value))
        cell = np.array([arrays[-1].ctypes.data], np.uint64)
    else:
        cell = np.array([value], {"int32": np.int32, "int64": np.int64, "fp64": np.float64}[kind.name])
    return tl.tensor(interpreter.TensorHandle(cell, kind), kind)


def _pow(base, exponent):
    handle = interpreter.TensorHandle(base.handle.data ** float(exponent.handle.data.flat[0]), tl.float64)
    return tl.tensor(handle, base.type)


def _call(function, *args, **kwargs):
    """Call a device function. Triton would first patch its whole language again, which takes most of the time."""
    if function.fn.__module__.startswith("triton") and function.fn.__module__ not in _patched:
        _patched.add(function.fn.__module__)
        interpreter._patch_lang(function.fn)
    return function.rewrite()(*args, **kwargs)


@contextmanager
def _fenced(arrays):
    starts, stops = np.array([byte_bounds(array) for array in arrays], np.uint64).T

    def fence(method, pointer_at, mask_at):
        def fenced(*arguments):
            places = arguments[pointer_at].data
            places = places[np.broadcast_to(arguments[mask_at].data, places.shape).astype(bool)]
            if places.size and not ((starts <= places.min()) & (places.max() < stops)).any():
                raise IndexError(f"{method} outside the launch's arrays")
            return real(*arguments)

        real = getattr(BUILDER, method)
        return mock.patch.object(BUILDER, method, fenced)

    with fence("create_masked_load", 0, 1), fence("create_masked_store", 0, 2), fence("create_atomic_rmw", 1, 3):
        yield


def _truncating_dot(a, b, total, *_):
    """Eight products at a time are cut to the 24 bits of the largest addend, and so is their sum."""

    def cut(values, largest):
        step = np.ldexp(1.0, np.frexp(largest)[1] - 24)
        return np.trunc(values / step) * step

    sums = total.data.astype(np.float64)
    for at in range(0, a.data.shape[1], 8):
        products = a.data.T[at : at + 8, :, None].astype(np.float64) * b.data[at : at + 8, None, :]
        addends = np.concatenate([products, sums[None]])
        sums = cut(addends, np.abs(addends).max(0)).sum(0)
        sums = cut(sums, sums)
    return interpreter.TensorHandle(sums.astype(np.float32), tl.float32)


def _widened(factor):
    """The interpreter would multiply the bits of a bfloat16 as an integer."""
    if factor.dtype != tl.bfloat16:
        return factor
    return interpreter.TensorHandle((factor.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


class InterpretedCard(Card):
    def __init__(self, specs, truncating=False):
        super().__init__(specs)
        dot = _truncating_dot if truncating else BUILDER.create_dot
        self.dot = lambda a, b, *rest: dot(_widened(a), _widened(b), *rest)

    def attach(self, device):
        pass

    def has_compiled(self, variant):
        return True

    def most_programs(self, kernel, arguments):
        return 2

    def bind(self, kernel, programs, device, arguments):
        arguments = dict(arguments)

        def launch(**changes):
            arguments.update(changes)
            COUNTS.update(launches=1)
            self.run(kernel, programs, arguments)

        return launch

    def run(self, kernel, programs, arguments):
        arrays = []
        values = [arguments[name] if fixed else _passed(arguments[name], arrays) for name, fixed in parameters(kernel)]
        _patched.clear()
        with (
            np.errstate(all="ignore"),
            _fenced(arrays),
            mock.patch.object(rows, "libdevice", SimpleNamespace(pow=_pow)),
            mock.patch.object(BUILDER, "create_dot", self.dot),
            mock.patch.object(tl.condition, "__bool__", lambda self: bool(self.condition), create=True),  # for 3.6
            mock.patch.object(interpreter.InterpretedFunction, "__call__", _call),
        ):
            kernel[(programs,)](*values)
