"""What an empty `[check]`, or a `[schedule]`, stops and lets pass."""

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import CheckError
from tests.support import pipeline_in, run, write_csv

NIGHTLY = {"schedule": {"cron": "0 2 * * *"}}


def payments(start, stop):
    rng, ids = np.random.default_rng(start), np.arange(start, stop)
    return pd.DataFrame({"key": ids, "amount": rng.lognormal(3, 1, len(ids)), "age": rng.normal(40, 9, len(ids))})


@pytest.fixture
def night(tmp_path):
    def night(*frames, joined=None, source=None, **tables):
        pd.concat(frames).to_csv(tmp_path / "in.csv", index=False)
        if joined is not None:
            joined.to_csv(tmp_path / "joined.csv", index=False)
            tables["preprocess"] = [{"join": tmp_path / "joined.csv", "on": "key"}]
        return run(tmp_path, source={"path": tmp_path / "in.csv", "carry": "key"} | (source or {}), **NIGHTLY | tables)

    return night


OLD, NEW = payments(0, 2000), payments(2000, 2100)


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([OLD[:6]], "min_rows = 0.5, by default: 6 rows"),
        ([OLD, NEW.assign(amount=NEW.amount * 100)], r'"amount" is \S+ times its usual size in 100 new rows'),
        ([OLD, NEW.assign(amount=NEW.amount / 100)], r'"amount" is 0.0\d+ times'),
        ([OLD, NEW.assign(amount=NEW.amount.where(NEW.key % 5 > 0, -9999))], r'"amount" is \S+ times its usual size'),
        ([OLD, NEW.assign(age=np.nan)], '"age" is missing in 100 of 100 new rows'),
    ],
)
def test_a_schedule_stops_a_bad_night_unless_the_check_is_lifted(night, tmp_path, frames, words):
    night(OLD)
    with pytest.raises(CheckError, match=words):
        night(*frames)
    pipeline = pipeline_in(tmp_path, source={"path": tmp_path / "in.csv", "carry": "key"}, **NIGHTLY)
    assert batchloom.run(pipeline, settings={"check": None}, tracked=False).change


def test_one_large_amount_is_no_change_of_unit(night):
    night(OLD)
    night(OLD, NEW.assign(amount=[8000, *NEW.amount[1:]]))


def test_joined_labels_that_lose_a_class_are_stopped_and_shown(night, tmp_path):
    labels = pd.DataFrame({"key": OLD.key, "fraud": OLD.key % 50 == 0})
    night(OLD, joined=labels, source={"label": "fraud"})
    lost = {"joined": labels.assign(fraud=OLD.key == 0), "source": {"label": "fraud"}}
    with pytest.raises(CheckError, match=r'max_class_change = 5, by default: "true" went from 40 to 1 example, 2% to'):
        night(OLD, **lost)
    store = night(OLD, **lost, check={"max_class_change": 41})
    assert 'Class "true": 40 to 1 (-39), 2% to 0.05%' in store.result.change.lines()
    assert ("classes", '"true": 40 to 1 (-39), 2% to 0.05%') in batchloom.diff(store.result.store).lines()


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda table: table.assign(limit=table.limit * 100), "100 times"), (lambda table: table[:200], "1,800 of 1,800")],
)
def test_a_joined_column_that_changes_makes_its_rows_new(night, change, words):
    table = pd.DataFrame({"key": OLD.key, "limit": OLD.key % 7 + 1})
    night(OLD, joined=table)
    with pytest.raises(CheckError, match=f'"limit" is .*{words}'):
        night(OLD, joined=change(table))


def test_a_night_that_a_where_drops_for_the_want_of_a_value_is_stopped_and_one_that_it_filters_is_not(night):
    where = {"preprocess": [{"where": "amount > 0"}]}
    night(OLD, **where)
    with pytest.raises(CheckError, match='"amount" is missing in 100 of 100 new rows'):
        night(OLD, NEW.assign(amount=np.nan), **where)
    night(OLD, NEW.assign(amount=-1), **where)


def test_a_new_where_may_take_most_rows(night):
    night(OLD)
    night(OLD, preprocess=[{"where": "age > 55"}])


def test_a_night_that_a_where_drops_before_it_is_resampled_is_stopped(tmp_path):
    tables = {"preprocess": [{"where": "sold > 0"}], "resample": {"every": 1}, "window": {"length": 2, "horizon": 1}}
    tables["source"] = {"path": tmp_path / "*.csv", "time": "day", "target": "sold"}
    write_csv(tmp_path / "1.csv", day=range(50), sold=range(1, 51))
    run(tmp_path, **tables)
    write_csv(tmp_path / "2.csv", day=range(50, 62), sold=[None] * 12)
    with pytest.raises(CheckError, match='"sold" is missing in 12 of 12 new rows'):
        run(tmp_path, **tables, check={})


def test_rows_that_land_in_steps_which_had_one_are_new(tmp_path):
    def night(days, sold):
        source = {"path": write_csv(tmp_path / "in.csv", day=days, sold=sold), "time": "day", "target": "sold"}
        resample = {"every": 1, "aggregate": {"sold": "sum"}}
        return run(tmp_path, source=source, resample=resample, window={"length": 3, "horizon": 1}, check={})

    days = np.arange(50)
    night(days, 5 + days % 3)
    with pytest.raises(CheckError, match="in 4 new rows"):
        night([*days, *days[-4:]], [*(5 + days % 3), *[5000] * 4])


def test_future_rows_and_a_column_that_is_usually_empty_pass_a_bound_for_all_columns(tmp_path):
    def night(count, **check):
        days = np.arange(count + 7)
        sold, note = np.where(days < count, days % 5, np.nan), np.where(days % 10, np.nan, 1)
        path = write_csv(tmp_path / "in.csv", day=days, sold=sold, price=days % 3, note=note)
        source = {"path": path, "time": "day", "target": "sold", "future": "price"}
        return run(tmp_path, source=source, window={"length": 3, "horizon": 1}, check=check)

    night(60, max_missing={"*": 0.05, "note": False})
    night(62, max_missing=0.05)
    with pytest.raises(CheckError, match=r'max_missing.note = 0.5: "note" is missing in 2 of 2 new rows'):
        night(64, max_missing={"note": 0.5})


def test_labels_that_always_come_late_are_not_missed_and_a_night_without_its_labels_is(night):
    def frame(count, late):
        return payments(0, count).assign(kind=lambda own: (own.key % 2).where(own.key < count - late))

    night(frame(1000, 0), source={"label": "kind"})
    with pytest.raises(CheckError, match='"kind" is missing in 100 of 100'):
        night(frame(1000, 0), NEW.assign(kind=np.nan), source={"label": "kind"})
    night(frame(1000, 200), source={"label": "kind"}, check=False)
    night(frame(1000, 200), NEW.assign(kind=np.nan), source={"label": "kind"})


@pytest.mark.parametrize(("apply", "factor"), [("log", 100), ("log", 0.01), ("log1p", 100), ("sqrt", 100)])
def test_a_change_of_unit_is_seen_through_a_logarithm_or_a_root(night, apply, factor):
    columns = {"amount": {"apply": apply}}
    night(OLD, columns=columns)
    with pytest.raises(CheckError, match=r'"amount" is \S+ times its usual size'):
        night(OLD, NEW.assign(amount=NEW.amount * factor), columns=columns)
    night(OLD, NEW.assign(amount=NEW.amount * 3), columns=columns)


@pytest.mark.parametrize("column", ["age", "kind"])
def test_a_column_that_is_lost_is_seen_although_resample_fills_it_forward(night, column):
    # `rare` is given only where it changes, and is no fault.
    old, new = (each.assign(kind="a", rare=np.where(each.key % 500, np.nan, 1)) for each in (OLD, NEW))
    tables = {"resample": {"every": 1, "fill": {"*": "forward"}}, "window": {"length": 2}}
    tables["source"] = {"time": "key", "target": "amount", "categorical": "kind"}
    night(old, **tables)
    night(old, new[:50], **tables)
    with pytest.raises(CheckError, match=f'"{column}" is missing in 50 of 50 new rows'):
        night(old, new[:50], new[50:].assign(**{column: np.nan}), **tables)


def shops(start, stop):
    frame = payments(start, stop)
    at, shop = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.key, "h"), np.array(["a", "b", "c"])[frame.key % 3]
    names = {"shop": shop, "kind": np.where(frame.key % 5, "ok", "fraud"), "till": "t" + (frame.key % 7).astype(str)}
    return frame.assign(at=at, batch="b" + (frame.key // 50).astype(str), month=at.dt.month, **names)


SHOPS = {
    "source": {"id": "key", "time": "at", "series": "shop", "label": "kind"},
    "columns": {"amount": {"clip": [0, 200]}} | {name: {"encode": "codes"} for name in ("till", "batch", "month")},
}


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"till": lambda new: new.till.str.upper()}, '"till" has values that no earlier row has in 100 of 100'),
        ({"shop": lambda new: "shop_" + new.shop}, 'max_lost_series, by default: "shop" has values'),
        ({"kind": lambda new: (new.kind == "fraud").astype(int)}, '"kind" has values that no earlier row has'),
        ({"at": lambda new: new["at"] - pd.DateOffset(years=54)}, "100 of 100 new rows lie .* as on 1970"),
        ({"key": None}, '"key" is missing in 100 of 100'),
        ({"age": lambda new: -new.age.abs()}, r'"age" is -\S+ times its usual size'),
        ({"amount": lambda new: new.amount * 100}, r'"amount" is beyond \S+ in \d+ of 100 new rows'),
    ],
)
def test_an_accident_of_the_export_is_stopped_and_new_batches_and_a_new_month_are_not(night, edit, words):
    old, new = shops(0, 2184), shops(2184, 2284)
    night(old, **SHOPS)
    with pytest.raises(CheckError, match=words):
        night(old, new.assign(**edit), **SHOPS)
    night(old, new, **SHOPS)


@pytest.mark.parametrize("large", [[90_000], [90_000, 70_000]])
def test_a_few_huge_amounts_in_a_small_night_are_no_change_of_unit(night, large):
    night(OLD)
    night(OLD, NEW[:60].assign(amount=[*large, *NEW.amount[len(large) : 60]]))
