import copy

import pytest

pytest.importorskip("torchdata", reason="needs torchdata, which .ci/run installs")

from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

from batchloom.torch import BatchDataset, dataloader
from tests.reading.loader.test_loader import rows_by_batch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

with_any_workers = pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=["0", "2", "persistent"]
)


def stateful(store, workers, state=None):
    loader = StatefulDataLoader(BatchDataset(store, batch_size=20), batch_size=None, **workers)
    loader.load_state_dict(copy.deepcopy(state or {}))
    return loader


def run_epoch(loader, epoch):
    """Its batches, and the state after each and after the loop."""
    loader.dataset.set_epoch(epoch)
    batches, states = zip(*[(batch, copy.deepcopy(loader.state_dict())) for batch in loader], strict=True)
    return rows_by_batch(batches), [*states, loader.state_dict()]


@with_any_workers
def test_a_stateful_dataloader_resumes_at_the_next_batch(store, epoch_of, workers):
    wanted, states = run_epoch(stateful(store, workers), 3)
    assert wanted == epoch_of(3)
    for step in (1, 4):
        resumed = stateful(store, workers, states[step - 1])
        assert (rows_by_batch(resumed), resumed.dataset.epoch) == (wanted[step:], 3)
    assert rows_by_batch(resumed) == epoch_of(4)


@with_any_workers
def test_a_state_at_an_epochs_end_is_followed_by_a_whole_epoch(store, epoch_of, workers):
    _, states = run_epoch(stateful(store, workers), 3)
    for state in states[-2:]:
        assert run_epoch(stateful(store, workers, state), 4)[0] == epoch_of(4)
        resumed = stateful(store, workers, state)
        assert [rows for _ in range(3) for rows in rows_by_batch(resumed)][:10] == epoch_of(4) + epoch_of(5)


def counted_in_turns(state):
    """As release 0.2 saved it: each worker has its pass's start, and the batches that it has given since."""
    if not isinstance(state, dict):
        return state
    if position := state.get("dataset_iter_state"):
        return state | {"dataset_iter_state": {"start": position | {"step": 0, "lanes": 1}, "turns": position["step"]}}
    return {key: counted_in_turns(value) for key, value in state.items()}


@pytest.mark.parametrize(("workers", "step"), [(0, 2), (1, 2), (2, 0)])
def test_a_state_in_turns_resumes_exactly_unless_several_workers_took_them(store, epoch_of, workers, step):
    _, states = run_epoch(stateful(store, {"num_workers": workers}), 3)
    assert rows_by_batch(stateful(store, {"num_workers": workers}, counted_in_turns(states[1]))) == epoch_of(3)[step:]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}], ids=["0", "2"])
def test_a_running_job_goes_back_to_an_earlier_state_and_saves_from_there(store, workers):
    loader = stateful(store, workers)
    wanted, states = run_epoch(loader, 1)
    run_epoch(loader, 2)
    loader.load_state_dict(states[0])
    assert next(iter(loader))["row"].tolist() == wanted[1]
    assert rows_by_batch(stateful(store, workers, loader.state_dict())) == wanted[2:]


def test_a_graph_of_nodes_resumes_a_dataloader(store, epoch_of):
    first, second = (nodes.Loader(nodes.IterableWrapper(dataloader(store, batch_size=20))) for _ in range(2))
    list(first)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [rows_by_batch(second) for _ in range(2)] == [epoch_of(1)[1:], epoch_of(2)]
