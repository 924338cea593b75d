"""`transform.fields` and `transform.one` give what the store holds, bit for bit."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import pytest

import batchloom
from batchloom import InputError
from tests.support import run, write_csv
from tests.support.payments import payments, published, records, whole

FRAME = payments(300)


@pytest.fixture(
    scope="module",
    params=[{}, {"output": {"dtype": "float64"}}, {"compress": {}}],
    ids=["float32", "float64", "sparse"],
)
def store(request, tmp_path_factory):
    return published(tmp_path_factory.mktemp("serving"), FRAME, "parquet", **request.param)


@pytest.fixture(scope="module")
def transform(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "transform.json"
    batchloom.open(store.result.store).transform.save(path)
    return batchloom.load_transform(path)


def bits(fields):
    return {name: (values.dtype, values.shape, values.tobytes()) for name, values in fields.items()}


@pytest.mark.parametrize("form", [lambda frame: frame, records])
def test_fields_equal_the_store(store, transform, form):
    batch, _ = whole(store, "test")
    given = form(FRAME.iloc[batch["row"]].drop(columns=["kind", "txn", "cost"]))
    assert bits(transform.fields(given, dense=True)) == bits({"x": batch["x"], "codes": batch["codes"]})


def test_one_equals_the_store(store, transform):
    batch, _ = whole(store, "test")
    for at, record in enumerate(records(FRAME.iloc[batch["row"]])):
        assert bits(transform.one(record)) == bits({"x": batch["x"][at], "codes": batch["codes"][at]})


ODD = {
    "user": [" u1 ", "NA", "", "new", 5, 5.0, True, float("nan")],
    "url": ["/cafe\u0301/1", 12, "x\ty", None],
    "tags": [["b", "a"], "e|d|c|b|a|z", " a | b ", None, "", [], "NA", ["a", None]],
    "channel": ["pigeon", None, "?"],
    "paid_at": [
        "2024-03-10",
        "2024-03-10T23:30:00-05:00",
        "10 Mar 2024",
        datetime.datetime(2024, 3, 1, 5),
        datetime.date(2024, 3, 1),
    ],
    "amount": [3, "3.5", True, -7, float("inf"), np.float32(2.5), 2**60],
    "age": [None, float("nan"), 1e9, ""],
}


@pytest.mark.parametrize("column", ODD)
def test_one_and_fields_agree_on_odd_values(transform, column):
    for value in ODD[column]:
        record = records(FRAME)[0] | {column: value}
        assert bits(transform.one(record)) == bits(
            {name: v[0] for name, v in transform.fields([record], dense=True).items()}
        ), value


def test_a_transform_has_the_vocabularies_and_survives_pickling(store, transform):
    data, record = batchloom.open(store.result.store), records(FRAME)[0]
    transform.one(record)
    copy = pickle.loads(pickle.dumps(transform))
    assert (copy.cardinalities, copy.vocabulary("user")) == (data.cardinalities, data.vocabulary("user"))
    assert bits(copy.one(record)) == bits(transform.one(record))
    with pytest.raises(InputError, match="hashed"):
        copy.vocabulary("url")


def test_a_record_that_lacks_a_column_or_leaves_a_domain_is_refused(transform):
    record = records(FRAME)[0]
    with pytest.raises(InputError, match=r'no column "amount".\nDid you mean "amont"'):
        transform.one({"amont" if key == "amount" else key: value for key, value in record.items()})
    with pytest.raises(InputError, match='"sensor_b": sqrt is not defined for -1'):
        transform.one(record | {"sensor_b": -1})


def test_a_dict_of_plain_values_is_one_row(tmp_path):
    store = run(tmp_path, source={"path": write_csv(tmp_path / "a.csv", amount=[1, 5])}, normalize={})
    transform = batchloom.open(store.result.store).transform
    assert transform({"amount": 5}).tolist() == [[1]]
    assert transform.one({"amount": 3})["x"].tolist() == [0]
    with pytest.warns(UserWarning, match="stay NaN"):
        transform.one({"amount": None})


def test_an_id_that_has_lost_its_spelling_keeps_its_code(tmp_path):
    path = write_csv(tmp_path / "a.csv", n=range(3), id=["007", "007", "12"], flag=[1, 1, 0])
    store = run(tmp_path, source={"path": path}, columns={"id": {"encode": "codes"}, "flag": {"encode": "codes"}})
    transform = batchloom.open(store.result.store).transform
    assert transform.one({"n": 0, "id": 7, "flag": True})["codes"].tolist() == [2, 2]
    assert transform.one({"n": 0, "id": 12.0, "flag": 0})["codes"].tolist() == [3, 3]


def test_one_imports_neither_prefect_nor_dask(tmp_path):
    store = published(tmp_path, FRAME)
    code = (
        f"import batchloom, sys; batchloom.open({store.result.store!r}).transform.one({records(FRAME)[0]!r}); "
        "assert not {'prefect', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
