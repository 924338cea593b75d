"""The entries again, on new rows."""

import pickle
import runpy
import shutil
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import batchloom
from batchloom import InputError
from tests.support import run, write_csv
from tests.support.preprocessing import FEATURES, SMALL, in_pandas, payments, write_project

pytestmark = pytest.mark.filterwarnings("ignore:.*(no match|Values are missing)")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    tables = write_project(folder) | {"normalize": {}, "output": {}, "columns": {"merchant_id": {"encode": "codes"}}}
    tables["source"]["features"] = [*FEATURES, "merchant_id"]
    made = run(folder, SMALL, **tables)
    made.functions = {"add_distance": runpy.run_path(str(folder / "features.py"))["add_distance"]}
    made.text = pd.concat(pd.read_csv(path, dtype=str) for path in sorted((folder / "data").iterdir()))
    # Serving needs none of these.
    (folder / "features.py").unlink()
    (folder / "merchants.csv").unlink()
    shutil.rmtree(folder / ".batchloom")
    return made


@pytest.fixture
def transform(made):
    return batchloom.open(made.result.store, functions=made.functions).transform


def assert_as_stored(fields, made):
    for name in ("x", "codes"):
        assert fields[name][made["train/0/row"]].tobytes() == made[f"train/0/{name}"].tobytes()


@pytest.mark.parametrize("form", ["pandas", "polars", "text", "dicts"])
def test_new_rows_get_the_bits_that_the_store_has_and_none_is_left_out(made, transform, form):
    frame = payments().drop(columns=["kind", "is_test"]).iloc[:, ::-1].assign(ratio="not this one")
    given = {"pandas": frame, "polars": pl.from_pandas(frame), "text": made.text, "dicts": frame.to_dict("records")}
    fields = transform.fields(given[form])
    assert len(fields["x"]) == len(frame)
    assert_as_stored(fields, made)


def test_one_record_gets_them_too(made, transform):
    records = payments().astype({"paid_at": str}).to_dict("records")
    for at, row in list(enumerate(made["train/0/row"]))[-10:]:
        one = transform.one(records[row])
        assert [one[name].tobytes() for name in one] == [made[f"train/0/{name}"][at].tobytes() for name in one]


def test_a_saved_transform_holds_the_joined_columns_and_runs_only_what_it_is_given(made, tmp_path):
    batchloom.open(made.result.store).transform.save(path := tmp_path / "transform.json")
    assert "pc.subtract" not in path.read_text()
    assert_as_stored(batchloom.load_transform(path, functions=made.functions).fields(payments()), made)
    for transform in (batchloom.load_transform(path), batchloom.open(made.result.store).transform):
        with pytest.raises(InputError, match=r'Pass functions=\{"add_distance": add_distance}'):
            transform(payments())
    with pytest.raises(InputError, match='Did you mean "add_distance"'):
        batchloom.load_transform(path, functions={"add_distanse": print})


def test_the_store_has_format_2_and_is_sound(tmp_path, tables):
    store = run(tmp_path, **tables).result.store
    functions = {"add_distance": runpy.run_path(str(tmp_path / "features.py"))["add_distance"]}
    x = batchloom.open(store, functions=functions).transform(payments(seed=5))
    assert_array_equal(x, in_pandas(payments(seed=5), filters=False)[FEATURES].to_numpy(float))


def test_a_key_without_a_match_is_told(transform):
    with pytest.warns(UserWarning, match='no match for 1 row, .* merchant_id = "new"'):
        transform(payments()[:1].assign(merchant_id="new"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.rename(columns={"paid_at": "paid"}), 'no column "paid_at", which'),
        (lambda frame: frame.drop(columns="merchant_id"), 'no column "merchant_id"'),
        (lambda frame: frame.astype({"merchant_id": int}), "with ids such as 007"),
        (lambda frame: frame.assign(at=0.5), 'row 1, column "at": "0.5" is not a whole number'),
        (lambda frame: frame.assign(paid_at=["2024-01-01", "today"] * 75), 'row 2, column "paid_at": "today" is not'),
        (lambda frame: np.zeros((2, 6)), "an array has none"),
    ],
)
def test_rows_that_would_be_read_differently_are_refused(transform, change, message):
    with pytest.raises(InputError, match=message):
        transform(change(payments()))


def test_what_only_the_label_needs_is_not_needed_and_markers_are_settled_first(on_text):
    entries = {"derive": {"bad": "refund > 0", "b": "coalesce(a, 0) - 9"}}, {"where": "refund < 9"}
    made = on_text("a,refund\n1,0\n0,3\n", *entries, label="bad", ignore="refund", missing=-9)
    transform = batchloom.open(made.result.store).transform
    assert transform.one({"a": 0})["x"].tolist() == [0, -9]
    assert_array_equal(pickle.loads(pickle.dumps(transform))({"a": [-9, 2]}), [[np.nan, -9], [2, -7]])
    assert transform([]).shape == (0, 2)


def test_a_replaced_column_is_never_served_as_it_came(on_text):
    transform = batchloom.open(on_text("a,b\n1,2\n", {"derive": {"a": "a * b"}}, features="a").result.store).transform
    with pytest.raises(InputError, match='no column "b"'):
        transform.one({"a": 1})


@pytest.mark.filterwarnings("ignore:Left out")
def test_under_a_window_where_ends_runs_as_it_did_in_training(on_text, tmp_path):
    text = "s,v\n" + "".join(f"{name},{first + step}\n" for step in range(5) for name, first in (("a", 0), ("b", 10)))
    entries = {"where": "v <> 12"}, {"derive": {"v": "100 // (v - 12)"}}
    made = on_text(text, *entries, series="s", on_missing="error", tables={"window": {"length": 2, "horizon": 0}})
    assert_array_equal(batchloom.open(made.result.store).transform(pd.read_csv(tmp_path / "rows.csv")), made.x())


def test_examples_that_are_nested_lists_are_preprocessed_too(tmp_path):
    frame = pl.DataFrame({"image": np.arange(12.0).reshape(2, 3, 2).tolist()})
    frame.write_parquet(tmp_path / "rows.parquet")
    made = run(tmp_path, source={"path": tmp_path / "rows.parquet"}, preprocess=[{"derive": {"image": "image[2:]"}}])
    assert made.x().tolist() == [[[2, 3], [4, 5]], [[8, 9], [10, 11]]]
    assert_array_equal(batchloom.open(made.result.store).transform(frame), made.x())


def test_each_fold_serves_with_the_functions_too(tmp_path, tables):
    store = run(tmp_path, **tables, holdout={"folds": 2}).result.store
    functions = {"add_distance": runpy.run_path(str(tmp_path / "features.py"))["add_distance"]}
    x = batchloom.open(store, functions=functions).fold(1).transform(payments())
    assert_array_equal(x, in_pandas(payments(), filters=False)[FEATURES].to_numpy(float))


@pytest.mark.parametrize("declared", [{}, {"type": "time"}], ids=["found", "declared"])
@pytest.mark.parametrize(("zone", "hours"), [({"timezone": "Europe/Berlin"}, [0, 15]), ({}, [18, 9])])
def test_times_with_offsets_follow_local_clocks_in_entries_and_features(tmp_path, declared, zone, hours):
    paid = ["1995-02-15T18:00:07-05:00", "1995-02-16T09:00:07-05:00"]
    made = run(
        tmp_path,
        source={"path": write_csv(tmp_path / "a.csv", t=paid, paid=paid), "time": "t"} | zone,
        preprocess=[{"derive": {"hour": "hour(paid)"}}],
        columns={"paid": {"encode": "calendar", "parts": "hour"} | declared},
    )
    angles = np.array(hours) * np.pi / 12
    np.testing.assert_allclose(made.x(), np.transpose([np.sin(angles), np.cos(angles), hours]), atol=1e-6)
    transform, records = batchloom.open(made.result.store).transform, [{"paid": each} for each in paid]
    assert_array_equal(transform(records), made.x())
    assert_array_equal([transform.one(record)["x"] for record in records], made.x())


def test_a_join_that_matched_few_rows_in_the_run_is_served_in_silence(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", day=range(20)), "features": "is_off"}
    join = {"join": write_csv(tmp_path / "holidays.csv", day=[3], off=[1]), "on": "day"}
    store = run(tmp_path, source=source, preprocess=[join, {"derive": {"is_off": "coalesce(off, 0)"}}]).result.store
    transform = batchloom.open(store).transform
    with warnings.catch_warnings(action="error"):
        assert transform({"day": [3, 4]}).tolist() == [[1], [0]]
        assert transform.one({"day": 4})["x"].tolist() == [0]


@pytest.mark.parametrize("column", ["shop", "zip"])
def test_a_fresher_table_that_has_lost_leading_zeros_is_refused(on_text, tmp_path, column):
    (tmp_path / "shops.csv").write_text("shop,zip\n01,00501\n02,10001\n")
    join = {"join": tmp_path / "shops.csv", "on": "shop"}
    made = on_text("shop,v\n01,1\n02,2\n", join, ignore="shop", tables={"columns": {"zip": {"encode": "codes"}}})
    fresher = pd.read_csv(tmp_path / "shops.csv", dtype=str).astype({column: int})
    with pytest.raises(InputError, match=f'Column "{column}" holds numbers'):
        batchloom.load_transform(made.result.store, tables={"shops.csv": fresher}).one({"shop": "01", "v": 1})
