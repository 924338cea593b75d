"""A night computes only what its rows change, and gives what a run without a memo gives."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from batchloom.core.kernels import moments
from batchloom.core.transforms.transform import Transform
from batchloom.plans import matching
from batchloom.storage.arrays import Array
from batchloom.tasks.source.survey import Sizes
from tests.support import run

SMALL = Sizes(block_bytes=8192, chunk_bytes=2048)
ROWS, FILES = 1500, 4
COLUMNS = {
    "shop": {"encode": "codes"},
    "kind": {"encode": "one-hot"},
    "amount": {"apply": "log1p", "clip": [0, float("inf")], "scale": "quantile"},
    "level": {"on_missing": "forward"},
}
JOIN = [{"join": "shops.csv", "on": "shop"}, {"derive": {"part": "amount / size"}}]


def write_rows(folder, number, count=ROWS, change=lambda frame: frame):
    rng = np.random.default_rng(number)
    frame = pd.DataFrame({"step": np.arange(count) + number * ROWS, "amount": rng.random(count).round(6)})
    frame["level"] = np.where(np.arange(count) % 9 == (3 if number == 0 else 0), np.nan, rng.random(count).round(6))
    frame = frame.assign(shop=rng.choice(["north", "south"], count), kind=rng.choice(["big", "small"], count))
    change(frame.assign(outcome=rng.choice(["ok", "bad"], count))).to_csv(folder / f"in{number}.csv", index=False)


def night(folder, **tables):
    source = {"path": folder / "in*.csv", "label": "outcome", "time": "step"} | tables.pop("source", {})
    entries = [entry | {"join": folder / entry["join"]} if "join" in entry else entry for entry in JOIN]
    settings = {"holdout": {"test": 0.2, "by": "label"}, "normalize": {}, "fit": {"on_new": "append"}}
    settings |= {"columns": COLUMNS, "preprocess": entries, "accept": ["forward-fill-leak"]}
    return run(folder, SMALL, source=source, **settings | tables)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "nights").mkdir()
    (folder / "shops.csv").write_text("shop,size\nnorth,2\nsouth,4\nwest,8\n")
    for number in range(FILES):
        write_rows(folder, number)
    return folder


@pytest.fixture
def work(monkeypatch):
    """Counts the rows that are transformed, measured, and sorted by their hashes."""
    done = Counter()

    def count(owner, name, place):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: done.update({name: len(given[place])}) or function(*given))

    count(Transform, "__call__", 1)
    count(moments, "measure_dense", 0)
    count(matching, "_sieve_of_shared", 1)
    return done


@pytest.mark.parametrize("source", [{}, {"id": "step"}])
def test_the_old_rows_are_neither_transformed_nor_measured_nor_sorted_again(folder, work, source):
    night(folder, source=source)
    first = work.copy()
    work.clear()
    write_rows(folder, FILES, 60)
    night(folder, source=source)
    assert len(first) == 3
    assert all(work[name] < count / 5 for name, count in first.items()), (work, first)


def test_a_version_with_folds_takes_its_chunks_over_too(folder, monkeypatch):
    holdout, taken, take_over = {"test": 0.2, "by": "label", "folds": 2}, [], Array.take_over
    monkeypatch.setattr(Array, "take_over", lambda array, at: taken.append(array.folder) or take_over(array, at))
    night(folder, holdout=holdout)
    write_rows(folder, FILES, 60)
    version = night(folder, holdout=holdout).result.version
    assert any(each.location.endswith(f"{version}/train/0/x") for each in taken)


def test_a_forced_run_recalls_nothing(folder, work):
    night(folder)
    first = work.copy()
    work.clear()
    write_rows(folder, FILES, 60)
    night(folder, force=["catalog"])
    assert all(work[name] >= count for name, count in first.items()), (work, first)


def test_dense_rows_that_are_stored_sparse_are_written_at_the_first_attempt(folder, tmp_path):
    tables = {"compress": {}, "run": {"retries": 0}}
    night(folder, **tables)
    write_rows(folder, FILES, 60)
    shutil.copytree(folder, apart := tmp_path / "apart", ignore=shutil.ignore_patterns(".batchloom"))
    assert night(folder, **tables).arrays() == night(apart, **tables).arrays()


def _edit(name, row, value):
    return lambda frame: frame.assign(**{name: frame[name].mask(frame.index == row, value)})


CHANGES = {
    "a value": lambda folder: write_rows(folder, 1, change=_edit("amount", 700, 0.5)),
    "a category": lambda folder: write_rows(folder, 1, change=_edit("shop", 700, "west")),
    "a label": lambda folder: write_rows(folder, 1, change=_edit("outcome", 700, "late")),
    "what the next file is filled from": lambda folder: write_rows(folder, 1, change=_edit("level", ROWS - 1, 7.0)),
    "a row less": lambda folder: write_rows(folder, 1, change=lambda frame: frame.drop(700)),
    "a file less": lambda folder: (folder / "in1.csv").unlink(),
    "another order": lambda folder: (folder / "in1.csv").rename(folder / "in7.csv"),
    "a joined value": lambda folder: (folder / "shops.csv").write_text("shop,size\nnorth,2\nsouth,5\nwest,8\n"),
    "a new feature": lambda folder: write_rows(folder, 5, 30, _edit("kind", 3, "medium")),
    "old rows again": lambda folder: pd.read_csv(folder / "in1.csv")[:40].to_csv(folder / "in5.csv", index=False),
    "the type": lambda folder: {"output": {"dtype": "float64"}},
    "the codec": lambda folder: {"output": {"codec": "zstd"}},
    "the scales": lambda folder: {"fit": {"from": False}},
    "the subsets": lambda folder: {"seed": 5},
    "the folds": lambda folder: {"holdout": {"test": 0.2, "by": "label", "folds": 2}},
    "the memo": lambda folder: [path.write_bytes(path.read_bytes()[::-1]) for path in folder.rglob("memos/*/c.0")],
}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(each, id=name, marks=[pytest.mark.slow] * (at > 0))
        for at, (name, each) in enumerate(CHANGES.items())
    ],
)
def test_whatever_changes_the_result_is_that_of_a_run_with_an_empty_cache(folder, tmp_path, change):
    night(folder)
    assert list(folder.rglob("memos/*/c.0"))
    write_rows(folder, FILES, 60)
    tables = found if isinstance(found := change(folder), dict) else {}
    shutil.copytree(folder, apart := tmp_path / "apart", ignore=shutil.ignore_patterns("cache", ".batchloom"))
    assert not list(apart.rglob("memos"))
    assert night(folder, **tables).arrays() == night(apart, **tables).arrays()


def test_rows_that_were_equal_before_are_still_known_to_be_when_more_come(folder):
    twice = pd.read_csv(folder / "in1.csv")[:100]
    twice.to_csv(folder / "in2b.csv", index=False)
    source = {"id": "step"}
    assert sum(night(folder, source=source).attrs["left_out"].values()) == 100
    pd.read_csv(folder / "in3.csv")[:7].to_csv(folder / "in5.csv", index=False)
    assert sum(night(folder, source=source).attrs["left_out"].values()) == 107
