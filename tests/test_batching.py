"""Splitting a batch into chunks changes neither its results nor its peak memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from csilink.arrays import split_into_chunks
from csilink.batching import run_chunks
from csilink.codecs import load
from support import assert_feedback_equal


@given(st.integers(1, 200), st.integers(1, 50), st.integers(1, 8))
def test_gather_preserves_row_order(count, size, threads):
    (joined,) = run_chunks(
        lambda chunk, _: (np.arange(count)[chunk],), split_into_chunks(count, size), threads
    )
    assert joined.tolist() == list(range(count))


@pytest.mark.parametrize("failing_index", [0, 1, 5])
def test_gather_propagates_an_error_from_any_thread(failing_index):
    with pytest.raises(ZeroDivisionError):
        run_chunks(
            lambda chunk, _: (np.array([1 / (chunk.start - failing_index)]),),
            split_into_chunks(9, 1),
            3,
        )


def test_feedback_is_independent_of_the_thread_count(pairs):
    single_threaded, multi_threaded = (
        load("pathcode-48", threads=n).feedback(pairs.h_dl, pairs.h_ul) for n in (1, 16)
    )
    assert_feedback_equal(single_threaded, multi_threaded)


def test_feedback_memory_overhead_is_independent_of_the_batch_size(pairs, link):
    for feedback in (
        load("uplink-only", threads=1).feedback,
        lambda *h: link.feedback(*h, codec="uplink-only"),
    ):
        feedback(pairs.h_dl, pairs.h_ul)
        overhead_bytes = []
        for copies in (1, 10):
            links = [np.tile(h, (copies, 1, 1, 1)) for h in (pairs.h_dl, pairs.h_ul)]
            tracemalloc.start()
            result = feedback(*links)
            overhead_bytes.append(tracemalloc.get_traced_memory()[1] - result.precoder.nbytes)
            tracemalloc.stop()
        assert overhead_bytes[1] < overhead_bytes[0] + 2e6
