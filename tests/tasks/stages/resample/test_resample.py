import json
import shutil

import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom import CheckError, InputError
from batchloom.reading.verify import verify
from batchloom.reading.version import Version
from tests.support import TINY, run, write_csv
from tests.support.shops import FIRST_DAY, assert_same, published, sales, tables, whole


def steps_of(folder, frame, sizes=None, **resample):
    """The time and the value of each step, through windows of one row."""
    frame.assign(y=1).to_csv(folder / "in.csv", index=False)
    resample["fill"] = {"y": 1, **resample.get("fill", {})}
    store = run(
        folder,
        sizes,
        source={"path": folder / "in.csv", "time": "t", "target": "y"},
        resample=resample,
        window={"length": 1, "horizon": 0},
        output={"dtype": "float64"},
    )
    batch = whole(batchloom.open(store.result.store))
    return batch["time"], batch["x"][:, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["mean", "sum", "min", "max", "first", "last"])
@pytest.mark.parametrize(("every", "rule"), [("6h", "6h"), ("1d", "D"), ("1w", "W-MON"), ("1mo", "MS"), ("3mo", "QS")])
def test_steps_are_those_of_pandas(tmp_path, how, every, rule):
    random = np.random.default_rng(0)
    times = pd.Timestamp("1969-10-05") + pd.to_timedelta(random.choice(250 * 24, 150, replace=False), "h")
    frame = pd.DataFrame({"t": times, "v": np.where(random.random(150) < 0.1, np.nan, random.integers(0, 99, 150))})
    groups = frame.set_index("t").sort_index().v.resample(rule, label="left", closed="left")
    expected = groups.agg(how).where(groups.count() > 0)
    expected = expected[:-1] if how == "sum" and every.endswith("mo") else expected  # the rows end in mid-June
    expected = expected[1:] if (how, every) == ("sum", "3mo") else expected  # and miss their first quarter's first days
    time, values = steps_of(tmp_path, frame, TINY if how == "sum" else None, every=every, aggregate={"v": how})
    assert time.view("M8[us]").tolist() == expected.index.tolist()
    np.testing.assert_allclose(values, expected)


@pytest.mark.parametrize(
    ("resample", "times", "values"),
    [
        ({"fill": {"v": "forward"}}, [0, 2, 4, 6, 8, 10, 12], [1, 1, 2, 2, 2, 2, 3]),
        ({"fill": {"v": -1}}, [0, 2, 4, 6, 8, 10, 12], [1, -1, 2, -1, -1, -1, 3]),
        ({"fill": {"*": 0, "y": 1}, "max_fill": 4}, [0, 2, 4, 12], [1, 0, 2, 3]),
    ],
)
def test_a_hole_is_filled_from_earlier_rows_or_stays_a_gap(tmp_path, resample, times, values):
    found = steps_of(tmp_path, pd.DataFrame({"t": [0, 5, 12], "v": [1, 2, 3]}), every=2, **resample)
    assert [each.tolist() for each in found] == [times, values]


def test_a_file_that_came_twice_counts_once(tmp_path):
    _, once = published(tmp_path, sales())
    shutil.copy(tmp_path / "sales.csv", tmp_path / "sales (1).csv")
    store = run(tmp_path, **tables([tmp_path / "sales.csv", tmp_path / "sales (1).csv"]))
    assert store.attrs["left_out"]["rows of a repeated file"] == len(sales())
    assert_same(whole(batchloom.open(store.result.store)), whole(once))


def test_a_sum_over_files_that_overlap_is_a_doubt(tmp_path):
    frame = sales()
    frame[:90].to_csv(tmp_path / "a.csv", index=False)
    frame[80:].to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(batchloom.InputError, match="If they were delivered twice"):
        run(tmp_path, **tables(tmp_path / "*.csv"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"resample": {"fill": {"prise": 0}}}, 'speaks of no column.*\n.*"price"'),
        ({"resample": {"aggregate": {"event": "sum"}}}, "is for numbers"),
        ({"resample": {"fill": {"price": "none"}}}, 'cannot fill "price"'),
        ({"resample": {"every": 2}}, "holds dates"),
        ({"resample": {"every": "1s"}}, "take a longer step"),
        ({"resample": {"every": "daily"}}, "must be a step such as"),
        ({"window": {"max_gap": "2d"}}, "resample.max_fill"),
        ({"window": None}, r"Add \[window\]"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        published(tmp_path, sales(), **changes)


def test_filters_and_the_range_of_time_come_before_the_grid(tmp_path):
    frame, since = sales(), FIRST_DAY + pd.Timedelta(days=9)
    _, by_hand = published(tmp_path / "by hand", frame[(frame.date >= since) & (frame["item"] != 12)])
    frame.to_csv(tmp_path / "in.csv", index=False)
    changed = tables(tmp_path / "in.csv", source={"since": str(since.date())})
    data = batchloom.open(run(tmp_path, preprocess=[{"where": "item != 12"}], **changed).result.store)
    batch, expected = whole(data), whole(by_hand)
    order = np.lexsort((batch["time"], [by_hand.series.index(data.series[own]) for own in batch["series"]]))
    assert_same({name: values[order] for name, values in batch.items()}, expected, ["x", "target", "time", "codes"])


def test_checks_judge_the_new_rows_and_not_the_added_steps(tmp_path):
    frame = sales(days=60, ahead=0)
    last = frame.date >= FIRST_DAY + pd.Timedelta(days=55)
    nightly = {"fit": {}, "check": {"min_rows": 1, "max_shift": 20, "max_lost_series": 0, "max_missing": 0}}
    published(tmp_path, frame[~last], **nightly)
    with pytest.raises(CheckError, match=r'"price" is off by'):
        published(tmp_path, frame.assign(price=frame.price.mask(last, 1000)), **nightly)
    with pytest.raises(CheckError, match=r'1 series has stopped: "south, 3"'):
        published(tmp_path, frame[~last | (frame["item"] != 3)], **nightly)
    store, _ = published(tmp_path, frame, **nightly)
    assert store.result.change.new_rows.rows == len(frame[last].drop_duplicates(["date", "store", "item"]))


def test_under_fit_the_known_series_keep_their_scales_and_a_new_one_gets_its_own(tmp_path):
    frame = sales(days=60, ahead=0)
    known = frame[(frame["item"] != 12) & (frame.date < FIRST_DAY + pd.Timedelta(days=50))]
    _, first = published(tmp_path, known, fit={})
    _, second = published(tmp_path, frame, fit={})
    assert second.series == [*first.series, ("north", "12")]
    assert_same(second.transform.fields(known), first.transform.fields(known))
    batch = whole(second)
    assert abs(batch["target"][batch["series"] == 3].mean()) < 0.2
    assert published(tmp_path, frame, fit={})[1].version == second.version


@pytest.mark.parametrize("holdout", [{"folds": 2, "validation": "6d"}, {"folds": 2, "by": "series", "test": 0}])
@pytest.mark.slow
def test_folds_of_steps_are_sound(tmp_path, holdout):
    store, data = published(tmp_path, sales(), holdout=holdout)
    assert verify(Version.open(store.result.store)).faults == []
    assert len(whole(data.fold(1), "validation")["x"]) > 0


def test_a_label_a_weight_and_a_carried_column_are_resampled_too(tmp_path):
    path = write_csv(tmp_path / "in.csv", t=[0, 1, 1, 3], v=[1, 2, 4, 5], k=list("abcd"), w=[1, 2, 4, 8], id=[*"pqrs"])
    source = {"path": path, "time": "t", "label": "k", "weight": "w", "carry": "id"}
    store = run(tmp_path, source=source, resample={"every": 1, "fill": {"*": "forward"}}, window={"length": 1})
    batch = whole(data := batchloom.open(store.result.store))
    assert [data.classes[label] for label in batch["label"]] == ["c", "c", "d"]
    assert [batch[name].tolist() for name in ("weight", "id", "row")] == [[3, 3, 8], ["r", "r", "s"], [1, -1, 3]]


@pytest.mark.parametrize("values", [[1, 2, 1, 1], list("abaa")])
def test_two_static_values_within_a_step_are_refused(tmp_path, values):
    path = write_csv(tmp_path / "in.csv", t=[0, 1, 1, 2], y=[1, 2, 3, 4], kind=values)
    source = {"path": path, "time": "t", "target": "y", "static": "kind", "categorical": ["kind"] * (values[0] == "a")}
    with pytest.raises(InputError, match=r'"kind" is in source\.static, and a series has two values in the step of 1'):
        run(tmp_path, source=source, resample={"every": 1}, window={"length": 1})


def test_workers_by_one_of_the_series_columns(tmp_path):
    _, data = published(tmp_path, sales(), partition={"scheme": "by-column", "column": "store"})
    stores = [{data.series[own][0] for own in whole(data, worker=worker)["series"]} for worker in (0, 1)]
    assert stores == [{"north"}, {"south"}]


@pytest.mark.slow
@pytest.mark.parametrize("order", ["by series", "by date", "at random"])
def test_ranges_and_the_order_of_the_rows_change_no_step(tmp_path, order):
    frame = sales()
    frame = {
        "by series": frame,
        "by date": frame.sort_values("date"),
        "at random": frame.sample(frac=1, random_state=0),
    }[order]
    frame.to_csv(tmp_path / "sales.csv", index=False)
    in_one_piece = whole(batchloom.open(run(tmp_path / "a", **tables(tmp_path / "sales.csv")).result.store))
    in_ranges = run(tmp_path / "b", TINY, **tables(tmp_path / "sales.csv", run={"memory": "64MB"}))
    found = whole(batchloom.open(in_ranges.result.store))
    assert found.keys() == in_one_piece.keys()
    for name, values in in_one_piece.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-6, err_msg=name)


def test_a_block_holds_few_rows_however_many_fall_in_its_steps(tmp_path):
    frame = pd.DataFrame({"t": np.arange(600), "v": 1})
    _, values = steps_of(tmp_path, frame, TINY, every=30, aggregate={"v": "sum"})
    assert values.tolist() == [30] * 20
    (entry,) = tmp_path.glob("**/resample/*/zarr.json")
    assert len(json.loads(entry.read_text())["attributes"]["steps"]["blocks"]) == 20


@pytest.mark.parametrize(
    ("times", "every", "expected"),
    [
        ([1, 2, 4], 1, [1, 2, 3, 4]),
        (["2024-01-01", "2024-01-02", "2024-01-04"], "1d", np.arange("2024-01-01", "2024-01-05", dtype="M8[D]")),
        (["2024-01-01 09:00", "2024-01-01 17:00", "2024-01-03 12:00"], "1d", np.arange(19723, 19726).astype("M8[D]")),
    ],
)
def test_a_step_carries_the_time_that_names_it(tmp_path, times, every, expected):
    source = {"path": write_csv(tmp_path / "in.csv", t=times, y=[1, 2, 3]), "time": "t", "target": "y", "carry": "t"}
    history = [{"aggregate": {"n": "count(*)"}}]
    store = run(tmp_path, source=source, resample={"every": every, "fill": {"y": 0}}, history=history)
    (batch,) = batchloom.open(store.result.store).loader(batch_size=9, shuffle=False)
    np.testing.assert_array_equal(batch["t"], expected)


@pytest.mark.parametrize(("max_fill", "values"), [("2b", [1, 1, 1, 2]), ("1b", [1, 2])])
def test_max_fill_may_be_written_as_the_step_is(tmp_path, max_fill, values):
    frame = pd.DataFrame({"t": ["2024-01-04", "2024-01-09"], "v": [1, 2]})
    assert steps_of(tmp_path, frame, every="1b", max_fill=max_fill, fill={"v": "forward"})[1].tolist() == values
