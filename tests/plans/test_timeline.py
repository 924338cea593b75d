"""Training may arrange a timeline in many ranges and serving does in one, and they must agree."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchloom.plans import timeline
from batchloom.plans.plan import Held
from batchloom.plans.planner import IN_MEMORY
from tests.plans.test_ordering import planning


@pytest.mark.slow
@settings(max_examples=20)
@given(seed=st.integers(0, 999), sort=st.booleans(), max_gap=st.sampled_from([None, 7]), padding=st.integers(0, 2))
def test_ranges_give_the_timeline_and_the_windows_of_whole_arrays(seed, sort, max_gap, padding):
    rng = np.random.default_rng(seed)
    series, time = rng.permutation(np.repeat(np.arange(5), [90, 1, 12, 9, 48])), np.zeros(160)
    for number in range(5):
        steps = rng.choice([0, 1, 2, 9], np.count_nonzero(series == number), p=[0.05, 0.5, 0.35, 0.1])
        time[series == number] = np.cumsum(steps * rng.choice([0.5, 3]))[:: rng.choice([1, -1])]
    usable = rng.random(160) > rng.choice([0, 0.05])
    whole = timeline.arrange(IN_MEMORY, Held(usable), Held(series), Held(time), sort, max_gap)
    order, runs = whole.order.read(), whole.runs.read()
    with planning(40) as planner:
        found = timeline.arrange(planner, Held(usable), Held(series), Held(time), sort, max_gap)
        assert (found.order.read().tolist(), found.runs.read().tolist()) == (order.tolist(), runs.tolist())
        starts = timeline.window_starts(planner, found.runs, 4, 2, padding).read()
        bounds = pairwise(runs)
        assert starts.tolist() == [start for low, high in bounds for start in range(low - padding, high - 3, 2)]
        padded = timeline.padded(planner, found.order, found.runs, padding, nothing=160)
        assert padded.read().tolist() == np.insert(order, np.repeat(runs[:-1], padding), 160).tolist()
        shifted = starts + timeline.padding_shifts(planner, found.runs, padding).read()[starts + padding]
        assert shifted.tolist() == (starts + padding * np.searchsorted(runs, starts + padding, side="right")).tolist()
