import datetime
import time

import numpy as np
import pytest

from batchloom import InputError
from tests.support import run

JENA = {"length": 240, "step": 6, "horizon": 144}


@pytest.fixture
def jena(shared_data):
    return {"path": shared_data / "jena_climate.csv", "time": "Date Time", "target": "T (degC)"}


@pytest.fixture
def series(table):
    """Makes a source whose target is the row number."""
    return lambda t, **more: table(t=t, y=range(len(t)), **more) | {"time": "t", "target": "y"}


def test_the_first_jena_window_holds_every_third_row(tmp_path, jena):
    store = run(tmp_path, source=jena, window={"length": 4, "step": 3, "horizon": 6})
    np.testing.assert_allclose(store.x()[0, :, store.attrs["features"].index("T (degC)")], [-8.02, -8.31, -7.62, -8.43])
    assert (store["train/0/row"][0], store["train/0/target"][0]) == (15, np.float32(-8.66))


@pytest.mark.parametrize(
    ("scaling", "first_target", "error"),
    [({}, -9.37, 3.005107), ({"normalize": {"target": True}}, -0.954137, 0.513013)],
)
def test_the_jena_windows_give_the_reference_baseline(tmp_path, jena, scaling, first_target, error):
    store = run(tmp_path, source=jena, window=JENA, **scaling)
    targets, last_inputs = store["train/0/target"], store.x()[:, -1, store.attrs["features"].index("T (degC)")]
    assert (len(targets), store["train/0/row"][0]) == (2422, 1578)
    assert targets[0] == pytest.approx(first_target, abs=1e-6)
    assert np.abs(targets - last_inputs).mean(dtype=np.float64) == pytest.approx(error, abs=1e-6)


@pytest.mark.parametrize("zone", ["UTC", "America/Los_Angeles"])
def test_calendar_features_come_last_unscaled_in_any_local_time_zone(tmp_path, series, zone):
    source = series(["2009-07-01 12:00:00", "2009-07-01 13:00:00", "2009-07-01 14:00:00"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        store = run(tmp_path, source=source, window={"length": 1, "calendar": True}, normalize={})
    time.tzset()
    np.testing.assert_allclose(store.x()[0, 0, -2:], [0.49590164, 0.5], rtol=1e-7)
    assert len(store.attrs["features"]) == 3


@pytest.mark.parametrize("materialize", [False, True])
def test_the_last_window_is_not_lost(tmp_path, series, materialize):
    store = run(
        tmp_path, source=series(range(10)), window={"length": 3, "target_length": 2, "materialize": materialize}
    )
    assert store.x()[:, :, 0].tolist() == [[i, i + 1, i + 2] for i in range(6)]
    assert store["train/0/target"].tolist() == [[i + 3, i + 4] for i in range(6)]
    assert ("timeline" in store.version) != materialize


def test_no_window_crosses_a_gap(tmp_path, series):
    store = run(tmp_path, source=series([1, 2, 4, 5]), window={"length": 1})
    assert store["train/0/row"].tolist() == [1, 3]
    assert store.attrs["counts"] == {"gaps": 1}


def test_max_gap_says_what_a_gap_is(tmp_path, series):
    assert len(run(tmp_path, source=series([1, 2, 4, 5]), window={"length": 1, "max_gap": 2}).x()) == 3
    hours = series([f"2024-03-01 {hour:02}:00:00" for hour in (1, 2, 4, 5, 9, 10)])
    assert run(tmp_path, source=hours, window={"length": 1, "max_gap": "2h"})["train/0/row"].tolist() == [1, 2, 3, 5]


def test_monthly_rows_have_no_gap(tmp_path, series):
    months = [datetime.date(year, month, 1) for year in (2023, 2024) for month in range(1, 13)]
    store = run(tmp_path, source=series(months), window={"length": 3})
    assert (len(store.x()), store.warnings) == (21, "")


def test_each_series_has_its_own_usual_interval(tmp_path, series):
    source = series([*range(20), 0, 60, 120, 180, 300, 360], id=["fast"] * 20 + ["slow"] * 6) | {"series": "id"}
    assert run(tmp_path, source=source, window={"length": 1})["train/0/row"].tolist() == [*range(1, 20), 21, 22, 23, 25]


def test_a_time_that_does_not_advance_ends_a_run_unless_sorting_mends_it(tmp_path, series):
    source = series([4, 5, 6, 1, 2, 3])
    store = run(tmp_path, source=source, window={"length": 1})
    assert store["train/0/row"].tolist() == [1, 2, 4, 5]
    assert store.attrs["counts"] == {"places where the time does not advance": 1}
    assert run(tmp_path, source=source, window={"length": 1, "sort": True})["train/0/row"].tolist() == [4, 5, 0, 1, 2]


def test_interleaved_series_are_grouped_and_a_newest_first_one_is_reversed(tmp_path, series):
    source = series([1, 9, 2, 8, 3, 7], id=list("ababab")) | {"series": "id"}
    store = run(tmp_path, source=source, window={"length": 2})
    assert store.x()[:, :, 0].tolist() == [[0, 2], [5, 3]]
    assert store["train/0/target"].tolist() == [4, 1]


def test_series_shorter_than_a_window_give_none_and_are_counted(tmp_path, series):
    source = series([1, 2, 1, 2, 3, 4, 5, 1], id=list("aabbbbbc")) | {"series": "id"}
    store = run(tmp_path, source=source, window={"length": 3})
    assert store["train/0/row"].tolist() == [5, 6]
    assert store.attrs["left_out"] == {"rows in runs too short for a window": 3}


def test_a_window_longer_than_every_series_is_refused(tmp_path, series):
    with pytest.raises(InputError, match="needs 11 rows with its targets, and the longest run has 10"):
        run(tmp_path, source=series(range(10)), window={"length": 10})


def test_a_row_without_a_target_still_serves_as_input(tmp_path, table):
    source = table(x=range(5), y=[0, 1, None, 3, 4]) | {"target": "y", "features": ["x"]}
    store = run(tmp_path, source=source, window={"length": 1})
    assert (store["train/0/row"].tolist(), store.x().ravel().tolist()) == ([1, 3, 4], [0, 2, 3])
    assert store.attrs["left_out"] == {"windows without a label or target": 1}


def test_past_targets_are_features_only_with_a_horizon(tmp_path, series):
    source = series(range(5), x=range(5))
    assert run(tmp_path, source=source, window={"length": 2}).attrs["features"] == ["y", "x"]
    assert run(tmp_path, source=source, window={"length": 2, "horizon": 0}).attrs["features"] == ["x"]


def test_sparse_input_is_refused(tmp_path):
    (tmp_path / "rows.libsvm").write_text("1 1:2\n0 2:3\n1 1:4\n")
    with pytest.raises(InputError, match="sparse input"):
        run(tmp_path, source={"path": tmp_path / "rows.libsvm"}, window={"length": 100})


def test_max_gap_counts_local_days_where_the_clocks_go_back(tmp_path, table):
    days = [f"2024-10-{day}" for day in (23, 24, 25, 26, 28, 29, 30)]
    source = table(day=days, y=range(7)) | {"time": "day", "target": "y", "timezone": "Europe/Berlin"}
    store = run(tmp_path, source=source, window={"length": 1, "max_gap": "2d"})
    assert store["train/0/row"].tolist() == [1, 2, 3, 4, 5, 6]
