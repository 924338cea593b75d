import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import batchloom
from tests.support import TINY, run, write_csv


@pytest.mark.parametrize(("on_missing", "moves"), [("drop", True), ("mean", False)])
def test_ignoring_a_column_is_a_warning_only_where_it_brings_rows_back(tmp_path, table, on_missing, moves):
    source = table(x=range(40), gappy=[None, None, *range(38)]) | {"on_missing": on_missing}
    before = run(tmp_path, source=source, holdout={"test": 0.25})
    after = run(tmp_path, source=source | {"ignore": "gappy"}, holdout={"test": 0.25})
    assert (before["test/0/row"].tolist() != after["test/0/row"].tolist()) == moves
    assert ("because source.ignore changed" in after.warnings) == moves


def test_passing_over_rows_is_a_warning(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{row},{row}.5\n" for row in range(40)))
    run(tmp_path, source={"path": tmp_path / "a.csv"}, holdout={"test": 0.25})
    after = run(tmp_path, source={"path": tmp_path / "a.csv", "skip_rows": 2}, holdout={"test": 0.25})
    assert "because source.skip_rows changed" in after.warnings


@pytest.mark.parametrize(
    ("before", "after", "moves"),
    [({}, {"by": "random"}, True), ({"by": "random"}, {}, True), ({}, {"by": "label"}, False)],
)
def test_a_change_of_by_is_a_warning_also_from_or_to_its_default(tmp_path, labelled, before, after, moves):
    source = labelled(30, 30)
    old = run(tmp_path, source=source, holdout={"test": 0.25} | before)
    new = run(tmp_path, source=source, holdout={"test": 0.25} | after, shuffle={})
    assert (old["test/0/row"].tolist() != new["test/0/row"].tolist()) == moves
    assert ("because holdout.by changed" in new.warnings) == moves
    assert bool(new.warnings) == moves


def test_a_change_of_the_rows_that_are_held_out_is_a_warning(tmp_path, table):
    source = table(t=range(40), x=range(40)) | {"time": "t"}
    run(tmp_path, source=source, holdout={"test": {"rows": 5}})
    assert "because holdout.test changed" in run(tmp_path, source=source, holdout={"test": {"rows": 9}}).warnings


def test_any_other_setting_that_moves_an_example_is_a_warning_that_counts_them(tmp_path, table):
    source = table(t=["01/02/2024"] * 6 + ["02/01/2024"] * 2, x=range(8)) | {"time": "t"}
    holdout = {"test": "2024-02-01", "by": "time"}
    run(tmp_path, source=source | {"time_format": "%m/%d/%Y"}, holdout=holdout)
    after = run(tmp_path, source=source | {"time_format": "%d/%m/%Y"}, holdout=holdout)
    assert "6 train examples are now held out" in after.warnings


FORMS = {
    "array": lambda x, y: (x, y),
    "sparse": lambda x, y: (csr_array(x), y),
    "frame": lambda x, y: (pd.DataFrame(x, columns=["a", "b"]), y),
    "batches": lambda x, y: [(x[at : at + 7], y[at : at + 7]) for at in range(0, len(x), 7)],
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_appended_to_data_from_python_are_no_warning_and_rows_in_front_are(tmp_path, form):
    x, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 2
    tables = {"holdout": {"test": 0.25}, "output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "c"}}

    def warnings(rows):
        return "".join(batchloom.run(tables, data=FORMS[form](x[rows], y[rows]), tracked=False).warnings)

    assert warnings(slice(10, 60)) == warnings(slice(10, 90)) == ""
    assert "other than by rows added at its end" in warnings(slice(0, 90))


def test_rows_appended_to_a_parquet_file_are_no_warning_and_two_that_change_places_are(tmp_path):
    source = {"path": tmp_path / "a.parquet", "categorical": "word"}

    def warnings(order):
        pd.DataFrame({"word": [None if row == 3 else f"w{row}" for row in order]}).to_parquet(source["path"])
        return run(tmp_path, TINY, source=source, holdout={"test": 0.25}).warnings

    warnings(range(40))
    assert "moved" not in warnings(range(60))
    assert "may have moved" in warnings([*range(20), 21, 20, *range(22, 60)])


def test_deleting_old_files_is_no_warning_while_only_later_times_are_held_out(tmp_path):
    def warnings(weeks):
        paths = [write_csv(tmp_path / f"{w}.csv", t=range(7 * w, 7 * w + 7), x=range(7)) for w in weeks]
        return run(tmp_path, source={"path": paths, "time": "t"}, holdout={"test": {"rows": 7}}).warnings

    assert warnings([0, 1, 2]) == warnings([1, 2, 3]) == ""
    assert "may have moved" in warnings([0, 1])
