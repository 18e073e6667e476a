"""A stand-in for a GPU: the real kernels on NumPy memory, in Triton's interpreter. Import it before Triton.

It is stricter than a card in one way, as any load, store or atomic outside the launch's arrays is an error. With
`truncating`, its matrix products also lose as many bits as the error bound allows tensor cores to.
"""

import os
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from numpy.lib.array_utils import byte_bounds
from triton.runtime import interpreter

from xkmeans._base.arrays import Space
from xkmeans._kernels.gpu import card, cuda, rows
from xkmeans._kernels.gpu.card import Card, address
from xkmeans._kernels.gpu.cuda import Specs

BUILDER = interpreter.interpreter_builder
_patched = set()


class Pointer:
    """The few tensor methods that the interpreter calls."""

    def __init__(self, array):
        self.array, self.dtype = array, array.dtype.name

    def data_ptr(self):
        return address(self.array)

    def _itself(self, *args, **kwargs):
        return self

    untyped_storage = cpu = new_empty = set_ = storage_offset = size = stride = copy_ = _itself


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


class InterpretedCard(Card):
    def __init__(self, truncating=False):
        super().__init__(Specs("interpreter", 90, 227 << 10, 1))
        self.dot = _truncating_dot if truncating else BUILDER.create_dot

    def launch(self, kernel, programs, tile, space, arguments):
        values = [arguments[name] for name in kernel.arg_names]
        values = [value if isinstance(value, int | float | str) else np.asarray(value) for value in values]
        _patched.clear()
        with (
            np.errstate(all="ignore"),
            _fenced([value for value in values if isinstance(value, np.ndarray)]),
            mock.patch.object(rows, "libdevice", SimpleNamespace(pow=_pow)),
            mock.patch.object(BUILDER, "create_dot", self.dot),
            mock.patch.object(interpreter.InterpretedFunction, "__call__", _call),
        ):
            kernel[(programs,)](*(Pointer(value) if isinstance(value, np.ndarray) else value for value in values))


@contextmanager
def as_gpu(stand_in):
    """Let `backend="cupy"` find this card, with NumPy playing CuPy. Only direct calls to CUDA are replaced."""
    space = Space("cupy", np, "cpu")
    answers = {"cupy_obstacle": None, "cupy_space": space, "ordinal": 0, "free_bytes": 1 << 36}
    answers |= {"specs_of": stand_in.specs, "on_device": nullcontext()}
    fakes = {name: lambda *_, answer=answer: answer for name, answer in answers.items()}
    plain_copies = mock.patch("xkmeans._rows.upload._PinnedCopier", return_value=None)
    with mock.patch.multiple(cuda, **fakes), mock.patch.dict(card._cards, {0: stand_in}), plain_copies:
        yield space
