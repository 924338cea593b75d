import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import SGDClassifier

import batchloom
from batchloom import InputError
from tests.reading import stores
from tests.reading.stores import cycle
from tests.support import run, write_csv

WINDOW = {"length": 3, "step": 2, "horizon": 2, "calendar": True}


def weather():
    """Two stations, interleaved, with a gap and missing values. The first dates also read month-first."""
    rng, count = np.random.default_rng(0), 120
    hours = np.arange(count) // 2 + 10 * (np.arange(count) >= 70)
    frame = pd.DataFrame(
        {
            "when": (pd.Timestamp("2024-03-11") + pd.to_timedelta(hours, "h")).strftime("%d.%m.%Y %H:%M"),
            "station": cycle(count, ["north", "south"]),
            "wind": rng.choice(["N", "SE", "W"], count),
            "rain": rng.integers(0, 99, count) / 4,
            "heat": rng.integers(-40, 120, count) / 4,
        }
    )
    frame.loc[[0, 30, 32, 70], "rain"] = -9999
    frame.loc[51, "wind"] = None
    return frame


def fitted(folder, on_missing="mean", **tables):
    weather().to_csv(folder / "weather.csv", index=False)
    source = {"path": folder / "weather.csv", "target": "heat", "time": "when", "series": "station"}
    source |= {"categorical": "wind", "missing": -9999, "on_missing": on_missing}
    published = run(folder, source=source, normalize={"target": True}, **tables)
    return batchloom.open(published.result.store).transform, published


@pytest.fixture(scope="module")
def by_row(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="module")
def by_window(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("windows"), window=WINDOW)


@pytest.mark.filterwarnings("ignore:Values are missing")
@pytest.mark.parametrize("on_missing", ["keep", "drop", "mean", "forward"])
def test_rows_come_out_bit_for_bit_as_they_were_stored(tmp_path, on_missing):
    transform, published = fitted(tmp_path, on_missing)
    x = transform(weather().drop(columns="heat").iloc[:, ::-1].rename(columns=str.upper).assign(note="ignored"))
    assert len(x) == 120
    assert x[published["train/0/row"]].tobytes() == published["train/0/x"].tobytes()


@pytest.mark.filterwarnings("ignore:Values are missing", "ignore:Left out", "ignore:No window")
@pytest.mark.parametrize("on_missing", ["keep", "drop", "forward"])
def test_windows_come_out_bit_for_bit_as_they_were_stored(tmp_path, on_missing):
    transform, published = fitted(tmp_path, on_missing, window=WINDOW)
    x, last_rows = transform(weather(), with_rows=True)
    # With two stations, a target two steps on is four rows on.
    places = [last_rows.tolist().index(row - 4) for row in published["train/0/row"]]
    assert x[places].tobytes() == published.x().tobytes()
    assert {118, 119} <= set(last_rows)


def test_the_shortest_history_gives_one_window_with_its_dates_read_as_the_sources(by_window):
    transform, published = by_window
    history = weather().iloc[1:10:2]
    (stored,) = published.x()[published["train/0/row"] == 13]
    assert transform(history).tolist() == [stored.tolist()]
    parsed = history.assign(when=pd.to_datetime(history["when"], dayfirst=True))
    assert transform(parsed.iloc[::-1]).tolist() == [stored.tolist()]


@pytest.mark.parametrize("rows", [[1, 3, 5, 7], [63, 65, 67, 69, 71], []], ids=["short", "gap", "none"])
def test_too_short_a_history_is_an_error(by_window, rows):
    with pytest.raises(InputError, match="needs 5 rows in one run"):
        by_window[0](weather().iloc[rows])


@pytest.mark.parametrize("column", ["rain", "wind", "heat", "when", "station"])
def test_an_absent_column_is_an_error(by_window, column):
    with pytest.raises(InputError, match=f'no column "{column}"'):
        by_window[0](weather().drop(columns=column))


def test_an_unseen_category_becomes_zeros(by_row):
    transform, _ = by_row
    x = transform({"wind": ["NNE", "SE"], "rain": [1, 1]})
    assert transform.features == ["wind=N", "wind=SE", "wind=W", "rain"]
    assert x[:, :3].tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("written", [["1.0", "2.0", ""], ["007", "2.50", "0"], ["True", "False", "True"]])
def test_a_category_that_pandas_has_parsed_is_still_known(tmp_path, written):
    source = {"path": write_csv(tmp_path / "rows.csv", x=range(3), kind=written), "categorical": ["kind"]}
    published = run(tmp_path, source=source | {"on_missing": "mean"})
    transform, frame = batchloom.open(published.result.store).transform, pd.read_csv(source["path"])
    for rows in (frame, frame.astype({"kind": "category"})):
        np.testing.assert_array_equal(transform(rows), published.x())


def test_a_category_that_pandas_takes_for_missing_is_a_warning(tmp_path):
    path = write_csv(tmp_path / "rows.csv", x=range(2), kind=["Stone", "None"])
    published = run(tmp_path, source={"path": path, "categorical": ["kind"], "on_missing": "mean"})
    transform = batchloom.open(published.result.store).transform
    with pytest.warns(UserWarning, match='"None" as a category.*keep_default_na=False'):
        transform(pd.read_csv(path))
    np.testing.assert_array_equal(transform(pd.read_csv(path, keep_default_na=False)), published.x())


def test_a_category_is_not_guessed_where_its_spelling_counts(tmp_path):
    path = write_csv(tmp_path / "rows.csv", x=range(3), kind=["07", "007", "8.0"])
    published = run(tmp_path, source={"path": path, "categorical": ["kind"]})
    for kind in (7, "8"):
        assert not batchloom.open(published.result.store).transform({"x": [0], "kind": [kind]}).any()


def test_an_array_is_taken_as_the_feature_columns_in_order(by_row):
    transform, published = by_row
    assert transform(weather()[["wind", "rain"]].to_numpy()).tobytes() == published["train/0/x"].tobytes()
    with pytest.raises(InputError, match=r'needs \(rows, 2\)\.\n.*"wind", "rain"'):
        transform(np.zeros((4, 3)))
    with pytest.raises(InputError, match='"lots" is not a number'):
        transform({"wind": ["N"], "rain": ["lots"]})


@pytest.mark.parametrize("rows", [[[1, 2], [3, np.nan]], np.ma.masked_equal([[1, 2], [3, 4]], 4)])
def test_a_missing_value_that_is_not_filled_is_reported(opened, rows):
    with pytest.warns(UserWarning, match="missing in 1 row, first in row 1"):
        assert np.isnan(opened("five")[0].transform(rows)[1, 1])


def test_predictions_go_back_to_the_targets_units(by_row):
    transform, published = by_row
    np.testing.assert_allclose(transform.inverse_target(published["train/0/target"]), weather()["heat"], atol=1e-5)


def test_a_saved_transform_outlives_its_store(tmp_path):
    published = stores.table(tmp_path, cycle(30), normalize={"method": "minmax"})
    batchloom.open(published.result.store).transform.save(tmp_path / "transform.json")
    shutil.rmtree(published.result.store)
    transform = batchloom.load_transform(tmp_path / "transform.json")
    assert transform({"up": [58], "down": [-29]}).tolist() == [[2, 0]]
    assert (transform.classes, transform.version) == (["a", "b", "c"], published.result.version)
    assert (tmp_path / "transform.json").stat().st_size < 1500


def test_a_file_that_is_absent_foreign_or_edited_is_refused(by_row, tmp_path):
    path = tmp_path / "transform.json"
    with pytest.raises(InputError, match="cannot be read"):
        batchloom.load_transform(path)
    by_row[0].save(path)
    edited = json.dumps(json.loads(path.read_text()) | {"dtype": "float16"})
    for content, cause in [(edited, "was changed"), ("[1]", "not a saved transform"), ("{", "not a saved transform")]:
        path.write_text(content)
        with pytest.raises(InputError, match=cause):
            batchloom.load_transform(path)


def test_sparse_rows_stay_sparse_and_may_be_narrower(tmp_path):
    published = stores.sparse(tmp_path, cycle(40, "01"), normalize={})
    transform, stored = batchloom.open(published.result.store).transform, published.x()
    raw, _ = load_svmlight_file(str(tmp_path / "rows.libsvm"))
    assert transform(raw).toarray().tolist() == transform(raw.toarray(), dense=True).tolist() == stored.tolist()
    assert transform(raw[:3, :2]).toarray().tolist() == stored[:3].tolist()
    with pytest.raises(InputError, match=r"shape \(1, 5\)"):
        transform(sparse.csr_array((1, 5)))


def test_images_are_scaled_by_channel_and_compressed(tmp_path):
    images = np.random.default_rng(0).integers(0, 3, (6, 2, 4, 3), np.uint8)
    np.save(tmp_path / "x.npy", images)
    published = run(tmp_path, source={"path": tmp_path / "x.npy"}, normalize={"channel_axis": 0}, compress={})
    transform = batchloom.open(published.result.store).transform
    assert (transform(images) != published["train/0/x"]).nnz == 0
    assert transform(images, dense=True).shape == images.shape


def test_the_real_weather_file_is_served_as_it_was_stored(tmp_path, shared_data):
    source = {"path": shared_data / "jena_climate.csv", "time": "Date Time", "target": "T (degC)"}
    published = run(tmp_path, source=source, window={"length": 24, "step": 6, "horizon": 144}, normalize={})
    frame = pd.read_csv(source["path"])
    x = batchloom.open(published.result.store).transform(frame)
    assert len(x) == 4000 - 23 * 6
    assert x[:-144].tobytes() == published.x().tobytes()


def test_a_place_that_cannot_be_written_is_an_error(by_row, tmp_path):
    with pytest.raises(batchloom.BatchloomError, match="cannot be written: Is a directory"):
        by_row[0].save(tmp_path)


def test_scikit_learn_takes_sparse_rows_as_they_come(tmp_path):
    data = batchloom.open(stores.sparse(tmp_path, cycle(40, "01")).result.store)
    batch = next(iter(data.loader(batch_size=40)))
    for x in (batch["x"], data.by_label("1")["x"], data.transform(batch["x"])):
        assert (x.indices.dtype, x.indptr.dtype) == (np.int32, np.int32)
        SGDClassifier().partial_fit(x, np.ones(x.shape[0]), classes=[0, 1])


def test_a_column_of_lists_may_be_given_as_a_matrix(tmp_path):
    embeddings = np.arange(6.0).reshape(3, 2)
    pd.DataFrame({"emb": embeddings.tolist()}).to_parquet(tmp_path / "rows.parquet")
    published = run(tmp_path, source={"path": tmp_path / "rows.parquet"})
    np.testing.assert_array_equal(batchloom.open(published.result.store).transform({"emb": embeddings}), embeddings)
