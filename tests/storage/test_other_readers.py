"""xarray, tensorstore and anndata read a store without batchloom."""

import numpy as np
import pytest
import zarr

from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Draft
from tests.reading import stores
from tests.reading.stores import WINDOW, cycle, path_in
from tests.support import run

ALL_STAGES = {
    "holdout": {"test": 0.2},
    "partition": {"workers": 2},
    "balance": {"batch_size": 6},
    "split_by_label": {},
}
KINDS = ["dense", "sparse", "windows", "materialized", "images"]


def library(name):
    return pytest.importorskip(name, reason=f"needs {name}, which .ci/run installs")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    new, scaled = tmp_path_factory.mktemp, {"normalize": {"target": True}, "output": {"codec": "zstd"}}
    np.save(images := new("images") / "x.npy", np.random.default_rng(0).random((20, 3, 4, 5)))
    return {
        "dense": stores.table(new("dense"), cycle(140), **ALL_STAGES, **scaled),
        "sparse": stores.sparse(new("sparse"), cycle(140, "0012"), **ALL_STAGES),
        "windows": stores.series(new("windows"), cycle(140), window=WINDOW, holdout={"test": 0.2}),
        "materialized": stores.series(new("cut"), cycle(60), window=WINDOW | {"materialize": True}, **scaled),
        "images": run(images.parent, source={"path": images}, normalize={"channel_axis": 0}),
    }


def open_group(store, path):
    return library("xarray").open_zarr(path_in(store, path), consolidated=False)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_xarray_opens_a_whole_store_as_a_tree(published, kind):
    store = published[kind]
    tree = library("xarray").open_datatree(store.result.store, engine="zarr", consolidated=False)
    for path in store.attrs["manifest"]["arrays"]:
        np.testing.assert_array_equal(tree[f"{store.result.version}/{path}"].values, store[path], strict=True)


def test_xarray_selects_examples_across_the_arrays_of_a_group(published):
    test = open_group(published["dense"], "test/0").load()
    assert {name: array.dims for name, array in test.items()} == {
        "x": ("example", "feature"),
        "label": ("example",),
        "target": ("example",),
        "row": ("example",),
    }
    rare = test.isel(example=test.label == 2)
    assert {cycle(140)[row] for row in rare.row.values} == {"c"}


def test_xarray_cuts_windows_from_the_timeline(published):
    timeline, test = open_group(published["windows"], "").timeline, open_group(published["windows"], "test/0")
    for start, row in zip(test.start.values, test.row.values, strict=True):
        assert timeline[start : start + 8 : 2].isel(feature=1).values.tolist() == list(range(row - 9, row - 2, 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_tensorstore_reads_every_array_with_its_axes_named(published, kind):
    store = published[kind]
    for path in store.attrs["manifest"]["arrays"]:
        place = {"driver": "file", "path": str(path_in(store, path))}
        array = library("tensorstore").open({"driver": "zarr3", "kvstore": place}).result()
        assert all(array.domain.labels)
        np.testing.assert_array_equal(array.read().result(), store[path], strict=True)


def test_anndata_reads_sparse_rows(published):
    io, train = library("anndata").io, published["sparse"].version["train/1"]
    wanted = [[row + 1 if column < row % 5 else 0 for column in range(4)] for row in train["row"][:]]
    assert io.read_elem(train["x"]).toarray().tolist() == wanted


@pytest.mark.filterwarnings("ignore:Element .* was written without encoding metadata")
@pytest.mark.parametrize(("kind", "path"), [("dense", "train/0/x"), ("windows", "timeline")])
def test_anndata_reads_dense_rows_and_a_timeline(published, kind, path):
    anndata, store = library("anndata"), published[kind]
    np.testing.assert_array_equal(anndata.AnnData(anndata.io.read_elem(store.version[path])).X, store[path])


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_zarr_reads_text_and_xarray_shows_text_and_dates(tmp_path, codec):
    # A user's column may have the name of an axis.
    columns = {
        "feature": np.array(["", "né", "猫 and dog"] * 5),
        "paid": np.array(["1492-10-12", "NaT", "2024-02-29T12:00:00.000001"] * 5, "datetime64[us]"),
        "row": np.arange(15),
        "x": np.ones((15, 2)),
    }
    draft = Draft(open_folder(tmp_path), chunk_bytes=100, durable=True)
    for name, values in columns.items():
        draft.array(f"test/0/{name}", values.shape, values.dtype, codec).write(values)
    group = draft.seal({})
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "test/0/feature")[:], columns["feature"], strict=True)
    xarray = library("xarray")
    in_microseconds = xarray.coders.CFDatetimeCoder(time_unit="us")
    shown = xarray.open_zarr(tmp_path / "test/0", consolidated=False, decode_times=in_microseconds)
    for name, values in columns.items():
        np.testing.assert_array_equal(group.read(f"test/0/{name}"), values, strict=True)
        np.testing.assert_array_equal(shown[name].values, values, strict=True)
