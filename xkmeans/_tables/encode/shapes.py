"""What `scale="auto"` makes of one column's shape: whether it is a skewed amount, and whether a few values are wild.

The *bulk* of a column is its values but for a few at each end. A value is *wild* if it lies further from the bulk than
the bulk is wide: for normal values, six standard deviations from the mean.
"""

import math
from typing import NamedTuple

import numpy as np

_FEW = 0.02  # of the values at each end. A larger group can be a cluster in its own right,
_HANDFUL, _HANDFUL_SHARE = 6, 0.04  # but not if it is only this many, and this share.
_NEARLY_ALL = 0.9  # of a column's values
_LEAST_FOR_WILD, _LEAST_FOR_LOG = 10, 20  # values. Fewer have no shape to speak of.
_HIGH_SKEWNESS = 1.0  # by Bulmer's rule of thumb
_KEPT_SKEWNESS = 0.6  # the most of it that a logarithm may leave
_UNIT_QUANTILE = 0.05  # of the positive values. A log scale is linear below it, so zeros lie near the least amounts.


class Shape(NamedTuple):
    log_unit: float = 0.0  # see `Feature`
    caps: tuple[float, float] | None = None  # the least and the greatest value that is not wild, if any is
    fences: tuple[float, float] = (-math.inf, math.inf)  # beyond which a value is wild
    is_rare: bool = False  # whether nearly all values are one, so that any other would be many deviations away


def signed_log(values: np.ndarray, unit: float) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values) / unit), values)


def signed_exp(logs: np.ndarray, unit: float) -> np.ndarray:
    """The reverse of `signed_log`."""
    return np.copysign(np.expm1(np.abs(logs)) * unit, logs)


@np.errstate(over="ignore", invalid="ignore")  # A fence at infinity holds no value back, as it should.
def shape_of(sample: np.ndarray, least: float, greatest: float) -> Shape:
    """From a sample of a column without NaN, and the ends of the whole column."""
    if len(sample) < _LEAST_FOR_WILD:
        return Shape()
    values = np.sort(sample)
    unit = _log_unit(values)
    ends = _bulk(values)[[0, -1]]
    if ends[0] == ends[1]:
        return Shape(unit, is_rare=True)
    is_rare = bool(np.mean(values == values[len(values) // 2]) >= _NEARLY_ALL)
    ends = signed_log(ends, unit) if unit else ends
    fences = ends + np.array([-1, 1]) * (ends[1] - ends[0])
    low, high = (signed_exp(fences, unit) if unit else fences).tolist()
    if low <= least and greatest <= high:
        return Shape(unit, is_rare=is_rare)
    tame = values[(values >= low) & (values <= high)]
    caps = float(tame[0]) if least < low else least, float(tame[-1]) if greatest > high else greatest
    return Shape(unit, caps, (low, high), is_rare)


def _bulk(values: np.ndarray) -> np.ndarray:
    few = math.ceil(max(_FEW * len(values), min(_HANDFUL, _HANDFUL_SHARE * len(values))))
    return values[few:-few]


def _log_unit(values: np.ndarray) -> float:
    """For sorted amounts that a logarithm makes far more even, its unit; otherwise 0.

    A small group far from the rest is skewed too, but as much so on any scale. Zeros are such a group.
    """
    amounts = values[values > 0]
    if len(amounts) < _LEAST_FOR_LOG or np.mean(values >= 0) < _NEARLY_ALL:  # A few refunds do not count.
        return 0.0
    unit, bulk = float(np.quantile(amounts, _UNIT_QUANTILE, method="lower")), _bulk(amounts)
    skewness = _skewness(bulk)
    is_skewed = skewness > _HIGH_SKEWNESS + math.sqrt(6 / len(bulk)) / 2  # with half its standard error to spare
    return unit if is_skewed and _skewness(signed_log(bulk, unit)) < _KEPT_SKEWNESS * skewness else 0.0


def _skewness(values: np.ndarray) -> float:
    deviations = (values - values.mean()) / (np.ptp(values) or 1)
    variance = np.mean(deviations**2)
    return float(np.mean(deviations * deviations * deviations) / variance**1.5) if variance else 0.0
