"""How near a small network trains to its pace on data that is already on the GPU: `python -m benchmarks.gpu`.

Each contender takes a whole epoch from the page cache, in turn, for several rounds. The resident one takes as many
steps on a few batches that never leave the device. `--device cpu` only shows that the benchmark runs.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

import batchloom
from batchloom.torch import dataloader
from benchmarks.epochs import click_log, table, windows, written
from benchmarks.loader import HERE

Batch = dict[str, torch.Tensor]
ROWS = {click_log: 10_000_000, table: 8_000_000, windows: 8_000_000}
EMBEDDING, BUCKETS, HIDDEN = 8, 1 << 16, 256


class Network(torch.nn.Module):
    def __init__(self, data: Any) -> None:
        super().__init__()
        width = int(np.prod(data.example_shape)) + EMBEDDING * len(data.cardinalities)
        self.embedding = torch.nn.Embedding(BUCKETS, EMBEDDING)
        outputs = len(data.classes) if data.classes else 1
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(width, HIDDEN), torch.nn.ReLU(), torch.nn.Linear(HIDDEN, outputs)
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        """The loss."""
        inputs = batch["x"].flatten(1)
        if "codes" in batch:
            inputs = torch.cat([inputs, self.embedding(batch["codes"] % BUCKETS).flatten(1)], 1)
        if "label" in batch:
            return torch.nn.functional.cross_entropy(self.layers(inputs), batch["label"])
        return torch.nn.functional.mse_loss(self.layers(inputs)[:, 0], batch["target"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8192, 65_536])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", type=Path, default=HERE / "work")
    options = parser.parse_args()
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU.")
    work = options.work.resolve()
    for kind, rows in ROWS.items():
        rows = int(rows * options.scale)
        data = batchloom.open(written(work / f"gpu-{kind.__name__}-{rows}.zarr", kind(work, rows)))
        for size in options.batch_sizes:
            print(f"\n{kind.__name__}, batches of {size:,}, on {options.device}")
            compare(data, size, options.device, options.rounds)


def compare(data: Any, batch_size: int, device: torch.device, rounds: int) -> None:
    loader = partial(dataloader, data, batch_size=batch_size, drop_last=True)
    steps, resident = len(loader()), list(islice(loader(device=device), 8))
    contenders: dict[str, Callable[[], Iterable[Batch]]] = {
        "resident data": lambda: islice(cycle(resident), steps),
        "device=…": partial(loader, device=device),
        "pin_memory=True": partial(loader, pin_memory=True),
        "neither": loader,
    }
    network = Network(data).to(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-9)

    def seconds(batches: Iterable[Batch]) -> float:
        start = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            loss = network({name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()})
            loss.backward()
            optimizer.step()
        loss.item()  # waits for the device
        return time.perf_counter() - start

    # One round more, which warms the page cache and the allocators.
    clock = np.array([[seconds(batches()) for batches in contenders.values()] for _ in range(1 + rounds)][1:]).T
    for name, own in zip(contenders, clock, strict=True):
        pace = steps * batch_size / np.median(own)
        print(f"{name:18}{pace:14,.0f} examples/s{np.median(clock[0] / own):8.0%} of the pace on resident data")


if __name__ == "__main__":
    main()
