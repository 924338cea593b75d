"""Histories of events, held against a plain loop."""

import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import batchloom
from batchloom.cli import main
from tests.support import TINY, run

LENGTH = 5


@pytest.fixture
def log(tmp_path):
    """In no order, with many ties, gaps of all lengths, and rare items."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"user": random.integers(0, 12, 240), "at": random.integers(0, 8, 240) ** 4})
    frame = frame.assign(item=[f"<i{n}>" for n in random.zipf(1.4, 240) % 60], stars=random.integers(1, 6, 240))
    frame.to_csv(tmp_path / "log.csv", index=False)
    return frame


def made(folder, rule=None, sizes=None, **tables):
    source = {"path": folder / "log.csv", "series": "user", "time": "at", "label": "item"}
    tables = {"window": {"length": LENGTH, "min_length": 1, "events": True}, "holdout": {"test": {"rows": 1}}} | tables
    store = run(folder, sizes, source=source, columns={"item": {"encode": "codes"} | (rule or {})}, **tables)
    return store, batchloom.open(store.result.store)


def histories(frame):
    """By user, the rows in order."""
    found = defaultdict(list)
    for row in sorted(frame.index, key=lambda row: (frame["at"][row], row)):
        found[frame["user"][row]].append(row)
    return list(found.values())


def stored(data, subset):
    batches = data.loader(subset, batch_size=7)
    return {
        row: (codes[mask, 0].tolist(), label)
        for batch in batches
        for row, codes, mask, label in zip(*(batch[key] for key in ("row", "codes", "mask", "label")), strict=True)
    }


@pytest.mark.parametrize("sizes", [None, TINY], ids=["one block", "many blocks"])
@pytest.mark.parametrize("tables", [{}, {"partition": {"workers": 3}, "preprocess": [{"where": "stars > 1"}]}])
@pytest.mark.slow
def test_a_history_crosses_ties_gaps_and_filters_and_its_label_has_its_codes(tmp_path, log, sizes, tables):
    store, data = made(tmp_path, {"min_count": 2}, sizes, **tables)
    by_user = histories(log[log["stars"] > 1] if tables else log)
    counts = Counter(log["item"][row] for rows in by_user for row in rows[:-1])
    known = sorted((item for item in counts if counts[item] >= 2), key=lambda item: (-counts[item], item))
    codes = [known.index(item) + 2 if item in known else 1 for item in log["item"]]
    expected, unknown = {"train": {}, "test": {}}, 0
    for rows in by_user:
        for at, row in enumerate(rows[1:], 1):
            unknown += codes[row] == 1
            if codes[row] > 1:
                history = [codes[earlier] for earlier in rows[max(0, at - LENGTH) : at]]
                expected["test" if row == rows[-1] else "train"][row] = (history, codes[row])
    assert {subset: stored(data, subset) for subset in expected} == expected
    assert (store.warnings, store.attrs["left_out"]["windows whose label has no code"]) == ("", unknown)
    assert data.classes == ["<missing>", "<unknown>", *known]
    assert set(data.table("test")["item (label)"].to_pylist()) == set(log["item"][list(expected["test"])])
    for command in ("verify", "inspect", "rows"):
        assert CliRunner().invoke(main, [command, store.result.store], catch_exceptions=False).exit_code == 0


@pytest.mark.filterwarnings("error")
def test_serving_gives_the_histories_of_the_store(tmp_path, log):
    _, data = made(tmp_path, preprocess=[{"where": "stars > 1"}])
    data.transform.save(tmp_path / "saved.json")
    transform = batchloom.load_transform(tmp_path / "saved.json")
    served, latest = transform.latest(log), data.latest()
    assert len(latest["series"]) == 12
    for name in ("x", "codes", "mask", "series"):
        np.testing.assert_array_equal(served[name], latest[name])
    assert transform.classes == data.classes


def test_each_fold_has_the_codes_of_its_own_train_rows(tmp_path, log):
    store, data = made(tmp_path, holdout={"folds": 3, "by": "series"})
    for fold in map(data.fold, range(3)):
        found = stored(fold, "validation")
        assert [fold.classes[label] for _, label in found.values()] == log["item"][list(found)].tolist()
    assert CliRunner().invoke(main, ["verify", store.result.store]).exit_code == 0


def test_the_codes_of_a_label_stay_under_fit(tmp_path, log):
    classes = made(tmp_path, fit={"on_new": "append"})[1].classes
    pd.concat([log, log.assign(item="new", at=log["at"] + 10**4)]).to_csv(tmp_path / "log.csv", index=False)
    assert made(tmp_path, fit={"on_new": "append"})[1].classes[: len(classes)] == classes


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"window": {"length": 30}}, "window.events = true"),
        ({"window": {"length": 3, "events": True, "max_gap": 2}}, "cannot be combined"),
        ({"balance": {"batch_size": 4}}, r"\[balance\] needs classes"),
        ({"rule": {"min_count": 1000}}, "min_count"),
    ],
)
def test_what_cannot_work_is_refused_with_its_fix(tmp_path, log, tables, words):
    with pytest.raises(batchloom.InputError, match=words):
        made(tmp_path, **tables)


@pytest.mark.slow
@pytest.mark.parametrize("materialize", [False, True])
def test_the_report_shows_the_lengths_and_a_few_histories(tmp_path, log, materialize):
    store, data = made(tmp_path, window={"length": LENGTH, "min_length": 1, "events": True, "materialize": materialize})
    CliRunner().invoke(main, ["report", store.result.store, "--out", str(tmp_path / "r.html")], catch_exceptions=False)
    page = (tmp_path / "r.html").read_text()
    mean = np.mean([len(history) for history, _ in stored(data, "train").values()])
    first, second = log["item"][histories(log[log["user"] == log["user"][0]])[0][:2]].str.strip("<>")
    assert f"The mean length: train {mean:.1f}, test 5.0." in page
    assert f"<td>&lt;{first}&gt;</td><td>&lt;{second}&gt;</td>" in "".join(page.split())


@pytest.mark.system
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_example_beats_popularity(tmp_path):
    for ending in ("py", "toml"):
        shutil.copy(Path(__file__).parents[4] / f"examples/training/next_item.{ending}", tmp_path)
    output = subprocess.check_output([sys.executable, tmp_path / "next_item.py"], text=True)
    model, popularity = (float(line.split()[3]) for line in output.splitlines())
    assert model > 3 * popularity > 0
