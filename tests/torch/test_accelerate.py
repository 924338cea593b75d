import pytest

from batchloom import InputError

accelerate = pytest.importorskip("accelerate", reason="needs Accelerate, which .ci/run installs")

import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

from batchloom.torch import BatchDataset, dataloader  # noqa: E402
from tests.reading.loader.test_loader import rows_by_batch  # noqa: E402

pytestmark = pytest.mark.system


def test_accumulated_gradients_are_applied_at_an_epochs_last_batch(store):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
    model, loader = accelerator.prepare(torch.nn.Linear(2, 1), dataloader(store, batch_size=20))
    applied = []
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(model):
                applied.append(accelerator.sync_gradients)
                assert len(accelerator.gather_for_metrics(batch["row"])) == 20
    assert applied == 2 * [False, False, True, False, True]


def test_batches_arrive_on_the_accelerators_device_only_once_it_has_prepared_the_loader(store):
    accelerator, loader = accelerate.Accelerator(cpu=True), dataloader(store, batch_size=20)
    accelerate.PartialState().device = torch.device("meta")
    assert next(iter(loader))["x"].device.type == "cpu"
    assert next(iter(accelerator.prepare(loader)))["x"].device.type == "meta"
    assert next(iter(accelerator.prepare_data_loader(dataloader(store, batch_size=20))))["x"].device.type == "meta"


@pytest.mark.parametrize(("step", "epochs"), [(2, [3, 4]), (5, [4, 5])])
def test_a_batch_dataset_in_one_process_keeps_the_epoch_of_its_state(store, epoch_of, step, epochs):
    dataset = BatchDataset(store, batch_size=20)
    loader = accelerate.Accelerator(cpu=True).prepare(DataLoader(dataset, batch_size=None))
    dataset.load_state_dict(dataset.state_dict(step) | {"epoch": 3})
    assert [rows_by_batch(loader) for _ in epochs] == [epoch_of(epochs[0])[step % 5 :], epoch_of(epochs[1])]


def test_a_batch_dataset_asks_for_the_step_since_accelerate_reads_ahead(store):
    dataset = BatchDataset(store, batch_size=20)
    batches = iter(accelerate.Accelerator(cpu=True).prepare(DataLoader(dataset, batch_size=None)))
    next(batches)
    with pytest.raises(InputError, match=r"Under Accelerate.*\n.*state_dict\(step\)"):
        dataset.state_dict()


def test_a_batch_dataset_goes_on_with_its_epochs_after_a_stateful_resume(store, epoch_of):
    pytest.importorskip("torchdata", reason="needs torchdata, which .ci/run installs")
    settings = accelerate.DataLoaderConfiguration(use_stateful_dataloader=True)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
    first, second = (accelerator.prepare(DataLoader(BatchDataset(store, batch_size=20), batch_size=None)) for _ in "ab")
    first.set_epoch(3)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert [rows_by_batch(second) for _ in range(2)] == [epoch_of(3)[1:], epoch_of(4)]
