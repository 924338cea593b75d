import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from batchloom.core.kernels.indexing import (
    TILE,
    cut_by_weight,
    distinct_and_places,
    offsets_of,
    overlaps,
    ramps,
    ranges,
    stable_order,
)

# Keys that share their high bits, and so tie once the low ones are left out.
wide_keys = st.builds(lambda high, low: high << 62 | low, st.integers(0, 3), st.integers(0, 300))


@given(st.lists(st.integers(0, 9)) | st.lists(st.integers(0, 2**40)) | st.lists(wide_keys))
def test_stable_order_is_a_stable_sort_for_keys_of_any_width(keys):
    assert stable_order(np.array(keys, np.uint64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.integers(0, 500), min_size=1))
def test_distinct_ids_and_their_places_give_the_ids_back(ids):
    distinct, places = distinct_and_places(np.array(ids))
    assert (distinct.tolist(), distinct[places].tolist()) == (sorted(set(ids)), ids)


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(0, 30), st.integers(0, 30))
def test_overlaps_cover_a_range_exactly(sizes, start, length):
    offsets = offsets_of(sizes)
    stop = min(start + length, offsets[-1])
    covered = [offsets[piece] + i for piece, low, high in overlaps(offsets, start, stop) for i in range(low, high)]
    assert covered == list(range(start, stop))


@given(st.lists(st.integers(1, 50), min_size=1), st.integers(1, 60))
def test_a_piece_is_within_the_limit_but_for_its_last_item(weights, limit):
    pieces = [weights[start:stop] for start, stop in ranges(cut_by_weight(offsets_of(weights), limit))]
    assert [weight for piece in pieces for weight in piece] == weights
    assert all(sum(piece[:-1]) < limit for piece in pieces)


def test_keys_that_tie_across_the_edge_of_a_tile_are_sorted_in_full():
    keys = np.random.default_rng(0).permutation((np.arange(2 * TILE + 9, dtype=np.uint64) + 1) // 2 << 47)
    keys[::2] |= np.uint64(1)
    np.testing.assert_array_equal(stable_order(keys), np.argsort(keys, kind="stable"))


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 4))), st.integers(1, 3))
def test_ramps_are_ranges_end_to_end(pairs, step):
    firsts, sizes = np.array(pairs, np.int64).reshape(-1, 2).T
    assert ramps(firsts, sizes, step).tolist() == [first + i * step for first, size in pairs for i in range(size)]
