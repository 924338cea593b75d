"""Find fraud with embeddings, from raw payments and a table of merchants, then score one JSON record. Needs PyTorch.

    python examples/training/embeddings.py

The data is made up, and written beside this file. All of its preparation is in embeddings.toml and features.py.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from features import add_distance
from pyarrow import csv
from torch import nn

import batchloom
from batchloom.torch import dataloader

HERE = Path(__file__).parent
PAYMENTS, MERCHANTS, EPOCHS = 20_000, 100, 4
REQUEST = """{"paid_at": "2025-04-01 03:12:00", "user_id": 17, "merchant_id": "007", "amount": 950.0,
              "lat": 41.9, "lon": 12.5}"""


def write_data() -> None:
    """Fraud is likelier at some merchants, at night, far away, and for an amount that is unusual at that merchant."""
    random = np.random.default_rng(0)
    ids, tickets = np.char.zfill(np.arange(MERCHANTS).astype(str), 3), random.lognormal(3, 1, MERCHANTS).round(2)
    lat, lon = random.uniform(47, 54, MERCHANTS).round(4), random.uniform(6, 15, MERCHANTS).round(4)
    category = random.choice(["food", "fuel", "games", "travel"], MERCHANTS)
    merchants = {"merchant_id": ids, "category": category, "avg_ticket": tickets, "shop_lat": lat, "shop_lon": lon}
    csv.write_csv(pa.table(merchants), HERE / "merchants.csv")

    shop = random.integers(0, MERCHANTS, PAYMENTS)
    fraud = random.random(PAYMENTS) < np.where(shop % 7 == 0, 0.2, 0.02)
    seconds = 86400 * random.integers(0, 90, PAYMENTS) + 3600 * (random.normal(14 - 9 * fraud, 5) % 24)
    payments = {
        "txn_id": np.arange(PAYMENTS) + 10**15,
        "paid_at": np.datetime64("2025-01-01T00:00:00") + seconds.astype("timedelta64[s]"),
        "user_id": random.integers(0, 300, PAYMENTS),
        "merchant_id": ids[shop],
        "amount": (tickets[shop] * random.lognormal(0.8 * fraud, 0.5)).round(2),
        "lat": (lat[shop] + random.normal(0, 0.1 + 0.3 * fraud)).round(4),
        "lon": (lon[shop] + random.normal(0, 0.1 + 0.3 * fraud)).round(4),
        "is_test": random.random(PAYMENTS) < 0.02,
        "outcome": np.where(fraud, "fraud", "ok"),
    }
    csv.write_csv(pa.table(payments), HERE / "payments.csv")


class Model(nn.Module):
    def __init__(self, features: int, cardinalities: list[int], classes: int, width: int = 4) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, width) for size in cardinalities)
        inputs = features + width * len(cardinalities)
        self.layers = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, classes))

    def forward(self, x: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        embedded = (table(codes[..., column]) for column, table in enumerate(self.tables))
        return self.layers(torch.cat([x, *embedded], dim=-1))


def train(store: str) -> Model:
    data, batches = batchloom.open(store), dataloader(store, "train", batch_size=256)
    model = Model(len(data.features), list(data.cardinalities.values()), len(data.classes))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(EPOCHS):
        for batch in batches:
            losses = nn.functional.cross_entropy(model(batch["x"], batch["codes"]), batch["label"], reduction="none")
            optimizer.zero_grad()
            (losses * batch["weight"]).mean().backward()
            optimizer.step()
    return model.requires_grad_(False)


def report(store: str, model: Model) -> None:
    (batch,) = dataloader(store, "test", batch_size=PAYMENTS)
    chance, is_fraud = model(batch["x"], batch["codes"]).softmax(-1)[:, 1], batch["label"] == 1
    found, alarms = ((chance[rows] > 0.5).float().mean() for rows in (is_fraud, ~is_fraud))
    print(f"recall {found:.2f}, false alarms {alarms:.2f}, most suspect: payment {batch['txn_id'][chance.argmax()]}")


def serve(saved: Path, model: Model) -> None:
    """With neither the store nor merchants.csv."""
    transform = batchloom.load_transform(saved, functions={"add_distance": add_distance})
    fields = {name: torch.from_numpy(values) for name, values in transform.one(json.loads(REQUEST)).items()}
    print(f"chance of fraud in the request: {model(**fields).softmax(-1)[1]:.2f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    write_data()
    store = batchloom.run(HERE / "embeddings.toml", tracked=False).store
    model = train(store)
    report(store, model)
    batchloom.open(store).transform.save(saved := HERE / "embeddings.transform.json")
    serve(saved, model)
