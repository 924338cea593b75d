import pandas as pd
import pytest

from batchloom import InputError
from tests.support import run

ROWS = range(200)


@pytest.fixture
def source(tmp_path):
    """Two items in one store, but for the last days."""
    days = [number // 2 if number < 190 else number for number in ROWS]
    pd.DataFrame({"day": days, "store": "a", "price": ROWS, "sold": ROWS}).to_csv(tmp_path / "sales.csv", index=False)
    return {"path": tmp_path / "sales.csv", "time": "day", "series": "store", "target": "sold"}


def test_a_wrong_series_key_is_told_first_and_again_from_the_cache(tmp_path, source):
    tables = {"source": source, "window": {"length": 4}}
    for _ in range(2):
        first, second, *_ = run(tmp_path, **tables).result.warnings
        assert first == "Most of the 200 rows are left out: 190 rows in runs too short for a window."
        assert "source.series" in second


@pytest.mark.parametrize(
    ("least", "warnings"), [(100, []), (101, ["Most of the 200 rows are left out: 101 rows that fail a where."])]
)
def test_a_filter_is_warned_of_only_where_it_leaves_out_most(tmp_path, source, least, warnings):
    assert run(tmp_path, source=source, preprocess=[{"where": f"sold >= {least}"}]).result.warnings == warnings


def test_a_range_of_time_may_leave_out_any_share(tmp_path, source):
    assert run(tmp_path, source=source | {"since": 190}).result.warnings == []


def test_an_empty_subset_is_blamed_on_the_rows_that_are_left_out(tmp_path, source):
    tables = {"source": source, "window": {"length": 4}}
    warnings = run(tmp_path, **tables, holdout={"by": "time", "test": 0.001}).result.warnings
    assert warnings[-1] == "The test set is empty: most rows are left out."
    with pytest.raises(InputError, match=r"no example to train on.\nMost of the 200 rows are left out: 190"):
        run(tmp_path, **tables, holdout={"by": "time", "test": 0.2})
