"""Checks of single arguments, with messages that name them."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from xkmeans._core.option_names import option_name

Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    """Refuse a value that is not among `choices`."""
    comparable = value is None or isinstance(value, str)  # An array would be compared cell by cell.
    if not comparable or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{_subject(name)} must be one of {listed}; got {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    """The value as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{_subject(name)} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def check_amount(name: str, value: Any) -> float:
    """The value as a float, if it is finite and not negative."""
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{_subject(name)} must be a finite number of at least 0, got {value!r}.")
    return float(value)


def check_options(function: str, given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that a public function does not take, before Python names an inner one in its place."""
    for name in given:
        if name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"It takes {', '.join(known)}."
            raise TypeError(f"{function} has no option {name!r}. {hint}")


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of the options that a function takes by keyword alone."""
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def _subject(name: str) -> str:
    """A keyword in the caller's spelling; a phrase such as "Each of ks" as it is."""
    return option_name(name) if name.isidentifier() else name


def as_generator(random_state: Seed) -> np.random.Generator:
    """The host generator that makes every random draw of a call. NumPy's global state is never used."""
    if isinstance(random_state, np.random.RandomState):
        entropy = random_state.randint(2**31, size=4)  # about the 128 bits that a generator's seed holds
        return np.random.default_rng(entropy)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_count("random_state", random_state, least=0))
