import re
import runpy
import shutil
import sys

import pandas as pd
import pytest

import batchloom
from batchloom.cli.demo import write_demo
from tests.test_examples import EXAMPLES


@pytest.fixture
def script(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / "training" / name))
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_etth1_gives_the_usual_windows_and_the_known_error(tmp_path, shared_data, script):
    shutil.copy(shared_data / "ETTh1.csv", tmp_path)
    assert "test MSE 0.3702" in script("long_horizon.py", shutil.copy(EXAMPLES / "ett.toml", tmp_path))
    data = batchloom.open(tmp_path / "ett.zarr")
    assert batchloom.run(tmp_path / "ett.toml", tracked=False).warnings == []
    batches = [next(iter(data.loader(name, batch_size=10_000))) for name in ("train", "validation", "test")]
    assert [batch["target"].shape for batch in batches] == [(8209, 96, 7), (2785, 96, 7), (2785, 96, 7)]


def test_raw_sales_become_a_table_of_dated_forecasts(tmp_path, script):
    write_demo(str(tmp_path))
    printed = script("retail.py", tmp_path / "sales.toml", tmp_path / "forecast.csv")
    model, naive = map(float, re.findall(r"WAPE (\S+)", printed))
    assert model < 0.8 * naive

    raw, forecast = (pd.read_csv(tmp_path / name, parse_dates=["date"]) for name in ("data/sales.csv", "forecast.csv"))
    ahead = forecast.merge(raw[raw.sold.isna()], on=["store", "item", "date"], how="outer", indicator=True)
    assert (len(ahead), set(ahead["_merge"])) == (80 * 7, {"both"})
    usual, predicted = (frame.groupby(["store", "item"]).sold.mean() for frame in (raw, forecast))
    assert predicted.corr(usual) > 0.98


@pytest.mark.filterwarnings("ignore:Left out 2 series")
def test_three_files_in_the_layout_of_m5_become_forecasts_for_every_live_item(tmp_path, script):
    write_demo(str(tmp_path))
    printed = script("retail.py", tmp_path / "retail.toml", tmp_path / "forecast.csv")
    model, naive = map(float, re.findall(r"WAPE (\S+)", printed))
    assert model < 0.8 * naive

    calendar = pd.read_csv(tmp_path / "data/calendar.csv", parse_dates=["date"])[364:371]
    live = calendar.merge(pd.read_csv(tmp_path / "data/sell_prices.csv"), on="wm_yr_wk")
    forecast = pd.read_csv(tmp_path / "forecast.csv", parse_dates=["date"])
    both = forecast.merge(live, on=["store_id", "item_id", "date"], how="outer", indicator=True)
    assert (len(both), set(both["_merge"]), both.sold.isna().any()) == (38 * 7, {"both"}, False)
