"""The GPU that the tests and the benchmark use: CuPy's where one works, and otherwise a stand-in.

That is `cupy_stand_in` for the arrays, and Triton's interpreter for the kernels.
"""

import os
from contextlib import ExitStack, contextmanager
from unittest import mock

import cupy_stand_in

from xkmeans._kernels import cuda

REAL = not os.environ.get("TRITON_INTERPRET") and cuda.cupy_obstacle() is None
if not REAL:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it loads.


@contextmanager
def open_gpu(checked=False, truncating=False):
    """The device and the card that `backend="cupy"` finds meanwhile.

    Unless `checked`, the kernels skip their first-use check, so that a fault shows in the test that meets it. A card
    that is `checked` starts with no verdicts.
    """
    from xkmeans._kernels.triton import card, trial

    with ExitStack() as held:
        if not REAL:
            from interpreter import InterpretedCard

            held.enter_context(cupy_stand_in.installed())
            stand_in = InterpretedCard(cuda.specs_of(cuda.cupy_device()), truncating)
            held.enter_context(mock.patch.dict(card._cards, {0: stand_in}))
        device = cuda.cupy_device()
        held.enter_context(mock.patch.object(card.card_of(device), "verdicts", {}))
        held.enter_context(mock.patch.object(trial, "verdict", trial.verdict if checked else lambda *_: None))
        yield device, card.card_of(device)
