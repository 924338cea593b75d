import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchloom import InputError
from batchloom.tasks.stages.holdout import TEST, VALIDATION
from batchloom.tasks.stages.holdout.cells import by_cells
from tests.support import run, write_csv

shares = st.integers(1, 45).map(lambda percent: percent / 100)
strata = st.lists(st.integers(0, 2), min_size=1, max_size=300).map(np.array)


def subsets_of(store):
    return {name: store[f"{name}/0/row"].tolist() for name in store.attrs["subsets"]}


@given(labels=strata, test=shares, validation=shares, seed=st.integers(0, 9))
def test_each_class_is_within_two_examples_of_its_share(labels, test, validation, seed):
    subsets = by_cells(labels, list("abc"), {TEST: test, VALIDATION: validation}, seed)
    for label in range(3):
        own = subsets[labels == label].tolist()
        assert abs(own.count(TEST) - test * len(own)) <= 2
        assert abs(own.count(VALIDATION) - validation * len(own)) <= 2


@given(labels=strata, appended=strata, test=shares, validation=shares)
def test_appended_rows_never_move_an_earlier_example(labels, appended, test, validation):
    cuts = {TEST: test, VALIDATION: validation}
    grown = by_cells(np.concatenate([labels, appended]), list("abc"), cuts, 0)
    assert grown[: len(labels)].tolist() == by_cells(labels, list("abc"), cuts, 0).tolist()


def test_every_example_is_as_likely_to_be_held_out():
    held = np.mean([by_cells(np.zeros(20, int), ["a"], {TEST: 0.25}, seed) == TEST for seed in range(1000)], axis=0)
    np.testing.assert_allclose(held, 0.25, atol=0.06)


def test_a_new_class_at_the_end_moves_nothing_and_another_seed_is_a_warning(tmp_path, table):
    def prepare(kinds, **more):
        source = table(x=range(len(kinds)), kind=list(kinds)) | {"label": "kind"}
        return run(tmp_path, source=source, holdout={"test": 0.25}, **more)

    before, after = prepare("mz" * 20), prepare("mz" * 20 + "a" * 8)
    assert [row for row in subsets_of(after)["test"] if row < 40] == subsets_of(before)["test"]
    assert after.warnings == prepare("a" * 8 + "mz" * 20).warnings == ""
    assert "now held out, because seed changed" in prepare("a" * 8 + "mz" * 20, seed=1).warnings


def test_no_patient_is_in_two_subsets_and_shares_count_patients(tmp_path, table):
    patients = np.random.default_rng(0).permutation(np.repeat(np.arange(40), np.arange(40) % 5 + 1))
    source = table(x=range(len(patients)), patient=patients, ill=patients % 2) | {"series": "patient", "label": "ill"}
    store = run(tmp_path, source=source, holdout={"validation": 0.25, "test": 0.25})
    train, validation, test = (set(patients[rows]) for rows in subsets_of(store).values())
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (20, 10, 10, 40)


def test_by_time_no_held_out_row_reaches_a_train_window_or_the_statistics(tmp_path, table):
    source = table(t=range(100), y=range(100)) | {"time": "t", "target": "y"}
    window, holdout = {"length": 5, "target_length": 3}, {"validation": 0.1, "test": 0.2}
    store = run(tmp_path, source=source, window=window, holdout=holdout, normalize={})
    assert subsets_of(store) == {"train": [*range(5, 68)], "validation": [*range(70, 78)], "test": [*range(80, 98)]}
    assert store["normalizer/center"].tolist() == [34.5]
    assert store.attrs["left_out"] == {"windows across two subsets": 4}


def test_a_share_of_time_is_the_last_part_of_each_own_counter_however_the_rows_come(tmp_path, table):
    source = table(t=[3, 1, 4, 2, 20, 1, 30, 40], id=list("aaaabbbb"), x=range(8)) | {"time": "t", "series": "id"}
    assert subsets_of(run(tmp_path, source=source, holdout={"test": 0.25, "by": "time"}))["test"] == [2, 7]


def test_a_date_is_the_first_that_its_subset_holds(tmp_path, table):
    source = table(day=[f"2024-03-{day:02}" for day in range(1, 11)], x=range(10)) | {"time": "day"}
    holdout = {"validation": datetime.date(2024, 3, 7), "test": "2024-03-09", "by": "time"}
    assert subsets_of(run(tmp_path, source=source, holdout=holdout)) == {
        "train": [0, 1, 2, 3, 4, 5],
        "validation": [6, 7],
        "test": [8, 9],
    }
    with pytest.raises(InputError, match="no example to train on"):
        run(tmp_path, source=source, holdout={"test": "2020-01-01", "by": "time"})
    with pytest.raises(InputError, match='"March" is not a date'):
        run(tmp_path, source=source, holdout={"test": "March", "by": "time"})


def test_held_out_files_share_the_sources_classes_columns_and_statistics(tmp_path, table):
    source = table(a=[1, 3], b=[10, 30], kind=["x", "y"], wind=["N", "S"]) | {"label": "kind", "categorical": ["wind"]}
    test = write_csv(tmp_path / "test.csv", wind=["S", "E"], kind=["y", "y"], b=[50, 20], a=[2, 4])
    store = run(tmp_path, source=source, holdout={"test": {"path": test}}, normalize={})
    assert store.x("test/0").tolist() == [[0, 3, 0, 1], [2, 0, 0, 0]]
    assert store["test/0/label"].tolist() == [1, 1]
    assert not store.warnings


def test_held_out_files_whose_counter_starts_anew_keep_their_series_apart(tmp_path, table):
    source = table(id=[1] * 4, t=range(4), y=range(4)) | {"series": "id", "time": "t", "target": "y"}
    test = write_csv(tmp_path / "test.csv", id=[1] * 3, t=range(3), y=range(4, 7))
    store = run(tmp_path, source=source, window={"length": 2}, holdout={"test": {"path": test}})
    assert store.x("test/0").tolist() == [[[4], [5]]]
    assert len(store.x()) == 2


def test_one_npz_may_hold_the_arrays_of_several_subsets(tmp_path):
    path = tmp_path / "all.npz"
    np.savez(path, x_train=[[1], [2]], y_train=[0, 1], x_test=[[3], [4]], y_test=[1, 0])
    source, holdout = {"path": path, "label": "y_train"}, {"test": {"path": path, "label": "y_test"}}
    store = run(tmp_path, source=source, holdout=holdout)
    assert (store.x().tolist(), store.x("test/0").tolist()) == ([[1], [2]], [[3], [4]])
    assert (store["test/0/label"].tolist(), store.warnings) == ([1, 0], "")
    with pytest.raises(InputError, match="both the train and the test files"):
        run(tmp_path, source=source | {"features": ["x_train"]}, holdout=holdout)


def test_a_held_out_link_to_a_source_file_is_a_doubt(tmp_path, table):
    source = table(x=[1, 2])
    (tmp_path / "link.csv").symlink_to(source["path"])
    with pytest.raises(InputError, match=r"link\.csv has the same content as the train file.*shared-rows"):
        run(tmp_path, source=source, holdout={"test": {"path": tmp_path / "link.csv"}})


def test_filling_forward_across_subsets_is_a_doubt(tmp_path, table):
    source = table(t=range(10), x=[1, None] * 5) | {"time": "t", "on_missing": "forward"}
    assert not run(tmp_path, source=source, holdout={"test": 0.3}).warnings
    with pytest.raises(InputError, match="Filling forward copies"):
        run(tmp_path, source=source, holdout={"test": 0.3, "by": "random"})


def test_a_file_in_both_the_source_and_a_held_out_subset_is_refused(tmp_path, table):
    test = table(x=[1, 2])["path"]
    with pytest.raises(InputError, match="both the train and the test files"):
        run(tmp_path, source={"path": tmp_path / "*.csv"}, holdout={"test": {"path": test}})
