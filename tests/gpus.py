"""The GPU that the tests and the benchmark use: CuPy's where one works, and otherwise Triton's interpreter."""

import os
from contextlib import contextmanager
from unittest import mock

from xkmeans._kernels.gpu import cuda

REAL = cuda.cupy_obstacle() is None
if not REAL:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it loads.


@contextmanager
def open_gpu(checked=False, truncating=False):
    """The space and the card that `backend="cupy"` finds meanwhile.

    Unless `checked`, the kernels skip their first-use check, so that a fault shows in the test that meets it. A card
    that is `checked` starts with no verdicts.
    """
    from xkmeans._kernels.gpu import card, trial

    with (
        _real_gpu() if REAL else _interpreted_gpu(truncating) as space,
        mock.patch.object(card.card_of(space), "verdicts", {}),
        mock.patch.object(trial, "verdict", trial.verdict if checked else lambda *_: None),
    ):
        yield space, card.card_of(space)


@contextmanager
def _real_gpu():
    yield cuda.cupy_space()


def _interpreted_gpu(truncating):
    import interpreter

    return interpreter.as_gpu(interpreter.InterpretedCard(truncating))
