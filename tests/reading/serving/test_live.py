import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.core.errors import InputError
from tests.support import run
from tests.support.history import AGGREGATES, HOUR, WINDOWS, features_of, payments, same_bits, tables_for

pytestmark = pytest.mark.filterwarnings("ignore:Values are missing")

COUNT = {"by": "customer", "over": "1d", "aggregate": {"n": "count(*)"}}
RISK = {
    "by": "customer",
    "over": "1d",
    "aggregate": {"risk": "avg(fraud)", "lost": "sum(amount) filter (where fraud = 1)"},
}


def in_time(seed, rows=160):
    return payments(seed, rows).sort_values("at", kind="stable", ignore_index=True)


def records_of(frame):
    """As they would come in JSON."""
    own = frame.assign(at=frame["at"].astype(str)).astype(object)
    return own.where(own.notna(), None).to_dict("records")


def stored(folder, frame, *entries, more=(), **source):
    published = run(folder, **tables_for(folder, frame, *entries, **source), **dict(more))
    batchloom.open(published.result.store).transform.save(folder / "transform.json")
    return batchloom.load_transform(folder / "transform.json"), features_of(published).to_numpy()


@pytest.mark.parametrize(("seed", "window"), list(enumerate(WINDOWS)), ids=str)
@pytest.mark.slow
def test_a_replay_gives_the_bits_of_the_store_across_a_save_and_a_restart(tmp_path, seed, window):
    frame = in_time(seed)
    transform, x = stored(tmp_path, frame, {"by": "customer", "aggregate": AGGREGATES, **window})
    live, found = transform.live(frame[:40]), []
    for number, record in enumerate(records_of(frame[40:].drop(columns="fraud"))):
        if number % 50 == 49:
            live.save(tmp_path / "live.json")
            live = transform.live(tmp_path / "live.json")
        # A number as text goes the way of a table.
        found.append(live.one(record | {"amount": str(record["amount"] or "")} if number % 9 == 0 else record)["x"])
    assert same_bits(found, x[40:])


def test_entries_that_build_on_each_other_and_on_a_where_replay_alike(tmp_path):
    frame = in_time(3, 90).dropna(ignore_index=True)
    first = {
        "by": "customer",
        "aggregate": {"previous": 'last("at")', "last_shop": "last(shop)"},
        "derive": {"pause": 'epoch("at" - previous)', "moved": "shop <> last_shop"},
    }
    second = {
        "by": "shop",
        "over": "9h",
        "current": True,
        "aggregate": {"usual": "avg(pause + size)", "any": "max(moved)"},
    }
    more = {
        "preprocess": [{"derive": {"size": "abs(amount)"}}, {"where": "amount < 45 and fraud >= 0"}],
        "normalize": {},
    }
    transform, x = stored(tmp_path, frame, first, second, more=more, features=["pause", "moved", "usual", "any"])
    live, kept = transform.live(frame[:10]), frame.amount < 45
    live.update(frame[10:20])
    found = np.array([live.one(record)["x"] for record in records_of(frame[20:].drop(columns="fraud"))])
    assert same_bits(found[kept[20:]], x[kept[:20].sum() :])
    assert np.isnan(found[~kept[20:]]).all()


def test_past_may_be_a_frame_or_a_path(tmp_path):
    frame = in_time(0)
    transform, x = stored(tmp_path, frame, COUNT, RISK | {"delay": "200h"}, label_delay="0s")
    frame[:100].to_csv(tmp_path / "past.csv", index=False)
    for past in (frame[:100], tmp_path / "past.csv"):
        assert same_bits(transform.fields(records_of(frame[100:]), past=past)["x"], x[100:])
        assert same_bits(transform.live(past).one(records_of(frame)[100])["x"], x[100])
    assert "ann" not in (tmp_path / "transform.json").read_text()


@pytest.mark.parametrize("over", [{"over": "1d"}, {}])
@pytest.mark.slow
def test_labels_that_arrive_late_are_given_by_id_and_a_record_counts_once(tmp_path, over):
    frame, entry = in_time(4), {key: value for key, value in RISK.items() if key != "over"} | over
    entries = COUNT | {"current": True}, entry
    transform, x = stored(tmp_path, frame, *entries, label_delay="5h", id="id", ignore=["customer", "shop"])
    live, told, found = transform.live(), 0, []
    for number, record in enumerate(records_of(frame.drop(columns="fraud"))):
        if (due := int((frame["at"] <= frame["at"][number] - 5 * HOUR).sum())) > told:
            live.update(frame.loc[told : due - 1, ["id", "fraud"] if number % 2 else slice(None)])
            told = due
        if number == 80:
            live.save(tmp_path / "live.json")
            live = transform.live(tmp_path / "live.json")
        found.append(live.one(record)["x"])
        assert same_bits(live.one(record)["x"], found[-1])
    assert same_bits(found[: len(x)], x)
    assert same_bits(transform(frame[100:].drop(columns="fraud"), past=frame)[: len(x) - 100], x[100:])


def test_the_state_holds_only_what_the_windows_need(tmp_path):
    times = pd.date_range("2024-01-01", periods=3000, freq="h")
    frame = payments(0, 3000, huge=False).assign(at=times, customer=[f"c{at // 10}" for at in range(3000)])
    ever = {"aggregate": {"total": "sum(amount)", "high": "max(amount)"}}
    transform, _ = stored(tmp_path, frame, COUNT, ever)
    live = transform.live(frame[:2000])
    for record in records_of(frame[2000:]):
        live.one(record)
    assert int(repr(live).split()[3]) < 12
    live.save(tmp_path / "live.json")
    assert len(json.dumps(json.loads((tmp_path / "live.json").read_text()))) < 4000


def test_a_late_record_gets_the_right_values_or_an_error_and_a_stray_date_forgets_nothing(tmp_path):
    frame = payments(0, 200).assign(at=pd.date_range("2024-01-01", periods=200, freq="h"), customer="ann", amount=1)
    transform, _ = stored(tmp_path, frame, COUNT)
    live, record = transform.live(frame), {"customer": "ann", "amount": 1}
    assert live.one(record | {"at": "2024-01-09 06:30"})["x"][1] == 24
    with pytest.raises(InputError, match='a record of "ann" is so old'):
        live.one(record | {"at": "2024-01-05"})
    live.one(record | {"at": "2099-01-01"})
    live.save(tmp_path / "live.json")
    assert live.one(record | {"at": "2024-01-09 08:00"})["x"][1] == 25


def test_a_record_that_is_refused_leaves_no_trace_and_threads_lose_none(tmp_path):
    transform, _ = stored(tmp_path, in_time(0), COUNT | {"current": True})
    live, record = transform.live(), {"at": "2024-01-01", "customer": "ann", "amount": 1}
    with pytest.raises(InputError, match="is not a number"):
        live.one(record | {"amount": "much"})
    with ThreadPoolExecutor(4) as threads:
        assert sorted(each["x"][1] for each in threads.map(live.one, [record] * 200)) == list(range(1, 201))


def test_what_cannot_know_the_past_is_refused(tmp_path):
    transform, _ = stored(tmp_path, in_time(0), COUNT)
    with pytest.raises(InputError, match=r"Use transform.live"):
        transform.one({"at": "2024-01-01", "customer": "ann", "amount": 1})
    with pytest.raises(InputError, match="each key's earlier rows"):
        transform.batches(tmp_path / "payments.parquet", 10)
    with pytest.raises(InputError, match='no column "customer"'):
        transform.live().one({"at": "2024-01-01", "amount": 1})
    transform.live().save(tmp_path / "live.json")
    other, _ = stored(tmp_path / "other", in_time(0), COUNT | {"over": "2d"})
    with pytest.raises(InputError, match="under other entries"):
        other.live(tmp_path / "live.json")


ROWS = np.arange(60)
FORMS = {
    "float32": ({"amount": lambda rows: rows.amount.astype("float32")}, {}, {}),
    "dates": ({"at": lambda rows: rows["at"].dt.date}, {}, {}),
    "a counter of fractions": ({"at": ROWS * 0.1}, {"over": 0.75}, {}),
    "a span of fractions": ({"at": ROWS}, {"over": 2.5}, {}),
    "unix": ({"at": 1_700_000_000 + ROWS * 9000}, {}, {"time_format": "unix"}),
    "day first": ({"at": lambda rows: rows["at"].dt.strftime("%d.%m.%Y %H:%M")}, {}, {"time_format": "day-first"}),
    "keys as floats": ({"customer": np.where(ROWS % 7, ROWS % 3, np.nan)}, {}, {}),
    "keys as flags": ({"customer": ROWS % 2 == 0}, {}, {}),
    "two keys": ({}, {"by": ["Customer", "shop"]}, {}),
    "no key at all": ({"customer": None}, {}, {}),
    "a count that looks like a marker": ({"fraud": ROWS % 2 + 2}, {"current": False}, {"missing": [0, 1]}),
    "rows without their series": ({}, {}, {"series": "shop", "ignore": ["id", "customer"]}),
}


@pytest.mark.parametrize(("columns", "entry", "source"), FORMS.values(), ids=FORMS)
@pytest.mark.slow
def test_serving_reads_times_keys_and_values_as_a_run_does(tmp_path, columns, entry, source):
    frame = payments(0, 60, huge=False).sort_values("at", ignore_index=True).assign(**columns)
    entry = COUNT | {"current": True, "aggregate": {"n": "count(*)", "total": "SUM( Amount )"}} | entry
    transform, x = stored(tmp_path, frame, entry, **source)
    live, kept = transform.live(frame[:0]), frame.shop.notna() | ("series" not in source)
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    assert same_bits(np.array([live.one(record)["x"] for record in records])[kept], x)
    assert same_bits(transform(frame, past=frame[:0])[kept], x)


def test_a_label_for_a_row_that_is_not_held_is_passed_over_also_where_no_entry_reads_labels(tmp_path):
    frame = in_time(0)
    transform, x = stored(tmp_path, frame, COUNT, id="id", ignore=["customer", "shop"])
    live = transform.live(frame[:-1])
    live.update(frame[["id", "fraud"]])
    assert same_bits(live.one(records_of(frame)[-1])["x"], x[-1])


@pytest.mark.parametrize("entries", [[COUNT], []])
def test_a_value_is_filled_forward_from_the_past_and_live_refuses_to_guess_it(tmp_path, entries):
    at = pd.Timestamp("2024-03-01") + np.arange(20) // 2 * HOUR
    frame = pd.DataFrame({"id": range(20), "at": at, "customer": ["ann", "bo"] * 10, "amount": np.arange(20.0)})
    frame = frame.assign(fraud=frame.id % 2, amount=frame.amount.mask(frame.id > 16))
    transform, x = stored(tmp_path, frame, *entries, series="customer", id="id", ignore=[], on_missing="forward")
    assert x[17:, 0].tolist() == [15, 16, 15]
    assert same_bits(transform(records_of(frame[19:]), past=frame[:19]), x[19:])
    if entries:
        assert same_bits(transform(frame[17:19], past=tmp_path / "payments.parquet"), x[17:19])
        live, (whole, lacking) = transform.live(frame[:16]), records_of(frame[16:18])
        assert same_bits(live.one(whole)["x"], x[16])
        with pytest.raises(InputError, match='"forward" takes from an earlier row'):
            live.one(lacking)


def by_code(folder, form, codes, key):
    frame = pd.DataFrame({"at": range(len(codes)), "code": codes})
    getattr(frame, f"to_{form}")(path := folder / f"a.{form}", index=False)
    source = {"path": str(path), "time": "at", "features": "n"} | ({"series": "code"} if key == "series" else {})
    history = {"aggregate": {"n": "count(*)"}} | ({"by": "code"} if key == "by" else {})
    return batchloom.open(run(folder, source=source, history=[history]).result.store).transform, path


@pytest.mark.parametrize("key", ["by", "series"])
def test_a_fractional_key_that_the_source_spells_out_is_refused_as_a_number(tmp_path, key):
    transform, path = by_code(tmp_path, "csv", ["1.10", "1.10", "1.1"], key)
    live = transform.live(path)
    assert [live.one({"at": 9, "code": code})["x"][0] for code in ("1.10", "1.1")] == [2, 1]
    assert transform([{"at": 9, "code": "1.10"}], past=pd.read_csv(path, dtype={"code": str})).tolist() == [[2]]
    with pytest.raises(InputError, match=r'(?s)"code" holds numbers.*dtype='):
        live.one({"at": 10, "code": 1.10})
    with pytest.raises(InputError, match='"code" holds numbers'):
        transform.live(pd.read_csv(path))


@pytest.mark.parametrize("key", ["by", "series"])
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_any_other_fractional_key_may_come_as_a_number(tmp_path, key, form):
    given = [1.1, "1.1"] + ["1.10"] * ((form, key) == ("parquet", "by"))
    transform, path = by_code(tmp_path, form, [1.1, 1.1, 2.0], key)
    for record in ({"at": 9, "code": code} for code in given):
        assert transform.live(path).one(record)["x"].tolist() == transform([record], past=path)[0].tolist() == [2]


def test_a_key_with_a_decimal_comma_goes_by_its_value(tmp_path):
    (path := tmp_path / "a.csv").write_text("at;code\n1;1,10\n2;1,10\n3;2,5\n")
    history = {"by": "code", "aggregate": {"n": "count(*)"}}
    store = run(tmp_path, source={"path": path, "time": "at", "features": ["code", "n"]}, history=[history])
    transform = batchloom.open(store.result.store).transform
    assert transform(path).tolist() == store.x().tolist()
    assert transform.live(path).one({"at": 9, "code": 1.1})["x"][1] == 2
