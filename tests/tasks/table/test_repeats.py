"""Rows that come twice."""

import shutil

import numpy as np
import pandas as pd
import pytest

from batchloom import InputError
from batchloom.tasks.source.survey import Sizes
from tests.support import TINY, run, write_csv


def export(path, numbers):
    numbers = np.asarray(numbers)
    return write_csv(path, number=numbers, kind=numbers % 2)


def test_a_file_that_is_delivered_twice_is_read_once(tmp_path):
    paths = [export(tmp_path / "a.csv", range(100)), shutil.copy(tmp_path / "a.csv", tmp_path / "b.csv")]
    store = run(tmp_path, source={"path": paths, "label": "kind"}, holdout={"test": 0.2})
    assert sorted([*store.x()[:, 0], *store.x("test/0")[:, 0]]) == list(range(100))
    assert (store.attrs["left_out"], store.warnings) == ({"rows of a repeated file": 100}, "")


@pytest.mark.parametrize("by_ranges", [False, True])
def test_equal_rows_of_exports_that_overlap_stay_in_one_subset_and_one_fold(tmp_path, monkeypatch, by_ranges):
    if by_ranges:
        monkeypatch.setattr("batchloom.plans.planner.most_whole", lambda *_: 15)
    paths = [export(tmp_path / f"{start}.csv", range(start, start + 60)) for start in (0, 20, 40)]
    store = run(
        tmp_path, by_ranges and TINY, source={"path": paths, "label": "kind"}, holdout={"test": 0.2, "folds": 2}
    )
    parts = [store.x(group)[:, 0] for group in ("test/0", "folds/0/validation/0", "folds/1/validation/0")]
    assert list(map(len, parts)) == pytest.approx([36, 72, 72], abs=2)
    assert sum(len(set(own)) for own in parts) == 100
    assert len(set(np.concatenate(parts))) == 100


def test_rows_of_a_table_with_few_distinct_ones_are_dealt_one_by_one(tmp_path):
    store = run(tmp_path, source={"path": export(tmp_path / "a.csv", np.arange(400) % 20)}, holdout={"test": 0.25})
    assert (len(store["test/0/row"]), len(set(store.x()[:, 0]))) == (100, 20)


def test_a_very_common_row_is_in_every_subset_and_other_equal_rows_in_one(tmp_path, shared_data):
    path = shared_data / "mammography.csv"
    store = run(tmp_path, source={"path": path, "label": 6}, holdout={"test": 0.2})
    lines = np.array(path.read_text().splitlines())
    shared = set(lines[store["train/0/row"]]) & set(lines[store["test/0/row"]])
    assert shared == {pd.Series(lines).mode()[0]}
    assert len(store["test/0/row"]) / len(lines) == pytest.approx(0.2, abs=0.0002)


def test_a_test_file_that_is_a_part_of_the_train_file_is_a_doubt(tmp_path):
    source = {"path": export(tmp_path / "a.csv", range(100)), "label": "kind"}
    holdout = {"test": {"path": export(tmp_path / "b.csv", range(40, 60))}}
    with pytest.raises(InputError, match=r"20 of the 20 rows in the test files .*data row 41.*\[shared-rows\]"):
        run(tmp_path, source=source, holdout=holdout)
    export(tmp_path / "b.csv", range(99, 120))
    run(tmp_path, source=source, holdout=holdout)
    with pytest.raises(InputError, match="1 of the 21 rows"):
        run(tmp_path, source=source | {"id": "number", "features": "number"}, holdout=holdout)


@pytest.mark.parametrize("key", ["key", 0, ["key", "shop"]])
def test_a_row_that_repeats_an_id_is_read_once_and_other_values_need_on_repeat(tmp_path, key):
    source = {"path": tmp_path / "a.csv", "id": key, "features": "a"}
    write_csv(source["path"], key=[1, 2, 1, None, None], shop="xxxxx", a=[5, 6, 5, 7, 8])
    store = run(tmp_path, source=source)
    assert (store.x()[:, 0].tolist(), store.attrs["left_out"]) == ([5, 6, 7, 8], {"rows of a repeated id": 1})
    assert store["train/0/key"][:2].tolist() == [1, 2]

    write_csv(source["path"], key=[1, 2, 1], shop="xxx", a=[5, 6, 9])
    with pytest.raises(InputError, match=r'key = "1".* data row 1, and in .*data row 3.\n.*on_repeat = "last"'):
        run(tmp_path, source=source)
    assert run(tmp_path, source=source | {"on_repeat": "first"}).x()[:, 0].tolist() == [5, 6]
    assert run(tmp_path, source=source | {"on_repeat": "last"}).x()[:, 0].tolist() == [6, 9]


def test_a_correction_that_fails_a_where_takes_the_earlier_row_with_it(tmp_path):
    path = write_csv(tmp_path / "a.csv", key=[1, 2, 1, 3, 3], a=[5, 6, -1, -1, 7])
    store = run(tmp_path, source={"path": path, "id": "key", "on_repeat": "last"}, preprocess=[{"where": "a > 0"}])
    assert store.x()[:, 0].tolist() == [6, 7]
    assert sorted(store.attrs["left_out"].values()) == [1, 2]


@pytest.mark.parametrize("tables", [{}, {"resample": {"every": 1, "aggregate": {"sold": "sum"}}}])
def test_repeated_rows_end_no_run_of_windows_and_are_not_summed(tmp_path, tables):
    paths = [write_csv(tmp_path / f"{at}.csv", day=range(at, at + 6), sold=range(at, at + 6)) for at in (0, 4)]
    source = {"path": paths, "time": "day", "id": "day", "target": "sold"}
    store = run(tmp_path, source=source, window={"length": 3, "horizon": 1}, **tables)
    assert store["train/0/target"].tolist() == list(range(3, 10))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("entries", [[], [{"derive": {"twice": "2 * amount"}}, {"where": "amount != 3"}]])
def test_a_row_has_one_hash_whether_it_is_made_while_parsing_or_from_the_cache(tmp_path, suffix, entries):
    numbers = np.arange(40)
    frame = pd.DataFrame({"amount": numbers / 2, "whole": numbers, "id": numbers + 2**60, "kind": numbers % 2 == 0})
    frame = frame.assign(shop=[f"s{n % 3}" for n in numbers], day=pd.date_range("2024-01-01", periods=40))
    frame = frame.assign(note=frame["shop"].where(numbers % 5 > 0), seen=frame["day"], gap=frame["amount"].shift())
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"in.{suffix}", index=False)
    source = {"path": path, "label": "kind", "time": "day", "carry": ["id", "note", "seen", "gap", "amount"]}
    found = []
    for least in (0, 10**9):
        sizes = Sizes(hashed_row_bytes=least)
        store = run(
            tmp_path / str(least), sizes, source=source, preprocess=entries, columns={"shop": {"encode": "codes"}}
        )
        found.append(store.arrays()["known/hashes"])
    assert found[0] == found[1]


def test_the_last_file_counts_also_where_it_is_a_copy_of_an_earlier_one(tmp_path):
    paths = [write_csv(tmp_path / f"{at}.csv", id=[1, 2], stock=[stock, 9]) for at, stock in enumerate([5, 0, 5])]
    assert run(tmp_path, source={"path": paths, "id": "id", "on_repeat": "last"}).x()[:, 0].tolist() == [5, 9]
