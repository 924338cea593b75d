import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchloom.core.kernels.mixing import apportion, golden_ranks
from batchloom.core.kernels.randomness import permutations, stream, streams
from batchloom.core.strategies import STRATEGIES, Oversample

counts = st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(any).map(np.array)


@pytest.mark.parametrize("count", [1, 2, 89, 100_003])
def test_golden_ranks_are_those_that_a_sort_gives(count):
    ranks = np.argsort(np.argsort(np.arange(count, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)))
    for start in (0, count // 3, count - 1):
        assert golden_ranks(count, start, count).tolist() == ranks[start:].tolist()


def test_golden_ranks_stay_exact_among_billions():
    count, start = 5 * 10**9, 3 * 10**9
    assert golden_ranks(count, start, start + 1000)[-1] == golden_ranks(count, start + 999, start + 1000)[0]


def test_many_streams_at_once_are_the_streams_of_each():
    assert streams(2**63 + 5, "laps", np.array([0, 17])).tolist() == [stream(2**63 + 5, "laps", n) for n in (0, 17)]


@given(counts=counts, size=st.integers(1, 9), data=st.data())
def test_any_range_of_a_pattern_is_that_of_the_whole(counts, size, data):
    weights = np.array([data.draw(st.integers(1, 2)) for _ in counts])
    for pattern in (strategy(counts, size, weights, 7, 1) for strategy in STRATEGIES.values()):
        start = data.draw(st.integers(0, len(pattern)))
        stop, whole = data.draw(st.integers(start, len(pattern))), pattern.classes(0, len(pattern))
        assert np.bincount(whole, minlength=len(counts)).tolist() == pattern.totals.tolist()
        assert pattern.classes(start, stop).tolist() == whole[start:stop].tolist()


@given(counts=counts, data=st.data())
def test_a_class_is_drawn_in_the_permutations_of_its_own_stream(counts, data):
    laps, expected = Oversample(counts, 8, np.ones(len(counts), int), 9, 3), []
    for code in np.flatnonzero(counts).tolist():
        drawn = permutations(stream(3, "laps", code), 72, counts[code]).ravel()[: laps.totals[code]]
        expected += (drawn + counts[:code].sum()).tolist()
    start = data.draw(st.integers(0, 72))
    stop = data.draw(st.integers(start, 72))
    assert laps.draws(start, stop).tolist() == expected[start:stop]


def test_shares_stay_exact_past_64_bits():
    assert apportion(10**12, np.array([3 * 10**9, 10**9]), np.array([1, 1])).tolist() == [75 * 10**10, 25 * 10**10]
