"""What `init` makes of several series. Each printed pipeline is run, also with its windows."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.cli.suggestion import look
from tests.cli.suggestion.test_guesses import printed
from tests.storage.sources.parsing import saved

SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso"),
}


def shops(days=60, freq="D", names=("store", "item")):
    """Two stores with three items. One item comes on sale later."""
    random, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=days, freq=freq)
    frame = pd.MultiIndex.from_product([["north", "south"], [7, 8, 9], times], names=[*names, "date"]).to_frame(False)
    frame = frame.assign(family=np.where(frame[names[1]] == 7, "food", "toys"), promo=random.integers(0, 2, len(frame)))
    frame = frame.assign(price=random.uniform(1, 2, len(frame)).round(2), sales=random.poisson(20, len(frame)))
    return frame[(frame[names[1]] != 9) | (frame["date"] >= times[days // 3])].reset_index(drop=True)


def proposed(folder, frame, *options, ending="csv"):
    """The tables as printed and with the commented ones, and the results of running both."""
    SAVERS[ending](frame, folder / f"data.{ending}")
    text = printed(folder / f"data.{ending}", *options).stdout
    whole = re.sub(r"(?m)^# (?=\[|\w+ = )", "", text.partition("# [partition]")[0])
    results = [batchloom.run(saved(folder, each, f"{n}.toml"), tracked=False) for n, each in enumerate([text, whole])]
    return tomllib.loads(text), tomllib.loads(whole), results


@pytest.mark.slow
@pytest.mark.parametrize("ending", SAVERS)
def test_a_key_of_two_columns_is_found_and_all_series_get_one_cut(tmp_path, ending):
    plain, whole, results = proposed(tmp_path, shops(), ending=ending)
    assert [plain["source"][key] for key in ("series", "time", "target")] == [["store", "item"], "date", "sales"]
    assert plain["holdout"] == {"validation": "6d", "test": "6d", "by": "time"}
    assert "resample" not in whole
    assert [result.warnings for result in results] == [[], []]
    assert len(batchloom.open(results[1].store).series) == 6


def test_a_key_is_found_by_its_values_alone_and_not_in_chance_columns(tmp_path):
    frame = shops(names=("a", "b")).sort_values("date")
    assert proposed(tmp_path, frame)[0]["source"]["series"] == ["a", "b"]
    told = printed(tmp_path / "data.csv")
    assert 'Check source.series = ["a", "b"]: times repeat' in told.stderr
    assert '# Perhaps static = ["family"]' in told.stdout


def test_a_key_is_looked_for_in_more_rows_than_the_columns_are(tmp_path, monkeypatch):
    monkeypatch.setattr(look, "_CELLS", 200)
    assert proposed(tmp_path, shops())[0]["source"]["series"] == ["store", "item"]


def test_given_series_stay_and_a_key_that_is_too_short_is_told(tmp_path):
    plain, *_ = proposed(tmp_path, shops(), "--series", "item", "--series", "store")
    assert plain["source"]["series"] == ["item", "store"]
    told = printed(tmp_path / "data.csv", "--series", "store")
    assert tomllib.loads(told.stdout)["source"]["series"] == "store"
    assert 'With source.series = ["store", "item"]' in " ".join(told.stderr.split())


def test_customers_who_buy_now_and_then_are_no_series(tmp_path):
    random = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 300, 3000)), "D")
    frame = pd.DataFrame({"date": days, "user_id": random.integers(0, 400, 3000), "amount": random.random(3000)})
    frame.to_csv(tmp_path / "data.csv", index=False)
    assert "series" not in tomllib.loads(printed(tmp_path / "data.csv").stdout)["source"]


@pytest.mark.parametrize(("freq", "every"), [("D", "1d"), ("15min", "15m"), ("W", "1w"), ("MS", "1mo"), ("QE", "3mo")])
@pytest.mark.slow
def test_missing_steps_get_a_grid_on_which_no_run_ends(tmp_path, freq, every):
    frame = shops(freq=freq)
    _, whole, results = proposed(tmp_path, frame[frame.index % 20 != 7])
    assert whole["resample"] == {"every": every, "fill": {"*": "forward", "sales": 0}}
    assert not any("no window crosses" in warning for warning in results[1].warnings)
    assert "16 missing steps" in (tmp_path / "0.toml").read_text()


def test_rows_that_were_delivered_twice_are_settled_and_hide_no_key(tmp_path):
    plain, whole, _ = proposed(tmp_path, pd.concat([shops(), shops()[:100]]))
    assert plain["source"]["series"] == ["store", "item"]
    assert whole["resample"] == {"every": "1d", "aggregate": {"*": "last"}}


def test_a_long_hole_is_not_filled_and_irregular_events_get_no_grid(tmp_path):
    frame = shops(200).query("store == 'north' and item == 7")[["date", "sales"]]
    assert proposed(tmp_path, frame.drop(range(60, 120)))[1]["resample"]["max_fill"] == "30d"
    frame["date"] += pd.to_timedelta(np.random.default_rng(0).integers(0, 80_000, 200), "s")
    SAVERS["csv"](frame, tmp_path / "data.csv")
    assert "[resample]" not in printed(tmp_path / "data.csv").stdout


def test_a_counter_is_cut_at_one_value_unless_it_is_an_age(tmp_path):
    frame = shops()
    frame["date"] = frame["date"].dt.day_of_year
    plain, *_ = proposed(tmp_path, frame, "--time", "date")
    assert plain["holdout"] == {"validation": "49", "test": "55", "by": "time"}
    engines = pd.DataFrame([(unit, age, age / 7) for unit in range(20) for age in range(30 + unit)])
    assert proposed(tmp_path, engines.set_axis(["unit", "cycle", "v"], axis=1))[0]["holdout"]["by"] == "series"


def test_rows_in_no_order_are_sorted(tmp_path):
    _, whole, results = proposed(tmp_path, shops().sample(frac=1, random_state=0))
    assert (whole["window"]["sort"], results[1].warnings) == (True, [])


@pytest.mark.parametrize("ending", SAVERS)
def test_patterns_and_several_series_columns_work_with_every_reader(tmp_path, ending):
    frame = shops(names=("key_a", "key_b")).rename(columns={"price": "x_price", "promo": "x_promo"})
    SAVERS[ending](frame, path := tmp_path / f"data.{ending}")
    source = {"path": path, "time": "date", "series": "key_*", "future": "x_*", "ignore": "fam*", "target": "*"}
    places = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
    batchloom.run({"source": source, "window": {"length": 2}} | places, tracked=False)
    data = batchloom.open(tmp_path / "out.zarr")
    batch = next(iter(data.loader("train", batch_size=1, shuffle=False)))
    assert len(data.series) == 6
    np.testing.assert_allclose(batch["future"].ravel(), frame.loc[2, ["x_promo", "x_price"]].astype(float), rtol=1e-6)
    assert batch["target"].ravel().tolist() == [frame.loc[2, "sales"]]


@pytest.mark.parametrize("options", [(), ("--target", "sales"), ("--target", "*")])
@pytest.mark.slow
def test_a_target_without_features_is_forecast_from_its_own_past(tmp_path, options):
    frame = shops()[["date", "store", "item", "sales"]].drop(7)
    plain, _, results = proposed(tmp_path, frame, *options)
    assert (plain["window"]["length"], plain["resample"]["every"]) == (24, "1d")
    batch = next(iter(batchloom.open(results[0].store).loader("test", batch_size=100)))
    assert sorted(batch["target"].ravel()) == sorted(frame.loc[frame["date"] > "2024-02-23", "sales"])


def test_a_star_is_the_other_columns_of_a_matrix_and_no_file(tmp_path):
    np.save(path := tmp_path / "data.npy", [[n % 2, n // 2 % 2, n // 4, 10 + n] for n in range(12)])
    source = {"path": path, "series": [0, 1], "time": 2, "target": "*"}
    places = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
    batchloom.run({"source": source, "window": {"length": 2}} | places, tracked=False)
    batch = next(iter(batchloom.open(tmp_path / "out.zarr").loader("train", batch_size=9)))
    assert sorted(batch["target"].ravel()) == [18, 19, 20, 21]


def test_busy_events_that_are_timed_to_the_second_get_no_grid(tmp_path):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(random.integers(0, 10_000, 2000)), "s")
    SAVERS["csv"](pd.DataFrame({"paid_at": times, "amount": random.random(2000)}), tmp_path / "data.csv")
    assert "[resample]" not in printed(tmp_path / "data.csv").stdout


@pytest.mark.parametrize(("first", "options"), [("id", ()), ("d_0", ("--series", "d_0"))])
def test_a_given_unpivot_keeps_its_names_and_the_rest_is_guessed_from_the_long_rows(tmp_path, first, options):
    frame = pd.DataFrame(np.random.default_rng(0).poisson(20, (6, 60)), columns=[f"d_{n + 1}" for n in range(60)])
    frame.insert(0, first, list("abcdef"))
    unpivot = 'unpivot={ columns = "d_*", name = "day", value = "sold" }'
    plain, _, results = proposed(tmp_path, frame, "--set", unpivot, *options)
    assert [plain["source"][key] for key in ("series", "time", "target")] == [first, "day", "sold"]
    assert (batchloom.open(results[0].store).series, results[0].warnings) == (list("abcdef"), [])


def test_a_year_that_rises_within_each_series_is_the_time(tmp_path):
    frame = pd.MultiIndex.from_product([["DE", "FR"], range(1970, 2020)], names=["country", "year"]).to_frame(False)
    frame.assign(gdp=np.random.default_rng(0).random(100)).to_csv(tmp_path / "a.csv", index=False)
    text = printed(tmp_path / "a.csv", "--target", "gdp").stdout
    assert [tomllib.loads(text)["source"][key] for key in ("series", "time")] == ["country", "year"]
    data = batchloom.open(batchloom.run(saved(tmp_path, text, "a.toml"), tracked=False).store)
    assert set(frame.year[data.table("test")["row"].to_numpy()]) == set(range(2015, 2020))
