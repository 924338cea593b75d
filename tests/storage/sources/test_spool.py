import weakref

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse

from batchloom import InputError
from batchloom.core.settings import Source
from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import with_data
from batchloom.storage.sources.spool import spool
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.storage.sources.parsing import parse_source
from tests.support import Published

X = np.arange(1.0, 61).reshape(20, 3)
Y = np.arange(20) % 3
FRAME = pd.DataFrame(X, columns=list("abc"))


def batches(x=X, y=Y):
    return ((x[start : start + 6], y[start : start + 6]) for start in range(0, 20, 6))


def through_one_buffer():
    x, y = np.empty((5, 3)), np.empty(5, int)
    for start in range(0, 20, 5):
        x[:], y[:] = X[start : start + 5], Y[start : start + 5]
        yield x, y


def read(folder, data, **settings):
    return parse_source(spool(data, Source(**settings), open_folder(folder), file_bytes=500).source)


FORMS = {
    "arrays": lambda: (X, Y),
    "a list for the pair": lambda: [X, Y],
    "a mask that hides nothing": lambda: (np.ma.array(X), np.ma.array(Y)),
    "lists": lambda: (X.tolist(), Y.tolist()),
    "by columns": lambda: (np.asfortranarray(X), Y.astype(object)),
    "one-hot": lambda: (X, np.eye(3)[Y]),
    "sparse": lambda: (scipy.sparse.coo_matrix(X), Y),
    "Dask frame and series": lambda: tuple(dask.dataframe.from_pandas(each, 3) for each in (FRAME, pd.Series(Y))),
    "Dask": lambda: (dask.array.from_array(X, chunks=(7, 2)), dask.array.from_array(Y, chunks=5)),
    "Dask of unknown length": lambda: ((x := dask.array.from_array(X, chunks=7))[x[:, 0] > 0], Y),
    "pandas": lambda: (FRAME, pd.Series(Y).astype(str)),
    "pandas and dummies": lambda: (FRAME, pd.get_dummies(Y)),
    "Arrow": lambda: (pa.table(FRAME), Y),
    "batches": batches,
    "a list of batches": lambda: [list(batch) for batch in batches(y=np.eye(3)[Y])],
    "sparse batches": lambda: batches(scipy.sparse.csr_array(X)),
    "batches of frames": lambda: batches(FRAME),
    "one buffer": through_one_buffer,
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_of_data_gives_the_same_rows(tmp_path, data):
    parsed = read(tmp_path, data())
    np.testing.assert_array_equal(parsed.x, X)
    assert parsed.labels == list(map(str, Y))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.astype(int), dask.array.from_array])
@pytest.mark.parametrize("labels", [Y, Y.astype(str)])
def test_what_is_masked_is_missing(tmp_path, form, labels):
    parsed = read(tmp_path, (form(np.ma.masked_equal(X, 5)), np.ma.array(labels, mask=Y == 2)))
    np.testing.assert_array_equal(parsed.x, np.where(X == 5, np.nan, X))
    assert parsed.labels == [None if label == 2 else str(label) for label in Y]


def test_a_masked_field_of_a_record_is_missing(tmp_path):
    records = np.genfromtxt(["a,b", "1,2", ",4"], delimiter=",", names=True, usemask=True, dtype=int)
    np.testing.assert_array_equal(read(tmp_path, records).x, [[1, 2], [np.nan, 4]])


def test_a_polars_frame_is_read(tmp_path):
    frame = polars.DataFrame({"a": [1.5, None], "kind": polars.Series(["x", "y"], dtype=polars.Categorical)})
    parsed = read(tmp_path, frame.with_columns(id=polars.Series(["007", "7"])), label="kind", series="id")
    np.testing.assert_array_equal(parsed.x, [[1.5], [np.nan]])
    assert (parsed.labels, parsed.series) == (["x", "y"], ["007", "7"])


def test_the_columns_of_a_frame_take_roles_and_its_named_index_is_one(tmp_path):
    frame = FRAME.assign(kind=["x", 1] * 10).set_index(pd.date_range("2024-01-01", periods=20, name="day"))
    parsed = read(tmp_path, frame, label="kind", target="c", time="day")
    assert (parsed.layout.numbers, parsed.labels[:2]) == (("a", "b"), ["x", "1"])
    np.testing.assert_array_equal(parsed.target, X[:, 2:])


def test_an_index_is_no_feature_unless_it_is_named_as_one(tmp_path):
    frame = FRAME.rename_axis("Id")
    assert read(tmp_path, frame).layout.numbers == ("a", "b", "c")
    assert read(tmp_path, frame, features=["a", "id"]).layout.numbers == ("a", "Id")


def test_a_series_with_a_role_is_a_frame_of_one_column(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, FRAME["b"], target="b").target, X[:, 1:2])


def test_periods_are_dates_and_intervals_are_text(tmp_path):
    frame = pd.DataFrame({"a": [1, 5, 9], "month": pd.period_range("2024-01", periods=3, freq="M")})
    parsed = read(tmp_path, frame.assign(band=pd.cut(frame["a"], [0, 4, 8])), time="month", label="band")
    assert parsed.labels == ["(0, 4]", "(4, 8]", None]
    [months] = parsed.blocks[0].times["month"].values()
    np.testing.assert_array_equal(months, np.array(["2024-01-01", "2024-02-01", "2024-03-01"], "M8[us]"))


def test_a_batch_may_be_a_list_of_its_examples_alone(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, [[X[:6]], [X[6:]]]).x, X)


@pytest.mark.parametrize("x", [X, FRAME], ids=["array", "frame"])
def test_the_second_of_a_pair_is_the_target_on_request(tmp_path, x):
    parsed = read(tmp_path, (x, X[:, :2] / 7), target="y")
    np.testing.assert_array_equal(parsed.target, X[:, :2] / 7)
    np.testing.assert_array_equal(parsed.x, X)


def test_equal_batches_all_count(tmp_path):
    assert len(read(tmp_path, [(X, Y)] * 3).x) == 60


def test_an_iterable_is_never_held_whole(tmp_path):
    alive, written = [], []

    def stream():
        for _ in range(30):
            alive.append(weakref.ref(x := X.copy()))
            assert sum(reference() is not None for reference in alive) <= 4
            written.append(len(list(tmp_path.glob("data/*"))))
            yield x, Y

    spool(stream(), Source(), open_folder(tmp_path), file_bytes=1000)
    assert written[-1] >= 28


def test_the_same_data_again_is_all_cached_and_a_damaged_copy_is_mended(tmp_path):
    def states(data):
        tables = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
        return {stage.state for stage in run_untracked(Runner(with_data(tables, data))).stages}

    assert states((X, Y)) == {"computed"}
    next(tmp_path.glob("cache/data/*")).write_bytes(b"damaged")
    assert states((X.copy(), Y.copy())) == {"cached"}
    assert states((X + 1, Y)) == {"computed"}


@pytest.mark.parametrize(
    ("data", "balance", "size"), [(batches, {}, 6), (batches, {"batch_size": 128}, 128), (FORMS["arrays"], {}, 128)]
)
def test_the_first_batch_gives_the_default_batch_size(tmp_path, data, balance, size):
    assert with_data({"balance": balance, "run": {"cache": tmp_path}}, data()).balance.batch_size == size


@pytest.mark.parametrize(
    ("data", "settings", "words"),
    [
        ((X, Y[:5]), {}, "the same examples"),
        ((X, Y / 7), {}, "source.target"),
        ((FRAME, FRAME["c"]), {}, '"c" is the second of the pair and also a feature'),
        ([(X, Y), (X[:, :2], Y)], {}, "Batch 2"),
        ((X[:0], Y[:0]), {}, "no rows"),
        (iter(()), {}, "no batches"),
        ("data.csv", {}, "source.path"),
        ([1, 2, 3], {}, "of type int"),
        (X, {"path": "data.csv"}, "Remove one"),
    ],
)
def test_bad_data_is_refused(tmp_path, data, settings, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, data, **settings)


def test_a_dask_frame_is_read_by_partitions_which_are_not_batches(tmp_path):
    frame = dask.dataframe.from_pandas(FRAME.assign(kind=Y), 4).query("a > 15")
    tables = {"source": {"label": "kind"}, "balance": {"strategy": "proportional"}}
    tables |= {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
    store = Published(run_untracked(Runner(with_data(tables, frame))))
    assert (store.x().tolist(), store["train/0/label"].tolist()) == (X[5:].tolist(), Y[5:].tolist())
    assert store.attrs["batch_size"] == 128
