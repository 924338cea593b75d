"""`dataloader(…, device=…)`. The CPU runs the code of a GPU, all but its streams and pinned memory."""

import tempfile
import threading
from itertools import islice

import numpy as np
import pytest

import batchloom
from batchloom import InputError
from tests.reading import stores
from tests.reading.conftest import opened  # noqa: F401
from tests.reading.loader.test_companions import FIELDS, with_fields
from tests.reading.loader.test_loader import no_room
from tests.reading.stores import cycle

torch = pytest.importorskip("torch", reason="needs PyTorch; `make torch` installs its CPU build where pip can find one")

from batchloom.torch import dataloader, places  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:The windows lie over more")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
on_every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


@pytest.fixture
def data(opened, name):  # noqa: F811
    return opened(name)[0]


def assert_same(tensors, arrays, device):
    """All the tensors are made before any is looked at, so one that a later pool has overwritten shows."""
    for found, wanted in zip(list(tensors), arrays, strict=True):
        assert list(found) == list(wanted)
        for name, values in wanted.items():
            dense = values if isinstance(values, np.ndarray) else values.toarray()
            if dense.dtype.kind == "U":
                assert found[name] == dense.tolist()
                continue
            assert (found[name].device.type, found[name].is_sparse_csr) == (device, dense is not values)
            assert found[name].is_sparse_csr or found[name].is_contiguous()
            dense = dense.view(np.int64) if dense.dtype.kind == "M" else dense
            np.testing.assert_array_equal(found[name].cpu().to_dense().numpy(), dense, strict=True)


@on_every_device
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain", {"batch_size": 37}),
        ("plain", {"subset": "test", "batch_size": 37, "memory": "1B"}),
        ("workers", {"batch_size": 7, "rank": 1, "world_size": 3, "drop_last": True}),
        ("balanced", {}),
        ("proportional", {}),
        ("sparse", {"batch_size": 50}),
        ("sparse", {"batch_size": 50, "dense": True}),
        ("windows", {"batch_size": 50, "ids": True}),
        ("windows", {"batch_size": 50, "memory": "8kB"}),
    ],
)
def test_a_device_gets_the_loaders_batches(data, options, device):
    loader, wanted = dataloader(data, device=device, **options), data.loader(**options)
    for _ in range(2):
        assert_same(loader, wanted, device)


@on_every_device
@pytest.mark.parametrize("window", [{"length": 1}, {"length": 5, "step": 3, "target_length": 2}])
@pytest.mark.slow
def test_windows_in_order_are_cut_from_their_pools_part_of_the_timeline(tmp_path, window, device):
    data = batchloom.open(stores.series(tmp_path, cycle(20_000), window=window).result.store)
    assert_same(dataloader(data, batch_size=100, device=device), data.loader(batch_size=100), device)


@on_every_device
def test_windows_that_are_read_from_the_store_reach_the_device(opened, monkeypatch, device):  # noqa: F811
    data, _ = opened("windows")
    monkeypatch.setattr(tempfile, "TemporaryFile", no_room)
    assert_same(dataloader(data, batch_size=9, memory="40kB", device=device), data.loader(batch_size=9), device)


@on_every_device
def test_fields_of_any_type_reach_the_device(tmp_path, monkeypatch, device):
    narrow = {name: lambda rows, name=name: rows.astype(name) for name in ("float16", "uint8", "uint16", "float64")}
    data = with_fields(stores.table(tmp_path, cycle(100)), monkeypatch, FIELDS | narrow)
    assert_same(dataloader(data, batch_size=9, device=device), data.loader(batch_size=9), device)


@on_every_device
@pytest.mark.parametrize("name", ["plain"])
@pytest.mark.parametrize("world_size", [2, 3])
def test_a_state_resumes_on_a_device_also_under_another_world_size(data, world_size, device):
    stopped = data.loader(batch_size=20, rank=0, world_size=2)
    list(islice(stopped, 33))
    options = {"batch_size": 20, "rank": 1, "world_size": world_size}
    loader, wanted = dataloader(data, device=device, **options), data.loader(**options)
    for each in (loader, wanted):
        each.load_state_dict(stopped.state_dict(), elastic=True)
    assert_same(loader, wanted, device)


@on_every_device
@pytest.mark.parametrize("name", ["plain"])
def test_changing_a_batch_in_place_disturbs_no_other_nor_its_gradient(data, device):
    first, second = islice(dataloader(data, batch_size=5, device=device), 2)
    weight = torch.ones(2, device=device, requires_grad=True)
    loss = (first["x"] * weight).sum()
    second["x"] *= weight
    loss.backward()
    assert weight.grad.tolist() == [first["row"].sum().item(), -first["row"].sum().item()]


@pytest.mark.parametrize("name", ["plain", "windows"])
def test_a_pool_reaches_the_device_in_one_copy_and_the_training_thread_copies_nothing(data, name, monkeypatch):
    copies, to = [], torch.Tensor.to

    def noting(tensor, *arguments, **options):
        moved = to(tensor, *arguments, **options)
        # The threads of a pass that an earlier test has left may still be copying, to the CPU.
        if (tensor.device.type, moved.device.type) == ("cpu", "meta"):
            copies.append(threading.current_thread())
        return moved

    monkeypatch.setattr(torch.Tensor, "to", noting)
    batches, epoch = list(dataloader(data, batch_size=8, device="meta")), data.loader(batch_size=8)._epoch
    assert {tensor.device.type for batch in batches for tensor in batch.values()} == {"meta"}
    timelines = 2 * (name == "windows")
    assert 0 <= len(copies) - len(list(epoch.pools(range(len(epoch))))) <= timelines
    assert threading.current_thread() not in copies


@pytest.mark.parametrize("name", ["plain"])
def test_no_buffer_is_read_into_again_before_its_copy_has_ended(data, monkeypatch):
    """A stream that copies only when it is waited for, as late as a GPU may."""
    pending, lock, to = [], threading.Lock(), torch.Tensor.to

    class LateStream:
        def synchronize(self):
            with lock:
                while pending:
                    torch.Tensor.copy_(*pending.pop())

    def late(tensor, *arguments, non_blocking=False, **options):
        if not non_blocking:
            return to(tensor, *arguments, **options)
        pending.append((copy := torch.zeros_like(tensor), tensor))
        return copy

    monkeypatch.setattr(torch.Tensor, "to", late)
    monkeypatch.setattr(places, "_side_stream", lambda device: LateStream())
    assert_same(dataloader(data, batch_size=20, device="cpu"), data.loader(batch_size=20), "cpu")


@pytest.mark.parametrize("name", ["plain"])
def test_collate_fn_gets_a_batch_on_the_host_and_its_result_is_moved(data):
    loader = dataloader(
        data, batch_size=20, device="meta", collate_fn=lambda batch: (batch["x"], batch["row"].tolist())
    )
    x, rows = next(iter(loader))
    assert (x.device.type, rows) == ("meta", next(iter(data.loader(batch_size=20)))["row"].tolist())


@pytest.mark.parametrize("name", ["five"])
@pytest.mark.parametrize(("device", "message"), [("gpu", 'such as "cuda"'), (1.5, "such as"), ("cuda:99", "sees")])
def test_a_device_that_is_not_there_is_refused_at_once(data, device, message):
    with pytest.raises(InputError, match=message):
        dataloader(data, batch_size=2, device=device)


@pytest.mark.parametrize("name", ["plain", "sparse"])
def test_pin_memory_changes_no_batch(data):
    batches = list(dataloader(data, batch_size=50, pin_memory=True))
    assert_same(batches, data.loader(batch_size=50), "cpu")
    assert batches[0]["row"].is_pinned() == torch.cuda.is_available()


@pytest.mark.parametrize("name", ["plain", "sparse"])
def test_a_gpus_threads_take_the_side_stream_and_each_batch_is_recorded_on_the_training_one(data, monkeypatch):
    """With stand-ins for what only a GPU has."""
    streams, recorded, empty = {}, set(), torch.empty
    monkeypatch.setattr(places, "_WITH_STREAMS", ("cpu",))
    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory=False, **options: empty(*size, **options))
    monkeypatch.setattr(torch.accelerator, "set_stream", lambda stream: streams.update({threading.get_ident(): stream}))
    monkeypatch.setattr(torch.accelerator, "current_stream", lambda device: streams.get(threading.get_ident(), "train"))
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: recorded.add((tensor.data_ptr(), stream)))
    for batch in dataloader(data, batch_size=50, device="cpu"):
        parts = [tensor.values() if tensor.is_sparse_csr else tensor for tensor in batch.values()]
        assert {(tensor.data_ptr(), "train") for tensor in parts} <= recorded
        recorded.clear()
    assert set(streams.values()) == {places._side_stream(torch.device("cpu"))}


@needs_cuda
@pytest.mark.parametrize("name", ["plain"])
def test_a_dropped_batch_stays_whole_while_a_queued_step_has_yet_to_read_it(data):
    copies = []
    for batch in dataloader(data, batch_size=8, device="cuda", memory="64kB"):
        torch.cuda._sleep(5_000_000)
        copies.append({name: tensor.clone() for name, tensor in batch.items()})
    assert_same(copies, data.loader(batch_size=8), "cuda")
