import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.core.errors import InputError
from tests.support import run
from tests.support.history import (
    AGGREGATES,
    HOUR,
    TINY,
    WINDOWS,
    by_a_loop,
    features_of,
    payments,
    same_bits,
    tables_for,
)

pytestmark = pytest.mark.filterwarnings("ignore:Values are missing")

RISK = {"by": "customer", "over": "1d", "aggregate": {"risk": "avg(fraud)"}}


@pytest.mark.parametrize(("seed", "window"), list(enumerate(WINDOWS)), ids=str)
@pytest.mark.slow
def test_every_aggregate_equals_a_plain_loop_however_the_rows_are_cut(tmp_path, seed, window):
    frame, entry = payments(seed), {"by": "customer", "aggregate": AGGREGATES, **window}
    published = run(tmp_path / "whole", **tables_for(tmp_path, frame, entry))
    found, expected = features_of(published), by_a_loop(frame, window)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-14 * name.startswith("spread"), err_msg=name)
    cut = run(tmp_path / "cut", TINY, run={"memory": "2kB"}, **tables_for(tmp_path, frame, entry))
    assert same_bits(features_of(cut), found)
    assert same_bits(batchloom.open(published.result.store).transform(frame.drop(columns="fraud")), found)


def test_no_input_changes_with_a_later_row_or_with_a_label_within_its_delay(tmp_path):
    frame, now = payments(1), pd.Timestamp("2024-03-03 12:00")
    entries = {"by": "customer", "over": "2d", "current": True, "aggregate": AGGREGATES}, RISK

    def inputs(name, frame):
        tables = tables_for(tmp_path / name, frame, *entries, label_delay="10h", until="2024-03-03 12:30")
        return features_of(run(tmp_path / name, TINY, **tables))

    changed = frame.assign(
        amount=frame.amount.mask(frame["at"] > now, 1e200),
        fraud=frame.fraud.mask(frame["at"] > now - 10 * HOUR, 1 - frame.fraud),
    )
    before = inputs("before", frame)
    assert same_bits(inputs("after", changed), before)
    known = frame.assign(fraud=frame.fraud.mask(frame["at"] > now - 20 * HOUR, 1 - frame.fraud))
    assert not inputs("known", known).risk.equals(before.risk)


def test_equal_values_have_no_spread_and_large_ones_keep_theirs(tmp_path):
    amounts = [0.1, 0.1, 0.1, 1e15 + 1, 1e15 + 2, 1e15 + 3, 1e200, 5, 6, 7]
    frame = payments(0, 10).assign(at=pd.date_range("2024-01-01", periods=10), amount=amounts)
    entry = {"over": {"rows": 3}, "current": True, "aggregate": {"spread": "stddev(amount)"}}
    spread = features_of(run(tmp_path, **tables_for(tmp_path, frame, entry))).spread
    assert spread[[2, 5, 9]].tolist() == [0, 1, 1]


def test_history_sees_rows_before_since_and_none_that_a_where_leaves_out(tmp_path):
    frame = payments(0, 6).assign(at=pd.date_range("2024-01-01", periods=6), amount=[1, 2, -4, 8, 16, 32])
    tables = tables_for(tmp_path, frame, {"aggregate": {"total": "sum(amount)"}}, since="2024-01-04")
    published = run(tmp_path, preprocess=[{"where": "amount > 0"}], **tables)
    assert features_of(published).total.tolist() == [3, 11, 27]


def test_an_entry_sees_those_before_it_and_text_and_times_can_be_picked(tmp_path):
    frame = payments(0, 4).assign(at=pd.Timestamp("2024-01-01") + np.array([0, 1, 3, 7]) * HOUR, shop=list("baca"))
    first = {
        "aggregate": {"previous": 'max("at")', "last_shop": "last(shop)", "least": "min(shop)"},
        "derive": {"pause": 'epoch("at" - previous) / 3600'},
    }
    second = {"current": True, "aggregate": {"longest": "max(pause)"}}
    tables = tables_for(tmp_path, frame, first, second, features=["pause", "longest", "last_shop"], carry="least")
    published = run(tmp_path, TINY, columns={"last_shop": {"encode": "one-hot", "min_count": 0}}, **tables)
    found = features_of(published)
    np.testing.assert_array_equal(found[["pause", "longest"]].T, [[np.nan, 1, 2, 4]] * 2)
    assert found.iloc[1:, 2:].idxmax(axis=1).tolist() == ["last_shop=b", "last_shop=a", "last_shop=c"]
    assert batchloom.open(published.result.store).table("train")["least"].to_pylist()[1:] == ["b", "a", "a"]
    assert same_bits(batchloom.open(published.result.store).transform(frame), found)


def test_a_counter_is_a_time_and_the_series_is_the_default_key(tmp_path):
    (tmp_path / "a.csv").write_text("shop,item,day,sold\nx,1,1,10\nx,2,1,5\nx,1,2,20\nx,1,4,40\nx,2,3,7\n")
    source = {"path": tmp_path / "a.csv", "time": "day", "series": ["shop", "item"], "target": "sold"}
    entry = {"over": 1, "delay": [1, 2], "aggregate": {"before": "last(sold)"}}
    found = features_of(run(tmp_path, source=source, history=[entry]))
    assert found.fillna(0).to_dict("list") == {"before_1": [0, 0, 10, 0, 0], "before_2": [0, 0, 0, 20, 5]}


def test_a_result_may_be_the_target_and_what_it_is_made_from_is_no_feature(tmp_path):
    frame = payments(0, 4).assign(at=pd.date_range("2024-01-01", periods=4), amount=[1.0, 3, 7, 15])
    entry = {"aggregate": {"before": "last(amount)"}, "derive": {"rise": "amount - before"}}
    published = run(tmp_path, **tables_for(tmp_path, frame.drop(columns="fraud"), entry, label=None, target="rise"))
    assert published.attrs["features"] == ["before"]
    assert published["train/0/target"].ravel().tolist() == [2, 4, 8]


def test_history_is_cached_and_follows_a_new_file(tmp_path):
    frame, entry = payments(2), {"by": "customer", "over": "1d", "aggregate": AGGREGATES}
    tables = tables_for(tmp_path, frame[:100], entry, path=str(tmp_path / "*.parquet"))
    run(tmp_path, **tables)
    assert "history" not in run(tmp_path, normalize={}, **tables).computed
    frame[100:].to_parquet(tmp_path / "rest.parquet", index=False)
    assert same_bits(features_of(run(tmp_path, **tables)).total, by_a_loop(frame, {"over": "1d"}).total)


def test_rows_within_label_delay_of_the_newest_have_no_label_and_it_is_the_gap(tmp_path):
    frame = payments(0, 30).assign(at=pd.date_range("2024-01-01", periods=30), amount=np.arange(30.0))
    tables = tables_for(tmp_path, frame, label_delay="2d")
    published = run(tmp_path, holdout={"validation": "5d", "test": "5d"}, accept=["untrained-class"], **tables)
    days = [published[f"{name}/0/x"][:, 0].tolist() for name in ("train", "validation", "test")]
    assert days == [list(range(14)), list(range(16, 21)), list(range(23, 28))]


def test_steps_before_since_are_the_past_too(tmp_path):
    frame = payments(0, 6).assign(at=pd.date_range("2024-01-01", periods=6), amount=[1, 2, 4, 8, 16, 32])
    tables = tables_for(tmp_path, frame, {"aggregate": {"total": "sum(amount)"}}, since="2024-01-04")
    assert features_of(run(tmp_path, resample={"every": "1d"}, check={}, **tables)).total.tolist() == [7, 15, 31]


def test_an_expression_sees_local_time(tmp_path):
    frame = payments(0, 3).assign(at=pd.date_range("2024-01-01", periods=3, freq="h", tz="Asia/Tokyo"))
    published = run(tmp_path, **tables_for(tmp_path, frame, {"current": True, "aggregate": {"h": 'last(hour("at"))'}}))
    assert features_of(published).h.tolist() == [0, 1, 2]
    live = batchloom.open(published.result.store).transform.live(frame[:2])
    assert live.one({"at": "2024-01-01T02:00:00+09:00", "amount": 1})["x"][1] == 2


@pytest.mark.parametrize(
    ("entry", "source", "more", "message"),
    [
        (RISK, {}, {}, "Set source.label_delay"),
        (RISK | {"current": True}, {"label_delay": "1h"}, {}, "would give each row's answer away"),
        (RISK | {"delay": "1h"}, {"label_delay": "2h"}, {}, "known only after"),
        (RISK, {"label_delay": "0s"}, {"holdout": {"test": 0.2, "by": "random"}}, "held-out answers would reach"),
        (
            RISK,
            {"label_delay": "0s", "series": "shop", "ignore": ["id", "customer"]},
            {"holdout": {"test": 0.2}},
            "would reach",
        ),
        (
            {"current": True, "aggregate": {"n": "count(*) filter (where fraud = 1)"}},
            {"label": "bad"},
            {"preprocess": [{"derive": {"bad": "fraud > 0"}}]},
            'reads "fraud"',
        ),
        ({"by": "fraud", "aggregate": {"n": "count(*)"}}, {}, {}, "answer away"),
        ({"aggregate": {"n": "median(amount)"}}, {}, {}, "not one aggregate"),
        ({"aggregate": {"n": "sum(amount) / count(*)"}}, {}, {}, "Combine aggregates in `derive`"),
        ({"aggregate": {"n": "sum(amont)"}}, {}, {}, 'no column "amont"'),
        ({"aggregate": {"n": "sum(shop)"}}, {}, {}, "it gives text"),
        ({"aggregate": {"n": "sum(random())"}}, {}, {}, "differs from run to run"),
        ({"aggregate": {"n": "sum(shop::double)"}}, {}, {}, "row 1: .* fails"),
        ({"aggregate": {"amount": "count(*)"}}, {}, {}, "such a column already"),
        ({"over": 3, "aggregate": {"n": "count(*)"}}, {}, {}, "has no unit"),
        ({"over": ["1d"], "delay": ["1d"], "aggregate": {"n": "count(*)"}}, {}, {}, "only one of over and delay"),
        ({"aggregate": {"n": "count(*)"}}, {"time": []}, {}, "needs a time column"),
    ],
)
def test_what_would_leak_or_makes_no_sense_is_refused(tmp_path, entry, source, more, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, **tables_for(tmp_path, payments(0), entry, **source), **more)


def test_held_out_files_may_follow_train_but_not_lend_it_their_labels(tmp_path):
    frame = payments(0).sort_values("at", ignore_index=True)
    frame[100:].to_parquet(tmp_path / "late.parquet")
    frame[:100].to_parquet(tmp_path / "early.parquet")
    tables = tables_for(tmp_path, frame[:100], RISK, label_delay="0s")
    run(tmp_path, holdout={"test": {"path": tmp_path / "late.parquet"}}, **tables)
    tables = tables_for(tmp_path, frame[100:], RISK, label_delay="0s")
    with pytest.raises(InputError, match="their answers would reach train"):
        run(tmp_path, holdout={"test": {"path": tmp_path / "early.parquet"}}, **tables)


def test_a_lag_is_future_only_if_its_delay_covers_the_horizon(tmp_path):
    pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "sold": np.arange(30.0)}).to_csv(
        tmp_path / "a.csv", index=False
    )

    def with_delay(delay):
        source = {"path": tmp_path / "a.csv", "time": "day", "target": "sold", "future": "before"}
        entry = {"over": "1d", "delay": delay, "aggregate": {"before": "last(sold)"}}
        return run(tmp_path, source=source, history=[entry], window={"length": 4, "target_length": 3})

    batch = next(iter(batchloom.open(with_delay("3d").result.store).loader("train", batch_size=99, shuffle=False)))
    np.testing.assert_array_equal(batch["future"][:, -3:], batch["target"].reshape(-1, 3, 1) - 3)
    with pytest.raises(InputError, match="does not cover the 3 rows"):
        with_delay("2d")
