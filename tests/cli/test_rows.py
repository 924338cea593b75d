import numpy as np
import pytest
from click.testing import CliRunner

from batchloom.cli import main
from tests.support import run, write_csv

ROWS = np.arange(40)


def rows(store, *options):
    return CliRunner().invoke(main, ["rows", store.result.store, *map(str, options)], catch_exceptions=False)


def test_the_first_examples_are_shown_with_text_as_text(tmp_path):
    path = write_csv(tmp_path / "in.csv", t=ROWS, v=ROWS / 4, kind=["[red]\x1b", "b"] * 20)
    store = run(tmp_path, source={"path": path, "label": "kind", "time": "t"}, holdout={"test": 0.5, "by": "time"})
    shown = rows(store, "--subset", "test").stdout
    lines = [line.split() for line in shown.splitlines()]
    assert (lines[0], lines[2], lines[-1][:3]) == (["row", "kind", "v"], ["21", "b", "5.25"], ["10", "of", "20"])
    assert ("[red]" in shown, "\x1b" in shown) == (True, False)
    assert rows(store, "--subset", "validation").exit_code == 2


def test_a_wide_table_is_cut_and_says_so(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((3, 500)))
    assert "of 501 columns" in rows(run(tmp_path, source={"path": tmp_path / "in.npy"})).stdout


def test_a_row_is_found_in_its_file_and_at_each_of_its_places(tmp_path):
    paths = [write_csv(tmp_path / f"{n}.csv", v=ROWS + 40 * n, kind=(ROWS == 5).astype(int)) for n in range(2)]
    store = run(tmp_path, source={"path": paths, "label": "kind"}, balance={"batch_size": 8, "batches": 2})
    places = ", ".join(map(str, np.flatnonzero(store["train/0/row"] == 45)))
    assert rows(store, "--row", 45).stdout.splitlines() == [
        f"Row 45 is data row 6 of {paths[1]}.",
        f"It is in train, as example {places}.",
    ]
    assert "examples not drawn" in rows(store, "--row", np.setdiff1d(ROWS, store["train/0/row"])[0]).stdout
    assert "80 rows" in rows(store, "--row", 80).stderr


@pytest.mark.parametrize(("row", "told"), [(0, "first target of no window"), (3, "first target of example 0")])
def test_under_a_window_a_row_is_known_as_a_target(tmp_path, row, told):
    source = {"path": write_csv(tmp_path / "in.csv", t=ROWS, v=ROWS), "time": "t", "target": "v"}
    assert told in rows(run(tmp_path, source=source, window={"length": 3}), "--row", row).stdout


@pytest.mark.parametrize("tables", [{}, {"window": {"length": 2}, "resample": {"every": 1}}], ids=["rows", "steps"])
def test_a_row_that_is_nowhere_has_its_own_reason(tmp_path, tables):
    columns = {"t": ROWS.astype(object), "v": ROWS.astype(object), "a": ROWS % 20, "y": ROWS.astype(object)}
    columns["v"][10], columns["v"][11], columns["t"][12], columns["y"][13] = "1O", "", "", ""
    source = {"path": write_csv(tmp_path / "in.csv", **columns), "time": "t", "target": "y", "since": 2}
    source |= {"on_bad_row": "skip", "on_missing": "drop"}
    store = run(
        tmp_path, source=source, preprocess=[{"where": "a <> 5"}, {"where": "a <> 5 and y <> 7 or y is null"}], **tables
    )
    told = {
        0: "rows outside the time range (2 in all)",
        7: 'rows that fail where "a <> 5 and',
        10: '"1O" is not a number',
        12: "rows without a time",
        25: 'rows that fail where "a <> 5" (2 in all)',
    }
    told |= {} if tables else {11: "rows with missing values", 13: "rows without a label or target"}
    for row, words in told.items():
        (reason,) = rows(store, "--row", row).stdout.splitlines()[1:]
        assert (words in reason, " or the " in reason) == (True, False), reason


def test_a_row_in_the_gap_is_told_so(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", t=ROWS, v=ROWS), "time": "t", "since": 1}
    store = run(tmp_path, source=source, holdout={"test": "30", "gap": 3})
    assert (
        rows(store, "--row", 28).stdout.splitlines()[1] == "It was left out, among the examples in the gap (3 in all)."
    )


def test_a_row_of_a_query_is_not_placed_in_a_file_of_the_cache(tmp_path):
    store = str(run(tmp_path, source={"query": "select range as v from range(3)"}).result.store)
    assert "Row 2 is data row 3 of the data." in CliRunner().invoke(main, ["rows", store, "--row", "2"]).stdout
    assert ".parquet" not in CliRunner().invoke(main, ["inspect", store]).stdout
