"""A served row is what training made of it, whatever rows come with it."""

import datetime
import json
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pytest

import batchloom
from tests.support import run, write_csv
from tests.support.payments import payments, published, records

RECORD = records(payments(1))[0]
MIXED = {
    "tags": [["a", "b"], "a|b", ["c|d"], {"d"}, None, 5],
    "url": ["x", 5, 5.0, float("nan"), 2**70],
    "paid_at": [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 5), "2024-03-01T05:00+02:00", None],
}


def transform_of(store):
    return batchloom.open(store.result.store).transform


@pytest.fixture(scope="module")
def transform(tmp_path_factory):
    return transform_of(published(tmp_path_factory.mktemp("records"), payments(100), source={"on_missing": "mean"}))


@pytest.mark.parametrize("column", MIXED)
def test_a_record_means_the_same_beside_one_of_another_type(transform, column):
    for value, other in product(MIXED[column], repeat=2):
        together = transform.fields([RECORD | {column: other}, RECORD | {column: value}])
        for name, alone in transform.one(RECORD | {column: value}).items():
            assert alone.tobytes() == together[name][1].tobytes(), (value, other)


def test_one_knows_a_date_that_marks_a_missing_one(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", at=["1900-01-01", "2024-03-02"]), "missing": ["1900-01-01"]}
    store = run(tmp_path, source=source, columns={"at": {"encode": "calendar", "parts": "hour", "on_missing": 0}})
    assert transform_of(store).one({"at": "1900-01-01"})["x"].tolist() == store.x()[0].tolist() == [0, 0]


def test_nothing_is_filled_forward_from_a_row_that_training_would_drop(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, None, 9], "b": [1, None, 1, 1]})
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    store = run(tmp_path, source={"path": path}, columns={"a": {"on_missing": "forward"}, "b": {"on_missing": "drop"}})
    with pytest.warns(UserWarning, match="stay NaN"), pytest.warns(UserWarning, match="train mean"):
        served = transform_of(store)(frame)
    assert served[[0, 2, 3], 0].tolist() == store.x()[:, 0].tolist() == [1, 5, 9]


def test_a_record_does_not_silently_get_the_mean_for_a_value_that_is_filled_forward(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, 3], t=[1, 2]), "time": "t", "on_missing": "forward"}
    transform = transform_of(run(tmp_path, source=source))
    assert transform.one({"a": "7"})["x"].tolist() == transform.one({"a": 7})["x"].tolist() == [7]
    for value in (None, ""):
        with pytest.raises(batchloom.InputError, match=r'(?s)"forward" takes from an earlier row.*past='):
            transform.one({"a": value})
        with pytest.warns(UserWarning, match="get the train mean"):
            assert transform({"a": value}).tolist() == [[2]]
    assert transform({"a": None, "t": 3}, past=source["path"]).tolist() == [[3]]


@pytest.mark.parametrize(("dtype", "value"), [("int8", 128), ("int8", 0.5), ("float16", 1e6)])
def test_one_refuses_what_the_type_cannot_hold(tmp_path, dtype, value):
    store = run(tmp_path, source={"path": write_csv(tmp_path / "a.csv", a=[1, 3])}, output={"dtype": dtype})
    assert transform_of(store).one({"a": 3})["x"].dtype == np.dtype(dtype)
    with pytest.raises(batchloom.InputError, match=f'column "a" holds .* which {dtype} cannot hold'):
        transform_of(store).one({"a": value})


@pytest.mark.parametrize("entries", [[], [{"derive": {"a": "a + 0"}}]], ids=str)
def test_a_key_that_a_nested_object_lacks_is_missing_as_in_the_source(tmp_path, entries):
    given = [{"a": 1, "user": {"age": 30, "home": {"size": 2}}}, {"a": 2, "user": None}, {"a": 3, "user": {"age": 40}}]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in given))
    store = run(tmp_path, source={"path": tmp_path / "a.jsonl", "on_missing": "mean"}, preprocess=entries)
    served = [transform_of(store).one(record)["x"].tolist() for record in given]
    assert served == store.x().tolist() == [[1, 30, 2], [2, 35, 2], [3, 40, 2]]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_time_is_one_category_however_it_is_given(tmp_path, form, zone):
    cohorts = pd.DataFrame({"cohort": pd.date_range("2024-01-01 06:00", periods=3, freq="MS", tz=zone), "y": "a"})
    getattr(cohorts, f"to_{form}")(path := tmp_path / f"a.{form}", index=False)
    transform = transform_of(
        run(tmp_path, source={"path": str(path), "label": "y"}, columns={"cohort": {"encode": "one-hot"}})
    )
    time = cohorts["cohort"][1]
    given = [time, time.isoformat(), str(time), time.to_pydatetime()]
    assert [transform.one({"cohort": each})["x"].tolist() for each in given] == [[0, 1, 0]] * 4
    assert transform({"cohort": [*given, "2030-01-01", "soon"]}).tolist() == [[0, 1, 0]] * 4 + [[0, 0, 0]] * 2


@pytest.mark.parametrize("rule", [{"encode": "codes"}, {"encode": "hash", "buckets": 9973}])
def test_a_decimal_is_one_category_however_it_is_given(tmp_path, rule):
    pd.DataFrame({"rate": [Decimal("1.10"), Decimal("2.00")], "v": [1, 2]}).to_parquet(path := tmp_path / "a.parquet")
    data = batchloom.open(run(tmp_path, source={"path": str(path)}, columns={"rate": rule}).result.store)
    first, second = data.table("train")["rate"].to_pylist()
    served = [data.transform.one({"rate": rate, "v": 1})["codes"][0] for rate in (1.1, "1.1", 2, 2.0, "2", 1.101)]
    assert served[:5] == [first, first, second, second, second]
    assert served[5] not in (first, second)


def test_a_path_keeps_the_spelling_of_categories_and_keys_under_preprocess(tmp_path):
    spelt = ["250.1", "250.10"]
    path = write_csv(tmp_path / "a.csv", icd=spelt, key=spelt)
    entries = [{"join": write_csv(tmp_path / "b.csv", key=spelt, cost=[5, 7]), "on": "key"}]
    source, columns = {"path": path, "ignore": "key"}, {"icd": {"encode": "one-hot"}}
    transform = transform_of(run(tmp_path, source=source, preprocess=entries, columns=columns))
    assert transform(path).tolist() == next(transform.batches(path, 9))["x"].tolist() == [[1, 0, 5], [0, 1, 7]]


def test_columns_may_hold_whatever_records_do(tmp_path):
    ids = [2**63 + 1, 2**70, 5]
    source = {"path": write_csv(tmp_path / "a.csv", id=ids)}
    transform = transform_of(run(tmp_path, source=source, columns={"id": {"encode": "one-hot"}}))
    assert transform({"id": ids}).argmax(1).tolist() == transform(pd.DataFrame({"id": ids})).argmax(1).tolist()
    assert transform({"id": ids}).argmax(1).tolist() == [1, 2, 0]


def test_a_joined_list_of_numbers_gives_features(tmp_path):
    pd.DataFrame({"item": ["a", "b"], "vector": [[1.0, 2.0], [3.0, 4.0]]}).to_parquet(items := tmp_path / "i.parquet")
    source = {"path": write_csv(tmp_path / "a.csv", item=["b", "c", "a"]), "ignore": "item", "on_missing": "mean"}
    store = run(tmp_path, source=source, preprocess=[{"join": str(items), "on": "item"}])
    assert store.x().tolist() == [[3, 4], [2, 3], [1, 2]]
    assert transform_of(store).one({"item": "b"})["x"].tolist() == [3, 4]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_hashed_time_has_one_bucket_however_it_is_given(tmp_path, form, zone):
    cohorts = pd.DataFrame({"cohort": pd.date_range("2024-01-01", periods=3, freq="MS", tz=zone), "v": [1, 2, 3]})
    getattr(cohorts, f"to_{form}")(path := tmp_path / f"a.{form}", index=False)
    store = run(tmp_path, source={"path": str(path)}, columns={"cohort": {"encode": "hash", "buckets": 9973}})
    transform, stored, time = transform_of(store), store["train/0/codes"][:, 0].tolist(), cohorts["cohort"][1]
    given = [time, time.isoformat(), str(time), time.to_pydatetime(), time.tz_convert("UTC") if zone else time.date()]
    assert len(set(stored)) == 3
    assert [transform.one({"cohort": each, "v": 1})["codes"][0] for each in given] == [stored[1]] * 5
    assert transform.fields(cohorts)["codes"][:, 0].tolist() == transform.fields(path)["codes"][:, 0].tolist() == stored


@pytest.mark.parametrize(
    "tables",
    [
        {"source": {"time": "t", "target": "v"}, "window": {"length": 1}},
        {"source": {"features": ["size", "v"]}, "columns": {"size": {"encode": "one-hot"}}},
        {"source": {"features": ["t", "cost"]}, "preprocess": [{"join": "b.csv", "on": "t"}]},
    ],
    ids=["time", "category", "key"],
)
def test_a_path_is_read_by_its_decimal_mark_in_every_column(tmp_path, monkeypatch, tables):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a.csv").write_text("t;size;v\n0,5;7,0;1,5\n1,0;8,5;2,5\n1,5;7,0;3,5\n")
    (tmp_path / "b.csv").write_text("t;cost\n0,5;1\n1,0;2\n1,5;3\n")
    store = run(tmp_path, **tables | {"source": {"path": path, **tables["source"]}})
    assert transform_of(store)(path)[: len(store.x())].tolist() == store.x().tolist()
