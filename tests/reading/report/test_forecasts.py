import numpy as np
import pytest

from tests.reading.report.test_page import plots, report_of
from tests.support import run, write_csv
from tests.support.shops import on_grid, published, sales


@pytest.mark.slow
def test_the_series_lengths_and_holes_are_those_of_the_grid(tmp_path):
    frame = sales()
    store, _ = published(tmp_path, frame)
    grids = on_grid(frame)
    holes = {", ".join(name): (days.row < 0).mean() for name, days in grids.items()}
    lengths, absent = [len(days) for days in grids.values()], sum((days.row < 0).sum() for days in grids.values())
    note = plots(report_of(store))["Series"][0]
    assert note.startswith(
        f"{len(grids)} series of {min(lengths)} to {max(lengths)} steps. {absent} of {sum(lengths)} "
    )
    assert f"most of all in {max(holes, key=holes.get)} ({max(holes.values()):.1%})" in note


@pytest.mark.slow
def test_holes_are_counted_without_a_grid_too(tmp_path):
    days = np.r_[0:10, 13:20, 0:8]
    path = write_csv(tmp_path / "in.csv", day=days, shop=["<b>"] * 17 + ["c"] * 8, y=days * 2.0)
    store = run(tmp_path, source={"path": path, "time": "day", "series": "shop", "target": "y"}, window={"length": 2})
    drawn = plots(report_of(store))
    assert (
        drawn["Series"][0]
        == "2 series of 8 to 20 steps. 3 of 28 steps have no row in the source, most of all in <b> (15.0%)."
    )
    assert {"<b> · day 2", "c · day 7"} <= set(drawn["Sample windows"])


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"resample": None, "window": {"materialize": True, "min_length": None}}])
def test_a_window_is_titled_with_its_series_and_its_first_targets_date(tmp_path, changes):
    store, data = published(
        tmp_path, sales() if not changes else sales(holes=0).drop_duplicates(["store", "item", "date"]), **changes
    )
    first = next(iter(data.loader(batch_size=1, shuffle=False, ids=True)))
    title = f"{', '.join(data.series[first['series'][0]])} · {first['time'].astype('M8[us]').astype('M8[D]')[0]}"
    assert title in plots(report_of(store))["Sample windows"]


@pytest.mark.slow
def test_a_fold_is_drawn_to_its_last_target_and_the_future_in_the_horizon(tmp_path, monkeypatch):
    from matplotlib.axes import Axes

    widths, dotted, barh, plot = [], [], Axes.barh, Axes.plot
    monkeypatch.setattr(Axes, "barh", lambda self, y, own, **more: widths.append(own) or barh(self, y, own, **more))

    def spy(self, *line, **more):
        dotted.extend([line[0].tolist()] if more.get("linestyle") == ":" else [])
        return plot(self, *line, **more)

    monkeypatch.setattr(Axes, "plot", spy)
    report_of(published(tmp_path, sales(), holdout={"folds": 2, "validation": "3d"})[0])
    assert any(np.array_equal(own, [2, 2]) for own in widths)  # one window of three days in each
    assert dotted == [[1, 2, 3]] * 6
