import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom.plans import ordering
from batchloom.plans.plan import STRETCH, Constant, Held, constant, counting
from tests.plans.test_ordering import planning


def test_a_search_in_a_long_plan_reads_only_what_it_needs():
    thirds, values = counting(10**15).having(np.floor_divide, 3), np.array([10**14, -1, 7, 10**15, 10**15 // 6])
    assert thirds.search(values).tolist() == [3 * 10**14, 0, 21, 10**15, 10**15 // 6 * 3]


@settings(max_examples=15)
@given(seed=st.integers(0, 99), share=st.sampled_from([0.01, 0.9]), kinds=st.sampled_from([3, 1000]))
def test_the_item_at_a_rank_is_that_of_a_sort(seed, share, kinds):
    rng = np.random.default_rng(seed)
    values, among = rng.integers(0, kinds, 900), np.append(rng.random(899) < share, True)
    rank = int(rng.integers(among.sum()))
    with planning(97) as planner:
        assert ordering.item_at_rank(planner, Held(values), Held(among), rank) == sorted(values[among])[rank]


def test_a_long_plan_is_computed_in_tiles_and_a_view_stays_one():
    values, lengths = np.arange(20 * STRETCH + 5), []
    doubled = Held(values).map(lambda part: lengths.append(len(part)) or 2 * part)
    np.testing.assert_array_equal(doubled.read(3), 2 * values[3:])
    assert max(lengths) == STRETCH
    assert np.shares_memory(Held(values).map(np.asarray).read(), values)


def test_what_follows_from_a_constant_is_what_its_items_would_give():
    mixed, numbers = Held(np.array([True, False, True])), Held(np.array([5, 6, 7]))
    for flag in (True, False):
        known, plain = constant(3, flag), Held(np.full(3, flag))
        for make in (
            lambda mask: mask & mixed,
            lambda mask: mixed & mask,
            lambda mask: mask | mixed,
            lambda mask: mixed | ~mask,
            lambda mask: numbers.where(mask),
            lambda mask: mask[1:],
            lambda mask: mask.through(np.array([[1, 2], [3, 4]])).at(Held(np.array([0, 2]))),
        ):
            np.testing.assert_array_equal(make(known).read(), make(plain).read(), strict=True)
        with planning(2) as planner:
            assert planner.count(known) == planner.count(plain) == 3 * flag
    assert isinstance(~constant(10**15, True) & counting(10**15).equals(3), Constant)
