import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batchloom.core.kernels.indexing import offsets_of
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Draft
from batchloom.tasks.mover.chunks import ids_of_each, sparse_chunks
from tests.support import TINY, run

ABOVE = np.nextafter(1e-11, 1)


def kept(folder, values, dtype):
    pq.write_table(pa.table({"v": np.array(values, dtype)}), folder / "values.parquet")
    store = run(folder, source={"path": folder / "values.parquet"}, compress={}, output={"dtype": dtype})
    assert store["train/0/x/data"].dtype == dtype
    return store["train/0/x/data"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_threshold_itself_and_zeros_are_dropped(tmp_path, dtype):
    assert kept(tmp_path, [1e-11, -1e-11, 0, -0.0, 2], dtype).tolist() == [2]


def test_what_is_just_above_the_threshold_or_missing_is_kept(tmp_path):
    values = [ABOVE, -ABOVE, np.nan]
    np.testing.assert_array_equal(kept(tmp_path, values, "float64"), values)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_extreme_integers_are_kept(tmp_path, dtype):
    limits = np.iinfo(dtype)
    assert kept(tmp_path, [limits.min, 0, limits.max], dtype).tolist() == [limits.min, limits.max]


def test_column_two_to_the_fortieth_is_kept_at_no_cost_for_the_empty_ones(tmp_path):
    (tmp_path / "wide.libsvm").write_text(f"1 0:2 {2**40}:4\n0 0:2\n")
    store = run(tmp_path, source={"path": tmp_path / "wide.libsvm"}, normalize={"method": "maxabs"}, compress={})
    assert store["train/0/x/indices"].tolist() == [0, 2**40, 0]
    assert store["train/0/x/data"].tolist() == [1, 1, 1]
    assert store["normalizer/columns"].tolist() == [0, 2**40]
    assert store.version["train/0/x"].attrs["shape"] == [2, 2**40 + 1]


def test_the_threshold_applies_after_scaling_which_does_not_centre(tmp_path, table):
    source = table(a=[1000, 1, 0, 500])
    store = run(tmp_path, source=source, normalize={"method": "minmax"}, compress={"threshold": 0.01})
    assert store.x()[:, 0].tolist() == [1, 0, 0, 0.5]
    assert store["train/0/x/indptr"].tolist() == [0, 1, 1, 1, 2]


def test_rows_without_entries_are_read_back_as_written(tmp_path):
    (tmp_path / "rows.libsvm").write_text("0\n1 2:5\n0\n0\n" * 20)
    store = run(tmp_path, TINY, source={"path": tmp_path / "rows.libsvm"})
    assert store.x().tolist() == [[0, 0], [0, 5], [0, 0], [0, 0]] * 20
    assert (store["train/0/x/indptr"].dtype, store["train/0/x/indices"].dtype) == (np.int64, np.int32)


def test_a_table_without_any_entry_is_an_empty_matrix(tmp_path, table):
    assert run(tmp_path, source=table(a=[0, 0], b=[0, 0]), compress={}).x().tolist() == [[0, 0], [0, 0]]


def test_examples_of_more_dimensions_are_flattened_and_keep_their_shape(tmp_path):
    images = np.arange(24).reshape(2, 3, 4) % 3
    np.save(tmp_path / "images.npy", images)
    store = run(tmp_path, source={"path": tmp_path / "images.npy"}, compress={})
    assert store.x().reshape(-1, *store.version["train/0/x"].attrs["example_shape"]).tolist() == images.tolist()


def test_indptr_past_two_to_the_thirty_first_does_not_overflow(tmp_path):
    indptr = offsets_of(np.full(5, 2**30 + 1, np.int32))
    assert indptr[-1] == 5 * (2**30 + 1)
    array = Draft(open_folder(tmp_path)).array("data", (int(indptr[-1]),), np.float32, chunk_rows=2**31)
    chunks = sparse_chunks(array, array, indptr, np.arange(5))
    assert [(ids.tolist(), chunk.place.skip) for ids, chunk in zip(ids_of_each(chunks), chunks, strict=True)] == [
        ([0, 1], 0),
        ([1, 2, 3], 2**30 - 1),
        ([3, 4], 2**30 - 3),
    ]
