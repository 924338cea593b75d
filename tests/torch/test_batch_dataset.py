import json
from itertools import islice

import numpy as np
import pytest

import batchloom
from batchloom import InputError
from tests.reading import stores
from tests.reading.stores import cycle

torch = pytest.importorskip("torch", reason="needs PyTorch; `make torch` installs its CPU build where pip can find one")

from torch.utils.data import DataLoader  # noqa: E402

from batchloom.torch import BatchDataset  # noqa: E402

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:Sparse"),
]
with_any_workers = pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}], ids=["0", "3", "persistent"]
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return batchloom.open(
        stores.table(tmp_path_factory.mktemp("torch"), cycle(250), holdout={"test": 0.2}).result.store
    )


def rows_by_batch(batches):
    return [batch["row"].tolist() for batch in batches]


def under_workers(dataset, count, context="fork", **options):
    return DataLoader(dataset, batch_size=None, num_workers=count, multiprocessing_context=context, **options)


def test_tensors_are_the_loaders_batches_without_a_copy(data):
    dataset = BatchDataset(data, batch_size=32, epoch=2)
    loader = DataLoader(dataset, batch_size=None)
    assert len(loader) == 7
    for tensors, arrays in zip(loader, data.loader(batch_size=32, epoch=2), strict=True):
        np.testing.assert_equal({name: tensor.numpy() for name, tensor in tensors.items()}, arrays)
    # Only memory that PyTorch allocated itself can be resized.
    assert not next(iter(dataset))["x"].untyped_storage().resizable()


@pytest.mark.parametrize(("context", "count"), [("fork", 3), ("spawn", 1)])
def test_persistent_workers_give_the_loaders_batches_and_follow_set_epoch(data, context, count):
    dataset = BatchDataset(data, batch_size=19)
    loader = under_workers(dataset, count, context, persistent_workers=True)
    for epoch in (2, 0, 0):
        dataset.set_epoch(epoch)
        assert rows_by_batch(loader) == rows_by_batch(data.loader(batch_size=19, epoch=epoch))


@with_any_workers
def test_each_pass_is_the_next_epoch_also_after_one_that_was_left_early(data, workers):
    loader = DataLoader(BatchDataset(data, batch_size=19), batch_size=None, **workers)
    for epoch, steps in enumerate([None, 2, None, None]):
        wanted = data.loader(batch_size=19, epoch=epoch)
        assert rows_by_batch(islice(loader, steps)) == rows_by_batch(islice(wanted, steps))
        assert loader.dataset.epoch == epoch


def test_a_held_out_set_stays_in_order_under_workers(data):
    loader = under_workers(BatchDataset(data, "test", batch_size=7), 3)
    assert rows_by_batch(loader) == rows_by_batch(data.loader("test", batch_size=7))


def test_sparse_rows_are_csr_tensors_also_under_workers(tmp_path):
    store = stores.sparse(tmp_path, cycle(40, "01")).result.store
    batches = list(under_workers(BatchDataset(store, batch_size=16), 2))
    assert len(batches) == 3
    for batch in batches:
        assert batch["x"].layout == torch.sparse_csr
        assert (batch["x"] @ torch.ones(4)).tolist() == [(row + 1) * (row % 5) for row in batch["row"].tolist()]


def test_a_state_resumes_at_the_next_batch(data):
    dataset, resumed = (BatchDataset(data, batch_size=45, epoch=epoch) for epoch in (3, 0))
    wanted = rows_by_batch(data.loader(batch_size=45, epoch=3))
    for step, _ in enumerate(dataset, 1):
        resumed.load_state_dict(json.loads(json.dumps(dataset.state_dict())))
        resumed.set_epoch(3)
        assert rows_by_batch(resumed) == wanted[step:]


def test_under_workers_a_state_needs_the_step_and_resumes_under_any_other_workers(data):
    dataset, resumed = (BatchDataset(data, batch_size=45) for _ in range(2))
    wanted = rows_by_batch(under_workers(dataset, 2))
    with pytest.raises(InputError, match=r"state_dict\(step\)"):
        dataset.state_dict()
    for step, workers in [(4, 2), (2, 0), (1, 3)]:
        resumed.load_state_dict(dataset.state_dict(step))
        assert rows_by_batch(DataLoader(resumed, batch_size=None, num_workers=workers)) == wanted[step:]


@pytest.mark.parametrize("step", [2, 4, 5])
@with_any_workers
def test_the_pass_after_a_resumed_one_is_the_next_epoch(data, workers, step):
    dataset = BatchDataset(data, batch_size=45)
    loader = DataLoader(dataset, batch_size=None, **workers)
    wanted = rows_by_batch(loader)
    dataset.load_state_dict(dataset.state_dict(step))
    dataset.set_epoch(0)
    following = rows_by_batch(data.loader(batch_size=45, epoch=1))
    assert [rows_by_batch(loader) for _ in range(2)] == [wanted[step:], following]


def test_a_version_is_named_to_open(data):
    with pytest.raises(InputError, match=r"batchloom\.open\(path, version="):
        BatchDataset(data, batch_size=45, version=data.version)


def test_the_rank_comes_from_torch_distributed_for_training_only(data, monkeypatch):
    early = BatchDataset(data, batch_size=8)
    for name, value in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
        monkeypatch.setattr(torch.distributed, name, lambda value=value: value)
    own = {"batch_size": 8, "rank": 2, "world_size": 3}
    assert rows_by_batch(BatchDataset(data, batch_size=8)) == rows_by_batch(data.loader(**own))
    assert rows_by_batch(BatchDataset(data, "test", batch_size=8)) == rows_by_batch(data.loader("test", batch_size=8))
    assert rows_by_batch(BatchDataset(data, "test", batch_size=8, rank=2)) == rows_by_batch(data.loader("test", **own))
    assert rows_by_batch(under_workers(early, 1, "spawn")) == rows_by_batch(data.loader(**own))


def test_predictions_with_a_gradient_go_back_to_the_targets_units(data):
    predictions = torch.ones(2, dtype=torch.bfloat16, requires_grad=True) * 3
    assert data.transform.inverse_target(predictions).tolist() == [3, 3]
