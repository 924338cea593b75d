"""Work on ranges gives what NumPy gives on whole arrays, wherever the ranges are cut."""

import tempfile
from contextlib import contextmanager
from functools import partial

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom.core.kernels.randomness import random_keys
from batchloom.plans import ordering
from batchloom.plans.plan import Held, counting
from batchloom.plans.planner import Planner
from batchloom.storage.fs import open_folder
from batchloom.tasks.runtime.executor import Executor

cases = given(count=st.integers(0, 600), step=st.sampled_from([40, 97, 1000]), seed=st.integers(0, 99))


@contextmanager
def planning(step, items=10**6):
    with tempfile.TemporaryDirectory() as scratch:
        planner = Planner(Executor(1, 128 * step, lambda *_: None), open_folder(scratch), 8 * step, items)
        assert planner.is_whole or planner.step == step
        yield planner


@settings(max_examples=15)
@cases
def test_a_sort_by_chance_is_one_sort_of_all_the_keys(count, step, seed):
    ids = np.arange(count) * 3
    with planning(step) as planner:
        found = ordering.sort_by_chance(planner, partial(random_keys, seed), Held(ids)).read()
    assert found.tolist() == ids[np.argsort(random_keys(seed, ids))].tolist()


@settings(max_examples=15)
@cases
def test_groups_are_stable_and_ranks_count_earlier_items_with_few_keys_or_many_skewed_ones(count, step, seed):
    for kinds in (3, 400):
        rng = np.random.default_rng(seed)
        keys = np.where(rng.random(count) < 0.5, kinds // 2, rng.integers(0, kinds, count))
        order, sizes = np.argsort(keys, kind="stable"), np.bincount(keys, minlength=kinds)
        with planning(step) as planner:
            assert ordering.group(planner, Held(keys), sizes, counting(count))[0].read().tolist() == order.tolist()
            places = ordering.ranks(planner, Held(keys), np.cumsum(sizes) - sizes).read()
        assert places.tolist() == np.argsort(order).tolist()


@settings(max_examples=15)
@cases
def test_values_are_taken_and_marked_at_places_in_any_order(count, step, seed):
    rng = np.random.default_rng(seed)
    values, places = rng.random(500), rng.integers(0, 500, count)
    with planning(step) as planner:
        for own in (places, np.sort(places)):
            assert ordering.take(planner, Held(values), Held(own)).read().tolist() == values[own].tolist()
        marked = ordering.mark(planner, Held(rng.permutation(np.unique(places))), 500)
        assert planner.nonzero(marked).read().tolist() == sorted(set(places.tolist()))
        assert planner.offsets(Held(places)).read().tolist() == [0, *np.cumsum(places).tolist()]


@settings(max_examples=15)
@cases
def test_a_sort_by_value_is_stable_however_many_keys_are_equal(count, step, seed):
    rng = np.random.default_rng(seed)
    keys = np.where(rng.random(count) < 0.6, 0.5, rng.normal(size=count).round(2))
    with planning(step) as planner:
        (order,) = ordering.sort_by_value(planner, Held(keys), counting(count))
        assert order.read().tolist() == sorted(range(count), key=keys.__getitem__)


def test_a_look_up_far_apart_reads_only_what_it_needs():
    places = np.array([9 * 10**15, 5, 10**12, 6])
    assert counting(10**16).look_up(places).tolist() == places.tolist()
