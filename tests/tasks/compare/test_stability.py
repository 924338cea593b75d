import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import batchloom
from batchloom.tasks.context import Sizes
from tests.support import Published, run, write_csv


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
    assert "because holdout.test.rows changed" in run(tmp_path, source=source, holdout={"test": {"rows": 9}}).warnings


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
def test_rows_from_python_keep_their_subsets_wherever_others_are_added(tmp_path, form):
    x, y = np.random.default_rng(0).normal(size=(90, 2)), np.arange(90) % 2
    tables = {"holdout": {"test": 0.25}, "output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "c"}}

    def held_out(start, stop):
        result = batchloom.run(tables, data=FORMS[form](x[start:stop], y[start:stop]), tracked=False)
        assert result.warnings == []
        return set(Published(result)["test/0/row"] + start) & set(range(10, 60))

    assert held_out(10, 60) == held_out(10, 90) == held_out(0, 90)


def night(folder, numbers, sizes=None, source=None, **holdout):
    """The subset, or the fold, of each row by its number."""
    numbers = np.asarray(numbers)
    path = write_csv(folder / "in.csv", number=numbers, kind=numbers % 3 == 0, patient=numbers // 4)
    source = {"path": path, "label": "kind"} | (source or {})
    store = run(folder, sizes, source=source, holdout={"test": 0.2} | holdout)
    assert store.warnings == ""
    groups = ["train", "test", *(f"folds/{at}/validation" for at in range(holdout.get("folds", 0)))]
    return {number: name for name in groups for number in numbers[store[f"{name}/0/row"]].tolist()}


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"by": "random", "folds": 3},
        {"source": {"series": "patient"}},
        {"source": {"series": "patient"}, "stratify": True, "folds": 2},
    ],
)
@pytest.mark.parametrize("sizes", [None, Sizes(block_bytes=900, chunk_bytes=400)], ids=["whole", "by ranges"])
@pytest.mark.slow
def test_no_known_row_moves_when_others_go_come_or_change_places_and_no_cache_is_needed(
    tmp_path, monkeypatch, how, sizes
):
    if sizes:
        monkeypatch.setattr("batchloom.plans.planner.most_whole", lambda *_: 50)
    first = night(tmp_path, range(40, 200), sizes, **how)
    shutil.rmtree(tmp_path / ".batchloom")
    second = night(tmp_path, np.random.default_rng(0).permutation([*range(40), *range(60, 260)]), sizes, **how)
    third = night(tmp_path, range(260), sizes, **how)
    assert first | second == second | first == third
    assert abs(list(third.values()).count("test") - 52) <= 4


def test_a_setting_that_is_put_back_goes_on_from_the_version_that_had_it(tmp_path):
    night(tmp_path, range(50, 100))
    second = night(tmp_path, range(100))
    source = {
        "path": write_csv(
            tmp_path / "in.csv", number=range(100), kind=np.arange(100) % 3 == 0, patient=np.arange(100) // 4
        )
    }
    run(tmp_path, source=source | {"label": "kind"}, holdout={"test": 0.2}, seed=1)
    store = run(tmp_path, source=source | {"label": "kind"}, holdout={"test": 0.2})
    assert (store.computed, store["test/0/row"].tolist()) == ([], [row for row in range(100) if second[row] == "test"])


def test_appended_rows_get_what_a_first_run_gives_them(tmp_path):
    night(tmp_path, range(100), folds=3)
    (tmp_path / "first").mkdir()
    assert night(tmp_path, range(170), folds=3) == night(tmp_path / "first", range(170), folds=3)


@pytest.mark.slow
def test_the_shares_hold_where_each_night_replaces_the_same_few_places(tmp_path):
    subsets = {}
    for start in range(0, 60, 3):
        subsets |= night(tmp_path, range(start + 30, start, -1), by="random")
    assert abs([subsets[number] for number in range(31, 88)].count("test") - 57 / 5) < 2


def test_a_corrected_row_keeps_its_subset_by_its_id_and_is_new(tmp_path):
    source = {"path": tmp_path / "in.csv", "id": "key", "label": "kind"}

    def published(keys, factor):
        write_csv(source["path"], key=[f"k{key}" for key in keys], a=keys * factor, kind=keys % (factor + 1))
        return run(tmp_path, source=source, holdout={"test": 0.3})

    before, after = published(np.arange(1, 61), 1), published(np.arange(60, 0, -1), 2)
    assert set(before["test/0/key"]) == set(after["test/0/key"])
    assert (after.warnings, after.result.change.new_rows.rows) == ("", 60)


def test_a_new_column_in_every_row_is_a_warning_without_an_id(tmp_path, table):
    run(tmp_path, source=table(a=range(40)), holdout={"test": 0.25})
    assert "no source.id" in run(tmp_path, source=table(a=range(1, 41), b=range(40)), holdout={"test": 0.25}).warnings


def test_deleting_old_files_is_no_warning_while_only_later_times_are_held_out(tmp_path):
    def warnings(weeks):
        paths = [write_csv(tmp_path / f"{w}.csv", t=range(7 * w, 7 * w + 7), x=range(7)) for w in weeks]
        return run(tmp_path, source={"path": paths, "time": "t"}, holdout={"test": {"rows": 7}}).warnings

    assert warnings([0, 1, 2]) == warnings([1, 2, 3]) == ""
    assert "7 train examples are now held out, because the cut in time" in warnings([0, 1])


def test_on_a_cluster_rows_are_known_by_ranges_as_on_threads(tmp_path, cluster):
    def second_night(folder, **how):
        folder.mkdir()
        for numbers in (np.arange(200, 900), np.r_[1000:300:-1, 500:600]):
            source = {"path": write_csv(folder / "in.csv", number=numbers, kind=numbers % 2), "label": "kind"}
            store = run(folder, Sizes(2000, 400), source=source, holdout={"test": 0.2}, check={}, run=how)
        return store.arrays(), store.result.change.new_rows.rows

    assert second_night(tmp_path / "cluster", scheduler=cluster.address) == second_night(tmp_path / "threads")
