import datetime

import numpy as np
import pytest

from batchloom import InputError
from tests.support import TINY, run, write_csv

DAYS = np.datetime64("2024-01-01") + np.arange(20)


@pytest.fixture
def daily(table):
    return table(day=DAYS.astype(str), number=range(20), y=[*range(18), None, None]) | {"time": "day", "target": "y"}


@pytest.mark.parametrize(
    ("asked", "rows"),
    [
        ({"since": "2024-01-05"}, range(4, 18)),
        ({"until": datetime.date(2024, 1, 5)}, range(4)),
        ({"since": "2024-01-02T01:00:00+01:00", "until": "2024-01-04 00:00:01"}, range(1, 4)),
        ({"last": "3d"}, range(15, 18)),  # the last two rows have no target
        ({"last": "73h"}, range(14, 18)),
        ({"last": "3d", "until": "2024-01-11"}, range(7, 10)),
        ({"last": "9999999999w"}, range(18)),
    ],
)
def test_a_range_keeps_its_rows_under_their_numbers(tmp_path, daily, asked, rows):
    published = run(tmp_path, TINY, source=daily | asked)
    assert published["train/0/row"].tolist() == published.x()[:, 0].tolist() == list(rows)
    assert published["statistics/mean"][0] == pytest.approx(np.mean(rows))
    assert len(rows) + sum(published.attrs["left_out"].values()) == 20


def test_another_range_parses_nothing_and_is_no_warning(tmp_path, daily):
    run(tmp_path, source=daily)
    published = run(tmp_path, source=daily | {"until": "2024-01-10", "last": "5d"})
    assert (published.stages["ingest"].state, published.warnings) == ("cached", "")


def test_a_counter_has_a_range_too(tmp_path, table):
    source = table(step=2**60 + np.arange(10), number=range(10)) | {"time": "step"}
    assert run(tmp_path, source=source | {"last": 3})["train/0/row"].tolist() == [7, 8, 9]
    assert run(tmp_path, source=source | {"since": 2**60 + 1, "until": str(2**60 + 3)}).x().tolist() == [[1], [2]]


def test_rows_outside_give_no_class_no_category_and_no_missing_value(tmp_path, table):
    source = table(step=range(4), a=[None, 1, 2, 3], shop=["old", None, "p", "q"], kind=["gone", "gone", "a", "b"])
    published = run(tmp_path, source=source | {"time": "step", "label": "kind", "categorical": "shop", "since": 2})
    assert (published.attrs["classes"], published.x().shape) == (["a", "b"], (2, 3))
    assert (published.attrs["missing"], published.warnings) == ({}, "")


def test_no_window_reaches_outside(tmp_path, daily):
    published = run(tmp_path, source=daily | {"last": "5d"}, window={"length": 2})
    assert published.x()[:, :, 0].tolist() == [[13, 14], [14, 15], [15, 16]]


def test_held_out_files_stay_whole(tmp_path, daily):
    test = write_csv(tmp_path / "test.csv", day=["2020-01-01", "2030-01-01"], number=[7, 8], y=[0, 0])
    published = run(tmp_path, source=daily | {"last": "2d"}, holdout={"test": {"path": test}})
    assert (published.x().ravel().tolist(), published.x("test/0").ravel().tolist()) == ([16, 17], [7, 8])


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"since": "2025-01-01"}, "No row is left by source.since .* from 2024-01-01.* to 2024-01-20"),
        ({"since": "last week"}, "is not a date"),
        ({"until": 2024}, "is not a date"),
        ({"last": 90}, 'has no unit.*\n.*"90d"'),
        ({"last": "3 moons"}, "must be a duration"),
        ({"last": "0d"}, "source.last"),
        ({"last": "3d", "time": []}, "no effect without source.time"),
        ({"last": "3d", "time": "number", "features": "number"}, "plain counter"),
        ({"since": "2024-01-01", "time": "number", "features": "number"}, "plain counter"),
    ],
)
def test_a_range_that_cannot_be_meant_is_refused(tmp_path, daily, asked, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, source=daily | asked)


@pytest.mark.parametrize("deletes", [False, True])
@pytest.mark.parametrize("by", ["time", "series", "random"])
@pytest.mark.slow
def test_a_sliding_range_holds_out_no_example_that_was_trained_on(tmp_path, by, deletes):
    (tmp_path / "in").mkdir()
    source = {"path": tmp_path / "in", "time": "day", "series": "shop", "last": "6d"}
    nights = []
    for number, day in enumerate(DAYS[:8].astype(str)):
        write_csv(tmp_path / "in" / f"{day}.csv", day=[day] * 7, shop=range(7), id=np.arange(7) + 7 * number)
        if number == 7 and deletes:
            (tmp_path / "in" / f"{DAYS[0]}.csv").unlink()
        if number >= 6:
            nights.append(run(tmp_path, source=source, holdout={"test": 0.3, "by": by}))
    moved = set(nights[0].x().ravel()) & set(nights[1].x("test/0").ravel())
    assert (moved, nights[1].warnings) == (set(), "")


def test_rows_that_wait_for_their_label_do_not_move_the_range(tmp_path, table):
    source = table(step=range(6), a=range(6), kind=["p", "q", "p", "q", None, None]) | {"time": "step", "label": "kind"}
    assert run(tmp_path, source=source | {"last": 3})["train/0/row"].tolist() == [1, 2, 3]
