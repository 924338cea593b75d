import json
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from batchloom.cli import main
from tests.reading import stores
from tests.reading.stores import cycle, path_in
from tests.support import run


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)])


def test_json_gives_the_counts_statistics_and_sizes(tmp_path):
    labels = cycle(140)
    tables = {"holdout": {"test": 0.25}, "partition": {"workers": 2}, "balance": {"batch_size": 6}}
    published = stores.table(tmp_path, labels, **tables)
    summary = json.loads(inspect(published.result.store, "--json").stdout)

    train_rows = sorted(set(range(140)) - set(published["test/0/row"]))
    train = summary["subsets"]["train"]
    assert train["class_counts"] == Counter(labels[row] for row in train_rows)
    for worker, rows in zip(train["workers"], published.workers("row"), strict=True):
        assert worker["class_counts"] == Counter(labels[row] for row in rows)
        assert (worker["examples"], worker["batches"]) == (len(rows), len(rows) // 6)
    assert summary["statistics"]["mean"] == pytest.approx([np.mean(train_rows), -np.mean(train_rows)])
    assert (summary["example_shape"], summary["features"]) == ([2], ["up", "down"])
    files = [path for path in path_in(published, "").glob("*/**/*") if path.is_file()]
    assert (summary["objects"], summary["bytes"]) == (len(files), sum(path.stat().st_size for path in files))


def test_versions_are_listed_and_an_older_one_can_be_shown(tmp_path):
    old, new = (stores.table(tmp_path, cycle(count)).result for count in (20, 30))
    summary = json.loads(inspect(new.store, "--json", "--version", old.version).stdout)
    assert [entry["version"] for entry in summary["versions"]] == [old.version, new.version]
    assert (summary["latest"], summary["subsets"]["train"]["examples"]) == (new.version, 20)
    assert inspect(new.store, "--version", "nonesuch").exit_code == 2


def test_rows_that_were_skipped_or_left_out_are_listed(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b,kind\n1,,x\n2,,y\n3O,,x\n4,,\n5,,y\n")
    published = run(tmp_path, source={"path": tmp_path / "rows.csv", "label": "kind", "on_bad_row": "skip"})
    lines = [" ".join(line.split()) for line in inspect(published.result.store).stdout.split("\n")]
    assert "rows without a label or target 1" in lines
    assert any(line.startswith(f"{tmp_path}/rows.csv, line 4") and "3O" in line for line in lines)
    assert json.loads(inspect(published.result.store, "--json").stdout)["statistics"]["mean"][1] is None


@pytest.mark.parametrize("others", [0, 60])
def test_classes_are_shown_as_text_however_many_there_are(tmp_path, others):
    classes = ["[red]", "<b>", "\x1b[2J", "猫"]
    shown = inspect(stores.table(tmp_path, cycle(200, classes + [f"🙂{n}" for n in range(others)])).result.store).stdout
    assert all(name in shown for name in ("[red]", "<b>", "\\x1b[2J", "猫"))
    assert "\x1b" not in shown


def test_the_shape_of_windows_and_of_sparse_rows_is_shown(tmp_path):
    windows = stores.series(tmp_path, cycle(40), window={"length": 5})
    assert "5 x 2 float32, windows on a timeline" in inspect(windows.result.store).stdout
    assert "4 float32, sparse (CSR)" in inspect(stores.sparse(tmp_path, cycle(40, "01")).result.store).stdout
