"""Train one model in two processes with torch.distributed, on generated data. Needs PyTorch.

    python examples/training/data_parallel.py

The store has three workers and the job has two ranks: any number works without preparing again.
"""

import os
import socket
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn

import batchloom
from batchloom.torch import dataloader

RANKS, EPOCHS = 2, 2


def prepare(folder: Path) -> str:
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 5001, p=[0.9, 0.07, 0.03])
    x = rng.normal(size=(len(labels), 8)) + 4 * np.eye(3, 8)[labels]
    pipeline = {
        "holdout": {"test": 0.2},
        "partition": {"workers": 3},
        "balance": {"batch_size": 96, "batches": 25},
        "normalize": {},
        "output": {"path": folder / "blobs.zarr"},
        "run": {"cache": folder / "cache"},
    }
    return batchloom.run(pipeline, data=(x, labels), tracked=False).store


def train(rank: int, store: str, meeting_place: str) -> None:
    distributed.init_process_group("gloo", init_method=meeting_place, rank=rank, world_size=RANKS)
    data = batchloom.open(store)
    loader = dataloader(data, "train")  # takes its rank from the process group
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(nn.Linear(data.example_shape[0], len(data.classes)))
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

    steps = 0
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
            optimizer.step()
            steps += 1

    with torch.no_grad():
        hits = torch.cat([model.module(batch["x"]).argmax(1) == batch["label"] for batch in dataloader(data, "test")])
        weights = sum(parameter.abs().sum() for parameter in model.parameters())
    print(f"rank {rank}: {steps} steps, weights {weights:.6f}, test accuracy {hits.float().mean():.3f}\n", end="")
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (prepare(Path(folder)), Path(folder, "meeting").as_uri()), nprocs=RANKS)
