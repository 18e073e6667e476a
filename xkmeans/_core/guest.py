"""Running in someone else's process: xkmeans shares no lock between calls, and depends on no setting of the host's."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np

T = TypeVar("T")

# Decorates each function through which a user's program or a Dask worker enters. Underflow is part of the design, so
# the host's `np.seterr` must not make it an error. These are NumPy's defaults, and they hold for this thread alone.
own_error_state = np.errstate(under="ignore", over="warn", divide="warn", invalid="warn")


class cached_property(Generic[T]):
    """`functools.cached_property` as of Python 3.12.

    Before that it had one lock for all instances. A slow table held up every other thread's fit, and a fork could
    inherit the lock held.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: object, owner: type | None = None) -> T | Self:
        if instance is None:
            return self
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value  # From now on, Python finds it there first.
        return value
