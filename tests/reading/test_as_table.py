import numpy as np
import pandas as pd
import pytest

import batchloom
from batchloom.reading import as_table, rebatching
from tests.support import run, write_csv

ROWS = np.arange(40)


def opened(folder, **tables):
    return batchloom.open(run(folder, **tables).result.store)


@pytest.fixture
def payments(tmp_path, monkeypatch):
    monkeypatch.setattr(rebatching, "_VALUES_IN_A_BATCH", 60)
    columns = {"id": [f"p{n}" for n in ROWS], "day": np.datetime64("2024-01-01") + ROWS, "amount": ROWS / 2}
    columns |= {"shop": np.where(ROWS < 30, "a", "b"), "w": ROWS % 3, "kind": np.where(ROWS % 4, "ok", "<b>")}
    path = write_csv(tmp_path / "in.csv", **columns)
    source = {"path": path, "label": "kind", "weight": "w", "carry": ["id", "day", "amount"]}
    return {"source": source | {"features": ["amount", "shop"]}, "columns": {"shop": {"encode": "codes"}}}


def test_each_feature_code_answer_and_carried_value_has_a_column(tmp_path, payments):
    data = opened(tmp_path, **payments)
    assert data.table("train").to_pydict() == {
        "row": ROWS.tolist(),
        "id": [f"p{n}" for n in ROWS],
        "day": pd.date_range("2024-01-01", periods=40).tolist(),
        "amount (carried)": (ROWS / 2).tolist(),
        "kind": ["<b>", "ok", "ok", "ok"] * 10,
        "weight": (ROWS % 3).tolist(),
        "amount": (ROWS / 2).tolist(),
        "shop": [2] * 30 + [3] * 10,
    }
    for limit in (0, 1, 17, 99):
        assert data.table("train", limit).equals(data.table("train").slice(0, limit))
    with pytest.raises(batchloom.InputError, match="limit is -1"):
        data.table("train", -1)


def test_a_balanced_set_comes_as_it_is_stored(tmp_path, payments):
    store = run(tmp_path, **payments, partition={"workers": 2}, balance={"batch_size": 4})
    assert (
        batchloom.open(store.result.store).table()["row"].to_pylist() == np.concatenate(store.workers("row")).tolist()
    )


def test_a_window_is_a_list_of_steps_beside_its_series_and_time(tmp_path):
    columns = {"shop": np.where(ROWS < 20, "a", "b"), "day": np.datetime64("2024-01-01") + ROWS % 20, "sold": ROWS}
    source = {"path": write_csv(tmp_path / "in.csv", **columns), "series": "shop", "time": "day", "target": "sold"}
    assert opened(tmp_path, source=source, window={"length": 3, "target_length": 2}).table().to_pylist()[16] == {
        "row": 23,
        "shop": "b",
        "day": pd.Timestamp("2024-01-04"),
        "sold (target)": [23, 24],
        "sold": [20, 21, 22],
    }


def test_features_without_names_go_by_position_unless_they_are_images_or_too_many(tmp_path, monkeypatch):
    np.save(tmp_path / "images.npy", np.arange(8).reshape(2, 2, 2))
    images = opened(tmp_path, source={"path": tmp_path / "images.npy"})
    assert images.table().to_pydict() == {"row": [0, 1], "x": [[0, 1, 2, 3], [4, 5, 6, 7]]}
    (tmp_path / "in.libsvm").write_text("0 1:5\n1 2:6\n")
    data = opened(tmp_path, source={"path": tmp_path / "in.libsvm"})
    assert [list(row.values())[2:] for row in data.table().to_pylist()] == [[5, 0], [0, 6]]
    monkeypatch.setattr(as_table, "_MOST_COLUMNS", 1)
    assert data.table().select([2, 3]).to_pydict() == {"x indices": [[0], [1]], "x data": [[5], [6]]}


def test_a_notebook_shows_small_tables_in_which_text_stays_text(tmp_path, payments):
    result = run(tmp_path, **payments).result
    page = batchloom.open(result.store)._repr_html_()
    assert "<td>train</td><td>40</td>" in page
    assert "<td>&lt;b&gt;, ok</td>" in page
    assert "<td>write</td><td>computed</td>" in result._repr_html_()


def test_a_table_has_the_series_and_times_of_a_frame_of_predictions(tmp_path):
    times = [f"2024-01-0{day}T00:00+09:00" for day in range(1, 5)]
    path = write_csv(tmp_path / "a.csv", shop=[7] * 4, day=times, sold=range(4))
    data = opened(
        tmp_path, source={"path": path, "series": "shop", "time": "day", "target": "sold"}, window={"length": 2}
    )
    (batch,) = data.loader("train", batch_size=9, shuffle=False, ids=True)
    assert data.table().select(["shop", "day"]).equals(data.to_frame(batch, batch["target"]).select(["shop", "day"]))
