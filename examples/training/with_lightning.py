"""Train a classifier under Lightning, on generated data. Needs Lightning.

python examples/training/with_lightning.py
"""

import tempfile
from contextlib import chdir

import lightning
import numpy as np
import torch

import batchloom
from batchloom.torch import dataloader


class Classifier(lightning.LightningModule):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(features, classes)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch["x"]), batch["label"])

    def test_step(self, batch):
        hits = self.layer(batch["x"]).argmax(1) == batch["label"]
        self.log("accuracy", hits.float().mean(), batch_size=len(hits))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


if __name__ == "__main__":
    lightning.seed_everything(0)
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 5000, p=[0.9, 0.07, 0.03])
    x = rng.normal(size=(len(labels), 8)) + 4 * np.eye(3, 8)[labels]
    pipeline = {"holdout": {"test": 0.2}, "normalize": {}, "balance": {"batch_size": 96}, "output": {"path": "x.zarr"}}

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        data = batchloom.open(batchloom.run(pipeline, data=(x, labels), tracked=False).store)
        model = Classifier(data.example_shape[0], len(data.classes))
        trainer = lightning.Trainer(max_epochs=2, devices=1, logger=False)
        trainer.fit(model, dataloader(data, "train"))
        (scores,) = trainer.test(model, dataloader(data, "test"), verbose=False)
        print(f"test accuracy {scores['accuracy']:.3f}")
