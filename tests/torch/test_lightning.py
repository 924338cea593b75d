import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest

from batchloom import InputError

pytest.importorskip("lightning", reason="needs Lightning, which .ci/run installs")

import torch
from lightning import Fabric
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from batchloom.torch import BatchDataset, dataloader
from batchloom.torch.trainers import lightnings_device
from tests.reading.loader.test_loader import rows_by_batch
from tests.torch.recording import Recorder, fit, trainer

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}])
def test_every_epoch_has_its_own_order_and_validation_stays_whole(store, epoch_of, workers):
    train = dataloader(store, batch_size=30, drop_last=True, collate_fn=dict if workers else None, **workers)
    model = fit(train, dataloader(store, "validation", batch_size=20), max_epochs=3)
    assert model.trained == [rows for epoch in range(3) for rows in epoch_of(epoch, batch_size=30, drop_last=True)]
    assert len({row for rows in model.trained for row in rows}) == 100
    assert model.validated == 3 * epoch_of(0, subset="validation")


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("limit", [5, 3])
@pytest.mark.parametrize(
    "when", [{"every_n_train_steps": 1}, {"save_on_train_epoch_end": True}, {}], ids=["step", "epoch", "default"]
)
def test_a_fit_goes_on_from_every_checkpoint(store, epoch_of, tmp_path, when, limit, validates):
    def loaders():
        return [dataloader(store, subset, batch_size=20) for subset in ("train", "validation")[: 1 + validates]]

    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    fit(*loaders(), max_epochs=2, limit_train_batches=limit, callbacks=[saving])
    wanted = [rows for epoch in range(3) for rows in epoch_of(epoch)[:limit]]
    checkpoints = {int(path.stem.removeprefix("step=")): path for path in tmp_path.iterdir()}
    assert {limit, 2 * limit} <= checkpoints.keys()
    for step, path in checkpoints.items():
        assert fit(*loaders(), max_epochs=3, limit_train_batches=limit, ckpt_path=path).trained == wanted[step:], step


@pytest.mark.parametrize(("before", "after", "steps"), [(2, 1, 6), (1, 2, 3)])
def test_an_elastic_dataloader_takes_a_checkpoint_of_another_world_size(
    store, epoch_of, tmp_path, before, after, steps
):
    def of_first_rank(world_size):
        return dataloader(store, batch_size=10, rank=0, world_size=world_size, elastic=True)

    fit(of_first_rank(before), max_steps=2, callbacks=[ModelCheckpoint(tmp_path, "saved", every_n_train_steps=2)])
    trained = fit(of_first_rank(after), max_epochs=2, ckpt_path=tmp_path / "saved.ckpt").trained
    seen = [rows for rank in range(before) for rows in epoch_of(0, batch_size=10, rank=rank, world_size=before)[:2]]
    assert len({row for rows in seen + trained[:steps] for row in rows}) == 10 * (len(seen) + steps)
    assert trained[steps:] == epoch_of(1, batch_size=10, rank=0, world_size=after)


def test_a_dataloader_that_is_made_anew_for_each_epoch_still_moves_on(store, epoch_of):
    model = Recorder()
    model.train_dataloader = lambda: dataloader(store, batch_size=20)
    trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1).fit(model)
    assert model.trained == epoch_of(0) + epoch_of(1)


def test_predictions_come_in_the_stored_order(store, epoch_of):
    predictions = trainer().predict(Recorder(), dataloader(store, "validation", batch_size=20))
    assert predictions == epoch_of(0, subset="validation")


def test_overfit_batches_is_refused_with_what_to_use(store):
    with pytest.raises(InputError, match="limit_train_batches"):
        fit(dataloader(store, batch_size=20), max_epochs=1, overfit_batches=1)


def test_fabric_does_not_set_a_resumed_dataloader_back(store, epoch_of):
    loader = dataloader(store, batch_size=20)
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "step": 2})
    loader = Fabric(accelerator="cpu").setup_dataloaders(loader)
    assert [rows_by_batch(loader) for _ in range(3)] == [epoch_of(1)[2:], epoch_of(2), epoch_of(3)]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_a_batch_dataset_has_another_order_in_every_epoch(store, epoch_of, workers):
    model = fit(DataLoader(BatchDataset(store, batch_size=20), batch_size=None, **workers), max_epochs=3)
    assert model.trained == epoch_of(0) + epoch_of(1) + epoch_of(2)


@pytest.fixture
def devices_found(monkeypatch):
    found = []
    monkeypatch.setattr(
        "batchloom.torch.loader.lightnings_device", lambda frame: found.append(lightnings_device(frame))
    )
    return found


def test_a_dataloader_finds_the_device_of_the_trainer_or_fabric_that_reads_it(store, devices_found):
    train, validation = (dataloader(store, subset, batch_size=20) for subset in ("train", "validation"))
    fit(train, validation, max_epochs=1)
    trainer().predict(Recorder(), validation)
    list(Fabric(accelerator="cpu").setup_dataloaders(train))
    list(Fabric(accelerator="cpu").setup_dataloaders(train, move_to_device=False))
    list(train)
    assert devices_found == [torch.device("cpu")] * 4 + [None] * 2


def test_batches_stay_on_the_host_for_a_models_own_loop_and_for_its_transfer_hooks(store, devices_found):
    class WithHooks(Recorder):
        def on_train_start(self):
            list(dataloader(store, batch_size=20))

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return batch

    trainer(max_epochs=1).fit(WithHooks(), dataloader(store, batch_size=20))
    assert devices_found == [None, None]


@mock.patch.dict(os.environ)  # seed_everything leaves its seed there
def test_the_example_learns_its_classes(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/training/with_lightning.py", run_name="__main__")
    assert float(re.search(r"test accuracy (\S+)", capsys.readouterr().out)[1]) > 0.95
