"""Find the rare class in mammography.csv (1 in 43), with and without balanced batches. Needs scikit-learn.

    python examples/training/classifier.py mammography.csv

The data is from Woods, Doss, Bowyer, Solka, Priebe and Kegelmeyer (1993). A copy is in the GitHub repository
jbrownlee/Datasets.
"""

import sys
import tempfile
from pathlib import Path

from sklearn.linear_model import SGDClassifier
from sklearn.metrics import precision_score, recall_score

import batchloom

BATCH_SIZE, EPOCHS = 128, 5


def prepare(csv: str, folder: Path, balanced: bool):
    pipeline = {
        "source": {"path": csv, "label": 6},
        "holdout": {"folds": 4},  # only 260 rows are rare, so each is tested once
        "normalize": {},
        "output": {"path": folder / "mammography.zarr"},
        "run": {"cache": folder / "cache"},
    }
    if balanced:
        pipeline["balance"] = {"batch_size": BATCH_SIZE}
    return batchloom.open(batchloom.run(pipeline, tracked=False).store)


def train(data) -> SGDClassifier:
    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.01, random_state=0)
    for epoch in range(EPOCHS):
        for batch in data.loader("train", batch_size=BATCH_SIZE, epoch=epoch):
            model.partial_fit(batch["x"], batch["label"], classes=range(len(data.classes)))
    return model


def report(name: str, data) -> None:
    counts = data.class_counts("train")
    rare = data.classes.index(min(counts, key=counts.get))
    truth, guess = [], []
    for fold in map(data.fold, range(data.folds)):
        model = train(fold)
        for batch in fold.loader("validation", batch_size=1024):
            truth.extend(batch["label"])
            guess.extend(model.predict(batch["x"]))
    recall, precision = (score(truth, guess, pos_label=rare) for score in (recall_score, precision_score))
    print(f"{name}: rare-class recall {recall:.2f}, precision {precision:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("as it comes", "balanced"):
            data = prepare(sys.argv[1], Path(folder), balanced=name == "balanced")
            report(name, data)
