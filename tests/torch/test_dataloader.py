"""`batchloom.torch.dataloader` in a plain loop, and what BatchDataset shares with it."""

import copy
import inspect
import json
import pickle
from itertools import islice

import pytest

import batchloom
from batchloom import InputError
from tests.reading import stores
from tests.reading.loader.test_loader import rows_by_batch, rows_of
from tests.reading.stores import cycle

torch = pytest.importorskip("torch", reason="needs PyTorch; `make torch` installs its CPU build where pip can find one")

from torch.utils.data import DataLoader  # noqa: E402

from batchloom.torch import BatchDataset, dataloader  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:Sparse")]

PERSISTENT = {"num_workers": 2, "persistent_workers": True}
with_any_workers = pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, PERSISTENT], ids=["0", "2", "persistent"]
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tables = {"holdout": {"test": 0.2}, "partition": {"workers": 3, "scheme": "random-key"}}
    return batchloom.open(stores.table(tmp_path_factory.mktemp("torch"), cycle(250), **tables).result.store)


def epoch_of(data, epoch, **options):
    return rows_by_batch(data.loader(batch_size=30, epoch=epoch, **options))


def collating(workers):
    """Workers start only for a `collate_fn`."""
    return workers and workers | {"collate_fn": copy.copy}


def join_group(monkeypatch, rank, world_size):
    for name, value in {"is_initialized": True, "get_rank": rank, "get_world_size": world_size}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)


@with_any_workers
def test_each_pass_is_the_next_epoch_unless_another_is_named(data, workers):
    loader = dataloader(data, batch_size=30, **collating(workers))
    assert isinstance(loader, DataLoader)
    assert len(loader) == 7
    iter(loader)
    assert rows_by_batch(loader) == epoch_of(data, 0)
    assert rows_by_batch(islice(loader, 2)) == epoch_of(data, 1)[:2]
    assert loader.epoch == 2
    assert rows_by_batch(loader) == epoch_of(data, 2)
    loader.set_epoch(2)
    assert [rows_by_batch(loader) for _ in range(2)] == [epoch_of(data, 2), epoch_of(data, 3)]


@with_any_workers
def test_a_state_resumes_at_the_next_batch_under_any_other_workers(data, workers):
    loader, wanted = dataloader(data, batch_size=30, epoch=3, **collating(workers)), epoch_of(data, 3)
    states = [json.loads(json.dumps(loader.state_dict())) for _ in loader]
    for step, state in enumerate(states[:-1], 1):
        resumed = dataloader(data, batch_size=30, **collating({"num_workers": 1} if step == 2 else {}))
        resumed.load_state_dict(state)
        if step % 2:
            resumed.set_epoch(resumed.epoch)
        assert [rows_by_batch(resumed) for _ in range(2)] == [wanted[step:], epoch_of(data, 4)]
    loader.load_state_dict(states[2])
    assert rows_by_batch(loader) == wanted[3:]


def test_a_state_at_an_epochs_end_goes_on_with_the_next_whole_epoch(data):
    loader = dataloader(data, batch_size=30)
    for state in ([loader.state_dict() for _ in loader][-1], loader.state_dict()):
        loader.load_state_dict(state)
        assert (loader.epoch, rows_by_batch(loader)) == (1, epoch_of(data, 1))
        loader.load_state_dict(state)
        loader.set_epoch(0)
        assert [rows_by_batch(loader) for _ in range(2)] == [[], epoch_of(data, 1)]


def test_a_pickled_dataloader_goes_on_where_it_was(data):
    loader = dataloader(data, batch_size=30, **collating(PERSISTENT))
    list(loader)
    again = pickle.loads(pickle.dumps(loader))
    assert rows_by_batch(again) == epoch_of(data, 1)
    again.set_epoch(5)
    assert (rows_by_batch(again), loader.epoch) == (epoch_of(data, 5), 1)


@pytest.mark.parametrize("clone", [lambda dataset: pickle.loads(pickle.dumps(dataset)), copy.deepcopy])
def test_a_pickled_batch_dataset_follows_set_epoch_under_persistent_workers(data, clone):
    dataset = clone(BatchDataset(data, batch_size=30))
    loader = DataLoader(dataset, batch_size=None, **PERSISTENT)
    for epoch in (0, 1):
        dataset.set_epoch(epoch)
        assert rows_by_batch(loader) == epoch_of(data, epoch)


def test_spawned_workers_collate_sparse_rows_from_a_path(tmp_path):
    store = stores.sparse(tmp_path, cycle(40, "01")).result.store
    batches = list(
        dataloader(store, batch_size=16, num_workers=1, multiprocessing_context="spawn", collate_fn=copy.copy)
    )
    assert sorted(rows_of(batches)) == list(range(40))
    for batch in batches:
        assert (batch["x"] @ torch.ones(4)).tolist() == [(row + 1) * (row % 5) for row in batch["row"].tolist()]


def test_collate_fn_runs_in_the_workers(data):
    loader = dataloader(data, batch_size=50, num_workers=2, collate_fn=lambda _: torch.utils.data.get_worker_info().id)
    assert list(loader) == [0, 1, 0, 1]


def test_the_rank_comes_from_a_process_group_that_starts_later(data, monkeypatch):
    train, test = dataloader(data, batch_size=30, epoch=4), dataloader(data, "test", batch_size=30)
    join_group(monkeypatch, 1, 2)
    assert (len(train), rows_by_batch(train)) == (4, epoch_of(data, 4, rank=1, world_size=2))
    assert rows_by_batch(test) == rows_by_batch(test) == epoch_of(data, 0, subset="test")


@pytest.mark.parametrize("make", [dataloader, BatchDataset])
def test_a_worker_stays_whole_in_a_process_group(data, monkeypatch, make):
    early = make(data, batch_size=30, worker=2)
    join_group(monkeypatch, 1, 2)
    assert rows_by_batch(early) == rows_by_batch(make(data, batch_size=30, worker=2)) == epoch_of(data, 0, worker=2)


def test_an_elastic_state_may_be_loaded_before_the_process_group_starts(data, monkeypatch):
    before = [dataloader(data, batch_size=10, rank=rank, world_size=4) for rank in range(4)]
    rows = [row for loader in before for row in rows_of(islice(loader, 2))]
    with pytest.raises(InputError, match="elastic=True"):
        dataloader(data, batch_size=10).load_state_dict(before[0].state_dict())
    after = [dataloader(data, batch_size=10, elastic=True) for _ in range(2)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    for rank, loader in enumerate(after):
        join_group(monkeypatch, rank, 2)
        rows += rows_of(loader)
    assert sorted(rows) == sorted(rows_of(data.loader(batch_size=10)))


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_batch_dataset_under_workers_goes_on_under_other_world_sizes(data, shuffle):
    rows, state = [], None
    for world_size, workers, steps in [(2, {"num_workers": 2}, 3), (1, PERSISTENT, 5), (2, {}, None)]:
        for rank in range(world_size):
            dataset = BatchDataset(data, batch_size=10, rank=rank, world_size=world_size, shuffle=shuffle)
            loader = DataLoader(dataset, batch_size=None, **workers)
            if workers is PERSISTENT:
                next(iter(loader))
            if state:
                dataset.load_state_dict(state, elastic=True)
            rows += rows_of(islice(loader, steps))
        state = steps and dataset.state_dict(steps + (state["step"] if state else 0))
    assert sorted(rows) == sorted(rows_of(data.loader(batch_size=10)))
    assert rows_by_batch(loader) == rows_by_batch(
        data.loader(batch_size=10, rank=1, world_size=2, shuffle=shuffle, epoch=1)
    )


def test_looking_at_a_dataloader_changes_nothing(data):
    loader = dataloader(data, batch_size=30)
    before = dict(vars(loader))
    inspect.getmembers(loader)
    assert vars(loader) == before
    assert rows_by_batch(loader) == epoch_of(data, 0)


def test_the_dataset_of_a_dataloader_is_not_taken_for_the_examples(data):
    with pytest.raises(InputError, match="holds no examples"):
        dataloader(data, batch_size=30).dataset[0]
