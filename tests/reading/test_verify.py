import json

import numpy as np
import pytest

from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.reading import stores
from tests.reading.stores import WINDOW, cycle, flip_a_bit, overwrite, path_in
from tests.support import run, write_csv

SPLIT = {"holdout": {"validation": 0.1, "test": 0.2}, "partition": {"workers": 2}}


def faults(published):
    """The same, whether the rows are checked at once or a few at a time."""
    version = Version.open(published.result.store)
    whole, in_passes = verify(version).faults, verify(version, rows_per_pass=23).faults
    assert bool(whole) == bool(in_passes)
    return "\n".join(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    "balance",
    [
        None,
        {"strategy": "oversample", "mix": {"0": 2.5}},
        {"strategy": "oversample", "batch_size": 2, "batches": 1},
        {"strategy": "undersample"},
        {"strategy": "proportional"},
        {"strategy": "round-robin"},
        {"strategy": "round-robin", "whole_rounds": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", ["table", "sparse", "windows"])
def test_a_sound_store_has_no_fault(tmp_path, kind, balance):
    tables = SPLIT | {"split_by_label": {}} | ({"balance": {"batch_size": 8} | balance} if balance else {})
    make, extra = (stores.series, {"window": WINDOW}) if kind == "windows" else (getattr(stores, kind), {})
    assert faults(make(tmp_path, cycle(150, "0000112"), **tables, **extra)) == ""


def test_every_damaged_chunk_is_named(tmp_path):
    published = stores.table(tmp_path, cycle(150))
    flip_a_bit(path_in(published, "train/0/x/c.1.0"))
    path_in(published, "train/0/row/c.2").unlink()
    path_in(published, "statistics/mean/c.0").write_bytes(b"")
    assert sorted(faults(published).split("\n")) == [
        "statistics/mean/c.0 is damaged: it fails its checksum.",
        "train/0/row/c.2 is missing.",
        "train/0/x/c.1.0 is damaged: it fails its checksum.",
    ]


def test_metadata_that_would_mislead_another_zarr_reader_is_a_fault(tmp_path):
    published = stores.table(tmp_path, cycle(30))
    metadata = path_in(published, "train/0/x/zarr.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"data_type": "int32"}))
    path_in(published, "train/zarr.json").unlink()
    path_in(published, "train/0/row/zarr.json").write_text("{")
    found = faults(published)
    assert "train/0/x/zarr.json does not agree with the manifest" in found
    assert "train/zarr.json is missing" in found
    assert "train/0/row/zarr.json is damaged" in found


@pytest.mark.parametrize("other", ["train/1", "test/0"])
def test_a_row_in_two_groups_is_a_fault(tmp_path, other):
    published = stores.table(tmp_path, cycle(150), **SPLIT)
    row = published["train/0/row"][7]
    overwrite(published, f"{other}/row", {3: row})
    assert f"Row {row} is in both" in faults(published)
    assert other in faults(published)


def test_a_row_twice_in_one_worker_is_a_fault(tmp_path):
    published = stores.table(tmp_path, cycle(50))
    overwrite(published, "train/0/row", {3: 4})
    assert faults(published) == "The train set should hold 50 examples, and holds 49 distinct ones."


@pytest.mark.parametrize(("path", "value"), [("row", 150), ("label", 3), ("label", -1), ("start", 139)])
@pytest.mark.slow
def test_an_index_out_of_range_is_a_fault(tmp_path, path, value):
    published = stores.series(tmp_path, cycle(150), window=WINDOW)
    overwrite(published, f"train/0/{path}", {0: value})
    assert f"train/0/{path} has a value outside" in faults(published)


def test_a_train_window_that_reaches_one_held_out_row_is_a_fault(tmp_path):
    published = stores.series(tmp_path, cycle(150), window=WINDOW, holdout={"test": 0.2})
    overwrite(published, "train/0/start", {5: published["train/0/start"].max() + 1})
    assert faults(published) == "Window 5 of train/0 reaches a held-out row."


@pytest.mark.parametrize("strategy", ["oversample", "undersample", "proportional"])
def test_a_batch_of_the_wrong_mix_is_a_fault(tmp_path, strategy):
    published = stores.table(tmp_path, cycle(150, "aabbcc"), balance={"batch_size": 12, "strategy": strategy})
    labels = published["train/0/label"]
    here, there = 24 + np.flatnonzero(labels[24:36] == 0)[:2], 36 + np.flatnonzero(labels[36:48] == 1)[:2]
    overwrite(published, "train/0/label", dict.fromkeys(here, 1) | dict.fromkeys(there, 0))
    assert faults(published) == 'Batch 2 of train/0 has 2 of class "a", where its mix asks for 4.'


def test_a_class_out_of_turn_is_a_fault(tmp_path):
    published = stores.table(tmp_path, cycle(60, "abc"), balance={"batch_size": 6, "strategy": "round-robin"})
    overwrite(published, "train/0/label", {31: 2, 32: 1})
    assert faults(published) == "Example 32 of train/0 breaks the turns of the classes."


@pytest.mark.parametrize(("offset", "fault"), [(13, "Batch 1 of train/0 has 7 examples, not 6"), (5, "does not rise")])
def test_a_batch_of_the_wrong_size_is_a_fault(tmp_path, offset, fault):
    published = stores.table(tmp_path, cycle(60), balance={"batch_size": 6})
    overwrite(published, "train/0/offsets", {2: offset})
    assert fault in faults(published)


@pytest.mark.parametrize(
    ("path", "changes", "fault"),
    [
        ("offsets", {1: 19}, "by_label/offsets does not agree"),
        ("label", {0: 1}, "by_label/label is not sorted by class"),
        ("row", {0: 1, 20: 0}, "by_label and train/0 disagree about row 0"),
    ],
)
def test_an_example_under_the_wrong_label_is_a_fault(tmp_path, path, changes, fault):
    published = stores.table(tmp_path, cycle(60, "abc"), split_by_label={})
    overwrite(published, f"by_label/{path}", changes)
    assert fault in faults(published)


@pytest.mark.parametrize(
    ("path", "changes", "fault"),
    [
        ("indptr", {3: 0}, "indptr does not rise"),
        ("indptr", {-1: 301}, "indptr does not rise"),
        ("indices", {0: 4}, "has a column outside 0 to 3"),
        ("indices", {205: 1}, "does not rise within example 103"),
    ],
)
def test_malformed_sparse_rows_are_a_fault(tmp_path, path, changes, fault):
    published = stores.sparse(tmp_path, cycle(150, "01"))
    overwrite(published, f"train/0/x/{path}", changes)
    assert fault in faults(published)


@pytest.mark.parametrize("balance", [{}, {"balance": {"batch_size": 2}}], ids=str)
def test_filled_steps_that_are_examples_themselves_are_no_fault(tmp_path, balance):
    path = write_csv(tmp_path / "a.csv", day=[1, 2, 5, 6, 9, 10], x=range(6), kind=list("aabbab"))
    published = run(
        tmp_path,
        source={"path": path, "time": "day", "label": "kind"},
        resample={"every": 1, "fill": {"kind": "a", "x": 0}},
        history=[{"aggregate": {"before": "sum(x)"}}],
        holdout={"test": 0.3},
        split_by_label={},
        **balance,
    )
    assert -1 in published["train/0/row"]
    assert faults(published) == ""


def test_a_gap_of_local_days_may_lack_the_hour_that_the_clocks_skip(tmp_path):
    hours = np.datetime64("2024-03-26T00") + np.arange(24 * 8)
    path = write_csv(
        tmp_path / "a.csv", at=[f"{hour}:00:00Z" for hour in hours], x=range(len(hours)), y=range(len(hours))
    )
    source = {"path": path, "time": "at", "target": "y", "timezone": "Europe/Berlin"}
    assert faults(run(tmp_path, source=source, holdout={"folds": 2, "validation": "1d", "gap": "2d"})) == ""
