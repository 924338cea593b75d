"""Predict each user's next item from their history, and beat the most popular items. Needs PyTorch.

    python examples/training/next_item.py

The data is made up, and written beside this file. All of its preparation is in next_item.toml.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv
from torch import nn

import batchloom
from batchloom.torch import dataloader

HERE = Path(__file__).parent
USERS, VIEWS, ITEMS, GENRES, EPOCHS, TOP = 600, 30, 300, 15, 4, 10


def write_data() -> None:
    """A user keeps to one genre, and often goes on to an item's sequel. Most views share their time with another."""
    random = np.random.default_rng(0)
    items = random.integers(0, GENRES, (USERS, 1)) + GENRES * (random.zipf(1.5, (USERS, VIEWS)) % (ITEMS // GENRES))
    for view in range(1, VIEWS):
        items[:, view] = np.where(random.random(USERS) < 0.5, (items[:, view - 1] + GENRES) % ITEMS, items[:, view])
    seconds = (random.integers(1, 10**6, items.shape) * (random.random(items.shape) < 0.3)).cumsum(axis=1)
    times = np.datetime64("2025-01-01T00:00:00") + seconds.ravel().astype("timedelta64[s]")
    views = {"user": np.repeat(np.arange(USERS), VIEWS), "viewed_at": times, "item": items.ravel()}
    csv.write_csv(pa.table(views), HERE / "views.csv")


class Model(nn.Module):
    def __init__(self, codes: int, width: int = 32) -> None:
        super().__init__()
        self.table, self.scores = nn.Embedding(codes, width, padding_idx=0), nn.Linear(2 * width, codes)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """From the last item, and the mean of all."""
        history = self.table(batch["codes"][..., 0])
        return self.scores(torch.cat([history[:, -1], history.sum(1) / batch["mask"].sum(1, keepdim=True)], dim=-1))


torch.manual_seed(0)
write_data()
store = batchloom.run(HERE / "next_item.toml", tracked=False).store
model = Model(batchloom.open(store).cardinalities["item"])
optimizer, batches = torch.optim.Adam(model.parameters(), 0.01), dataloader(store, "train", batch_size=256)
for _ in range(EPOCHS):
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch), batch["label"]).backward()
        optimizer.step()

(test,) = dataloader(store, "test", batch_size=USERS)
# Codes count from 2, by falling train count.
for name, top in {"model": model(test).topk(TOP).indices, "popularity": torch.arange(2, 2 + TOP)}.items():
    print(f"{name}: hit rate {(top == test['label'][:, None]).any(dim=1).float().mean():.3f} among the top {TOP}")
