"""Re-chunking a stream of rows, and reading one ahead."""

import threading
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xkmeans._core.option_names import option, spelled_as_flags
from xkmeans._core.streams import prefetched, rechunked


@given(st.lists(st.integers(0, 9), max_size=8), st.integers(1, 12))
def test_chunks_have_one_size_though_the_reader_reuses_its_buffer(lengths, size):
    def pieces():
        buffer = np.empty(9, int)
        start = 0
        for length in lengths:
            buffer[:length] = range(start, start + length)
            start += length
            yield buffer[:length]

    chunks = list(rechunked(pieces(), size, lambda parts: [row for part in parts for row in part.tolist()]))
    rows = list(range(sum(lengths)))
    assert chunks == [rows[start : start + size] for start in range(0, len(rows), size)]


def test_the_reader_stays_one_item_ahead_and_ends_with_its_stream():
    items = iter(range(10))
    with closing(prefetched(items, "test-reader")) as stream:
        assert next(stream) == 0
    assert next(items) == 2
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("test-reader")]


def test_an_error_of_the_reader_comes_in_its_turn_and_in_the_callers_terms():
    def items():
        yield 1
        raise ValueError(option("header_row"))

    with spelled_as_flags():
        stream = prefetched(items(), "test-reader")
        assert next(stream) == 1
        with pytest.raises(ValueError, match="--header-row"):
            next(stream)
    assert option("header_row") == "header_row="
