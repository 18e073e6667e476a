"""Running in someone else's process: xkmeans shares no lock between calls, and depends on no setting of the host's."""

from collections.abc import Callable
from threading import Event, Thread
from typing import Any, Generic, Self, TypeVar, overload

import numpy as np

T = TypeVar("T")

_WAIT_SECONDS = 0.1  # at a time, as Windows lets no Ctrl-C into a wait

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


class _CancelledError(BaseException):
    """Unwinds shielded work whose caller has been interrupted."""


def shielded(work: Callable[[Callable[[], None]], T]) -> T:
    """Call `work(check)` where no signal handler can raise in it: in another thread, for which this one waits.

    Numba would swallow Ctrl-C, report it as an error of its own, or be left half imported. If the wait is interrupted,
    the next `check()` ends the work, and then the interruption goes on.
    """
    results: list[T] = []
    errors: list[BaseException] = []
    cancelled, done = Event(), Event()

    def check() -> None:
        if cancelled.is_set():
            raise _CancelledError

    def run() -> None:
        try:
            results.append(work(check))
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    thread = Thread(target=run, name="xkmeans-compile")
    try:
        thread.start()
    except RuntimeError:  # None can start as Python exits, or past a limit.
        return work(check)
    try:
        while not done.wait(_WAIT_SECONDS):
            pass
    finally:
        cancelled.set()
        thread.join()
    if errors:
        raise errors[0]
    return results[0]
