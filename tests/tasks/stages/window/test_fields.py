import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import InputError
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.support import TINY, run, write_csv
from tests.support.shops import (
    DAYS,
    FIRST_DAY,
    LENGTH,
    STEPS,
    assert_same,
    on_grid,
    published,
    sales,
    whole,
)

TEST_FROM = FIRST_DAY + pd.Timedelta(days=DAYS - 7)


def expected_windows(data, frame, subset):
    """By series and first target, from a plain loop."""
    windows, codes = {}, {name: {v: n for n, v in enumerate(data.vocabulary(name), 2)} for name in data.cardinalities}
    for name, days in on_grid(frame).items():
        train = days.loc[days.index < TEST_FROM, ["sales", "price"]]
        scaled = (days[["sales", "price"]] - train.mean()) / train.std(ddof=0)
        scaled["event"] = days.event.map(codes["event"])
        for at in range(2, len(days) - STEPS + 1):
            past, ahead = scaled.iloc[max(0, at - LENGTH) : at], scaled.iloc[at : at + STEPS]
            is_there = (ahead.index >= TEST_FROM).all() if subset == "test" else (ahead.index < TEST_FROM).all()
            if is_there and ahead.sales.notna().all():
                padded = np.vstack([np.zeros((LENGTH - len(past), 3)), past])
                windows[name, ahead.index[0]] = {
                    "x": padded[:, :2],
                    "codes": padded[:, 2:],
                    "mask": np.arange(LENGTH) >= LENGTH - len(past),
                    "future": ahead[["price"]],
                    "future_codes": ahead[["event"]],
                    "static_codes": [codes["category"][days.category.iloc[0]]],
                    "target": ahead.sales,
                    "row": days.row.iloc[at],
                }
    return windows


@pytest.mark.parametrize(("suffix", "sizes"), [("csv", None), ("parquet", None), ("csv", TINY)])
@pytest.mark.slow
def test_every_field_is_what_a_plain_loop_cuts(tmp_path, suffix, sizes):
    frame = sales()
    store, data = published(tmp_path, frame, suffix, sizes)
    for subset in ("train", "test"):
        batch, expected = whole(data, subset), expected_windows(data, frame, subset)
        names = [
            (data.series[own], pd.Timestamp(time, unit="us"))
            for own, time in zip(batch["series"], batch["time"], strict=True)
        ]
        assert sorted(names) == sorted(expected)
        for at, name in enumerate(names):
            for field, values in expected[name].items():
                np.testing.assert_allclose(batch[field][at], values, atol=1e-5, err_msg=field, strict=False)
        assert (np.sign(batch["static"][:, 0]) == [1 if name[0] == "south" else -1 for name, _ in names]).all()
    assert store.result.warnings == []
    assert verify(Version.open(store.result.store)).faults == []


def test_a_batch_has_its_ids_only_on_request(tmp_path):
    _, data = published(tmp_path, sales())
    batch = next(iter(data.loader(batch_size=4)))
    assert {name: (values.shape[1:], values.dtype.name) for name, values in batch.items()} == {
        "x": ((LENGTH, 2), "float32"),
        "codes": ((LENGTH, 1), "int32"),
        "future": ((STEPS, 1), "float32"),
        "future_codes": ((STEPS, 1), "int32"),
        "static": ((1,), "float32"),
        "static_codes": ((1,), "int32"),
        "mask": ((LENGTH,), "bool"),
        "target": ((STEPS,), "float32"),
        "row": ((), "int64"),
    }
    assert whole(data).keys() - batch.keys() == {"series", "time"}
    assert (whole(data)["series"].dtype, whole(data)["time"].dtype) == (np.int32, np.int64)


@pytest.mark.parametrize("memory", ["1GB", "2kB"])
@pytest.mark.slow
def test_shuffled_batches_hold_the_same_examples(tmp_path, memory):
    _, data = published(tmp_path, sales(), sizes=TINY, shuffle={}, partition={"workers": 2})
    _, plain = published(tmp_path / "plain", sales())
    batches = list(data.loader(batch_size=7, ids=True, memory=memory))
    shuffled = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    order = np.lexsort((shuffled["time"], shuffled["series"]))
    assert_same({name: values[order] for name, values in shuffled.items()}, whole(plain))


@pytest.mark.parametrize("window", [{"targets": "written"}, {"materialize": True}, {"targets": "written", "step": 2}])
@pytest.mark.slow
def test_written_and_cut_windows_are_the_same(tmp_path, window):
    frame = sales(holes=0).drop_duplicates(["date", "store", "item"])
    _, written = published(tmp_path / "written", frame, resample=None, window=window)
    _, cut = published(tmp_path / "cut", frame, resample=None, window={"step": window.get("step", 1)})
    assert_same(whole(written), whole(cut))
    if "step" not in window:
        assert_same(written.latest(), cut.latest())


def test_a_masked_window_is_kept_if_it_has_any_target(tmp_path):
    values = [1, 2, 3, "", 5, "", "", "", 9]
    source = {"path": write_csv(tmp_path / "in.csv", t=range(9), y=values), "time": "t", "target": "y"}
    store = run(tmp_path, source=source, window={"length": 2, "target_length": 2, "missing_targets": "mask"})
    batch = whole(batchloom.open(store.result.store))
    assert batch["time"].tolist() == [2, 3, 4, 7]
    assert batch["target"].tolist() == [[3, 0], [0, 5], [5, 0], [0, 9]]
    assert (batch["target_mask"] == (batch["target"] > 0)).all()


def test_a_series_that_train_never_saw_gets_the_median_scale(tmp_path):
    series = np.repeat(list("abcd"), [10, 10, 10, 3])
    values = np.concatenate([np.tile([0, 2], 5), np.tile([10, 30], 5), np.tile([100, 300], 5), [20, 30, 40]])
    path = write_csv(tmp_path / "in.csv", s=series, t=[*range(10)] * 3 + [9, 10, 11], y=values)
    store = run(
        tmp_path,
        source={"path": path, "series": "s", "time": "t", "target": "y"},
        window={"length": 2},
        holdout={"test": "8", "by": "time"},
        normalize={"per": "series", "target": True},
    )
    batch = whole(batchloom.open(store.result.store), "test")
    assert (batch["x"][-1, :, 0].tolist(), batch["target"][-1]) == ([0, 1], 2)


def test_a_static_column_with_two_values_is_refused(tmp_path):
    frame = sales(holes=0).drop_duplicates(["date", "store", "item"], ignore_index=True)
    frame.loc[frame.index[(frame.store == "south") & (frame["item"] == 3)][5], "category"] = "other"
    for resample in (None, {}):
        with pytest.raises(InputError, match=r'"category" is in source.static, and series "south, 3" has both'):
            published(tmp_path, frame, resample=resample)


@pytest.mark.parametrize(
    ("source", "features", "targets"),
    [
        ({"target": "*"}, ["a1", "a2", "b"], 3),
        ({"target": "a*"}, ["a1", "a2", "b"], 2),
        ({"target": "*", "ignore": "a*"}, ["b"], 1),
        ({"target": "b", "features": "a*"}, ["a1", "a2"], 1),
        ({"target": "*", "future": "a2"}, ["a1", "a2", "b"], 2),
    ],
)
def test_patterns_choose_columns(tmp_path, source, features, targets):
    path = write_csv(tmp_path / "in.csv", t=range(9), a1=range(9), a2=range(9), b=range(9))
    data = batchloom.open(
        run(tmp_path, source={"path": path, "time": "t", **source}, window={"length": 2}).result.store
    )
    assert (data.features, whole(data)["target"][0].size) == (features, targets)


def test_windows_that_skip_a_step_are_counted(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", t=[0, 1, 2, 3, 5, 6, 7, 8], y=range(8)), "time": "t"}
    store = run(tmp_path, source=source | {"target": "y"}, window={"length": 2, "max_gap": 3})
    assert store.attrs["counts"] == {"windows that skip a step": 2}


def test_targets_are_written_out_only_where_that_is_asked_for(tmp_path):
    source = {"path": write_csv(tmp_path / "in.csv", y=range(200)), "target": "y"}
    window = {"length": 2, "target_length": 50}
    cut = run(tmp_path, source=source, window=window)
    written = run(tmp_path, source=source, window=window | {"targets": "written"})
    assert ("train/0/target" in cut.version, written.version["train/0/target"].shape) == (False, (149, 50))
    assert_same(*(whole(batchloom.open(each.result.store, each.result.version)) for each in (cut, written)))
