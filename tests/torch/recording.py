"""A Lightning model that notes the rows that it is given."""

import lightning
import torch


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained.append(batch["row"].tolist())
        return self.layer(batch["x"]).sum()

    def validation_step(self, batch):
        self.validated.append(batch["row"].tolist())

    def predict_step(self, batch):
        return batch["row"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    return lightning.Trainer(accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options)


def fit(*loaders, ckpt_path=None, **options):
    trainer(**options).fit(model := Recorder(), *loaders, ckpt_path=ckpt_path)
    return model
