import numpy as np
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


def test_a_wrong_series_key_is_a_doubt_and_again_from_the_cache(tmp_path, source):
    told = r"Most of the 200 rows are left out: 190 rows in runs too short for a window\..*source\.series"
    for _ in range(2):
        with pytest.raises(InputError, match=told):
            run(tmp_path, source=source, window={"length": 4}, holdout={"by": "time", "test": 0.2})


def test_a_filter_is_counted_however_much_it_leaves_out(tmp_path, source):
    store = run(tmp_path, source=source, preprocess=[{"where": "sold >= 190"}])
    assert (store.warnings, store.attrs["left_out"]) == ("", {'rows that fail where "sold >= 190"': 190})


def test_gaps_that_take_most_windows_are_a_warning(tmp_path):
    days = np.flatnonzero(np.concatenate([[1] * length + [0] for length in (5, 6, 7) * 8]))
    pd.DataFrame({"day": days, "sold": 1}).to_csv(path := tmp_path / "a.csv", index=False)
    store = run(tmp_path, source={"path": path, "time": "day", "target": "sold"}, window={"length": 4})
    assert "There are 48 windows, where unbroken series would give 140" in store.warnings
