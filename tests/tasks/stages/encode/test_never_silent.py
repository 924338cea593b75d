"""Values that look the same, or different, only because of their type."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import StandardScaler

import batchloom
from batchloom import InputError
from tests.support import TINY, run, write_csv


def parquet_files(folder, *frames):
    for number, frame in enumerate(frames):
        pd.DataFrame(frame).to_parquet(folder / f"{number}.parquet")
    return folder / "*.parquet"


@pytest.mark.parametrize("method", ["standard", "minmax", "robust"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_column_that_is_constant_up_to_rounding_is_not_blown_up(tmp_path, method, dtype):
    rate = np.array([0.3, np.nextafter(dtype(0.3), dtype(1))] * 4 + [0.4] * 2, dtype)
    source = {"path": parquet_files(tmp_path, {"t": range(10), "rate": rate}), "time": "t"}
    store = run(tmp_path, source=source, holdout={"by": "time", "test": 0.2}, normalize={"method": method})
    np.testing.assert_allclose([*store.x(), *store.x("test/0")], [[0]] * 8 + [[0.1]] * 2, atol=1e-6)


def test_large_whole_numbers_that_are_close_are_still_scaled(tmp_path):
    ticks = 1.7e15 + np.arange(10.0)[:, None]
    np.save(tmp_path / "a.npy", ticks)
    store = run(tmp_path, source={"path": tmp_path / "a.npy"}, normalize={})
    np.testing.assert_allclose(store.x(), StandardScaler().fit_transform(ticks - 1.7e15), atol=0.1)


@pytest.mark.parametrize("marker", [-99.9, 999_999_999, 9.97e36])
def test_a_marker_is_found_in_a_float32_column_beside_a_wider_one(tmp_path, marker):
    frame = pd.DataFrame({"a": np.float32([1, marker, 3]), "n": np.int64([1, 2, 3])})
    source = {"path": parquet_files(tmp_path, frame), "missing": [marker], "on_missing": "mean"}
    store = run(tmp_path, source=source)
    assert store.x()[:, 0].tolist() == [1, 2, 3]
    assert batchloom.open(store.result.store).transform(frame)[:, 0].tolist() == [1, 2, 3]


def test_an_id_is_one_series_as_an_integer_and_as_a_float(tmp_path):
    ids = 10**10 + np.arange(16) * 10**9
    path = parquet_files(tmp_path, {"id": ids, "a": 1}, {"id": ids.astype(float), "a": 2})
    store = run(tmp_path, source={"path": path, "series": "id"}, holdout={"test": 0.5})
    assert not set(store["train/0/row"] % 16) & set(store["test/0/row"] % 16)


def test_ids_that_a_float_cannot_tell_apart_are_a_doubt(tmp_path):
    path = parquet_files(tmp_path, {"id": np.float32([2e7, 3e7]), "a": 1})
    with pytest.raises(InputError, match='"id" holds ids as float32'):
        run(tmp_path, source={"path": path, "series": "id"})


def test_flags_in_one_file_and_digits_in_the_next_are_two_classes(tmp_path):
    path = parquet_files(tmp_path, {"y": [True, False], "a": 1}, {"y": [0, 1], "a": 2}, {"y": [1.0, 0.0], "a": 3})
    store = run(tmp_path, source={"path": path, "label": "y"})
    assert (store.attrs["classes"], store["train/0/label"].tolist()) == (["0", "1"], [1, 0, 0, 1, 1, 0])


def test_flags_and_digits_in_text_are_the_same_classes(tmp_path):
    path = write_csv(tmp_path / "a.csv", a=range(4), y=["True", "False", 1, 0])
    store = run(tmp_path, source={"path": path, "label": "y"})
    assert (store.attrs["classes"], store["train/0/label"].tolist()) == (["0", "1"], [1, 0, 1, 0])


def test_whole_numbers_that_the_output_rounds_are_a_doubt(tmp_path):
    ids = 20_000_000 + np.arange(100)
    source = {"path": write_csv(tmp_path / "a.csv", id=ids, round=ids * 0 + 3e7, real=ids + 0.5, y=ids), "target": "y"}
    with pytest.raises(
        InputError, match=r'In x, .* of column "id", column "real" equal.*\nIn target, .* of column "y" equal'
    ):
        run(tmp_path, source=source)
    assert not run(tmp_path, source=source, normalize={"target": True}).warnings
    assert not run(tmp_path, source=source, output={"dtype": "float64"}).warnings


def test_too_many_classes_are_refused_as_the_blocks_come(tmp_path, monkeypatch):
    monkeypatch.setattr("batchloom.tasks.table.blocks.MAX_CLASSES", 20)
    with pytest.raises(InputError, match="too many classes"):
        run(tmp_path, TINY, source={"path": write_csv(tmp_path / "a.csv", a=range(99), y=range(99)), "label": "y"})


def test_too_many_skipped_rows_stop_the_parsing(tmp_path, monkeypatch):
    for module in ("stages.ingest.parsing", "table.parsed_files"):
        monkeypatch.setattr(f"batchloom.tasks.{module}.MAX_SKIPPED_ROWS", 20)
    for number in range(40):
        write_csv(tmp_path / f"{number:02}.csv", a=[*range(number, number + 12), *["x"] * 8], b=range(20))
    with pytest.raises(InputError, match=r"More than 20 rows cannot be read.*line 14"):
        run(tmp_path, source={"path": tmp_path / "*.csv", "on_bad_row": "skip"}, run={"threads": 1})
    assert len(list((tmp_path / ".batchloom" / "ingest").iterdir())) < 10


def test_a_number_of_batches_past_the_memory_is_refused_by_name(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=range(4), y="abab"), "label": "y"}
    with pytest.raises(InputError, match=r"balance.batches = 1000000000 asks for 128,000,000,000 examples"):
        run(tmp_path, source=source, balance={"batches": 10**9})


def test_repeated_times_get_no_advice_to_sort_where_that_is_set(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", t=[0, 1, 2, 2, 3, 4, 4, 5, 6], a=range(9)), "time": "t"}
    warnings = run(tmp_path, source=source, window={"length": 2, "sort": True}).warnings
    assert "a time is repeated" in warnings
    assert "window.sort" not in warnings


@pytest.mark.parametrize("rule", [{"on_missing": "median"}, {"on_missing": -1}, {"encode": "codes", "max_size": 1}])
def test_a_pattern_for_other_columns_leaves_a_categorical_one_as_it_is(tmp_path, rule):
    path = write_csv(tmp_path / "a.csv", n=[10, 20, 30], shop=["a", "", "b"])
    store = run(tmp_path, source={"path": path, "categorical": "shop", "on_missing": "mean"}, columns={"*": rule})
    assert store.x()[:, -2:].tolist() == [[1, 0], [0.5, 0.5], [0, 1]]


def test_a_flag_cannot_land_among_the_codes(tmp_path):
    path = write_csv(tmp_path / "a.csv", n=[1, 2], user=["a", ""])
    with pytest.raises(InputError, match=r"flag_missing is not for .* code 0"):
        run(tmp_path, source={"path": path}, columns={"user": {"encode": "codes", "flag_missing": True}})


def test_a_carried_id_of_a_decimal_type_keeps_its_digits(tmp_path):
    ids = pa.array([2**60 + 1, 3]).cast(pa.decimal128(38, 0))
    pq.write_table(pa.table({"n": [1, 2], "id": ids}), path := tmp_path / "a.parquet")
    assert run(tmp_path, source={"path": path, "carry": "id"})["train/0/id"].tolist() == [2**60 + 1, 3]


def test_a_skipped_row_does_not_make_carried_ids_text(tmp_path):
    path = write_csv(tmp_path / "a.csv", n=[1, "x", 3], id=[2**60 + 1, 2, 3])
    store = run(tmp_path, source={"path": path, "carry": "id", "on_bad_row": "skip"})
    assert store["train/0/id"].tolist() == [2**60 + 1, 3]


@pytest.mark.parametrize("ids", [["12.0", ""], ["007", "a"]])
def test_hashed_values_whose_spelling_a_caller_cannot_lose_are_no_doubt(tmp_path, ids):
    path = write_csv(tmp_path / "a.csv", n=[1, 2], id=ids)
    assert not run(tmp_path, source={"path": path}, columns={"id": {"encode": "hash", "buckets": 9}}).warnings
