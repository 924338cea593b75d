"""`carry`, `weight` and `classes`, and how every field reaches those who read a store."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.utils.class_weight import compute_sample_weight

import batchloom
from batchloom import InputError
from batchloom.cli import main
from tests.reading.stores import overwrite
from tests.support import TINY, run, write_csv
from tests.support.payments import payments, published, whole

FRAME = payments()


def carried(tmp_path, values, name="c"):
    path = write_csv(tmp_path / "a.csv", **{"x": range(len(values)), name: values})
    return whole(run(tmp_path, TINY, source={"path": path, "carry": name}))[0][name]


@pytest.mark.parametrize(
    ("last", "dtype", "value"),
    [
        (2**63 - 1, "int64", 2**63 - 1),
        (2**64 - 1, "uint64", 2**64 - 1),
        ("0.1", "float64", 0.1),
        ("", "float64", np.nan),
        ("007", "<U3", "007"),
        ("naïve", "<U5", "naïve"),
    ],
)
def test_a_carried_column_of_a_text_file_has_the_one_type_that_holds_it_exactly(tmp_path, last, dtype, value):
    values = carried(tmp_path, [*range(99), last])
    assert values.dtype == dtype
    np.testing.assert_array_equal(values, np.array([*range(99), value], dtype))


def test_large_ids_with_one_missing_stay_exact_as_text(tmp_path):
    assert carried(tmp_path, [2**60 + 1, ""]).tolist() == [str(2**60 + 1), ""]


def test_carried_times_are_times(tmp_path):
    wanted = np.array(["2024-01-31T10:00", "NaT", "2024-02-01"], "datetime64[us]")
    np.testing.assert_array_equal(carried(tmp_path, ["2024-01-31 10:00:00", "", "2024-02-01"]), wanted)


@pytest.mark.parametrize("name", ["a/b", "..", "zarr.json", "__x", "größe [cm]"])
def test_any_name_can_be_carried(tmp_path, name):
    assert carried(tmp_path, [5, 6], name).tolist() == [5, 6]
    assert CliRunner().invoke(main, ["verify", str(tmp_path / "out.zarr")]).exit_code == 0


def test_a_carried_column_cannot_take_another_fields_key(tmp_path):
    with pytest.raises(InputError, match=r'source.carry names "row", and a batch has a key'):
        carried(tmp_path, [5, 6], "row")


def test_a_carried_column_of_a_typed_file_keeps_its_type(tmp_path):
    times = pd.to_datetime(["2024-01-31 10:00:00.123456", "2024-02-01 00:00:00.0"]).tz_localize("Europe/Berlin")
    frame = pd.DataFrame(
        {"x": [1, 2], "id": ["12", "13"], "f": np.float32([0.1, 1e20]), "b": [True, False], "t": times}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    batch, _ = whole(run(tmp_path, source={"path": tmp_path / "a.parquet", "carry": ["id", "f", "b", "t"]}))
    for name, wanted in (frame.assign(t=frame.t.dt.tz_convert(None))).drop(columns="x").items():
        assert batch[name].tolist() == wanted.tolist()
    assert [batch[name].dtype.kind for name in "fbt"] == ["f", "b", "M"]


def test_every_field_stays_with_its_row_through_every_stage(tmp_path):
    tables = {"partition": {"workers": 2}, "balance": {"batch_size": 20}, "split_by_label": {}}
    data = batchloom.open(published(tmp_path, FRAME, **tables).result.store)
    codes = data.transform.fields(FRAME)["codes"]
    for batch in (*data.loader(), *data.loader("test"), data.by_label("fraud")):
        assert set(batch) == {"x", "codes", "label", "row", "weight", "txn"}
        np.testing.assert_array_equal(batch["txn"], FRAME.txn[batch["row"]])
        np.testing.assert_array_equal(batch["weight"], FRAME.cost[batch["row"]].astype("float32"))
        np.testing.assert_array_equal(batch["codes"], codes[batch["row"]])


@pytest.mark.parametrize("materialize", [False, True])
def test_a_window_has_the_past_of_its_codes_and_what_its_first_target_carries(tmp_path, materialize):
    path = write_csv(
        tmp_path / "a.csv",
        id=[f"r{n}" for n in range(30)],
        c=["abc"[n % 3] for n in range(30)],
        y=range(30),
        w=range(30),
    )
    source, window = (
        {"path": path, "target": "y", "carry": "id", "weight": "w"},
        {"length": 3, "step": 2, "target_length": 2, "materialize": materialize},
    )
    batch, _ = whole(run(tmp_path, TINY, source=source, columns={"c": {"encode": "codes"}}, window=window))
    starts = range(23)
    assert batch["codes"].tolist() == [[[2 + (start + at) % 3] for at in (0, 2, 4)] for start in starts]
    assert batch["id"].tolist() == [f"r{start + 5}" for start in starts]
    assert batch["weight"].tolist() == [start + 5 for start in starts]


def test_balanced_weights_are_scikit_learns_from_the_train_counts(tmp_path):
    store = published(tmp_path, FRAME, source={"weight": "balanced"})
    labels, weights = store["train/0/label"], store["train/0/weight"]
    np.testing.assert_allclose(weights, compute_sample_weight("balanced", labels), rtol=1e-6)
    assert dict(zip(store["test/0/label"], store["test/0/weight"], strict=True)) == dict(
        zip(labels, weights, strict=True)
    )


@pytest.mark.parametrize("weight", [-1, "", "inf"])
def test_a_weight_that_is_none_makes_a_bad_row(tmp_path, weight):
    with pytest.raises(InputError, match='line 3, column "w": the weight is'):
        run(tmp_path, source={"path": write_csv(tmp_path / "a.csv", x=[1, 2], w=[1, weight]), "weight": "w"})


def test_classes_fix_the_order_and_map_spellings(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", x=range(4), y=["low", "high.", "low.", "high"]), "label": "y"}
    with pytest.raises(InputError, match=r'source.classes, as in { "high" = \["high", "high."]'):
        run(tmp_path, source=source)
    store = run(tmp_path, source=source | {"classes": {"low": ["low."], "never": [], "high": ["high", "high."]}})
    assert (store.attrs["classes"], store["train/0/label"].tolist()) == (["low", "never", "high"], [0, 2, 0, 2])
    reordered = run(tmp_path, source=source | {"classes": {"high": ["high", "high."], "never": [], "low": ["low."]}})
    assert reordered["train/0/label"].tolist() == [2, 0, 2, 0]


def test_a_label_that_is_no_class_makes_a_bad_row(tmp_path):
    source = {"path": write_csv(tmp_path / "a.csv", x=range(3), y=["1.0", "2", "0"]), "label": "y", "classes": [1, 0]}
    with pytest.raises(InputError, match=r'line 3, column "y": "2" is not a class.\nAdd it to source.classes'):
        run(tmp_path, source=source)
    assert run(tmp_path, source=source | {"on_bad_row": "skip"})["train/0/label"].tolist() == [0, 1]


@pytest.mark.slow
def test_inspect_the_report_and_verify_know_the_fields(tmp_path):
    store = published(tmp_path, FRAME)

    def printed(command, *options):
        return (
            CliRunner().invoke(main, [command, store.result.store, *map(str, options)], catch_exceptions=False).output
        )

    summary = json.loads(printed("inspect", "--json"))
    train, test = (FRAME.user[store[f"{name}/0/row"]].dropna() for name in ("train", "test"))
    user = summary["text_columns"]["user"]
    assert list(user["commonest"].values()) == train.value_counts().tolist()[:5]
    assert user["unknown"]["test"] == pytest.approx(
        1 - test.isin(batchloom.open(store.result.store).vocabulary("user")).mean()
    )
    assert summary["fields"]["codes"] == {"shape": [2], "dtype": "int32", "names": ["user", "url"]}
    assert "unknown in test" in printed("inspect")
    printed("report", "--out", tmp_path / "r.html")
    assert "user: 40 values" in (tmp_path / "r.html").read_text()

    assert "every code lies in its embedding table" in printed("verify")
    overwrite(store, "train/0/codes", {(3, 0): 42})
    assert "has a code outside" in printed("verify")
