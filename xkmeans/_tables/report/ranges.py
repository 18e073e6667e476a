"""Noticing new rows that lie far outside the fitted ones, as when an amount arrives in cents."""

import numpy as np

from xkmeans._tables.encode.encoder import Encoder
from xkmeans._tables.encode.shapes import signed_log
from xkmeans._tables.report.formatting import format_value
from xkmeans._tables.wording import counted

_LEAST_CELLS = 10  # Of fewer, most could lie just outside the range by chance.


class RangeWatch:
    """A cell is *far* if it lies further outside the fitted range than that is wide, on the column's own scale.

    A whole column is amiss too if most of its cells are outside the range at all.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._present, self._outside, self._far = np.zeros((3, len(encoder.features)), np.int64)

    def add(self, block: np.ndarray) -> None:
        for index, (feature, values) in enumerate(zip(self._encoder.features, block, strict=True)):
            if feature.extent is None:
                continue
            self._present[index] += len(values) - np.isnan(values).sum()
            low, high = feature.caps or feature.extent
            outside = values[(values < low) | (values > high)]
            ends, unit = np.array([*feature.extent, low, high]), self._encoder.log_unit(feature)
            if unit:
                outside, ends = signed_log(outside, unit), signed_log(ends, unit)
            width = ends[3] - ends[2]
            self._outside[index] += len(outside)
            self._far[index] += np.count_nonzero((outside < ends[0] - width) | (outside > ends[1] + width))

    def warnings(self) -> list[str]:
        found = []
        counts = zip(self._present.tolist(), self._outside.tolist(), self._far.tolist(), strict=True)
        for feature, (present, outside, far) in zip(self._encoder.features, counts, strict=True):
            is_amiss = present >= _LEAST_CELLS and 2 * outside > present
            if far or is_amiss:
                low, high = (format_value(end, feature) for end in feature.caps or feature.extent or ())
                how = "far outside" if far else "outside"
                found.append(
                    f"{feature.name!r} is {how} the fitted range, {low} to {high}, in {far or outside:,} of "
                    f"{counted(present, 'row')}. Is it in the same unit?"
                )
        return found
