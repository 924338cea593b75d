"""48 hours of the M4 competition's 414 hourly series, by LightGBM on lags. Needs LightGBM and pandas.

python examples/training/m4_hourly.py Hourly-train.csv Hourly-test.csv

Data: Makridakis, Spiliotis and Assimakopoulos (2020), in github.com/Mcompetitions/M4-methods, under Dataset.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import batchloom

HORIZON = 48
TREES = {"num_iterations": 200, "num_leaves": 2500, "learning_rate": 0.05, "lambda_l1": 0.03, "lambda_l2": 0.5}
TREES |= {"bagging_fraction": 0.9, "bagging_freq": 1, "feature_fraction": 0.8, "force_col_wise": True, "verbose": -1}


def rows_of(path: str | Path) -> pd.DataFrame:
    """The file has a row for each series."""
    wide = pd.read_csv(path, index_col=0).rename_axis("series")
    wide.columns = pd.RangeIndex(1, wide.shape[1] + 1, name="hour")
    return wide.stack().dropna().rename("value").reset_index()


def prepared(rows: pd.DataFrame, folder: str | Path):
    pipeline = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    places = {"output": {"path": f"{folder}/m4.zarr"}, "run": {"cache": f"{folder}/cache"}}
    return batchloom.open(batchloom.run(pipeline | places, data=rows, tracked=False).store)


def smape(forecast: np.ndarray, truth: np.ndarray) -> float:
    return float(200 * np.mean(np.abs(forecast - truth) / (np.abs(forecast) + np.abs(truth))))


def main(train_path: str, test_path: str) -> None:
    rows, truth = rows_of(train_path), rows_of(test_path)["value"].to_numpy().reshape(-1, HORIZON)
    with tempfile.TemporaryDirectory() as folder:
        data = prepared(rows, folder)
        (train,), transform = data.loader("train", batch_size=1_000_000, shuffle=False), data.transform
    model = lightgbm.train(TREES, lightgbm.Dataset(train["x"], train["target"].ravel()))

    changes = transform.forecast(lambda batch: model.predict(batch["x"]), rows, HORIZON)["change"].to_numpy()
    last_day = rows.groupby("series", sort=False).tail(24)["value"].to_numpy().reshape(-1, 1, 24)
    forecast = (last_day + changes.reshape(len(truth), -1, 24).cumsum(axis=1)).reshape(truth.shape)
    print(f"LightGBM: sMAPE {smape(forecast, truth):.2f}")
    print(f"The last day again: sMAPE {smape(np.tile(last_day[:, 0], 2), truth):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
