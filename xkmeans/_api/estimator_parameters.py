"""Checking an estimator's parameters, with the messages and the kinds of exception that scikit-learn's give.

scikit-learn's own machinery for this is private, and may change in any release.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np


class InvalidParameterError(ValueError, TypeError):
    """A parameter has a wrong type or value. As with scikit-learn's, an `except` for either catches it."""


class Constraint(NamedTuple):
    """One form that a parameter may take."""

    wording: str
    accepts: Callable[[Any], bool]


def whole_from(least: int) -> Constraint:
    def accepts(value: Any) -> bool:
        return isinstance(value, Integral) and int(value) >= least

    return Constraint(f"an int in the range [{least}, inf)", accepts)


def real_from(least: float) -> Constraint:
    def accepts(value: Any) -> bool:
        return isinstance(value, Real) and least <= float(value) < math.inf

    return Constraint(f"a float in the range [{float(least)}, inf)", accepts)


def one_of(*choices: str) -> Constraint:
    listed = ", ".join(map(repr, choices))
    return Constraint(f"a str among {{{listed}}}", lambda value: isinstance(value, str) and value in choices)


def instance_of(kind: type, name: str) -> Constraint:
    return Constraint(f"an instance of {name!r}", lambda value: isinstance(value, kind))


def _is_array_like(value: Any) -> bool:
    return not np.isscalar(value) and any(hasattr(value, name) for name in ("__len__", "shape", "__array__"))


def _is_seed(value: Any) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 2**32  # what `RandomState` takes


NONE = Constraint("None", lambda value: value is None)
BOOLEAN = Constraint("an instance of 'bool'", lambda value: isinstance(value, bool | np.bool_))
CALLABLE = Constraint("a callable", callable)
ARRAY_LIKE = Constraint("an array-like", _is_array_like)
SEED = Constraint("an int in the range [0, 4294967295]", _is_seed)


def check_parameters(estimator: object, constraints: Mapping[str, Sequence[Constraint]]) -> None:
    """Refuse the first parameter that meets none of its constraints."""
    for name, allowed in constraints.items():
        value = getattr(estimator, name)
        if not any(constraint.accepts(value) for constraint in allowed):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(estimator).__name__} must be "
                f"{_alternatives(constraint.wording for constraint in allowed)}. Got {value!r} instead."
            )


def _alternatives(wordings: Iterable[str]) -> str:
    *others, last = wordings
    return f"{', '.join(others)} or {last}" if others else last
