import numpy as np
import pytest

from batchloom import InputError
from tests.support import TINY, run, write_csv

NAN = np.nan


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["10", "9", "-1", "2.5"], ["-1", "2.5", "9", "10"]),
        (["10", "9", "b", "a"], ["10", "9", "a", "b"]),
        (["DE", "NA", "US", ""], ["DE", "NA", "US"]),
        (["1", "NA", "0", "?"], ["0", "1"]),
    ],
)
def test_classes_are_sorted_as_numbers_if_all_are(tmp_path, table, labels, classes):
    store = run(tmp_path, source=table(x=range(4), kind=labels) | {"label": "kind"})
    assert store.attrs["classes"] == classes
    assert [classes[code] for code in store["train/0/label"]] == [label for label in labels if label in classes]


@pytest.mark.parametrize(
    ("role", "one", "other"),
    [
        ({"series": "id"}, "7", "007"),
        ({"series": "id"}, "P1", "p1"),
        ({"categorical": ["id"]}, "7", "007"),
        ({"categorical": ["id"]}, "P", "p"),
    ],
)
def test_two_spellings_of_a_name_are_kept_apart_with_a_warning(tmp_path, table, role, one, other):
    store = run(tmp_path, source=table(x=range(4), id=["70", one, other, "7.5"]) | role)
    assert f'are kept apart: "{one}" and "{other}".' in store.warnings
    assert not run(tmp_path / "other", source=table(x=range(3), id=["70", one, "7.5"]) | role).warnings


@pytest.mark.parametrize(("one", "other"), [("7", "007"), (">50K", ">50K."), ("P1", "p1")])
def test_two_spellings_of_a_class_are_a_doubt_and_letters_in_both_cases_are_not(tmp_path, table, one, other):
    with pytest.raises(InputError, match=f'are kept apart: "{one}" and "{other}"'):
        run(tmp_path, source=table(x=range(3), y=["70", one, other]) | {"label": "y"})
    assert not run(tmp_path, source=table(x=range(3), y=["a", "A", one]) | {"label": "y"}).warnings


def test_a_label_that_looks_like_a_measurement_is_a_doubt(tmp_path, table):
    assert not run(tmp_path, source=table(x=range(180), y=np.arange(180) % 60) | {"label": "y"}).warnings
    with pytest.raises(InputError, match=r"make it source\.target"):
        run(tmp_path, source=table(x=range(180), y=np.arange(180) % 61) | {"label": "y"})


def test_an_example_without_its_label_or_target_is_left_out_and_counted(tmp_path, table):
    source = table(x=range(4), kind=["a", None, "b", "a"], y=[1, 2, None, 4]) | {"label": "kind", "target": "y"}
    store = run(tmp_path, source=source)
    assert store["train/0/row"].tolist() == [0, 3]
    assert store.attrs["left_out"] == {"rows without a label or target": 2}


def test_a_row_without_its_time_is_left_out_and_ends_a_run(tmp_path, table):
    source = table(t=[1, 2, None, 3, 4], y=range(5)) | {"time": "t", "target": "y"}
    store = run(tmp_path, source=source, window={"length": 1})
    assert store["train/0/row"].tolist() == [1, 4]
    assert store.attrs["left_out"] == {"rows without a time": 1}


@pytest.mark.parametrize(
    ("policy", "rows", "values"),
    [
        ("keep", [0, 1, 2, 3, 4], [2, NAN, NAN, 6, NAN]),
        ("drop", [0, 3], [2, 6]),
        ("mean", [0, 1, 2, 3, 4], [2, 4, 4, 6, 4]),
        ("forward", [0, 1, 2, 3, 4], [2, 2, 4, 6, 6]),
    ],
)
def test_each_way_with_missing_values(tmp_path, table, policy, rows, values):
    source = table(id=list("aabbb"), x=[2, None, -9999, 6, "NA"]) | {"series": "id", "missing": [-9999]}
    store = run(tmp_path, source=source | {"on_missing": policy}, accept="lost-rows")
    assert store["train/0/row"].tolist() == rows
    np.testing.assert_array_equal(store.x()[:, 0], values)


def test_the_mean_that_fills_is_the_train_mean(tmp_path, table):
    source = table(t=range(5), x=[1, None, 3, 100, None]) | {"time": "t", "on_missing": "mean"}
    store = run(tmp_path, source=source, holdout={"test": 0.4, "by": "time"})
    assert (store.x()[:, 0].tolist(), store.x("test/0")[:, 0].tolist()) == ([1, 2, 3], [100, 2])


def test_categories_are_one_hot_in_place_unscaled_and_the_same_in_every_block(tmp_path, table):
    source = table(a=[1, 3] * 30, wind=["S"] * 58 + [None, "N"], b=[0, 8] * 30) | {"categorical": ["wind"]}
    store = run(tmp_path, TINY, source=source, normalize={})
    assert store.attrs["features"] == ["a", "wind=N", "wind=S", "b"]
    np.testing.assert_allclose(store.x()[[0, 58, 59]], [[-1, 0, 1, -1], [-1, NAN, NAN, -1], [1, 1, 0, 1]])


def test_a_skipped_row_keeps_its_number_and_is_listed(tmp_path, table):
    source = table(x=[0, 1, "oops", 3], kind=["a", "b", "c", "a"]) | {"label": "kind", "on_bad_row": "skip"}
    store = run(tmp_path, source=source)
    assert (store["train/0/row"].tolist(), store.attrs["classes"]) == ([0, 1, 3], ["a", "b"])
    (skipped,) = store.attrs["skipped"]
    assert (skipped["file"], skipped["line"], skipped["row"]) == (str(source["path"]), 4, 2)
    assert "oops" in skipped["reason"]


def test_day_or_month_first_is_decided_by_all_the_files(tmp_path):
    write_csv(tmp_path / "1.csv", day=["01/03/2024", "02/03/2024"], x=[1, 2])
    source = {"path": tmp_path / "*.csv", "time": "day"}
    holdout = {"test": "2024-03-02", "by": "time"}
    with pytest.raises(InputError, match=r"two ways(?s:.*)source\.time_format"):
        run(tmp_path, source=source, holdout=holdout)
    write_csv(tmp_path / "2.csv", day=["13/03/2024"], x=[3])
    assert run(tmp_path, source=source, holdout=holdout)["test/0/row"].tolist() == [1, 2]


def test_no_rows_are_refused(tmp_path, table):
    with pytest.raises(InputError, match=r"source\.path has no rows"):
        run(tmp_path, source=table(a=[], b=[]))


@pytest.mark.parametrize("rules", [{}, {"kind": {"encode": "codes"}}], ids=["classes", "coded"])
@pytest.mark.parametrize("missing_targets", ["drop", "mask"])
def test_a_window_whose_label_is_yet_to_come_is_no_example(tmp_path, table, missing_targets, rules):
    source = table(day=range(10), y=range(10), kind=["a", "b"] * 5)
    source |= {"time": "day", "target": "y", "label": "kind", "label_delay": 3}
    window, accept = {"length": 2, "missing_targets": missing_targets}, ["label-as-feature"] * bool(rules)
    store = run(tmp_path, source=source, columns=rules, window=window, accept=accept)
    assert store["train/0/row"].tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("entries", [[], [{"where": "shop > 0"}]], ids=str)
@pytest.mark.parametrize("shops", [["1", "2"], ["1.0", "2.0"]], ids=str)
def test_a_skipped_row_ends_the_run_of_its_series_and_of_no_other(tmp_path, entries, shops):
    sold = [10, 20, 11, 21, 12, "oops", 13, 23, 14, 24]
    path = write_csv(tmp_path / "a.csv", shop=shops * 5, sold=sold)
    source = {"path": path, "series": "shop", "target": "sold", "on_bad_row": "skip"}
    store = run(tmp_path, source=source, preprocess=entries, window={"length": 1})
    pairs = sorted(zip(store.x().ravel().tolist(), store["train/0/target"].ravel().tolist(), strict=True))
    assert pairs == [(10, 11), (11, 12), (12, 13), (13, 14), (20, 21), (23, 24)]
