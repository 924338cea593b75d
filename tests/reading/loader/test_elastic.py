"""An epoch goes on under another world size, and a loader reads one stored worker."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batchloom
from batchloom import InputError
from batchloom.reading.loader.epoch import Epoch
from batchloom.reading.loader.share import Share, Stop
from tests.reading import stores
from tests.reading.loader.test_epoch import blocks_of
from tests.reading.loader.test_loader import rows_by_batch, rows_of
from tests.reading.stores import WINDOW, cycle

FOUR = {"partition": {"workers": 4, "scheme": "random-key"}}
RECIPES = {
    "plain": (stores.table, cycle(131), {}),
    "unequal workers": (stores.table, cycle(131), FOUR),
    "balanced": (stores.table, cycle(70), {"balance": {"batch_size": 8, "mix": {"a": 2}, "batches": 19}}),
    "proportional": (stores.table, cycle(131), FOUR | {"balance": {"batch_size": 8, "strategy": "proportional"}}),
    "windows": (stores.series, cycle(140), {"window": WINDOW, "shuffle": {}}),
    "sparse": (stores.sparse, cycle(131, "012"), {}),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    published = {
        name: make(tmp_path_factory.mktemp("elastic"), labels, **tables)
        for name, (make, labels, tables) in RECIPES.items()
    }
    return {name: (batchloom.open(own.result.store), own) for name, own in published.items()}


def job(data, world_size, state=None, **options):
    """For each step the batches of all ranks, and the state before the first step and after each."""
    loaders = [data.loader(batch_size=8, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)), elastic=True)
        loader.set_epoch(state["epoch"])
    steps, states = [], [loaders[0].state_dict()]
    for batches in zip(*loaders, strict=True):
        steps.append(batches)
        states.append(loaders[0].state_dict())
        assert all(loader.state_dict() == states[-1] for loader in loaders)
    return steps, states


def batches_of(steps):
    return [batch for batches in steps for batch in batches]


def every_course(data, **options):
    """The steps of 4, then 3, then 5 ranks, for every two stops within the epoch."""
    first, states = job(data, 4, epoch=2, **options)
    for stop, state in enumerate(states[:-1]):
        second, later_states = job(data, 3, state, **options)
        yield first[:stop] + second
        for later_stop, later_state in enumerate(later_states[:-1]):
            yield first[:stop] + second[:later_stop] + job(data, 5, later_state, **options)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "unequal workers", "windows", "sparse"])
def test_at_every_stop_of_4_then_3_then_5_ranks_the_unseen_examples_come_once(made, name):
    data, published = made[name]
    x = {
        row: values.tolist()
        for worker, rows in enumerate(published.workers("row"))
        for row, values in zip(rows.tolist(), published.x(f"train/{worker}"), strict=True)
    }
    for steps in every_course(data):
        batches = batches_of(steps)
        assert len(x) - 5 < len(set(rows_of(batches))) == len(rows_of(batches))
        assert {len(batch["row"]) for batch in batches_of(steps[:-1])} == {8}
        for batch in batches:
            values = batch["x"].toarray() if name == "sparse" else batch["x"]
            assert values.tolist() == [x[row] for row in batch["row"]]


def test_at_every_stop_balanced_batches_keep_their_mix_and_no_place_comes_twice(made):
    data, published = made["balanced"]
    stored, labels = Counter(published["train/0/row"].tolist()), cycle(70)
    for steps in every_course(data):
        batches = batches_of(steps)
        assert len(batches) > 19 - 5
        assert Counter(rows_of(batches)) <= stored
        assert all(Counter(labels[row] for row in batch["row"]) == {"a": 4, "b": 2, "c": 2} for batch in batches)


@pytest.mark.parametrize("name", ["unequal workers", "proportional"])
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.slow
def test_under_drop_last_only_full_batches_follow_a_stop(made, name, shuffle):
    for steps in every_course(made[name][0], drop_last=True, shuffle=shuffle):
        batches = batches_of(steps)
        assert {len(batch["row"]) for batch in batches} == {8}
        assert len(set(rows_of(batches))) == len(rows_of(batches))


def units_of(epoch):
    units = []
    for pool in epoch.pools(range(10**6)):
        assert pool.steps.start * epoch.units_per_step == len(units)
        units += np.delete([unit for low, high in pool.ranges for unit in range(low, high)], pool.left_out).tolist()
    return units


@settings(max_examples=100)
@given(
    sizes=st.lists(st.integers(5, 90), min_size=1, max_size=4),
    block=st.integers(1, 20),
    batch=st.integers(1, 5),
    jobs=st.lists(st.tuples(st.integers(1, 5), st.integers(0, 9)), min_size=2, max_size=4),
    flags=st.tuples(st.booleans(), st.booleans()),
)
def test_after_any_stops_less_than_a_step_sits_out(sizes, block, batch, jobs, flags):
    seen, stops = [], ()
    for number, (world, steps) in enumerate(jobs, 1):
        epochs = [Epoch(blocks_of(sizes, block), batch, True, rank, world, *flags, 7, 3) for rank in range(world)]
        shares = [Share(epoch, stops) for epoch in epochs]
        (own,) = {share.steps for share in shares}
        assume(stops or own)
        stop = own.stop if number == len(jobs) else min(own.start + steps, own.stop)
        for share in shares:
            sources = share.sources(own) if stops else [(share.epoch, 0, None)]
            units = [unit for source, low, high in sources for unit in units_of(source)[low:high]]
            seen += units[: (stop - own.start) * batch]
        stops += (Stop(world, stop),)
    assert len(set(seen)) == len(seen) > sum(sizes) - world * (batch if flags[1] else 1)


def test_a_job_that_took_over_resumes_like_any_other_and_its_next_pass_is_whole(made):
    data, _ = made["plain"]
    steps, states = job(data, 3, job(data, 4)[1][1])
    for done, state in enumerate(states):
        loader = data.loader(batch_size=8, rank=1, world_size=3)
        loader.load_state_dict(state)
        loader.set_epoch(0)
        assert rows_by_batch(loader) == rows_by_batch(batches[1] for batches in steps[done:])
        assert rows_by_batch(loader) == rows_by_batch(data.loader(batch_size=8, rank=1, world_size=3, epoch=1))
        assert loader.state_dict().keys() == data.loader(batch_size=8).state_dict().keys()


def test_an_epoch_that_had_ended_has_no_rest(made):
    data, _ = made["unequal workers"]
    assert job(data, 3, job(data, 4)[1][-1])[0] == []


def test_a_state_after_a_stop_names_another_order(made):
    data, _ = made["plain"]
    state = job(data, 4)[1][1]
    assert (state["order"], job(data, 3, state)[1][0]["order"]) == (1, 2)


@pytest.mark.parametrize(
    ("change", "elastic", "message"),
    [
        ({}, False, "Pass elastic=True"),
        ({"seed": 9}, True, "saved with seed"),
        ({"batch_size": 9}, True, "saved with batch_size"),
        ({"step": 6}, True, "step is 6"),
        ({"world_size": 0}, True, "world_size is 0"),
        ({"order": 2, "stops": [[2, 3, 1]]}, True, "step is 1"),
        ({"order": 2, "stops": [3]}, True, "not the state"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(made, change, elastic, message):
    data, _ = made["plain"]
    with pytest.raises(InputError, match=message):
        data.loader(batch_size=8).load_state_dict(job(data, 4)[1][1] | change, elastic=elastic)


@pytest.mark.parametrize("lanes", [{"lanes": 2}, {"order": 2, "stops": [[2, 1, 3]]}])
def test_a_state_in_the_order_of_dataloader_workers_starts_its_epoch_again_and_says_so(made, lanes):
    loader = made["plain"][0].loader(batch_size=8, epoch=3)
    state, wanted = loader.state_dict(), rows_by_batch(loader)
    with pytest.warns(UserWarning, match="Epoch 3 starts again"):
        loader.load_state_dict(state | {"step": 4} | lanes)
    assert rows_by_batch(loader) == wanted


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("step", "epoch"), [(0, 3), (17, 4)])
def test_a_state_of_dataloader_workers_from_either_end_of_an_epoch_resumes_exactly(made, step, epoch):
    loader, wanted = (made["plain"][0].loader(batch_size=8, epoch=own) for own in (3, epoch))
    loader.load_state_dict(loader.state_dict() | {"step": step, "lanes": 2})
    assert rows_by_batch(loader) == rows_by_batch(wanted)


def test_a_held_out_set_is_not_divided_anew(opened):
    data, _ = opened("plain")
    state = data.loader("test", batch_size=8, rank=0, world_size=2).state_dict()
    with pytest.raises(InputError, match="Make the loader with world_size=2"):
        data.loader("test", batch_size=8).load_state_dict(state, elastic=True)
