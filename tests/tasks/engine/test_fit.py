"""`[fit]`: all that a model knows stays where it was."""

import shutil

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import InputError
from batchloom.tasks.engine.runner import Runner
from tests.support import pipeline_in, run, write_csv
from tests.support.payments import COLUMNS, payments, published, whole

FIRST = payments(200)
LATER = payments(100, seed=1).assign(amount=1e4, age=5.0)
LATER.loc[::2, ["user", "channel", "tags"]] = "newcomer", "ATM", "a|A|z"
LATER.loc[::10, "kind"] = "chargeback"
GROWN = pd.concat([FIRST, LATER], ignore_index=True)
ROOMY = COLUMNS | {"user": {"encode": "codes"}}


def night(folder, frame, on_new="unknown", origin="previous", **tables):
    return published(
        folder, frame, **{"columns": ROOMY, "holdout": None, "fit": {"from": origin, "on_new": on_new}} | tables
    )


@pytest.mark.parametrize("tables", [{}, {"compress": {}}], ids=["dense", "sparse"])
@pytest.mark.parametrize("on_new", ["unknown", "append"])
@pytest.mark.slow
def test_the_first_rows_stay_as_a_model_knows_them(tmp_path, on_new, tables):
    before, before_x = whole(night(tmp_path, FIRST, on_new, **tables))
    second = night(tmp_path, GROWN, on_new, **tables)
    batch, x = whole(second)
    pd.testing.assert_frame_equal(x.iloc[:200, : before_x.shape[1]], before_x, check_exact=True)
    for name in ("codes", "label"):
        np.testing.assert_array_equal(batch[name][:200], before[name])

    data, is_new = batchloom.open(second.result.store), GROWN.user[batch["row"]].to_numpy() == "newcomer"
    if on_new == "unknown":
        assert (data.classes, list(x)) == (["fraud", "ok"], list(before_x))
        assert set(batch["codes"][is_new, 0]) == {1}
        assert second.attrs["left_out"]["rows of a new class"] == 10
    else:
        assert (data.classes, list(x)[before_x.shape[1] :]) == (
            ["fraud", "ok", "chargeback"],
            ["channel=ATM", "tags=A", "tags=z"],
        )
        assert set(batch["codes"][is_new, 0]) == {FIRST.user.nunique() + 2}
        np.testing.assert_array_equal(x["tags=z"], is_new)
    np.testing.assert_array_equal(data.transform(GROWN.iloc[batch["row"]], dense=True), batch["x"])


@pytest.mark.parametrize("on_new", ["unknown", "append"])
@pytest.mark.slow
def test_unchanged_data_publishes_nothing_also_without_the_cache(tmp_path, on_new):
    for frame in (FIRST, GROWN):
        store = night(tmp_path, frame, on_new)
        assert night(tmp_path, frame, on_new).computed == []
        shutil.rmtree(tmp_path / ".batchloom")
        again = night(tmp_path, frame, on_new, force=["ingest"])
        assert (again.result.version, again.arrays()) == (store.result.version, store.arrays())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kind": "other"}, "classes that version"),
        ({"user": "other"}, 'values of "user"'),
        ({"extra": 1}, "columns that"),
    ],
)
@pytest.mark.slow
def test_what_is_new_can_be_an_error(tmp_path, change, words):
    night(tmp_path, FIRST, "error")
    night(tmp_path, pd.concat([FIRST, FIRST.iloc[:3]]), "error")
    with pytest.raises(InputError, match=f'{words}.*fit.on_new is "error"'):
        night(tmp_path, pd.concat([FIRST, FIRST.iloc[:3].assign(**change)]), "error")


def test_columns_keep_their_order_and_a_new_one_is_left_out_or_appended(tmp_path):
    before = whole(night(tmp_path, FIRST))[1]
    shuffled = FIRST.assign(extra=np.arange(200.0)).iloc[:, ::-1]
    second = night(tmp_path, shuffled)
    pd.testing.assert_frame_equal(whole(second)[1], before)
    assert 'lacks: "extra"' in second.warnings
    x = whole(night(tmp_path, shuffled, "append"))[1]
    pd.testing.assert_frame_equal(x.iloc[:, :-1], before)
    assert (x.columns[-1], x.extra.std(ddof=0)) == ("extra", pytest.approx(1))
    with pytest.raises(InputError, match='no features now: "extra"'):
        night(tmp_path, FIRST)


def test_the_state_is_known_by_its_content_wherever_it_is_kept(tmp_path):
    first = night(tmp_path, FIRST)
    batchloom.tag(first.result.store, "prod")
    batchloom.open(first.result.store).transform.save(tmp_path / "model.json")
    shutil.copytree(first.result.store, tmp_path / "other.zarr")
    origins = [
        "previous",
        "prod",
        first.result.version,
        *(str(tmp_path / name) for name in ("other.zarr@prod", "other.zarr", "model.json")),
    ]
    assert len({night(tmp_path, GROWN, origin=origin).result.version for origin in origins}) == 1
    with pytest.raises(InputError, match=r'fit.from = "staging" cannot be used'):
        night(tmp_path, GROWN, origin="staging")


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"columns": ROOMY | {"amount": {"scale": "robust"}}}, "columns.amount.clip, columns.amount.apply"),
        ({"normalize": {"method": "minmax"}}, r"\[normalize\]"),
        ({"compress": {}}, r"\[compress\]"),
    ],
)
@pytest.mark.slow
def test_a_state_that_meant_something_else_is_refused_until_one_fits_afresh(tmp_path, tables, words):
    night(tmp_path, FIRST)
    with pytest.raises(InputError, match=f"fitted with another {words}.*\\n.*fit.from=false"):
        night(tmp_path, FIRST, **tables)
    afresh = night(tmp_path, FIRST, origin=False, **tables)
    assert night(tmp_path, FIRST, **tables).result.version == afresh.result.version


def test_scales_of_targets_and_of_arrays_are_taken_over(tmp_path):
    def scaled(factor):
        np.savez(tmp_path / "a.npz", x=np.arange(24.0).reshape(6, 4) * factor, y=np.arange(6.0) * factor)
        store = run(tmp_path, source={"path": tmp_path / "a.npz", "target": "y"}, normalize={"target": True}, fit={})
        return {path: array for path, array in store.arrays().items() if path.startswith("normalizer")}

    first = scaled(1)
    assert len(first) == 4
    assert scaled(10) == first


def test_sparse_rows_keep_their_width_and_their_base(tmp_path):
    def width(text, **fit):
        (tmp_path / "a.libsvm").write_text(text)
        return run(tmp_path, source={"path": tmp_path / "a.libsvm"}, fit=fit).x().tolist()

    assert width("1 0:1 3:2\n") == [[1, 0, 0, 2]]
    assert width("+1 1:5\n") == [[0, 5, 0, 0]]
    with pytest.raises(InputError, match="may widen"):
        width("1 4:5\n")
    assert width("1 4:5\n", on_new="append") == [[0, 0, 0, 0, 5]]


def test_a_categorical_column_of_an_old_pipeline_keeps_its_features(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", c="bd", n=[1, 2]), "categorical": "c"}
    run(tmp_path, source=source)
    write_csv(tmp_path / "a.csv", c="bda", n=[1, 2, 3])
    store = run(tmp_path, source=source, fit={"on_new": "append"})
    assert store.attrs["features"] == ["c=b", "c=d", "n", "c=a"]
    assert store.x().tolist() == [[1, 0, 1, 0], [0, 1, 2, 0], [0, 0, 3, 1]]


def test_an_empty_table_appends_a_new_class_and_nothing_else(tmp_path):
    first, second = (published(tmp_path, frame, columns=ROOMY, holdout=None, fit={}) for frame in (FIRST, GROWN))
    assert (second.attrs["classes"], second.attrs["left_out"]) == (["fraud", "ok", "chargeback"], {})
    assert second.attrs["features"] == first.attrs["features"]


def test_an_edited_expression_is_refused_where_a_fitted_column_is_made_from_it(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, 2, 3]), "features": "c"}

    def night(b, unused="a"):
        derive = {"b": b, "unused": unused, "c": "b + 1"}
        return run(tmp_path, source=source, preprocess=[{"derive": derive}], normalize={}, fit={})

    night("a*2")
    night("a * 2", unused="a + 1")
    with pytest.raises(InputError, match=r"fitted with another derive.b\.\n.*fit.from=false"):
        night("a * 1000")


@pytest.mark.parametrize("edit", [{"every": 10}, {"aggregate": {"sold": "mean"}}], ids=str)
def test_a_sum_over_another_step_is_refused(tmp_path, edit):
    source = {"path": write_csv(tmp_path / "a.csv", day=range(100), sold=range(100)), "time": "day", "target": "sold"}
    tables = {"source": source, "window": {"length": 2}, "normalize": {}, "fit": {}}
    resample = {"every": 2, "aggregate": {"sold": "sum"}}
    run(tmp_path, resample=resample, **tables)
    run(tmp_path, resample=resample | {"fill": {"sold": 0}}, **tables)
    with pytest.raises(InputError, match=r"fitted with another \[resample\]"):
        run(tmp_path, resample=resample | edit, **tables)


def test_a_run_that_another_overtakes_starts_again_from_the_newer_version(tmp_path):
    (tmp_path / "in").mkdir()
    tables = {
        "source": {"path": tmp_path / "in"},
        "columns": {"shop": {"encode": "codes"}},
        "fit": {"on_new": "append"},
    }
    write_csv(tmp_path / "in" / "1.csv", shop=["a"], n=[1])
    run(tmp_path, **tables)
    write_csv(tmp_path / "in" / "2.csv", shop=["b"], n=[2])
    slow = Runner(pipeline_in(tmp_path, **tables))
    for stage in slow.graph.names[:-1]:
        slow.execute(stage)
    write_csv(tmp_path / "in" / "3.csv", shop=["c", "c"], n=[3, 4])
    quick = run(tmp_path, **tables)
    write_csv(tmp_path / "in" / "4.csv", shop=["d"], n=[5])
    slow.execute("write")
    data = batchloom.open(quick.result.store)
    assert (data.version, list(data.vocabulary("shop"))) == (slow.result().version, ["a", "c", "b", "d"])
    assert slow.result().change.previous == quick.result.version


def test_a_new_series_is_refitted_until_it_has_thirty_rows(tmp_path):
    def center(days):
        sold = [*range(50), *[0, 1, *[200, 202] * 40][:days]]
        columns = {"shop": ["old"] * 50 + ["new"] * days, "day": [*range(50), *range(days)], "sold": sold}
        source = {"path": write_csv(tmp_path / "a.csv", **columns), "time": "day", "series": "shop", "target": "sold"}
        store = run(tmp_path, source=source, window={"length": 1, "horizon": 1}, normalize={"per": "series"}, fit={})
        return store["normalizer/series_center"][1, 0]

    assert [center(days) for days in (2, 10, 40, 80)] == pytest.approx([0.5, 160.9, 190.975, 190.975])


def test_a_call_with_other_args_or_other_code_is_refused(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", a=[1, 2, 3]), "features": "b"}
    function = "def scaled(t, k):\n    return t.append_column('b', pc.multiply(t['a'], k * UNIT))\n"

    def night(k, unit, more=""):
        (tmp_path / "f.py").write_text(f"import pyarrow.compute as pc\nUNIT = {unit}\n{function}{more}")
        entry = {"call": f"{tmp_path / 'f.py'}:scaled", "args": {"k": k}}
        return run(tmp_path, source=source, preprocess=[entry], normalize={}, fit={})

    night(1, 1)
    night(1, 1, more="# A comment.\ndef unused(): pass\n")
    with pytest.raises(InputError, match="fitted with another call of scaled"):
        night(1000, 1)
    with pytest.raises(InputError, match="fitted with another definition of scaled"):
        night(1, 1000)


def test_a_new_call_may_add_a_column_and_may_not_change_one(tmp_path):
    (tmp_path / "f.py").write_text(
        "import pyarrow.compute as pc\n"
        "def more(t):\n    return t.append_column('b', t['a'])\n"
        "def capped(t):\n    return t.set_column(0, 'a', pc.min_element_wise(t['a'], 4500))\n"
    )

    def night(*names):
        entries = [{"call": f"{tmp_path / 'f.py'}:{name}"} for name in names]
        source = {"path": write_csv(tmp_path / "a.csv", a=range(5000))}
        return run(tmp_path, source=source, preprocess=entries, normalize={}, fit={"on_new": "append"})

    night()
    with pytest.raises(InputError, match="fitted with another call of capped"):
        night("capped")
    assert night("more").attrs["features"] == ["a", "b"]
