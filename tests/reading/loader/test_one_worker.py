from collections import Counter

import pytest

from batchloom import InputError
from tests.reading.loader.test_loader import on_ranks, rows_by_batch, rows_of
from tests.reading.stores import cycle


@pytest.mark.parametrize(("name", "size"), [("workers", 4), ("balanced", 12), ("proportional", 14), ("windows", 99)])
def test_a_worker_comes_whole_whatever_the_others_hold(opened, name, size):
    data, published = opened(name)
    for worker, stored in enumerate(published.workers("row")):
        first, second = (rows_of(data.loader(batch_size=size, worker=worker, epoch=epoch)) for epoch in (0, 1))
        assert first != second
        assert sorted(first) == sorted(second) == sorted(stored)
        assert rows_of(data.loader(batch_size=size, worker=worker, shuffle=False)) == stored.tolist()


def test_a_workers_balanced_batches_keep_their_mix_and_its_short_one_can_be_dropped(opened):
    labels = cycle(700)
    for rows in rows_by_batch(opened("balanced")[0].loader(worker=3)):
        assert Counter(labels[row] for row in rows) == {"a": 6, "b": 3, "c": 3}
    assert [len(rows) for rows in rows_by_batch(opened("proportional")[0].loader(worker=2, drop_last=True))] == [14] * 3


def test_ranks_divide_a_worker(opened):
    data, published = opened("workers")
    rows, stored = (
        [row for own in on_ranks(data, 4, batch_size=5, worker=1) for row in rows_of(own)],
        published["train/1/row"],
    )
    assert len(stored) - 4 < len(set(rows)) == len(rows)
    assert set(rows) <= set(stored)


def test_a_state_serves_its_own_worker_only(opened):
    data, _ = opened("workers")
    loader, resumed = (data.loader(batch_size=5, worker=2) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert rows_by_batch(resumed) == rows_by_batch(batches)
    for saved, own in [(2, 1), (2, None), (None, 0)]:
        with pytest.raises(InputError, match=f"saved with worker {saved}"):
            data.loader(batch_size=5, worker=own).load_state_dict(data.loader(batch_size=5, worker=saved).state_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"worker": 4}, "train set has 4 workers, and worker is 4.\n.*from 0 to 3"),
        ({"worker": -1}, "worker is -1"),
        ({"worker": 1, "subset": "test"}, "test set has 1 worker,"),
        ({"worker": 1, "rank": 0, "world_size": 99}, "Worker 1, of .* is too small"),
    ],
)
def test_a_worker_that_cannot_be_read_is_refused(opened, options, message):
    with pytest.raises(InputError, match=message):
        opened("balanced")[0].loader(**options)
