import re

import numpy as np
import pytest

from batchloom.flows.artifacts import pages
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.versions import Store
from tests.support import run, write_csv


def shown(folder, **tables):
    result = run(folder, **tables).result
    return {topic: page.markdown for topic, page in pages(result, Store(LocalFolder(result.store)).open()).items()}


def rows(markdown):
    lines = [line for line in markdown.split("\n") if line.startswith("| ")]
    return [line[2:-2].replace("\\", "").split(" | ") for line in lines[2:]]


def test_they_tell_classes_before_and_after_workers_columns_and_what_was_left_out(tmp_path):
    kind = ["a"] * 30 + ["b"] * 10 + [""] * 2
    source = {"path": write_csv(tmp_path / "d.csv", x=[1, 3] * 21, kind=kind), "label": "kind"}
    found = shown(tmp_path, source=source, partition={"workers": 2}, balance={"batch_size": 10})

    assert rows(found["classes"]) == [["a", "30", "30"], ["b", "10", "30"]]
    assert rows(found["workers"]) == [["train/0", "30"], ["train/1", "30"]]
    assert rows(found["columns"]) == [["x", "40", "2", "1", "1", "3"]]
    assert [count for _, count in rows(found["left-out"])] == ["2"]


def test_bytes_saved_are_counted_against_windows_written_out(tmp_path):
    source = {"path": write_csv(tmp_path / "d.csv", x=np.arange(5100))}
    version = shown(tmp_path, source=source, window={"length": 101, "horizon": 0})["version"]
    stored, saved = re.search(r"Stored\*\*: ([\d.]+) kB.*\n.*Saved\*\*: ([\d.]+) MB", version).groups()
    assert float(stored) * 1e3 + float(saved) * 1e6 == pytest.approx(5000 * (101 * 4 + 8), rel=0.005)


def test_sparse_columns_keep_their_numbers(tmp_path):
    (tmp_path / "d.libsvm").write_text("1 0:2 900:4\n0 0:2\n")
    found = shown(tmp_path, source={"path": tmp_path / "d.libsvm"})
    assert [(row[0], row[2]) for row in rows(found["columns"])] == [("0", "2"), ("900", "2")]


def test_a_long_table_is_cut_short_and_says_so(tmp_path):
    source = {"path": write_csv(tmp_path / "d.csv", x=range(1500), kind=range(1500)), "label": "kind"}
    classes = shown(tmp_path, source=source, accept="many-classes")["classes"]
    assert len(rows(classes)) == 200
    assert classes.endswith("And 1,300 more.")
