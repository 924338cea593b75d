import json

import numpy as np
import pytest

from tests.support import run, write_csv


def night(folder, **columns):
    return run(folder, source={"path": write_csv(folder / "in.csv", **columns), "label": "y"}).result


def test_a_first_version_and_an_unchanged_run_report_no_change(tmp_path):
    assert night(tmp_path, a=[1, 2], y=["p", "q"]).change is None
    assert night(tmp_path, a=[1, 2], y=["p", "q"]).change is None


def test_a_new_version_reports_its_rows_classes_and_the_columns_that_moved_most(tmp_path):
    base = np.tile([-1.0, 1.0], 10)
    first = night(tmp_path, still=base, shifted=base, wider=base, gone=base, y=["p", "q"] * 10)
    base = np.tile([-1.0, 1.0], 15)
    result = night(tmp_path, wider=base * 2, shifted=base + 3, still=base, fresh=base, y=["p", "<b>猫"] * 15)

    change = result.change
    assert (change.previous, change.rows_before, change.rows) == (first.version, 20, 30)
    assert (change.new_classes, change.lost_classes) == (["<b>猫"], ["q"])
    assert (change.new_columns, change.lost_columns) == (["fresh"], ["gone"])
    assert [(each.column, each.shift) for each in change.moved] == [("shifted", 3), ("wider", 1)]
    assert change.lines() == [
        f"Against version {first.version}: 30 rows (+10)",
        'Class "q": 10 to 0 (-10), 50% to 0%',
        'Class "p": 10 to 15 (+5), 50% to 50%',
        'New classes: "<b>猫"',
        'Classes gone: "q"',
        'New columns: "fresh"',
        'Columns gone: "gone"',
        '"shifted" moved by 3 std: mean 0 to 3, std 1 as before',
        '"wider" moved by 1 std: mean 0 as before, std 1 to 2',
        "30 new rows",
        'In the new rows, "shifted" is off by 3 std: mean 0 to 3, std 1 as before',
        'In the new rows, "wider" is off by 1 std: mean 0 as before, std 1 to 2',
    ]


def test_constant_and_empty_columns_give_a_change_that_is_strict_json(tmp_path):
    night(tmp_path, constant=[5, 5], zero=[0, 0], empty=["", ""], y=["p", "q"])
    result = night(tmp_path, constant=[10, 10], zero=[0, 0], empty=[1, 2], y=["p", "q"])
    moved = json.loads(json.dumps(result.to_json(), allow_nan=False))["change"]["moved"]
    assert [(each["column"], each["mean_before"], each["mean"]) for each in moved] == [("constant", 5, 10)]


def test_a_sparse_column_that_first_appears_has_moved_from_zero(tmp_path):
    path = tmp_path / "in.libsvm"
    path.write_text("1 1:1\n0 1:3\n")
    run(tmp_path, source={"path": path})
    path.write_text("1 1:1 900:4\n0 1:3\n")
    (moved,) = run(tmp_path, source={"path": path}).result.change.moved
    assert (moved.column, moved.mean_before, moved.mean, moved.std) == ("column 899", 0, 2, pytest.approx(2))


def test_a_changed_setting_moves_no_column(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", a=np.arange(9.0))}
    run(tmp_path, source=source)
    change = run(tmp_path, source=source, normalize={}).result.change
    assert change.lines() == [f"Against version {change.previous}: 9 rows (as many)"]
