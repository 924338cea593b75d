"""A served row is what training made of it, whatever rows come with it."""

import datetime
import json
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
    with pytest.warns(UserWarning, match="stay NaN"):
        served = transform_of(store)(frame)
    assert served[[0, 2, 3], 0].tolist() == store.x()[:, 0].tolist() == [1, 5, 9]


@pytest.mark.parametrize(("value", "wanted"), [(None, 2), ("", 2), ("7", 7)])
def test_one_record_needs_no_time_to_be_filled_forward(tmp_path, value, wanted):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, 3], t=[1, 2]), "time": "t", "on_missing": "forward"}
    assert transform_of(run(tmp_path, source=source)).one({"a": value})["x"].tolist() == [wanted]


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
