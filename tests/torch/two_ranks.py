"""One of two processes that train under Lightning and then Accelerate. It prints the rows that it saw, as JSON.

python -m tests.torch.two_ranks STORE FOLDER
"""

import json
import os
import sys
from itertools import islice
from pathlib import Path

import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from batchloom import InputError
from batchloom.torch import BatchDataset, dataloader
from tests.torch.recording import fit


def rows_by_batch(batches):
    return [batch["row"].tolist() for batch in batches]


def under_accelerate(store, folder):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(dataloader(store, batch_size=20, num_workers=1))
    seen = rows_by_batch(loader) + rows_by_batch(islice(loader, 1))
    accelerator.save_state(folder)
    accelerator.wait_for_everyone()

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(dataloader(store, batch_size=20))
    accelerator.load_state(folder)
    return seen + rows_by_batch(loader) + rows_by_batch(loader)


def learning_rates(store):
    accelerator, loader = Accelerator(cpu=True), dataloader(store, batch_size=10)
    optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), lr=1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=len(loader) * 2)
    optimizer, loader, schedule = accelerator.prepare(optimizer, loader, schedule)
    rates = []
    for _ in range(2):
        for _ in zip(loader, range(len(loader)), strict=True):
            rates += schedule.get_last_lr()
            optimizer.step()
            schedule.step()
    return rates


def refusal_of_a_batch_dataset(store):
    try:
        list(Accelerator(cpu=True).prepare(DataLoader(BatchDataset(store, batch_size=20), batch_size=None)))
    except InputError as error:
        return str(error)


def main(store, folder):
    # As in a user's script, the loaders are there before the process group.
    first, resumed = dataloader(store, batch_size=20, num_workers=1), dataloader(store, batch_size=20)
    meeting_place = (folder / "meeting").as_uri()
    torch.distributed.init_process_group("gloo", meeting_place, rank=int(os.environ["RANK"]), world_size=2)
    two, saving = {"devices": 2, "strategy": "ddp"}, ModelCheckpoint(folder, "saved", every_n_train_steps=4)
    report = {
        "lightning": fit(first, max_epochs=2, callbacks=[saving], **two).trained,
        "lightning resumed": fit(resumed, max_epochs=3, ckpt_path=folder / "saved.ckpt", **two).trained,
        "accelerate": under_accelerate(store, folder / "accelerate"),
        "learning rates": learning_rates(store),
        "batch dataset": refusal_of_a_batch_dataset(store),
    }
    print(json.dumps(report))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
