import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xkmeans._core.exact_sums import Total, add_columns, grid_for, split


@given(st.lists(st.floats(-1e100, 1e100).filter(lambda x: x == 0 or abs(x) > 1e-200), min_size=1, max_size=40))
def test_parts_add_up_without_rounding(values):
    sizes = [abs(value) for value in values if value] or [1.0]
    parts = split(np.array(values), grid_for(max(sizes), math.ulp(min(sizes)), len(values)))
    assert sum(Fraction(part.sum()) for part in parts) == sum(map(Fraction, values))


@given(st.lists(st.floats(0, 1e290), min_size=1, max_size=40), st.randoms())
def test_a_total_depends_on_neither_order_nor_chunks(values, random):
    whole = float(Total.of(np.array(values)))
    random.shuffle(values)
    cut = random.randrange(len(values))
    assert float(Total.of(np.array(values[cut:])) + Total.of(np.array(values[:cut]))) == whole
    assert whole == pytest.approx(math.fsum(values), rel=1e-15, abs=1e-310)


@pytest.mark.parametrize("d", [3, 200])
@pytest.mark.parametrize("n", [1, 9, 10_000])
def test_columns_are_added_from_the_left(n, d):
    assert add_columns(np.array([[2.0**53] + [1.0] * (d - 1)] * n)).tolist() == [2.0**53] * n
