"""A strict stand-in for CuPy that counts what a GPU would be asked to do. It runs under `array_api_compat.cupy`.

NumPy computes. As in CuPy, NumPy operands and implicit conversions are refused, and arithmetic and casts flush float32
subnormals to zero. Beyond CuPy, memory that was never written holds huge values.
"""

import operator
import sys
from collections import Counter
from contextlib import contextmanager
from functools import cache
from types import ModuleType, SimpleNamespace

import numpy as np

from xkmeans._kernels import cuda

# Kernel "launches", blocking "reads", "uploads", and the "pinned bytes" that CuPy's pool would keep.
COUNTS = Counter()
CARD = {"name": b"stand-in", "major": 9, "minor": 0, "sharedMemPerBlockOptin": 227 << 10, "multiProcessorCount": 1}

_NO_LAUNCH = ["broadcast_to", "broadcast_arrays", "expand_dims", "moveaxis", "squeeze", "swapaxes", "transpose"]
_ONLY_COPY = ["ascontiguousarray", "copy", "take", "where"]  # They move bits, and so flush nothing.
_ON_HOST = ["can_cast", "finfo", "iinfo", "isdtype", "issubdtype", "result_type"]
_NOT_IN_CUPY = ["matrix_transpose", "vecdot"]
# The launches and reads of those that take several. A sort waits for its scratch memory, and a selection for its size.
_COSTS = {"nonzero": (3, 1), "sort": (2, 1), "argsort": (3, 1), "cumsum": (2, 0), "count_nonzero": (1, 0)}
_MOST_POISONED = 1 << 24  # bytes; larger arrays stay untouched, so that they take no memory


def _flushed(value):
    if not isinstance(value, np.ndarray | np.generic) or value.dtype != np.float32:
        return value
    return np.where(abs(value) < np.finfo(np.float32).smallest_normal, np.copysign(np.float32(0), value), value)


def _unwrapped(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrapped, value))
    return value.host if isinstance(value, ndarray) else value


def _wrapped(value):
    if isinstance(value, list | tuple):
        return tuple(map(_wrapped, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _kernel(function, launches=1, reads=0, flush=_flushed):
    def call(*arguments, **options):
        COUNTS.update(launches=launches, reads=reads)
        options = {name: _unwrapped(value) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrapped(flush(function(*map(flush, _unwrapped(arguments)), **options)))

    return call


def _copying(function, launches=1):
    return _kernel(function, launches, flush=lambda value: value)


def _reading(convert):
    def read(self):
        COUNTS.update(reads=1)
        return convert(self.host)

    return read


def _in_place(function):
    def update(self, other):
        self.host[...] = _kernel(function)(self, other).host.astype(self.dtype, casting="same_kind")
        return self

    return update


def _count_indexing(index):
    """A mask is first turned into places, and an array of places is a gather or a scatter."""
    arrays = [each for each in index if isinstance(each, ndarray)]
    for each in arrays:
        if each.dtype == bool:
            COUNTS.update(launches=2, reads=1)
    COUNTS.update(launches=bool(arrays))
    return bool(arrays)


class Device:
    id = ptr = 0

    def __init__(self, *_, **__):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return 0

    def synchronize(self):
        COUNTS.update(reads=1)


class Stream(Device):
    pass


class ndarray:
    __array_ufunc__ = None
    device = Device()
    get, __float__, __int__, __bool__ = map(_reading, (np.ndarray.copy, float, int, bool))
    copy, view = _copying(np.copy), _copying(np.ndarray.view, launches=0)
    max, min, sum = map(_kernel, (np.max, np.min, np.sum))

    def __init__(self, host):
        self.host = host

    @property
    def T(self):
        return ndarray(self.host.T)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __len__(self):
        return len(self.host)

    def __reduce__(self):
        return _restored, (self.host,)

    def set(self, host):
        if (host.shape, host.dtype) != (self.shape, self.dtype) or not self.flags.forc:
            raise ValueError("set needs a contiguous array of the same shape and dtype")
        COUNTS.update(uploads=1)
        self.host[...] = host

    def astype(self, dtype, copy=True):
        if self.dtype == dtype:
            return self.copy() if copy else self
        return _kernel(np.ndarray.astype)(self, dtype)

    def reshape(self, *shape):
        reshaped = self.host.reshape(*shape)
        COUNTS.update(launches=not np.may_share_memory(reshaped, self.host))
        return ndarray(reshaped)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        _count_indexing(index)
        return ndarray(self.host[_unwrapped(index if any(each is ... for each in index) else (*index, ...))])

    def __setitem__(self, index, value):
        index = index if isinstance(index, tuple) else (index,)
        COUNTS.update(launches=not _count_indexing(index))
        value = _unwrapped(value)
        is_cast = getattr(value, "dtype", None) != self.dtype
        self.host[_unwrapped(index)] = _flushed(np.asarray(_flushed(value), self.dtype)) if is_cast else value


def _restored(host):
    return ndarray(host)


for _name in ["shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "flags"]:
    setattr(ndarray, _name, property(operator.attrgetter(f"host.{_name}")))
for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
    "matmul",
]:
    _function = getattr(operator, f"__{_name}__")
    setattr(ndarray, f"__{_name}__", _kernel(_function))
    setattr(ndarray, f"__r{_name}__", _kernel(lambda a, b, function=_function: function(b, a)))
    setattr(ndarray, f"__i{_name}__", _in_place(_function))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(ndarray, f"__{_name}__", _kernel(getattr(operator, _name)))


def asarray(value, dtype=None):
    if isinstance(value, ndarray):
        return value if dtype is None else value.astype(dtype, copy=False)
    host = np.array(value, dtype)
    COUNTS.update({"uploads": 1, "pinned bytes": host.nbytes})
    return ndarray(host)


def empty(shape, dtype=float):
    host = np.empty(shape, dtype)
    if host.nbytes <= _MOST_POISONED:
        host.reshape(-1).view(np.uint8).fill(0x7F)
    return ndarray(host)


def _joining(function):
    return lambda arrays, axis=0: _copying(function, min(len(arrays), 8))(arrays, axis=axis)


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members, __path__=[])
    return module


def _twin(name, value):
    """What stands for a public member of NumPy."""
    if not callable(value) or isinstance(value, type) or name in _ON_HOST:
        return value
    if name in _NO_LAUNCH or name in _ONLY_COPY:
        return _copying(value, launches=name in _ONLY_COPY)
    return _kernel(value, *_COSTS.get(name, ()))


@cache
def _modules():
    runtime = SimpleNamespace(is_hip=False, getDevice=lambda: 0, getDeviceCount=lambda: 1)
    runtime.getDeviceProperties, runtime.memGetInfo = lambda _: CARD, lambda: (64 << 30, 64 << 30)
    calls = _module("cupy.cuda", Device=Device, Stream=Stream, get_current_stream=Stream, runtime=runtime)
    public = {name: value for name, value in vars(np).items() if name[0] != "_" and name not in _NOT_IN_CUPY}
    members = {name: _twin(name, value) for name, value in public.items() if not isinstance(value, ModuleType)}
    members |= {"ndarray": ndarray, "asarray": asarray, "empty": empty, "reshape": ndarray.reshape}
    members |= {"concatenate": _joining(np.concatenate), "stack": _joining(np.stack), "cuda": calls}
    members["get_default_memory_pool"] = lambda: SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0)
    for part in ("linalg", "fft"):
        theirs = getattr(np, part)
        members[part] = _module(f"cupy.{part}", **{name: getattr(theirs, name) for name in theirs.__all__})
    cupy = _module("cupy", __version__="14.2.0", **members)
    return {
        each.__name__: each for each in (cupy, calls, cupy.linalg, cupy.fft, _module("cupy.cuda.device", Device=Device))
    }


@contextmanager
def installed(major=9):
    """Meanwhile, `import cupy` finds the stand-in, with a card of this compute capability."""
    CARD["major"] = major
    cuda._specs.cache_clear()
    before = {name: sys.modules.pop(name, None) for name in _modules()}
    sys.modules.update(_modules())
    try:
        yield _modules()["cupy"]
    finally:
        cuda._specs.cache_clear()
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module is not None:
                sys.modules[name] = module


@contextmanager
def counting():
    """A counter that holds, afterwards, what was done meanwhile."""
    before, found = COUNTS.copy(), Counter()
    yield found
    found.update(COUNTS - before)
