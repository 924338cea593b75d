"""Forecast the temperature 12 hours ahead from the last day's weather, then serve the model. Needs pandas.

    python examples/training/forecaster.py mpi_roof.csv

The data is from the roof weather station of the Max Planck Institute for Biogeochemistry, Jena. A copy is in the GitHub
repository suchitha2403/Wind-Speed-Prediction.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import batchloom

TEMPERATURE = "T (degC)"
RIDGE = 100


def prepare(csv: str, folder: Path):
    pipeline = {
        "source": {
            "path": csv,
            "encoding": "cp1252",
            "time": "Date Time",
            "target": TEMPERATURE,
            "features": [TEMPERATURE, "p (mbar)", "rh (%)", "wv (m/s)"],
            "missing": [-9999],
            "on_missing": "forward",
        },
        "window": {"length": 24, "step": 6, "horizon": 72, "calendar": True},  # a row is 10 minutes
        "holdout": {"test": 0.2},
        "normalize": {"target": True},
        "output": {"path": folder / "weather.zarr"},
        "run": {"cache": folder / "cache"},
    }
    return batchloom.open(batchloom.run(pipeline, tracked=False).store)


def inputs(windows: np.ndarray) -> np.ndarray:
    return np.column_stack([windows.reshape(len(windows), -1), np.ones(len(windows))])


def train(data) -> np.ndarray:
    """Ridge regression, summed up a batch at a time."""
    gram = moment = 0
    for batch in data.loader("train", batch_size=512):
        x = inputs(batch["x"])
        gram, moment = gram + x.T @ x, moment + x.T @ batch["target"]
    return np.linalg.solve(gram + RIDGE * np.eye(len(gram)), moment)


def report(data, weights: np.ndarray) -> None:
    degrees, column = data.transform.inverse_target, data.features.index(TEMPERATURE)
    errors = {"model": [], "last value": []}
    for batch in data.loader("test", batch_size=512):
        truth = degrees(batch["target"])
        errors["model"].append(degrees(inputs(batch["x"]) @ weights) - truth)
        # The target is a feature too, with the same scaling.
        errors["last value"].append(degrees(batch["x"][:, -1, column]) - truth)
    for name, own in errors.items():
        print(f"{name}: mean absolute error {np.abs(np.concatenate(own)).mean():.3f} degrees")


def serve(saved: Path, weights: np.ndarray, recent: pd.DataFrame) -> None:
    transform = batchloom.load_transform(saved)
    forecast = transform.inverse_target(inputs(transform(recent)) @ weights)[-1]
    print(f"12 hours after {recent['Date Time'].iloc[-1]}: {forecast:.1f} degrees")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = prepare(sys.argv[1], Path(folder))
        weights = train(data)
        report(data, weights)
        data.transform.save(Path(folder, "transform.json"))
        serve(Path(folder, "transform.json"), weights, pd.read_csv(sys.argv[1], encoding="latin-1").tail(144))
