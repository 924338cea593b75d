"""Zarr as a source, in the forms that the zarr library and AnnData write."""

import json
import re

import numcodecs
import numpy as np
import pytest
import zarr
from scipy.sparse import csc_array
from zarr.codecs import BloscCodec, GzipCodec, TransposeCodec, ZstdCodec

from tests.storage.sources.parsing import parse, refusal

X = np.arange(1.0, 121).reshape(40, 3)

FORMS = {
    "shards": {"chunks": (4, 2), "shards": (16, 2)},
    "shards with the index first": {"chunks": (4, 3), "shards": {"shape": (16, 3), "index_location": "start"}},
    "transposed": {"chunks": (7, 2), "filters": [TransposeCodec(order=(1, 0))]},
    "columns": {"chunks": (40, 1)},
    "a chunk longer than the array": {"chunks": (64, 4)},
    "version 2, column-major": {"chunks": (7, 2), "zarr_format": 2, "order": "F"},
    "version 2, nested": {"chunks": (7, 2), "zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_of_chunks_gives_the_same_rows(tmp_path, form):
    zarr.create_array(tmp_path / "t.zarr", data=X.astype(">f8"), **FORMS[form])
    np.testing.assert_array_equal(parse(tmp_path / "t.zarr").x, X)


@pytest.mark.parametrize("options", [{}, {"shards": (16, 3)}, {"zarr_format": 2}])
def test_a_chunk_that_was_never_written_is_the_fill_value(tmp_path, options):
    array = zarr.create_array(tmp_path / "t.zarr", shape=X.shape, dtype=float, chunks=(4, 3), fill_value=7, **options)
    array[:4] = X[:4]
    assert parse(tmp_path / "t.zarr").x.tolist() == [*X[:4].tolist(), *[[7, 7, 7]] * 36]


@pytest.mark.parametrize("block_bytes", [100, 10_000], ids=["in part", "whole"])
@pytest.mark.parametrize(("index", "kept"), [("end", 0), ("end", 100), ("start", 0), ("start", 68), ("start", 164)])
def test_a_shard_that_is_cut_short_is_not_read_as_the_fill_value(tmp_path, index, kept, block_bytes):
    shards = {"shape": (16, 3), "index_location": index}
    zarr.create_array(tmp_path / "t.zarr", data=X, chunks=(4, 3), shards=shards, compressors=None)
    shard = tmp_path / "t.zarr/c/0/0"
    shard.write_bytes(shard.read_bytes()[:kept])
    assert "cut short or damaged" in refusal(tmp_path / "t.zarr", block_bytes=block_bytes)


@pytest.mark.parametrize("spoil", [lambda content: content[:20], lambda content: content[::-1]], ids=["cut", "garbled"])
@pytest.mark.parametrize(
    "codec",
    [None, GzipCodec(), ZstdCodec(), BloscCodec(), numcodecs.Zlib(), numcodecs.LZMA()],
    ids=lambda c: str(c)[:5],
)
def test_a_damaged_chunk_is_bad_input_whatever_its_codec(tmp_path, codec, spoil):
    version = 2 if isinstance(codec, numcodecs.abc.Codec) else 3
    zarr.create_array(tmp_path / "t.zarr", data=X, chunks=X.shape, compressors=codec, zarr_format=version)
    chunk = tmp_path / "t.zarr" / ("0.0" if version == 2 else "c/0/0")
    chunk.write_bytes(spoil(chunk.read_bytes()[:-1]))
    assert "cut short or damaged" in refusal(tmp_path / "t.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_a_codec_that_is_not_installed_is_named(tmp_path, version):
    zarr.create_array(tmp_path / "t.zarr", data=X, zarr_format=version)
    metadata = tmp_path / "t.zarr" / (".zarray" if version == 2 else "zarr.json")
    metadata.write_text(metadata.read_text().replace('"zstd"', '"jpegxl"').replace('"blosc"', '"jpegxl"'))
    assert re.search(r"jpegxl.*\nInstall the codec", refusal(tmp_path / "t.zarr"))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_text_labels_and_rows_added_since_the_metadata_was_consolidated_are_read(tmp_path, version):
    group = zarr.open_group(tmp_path / "t.zarr", mode="w", zarr_format=version)
    x, y = group.create_array("x", data=X[:2]), group.create_array("y", shape=(2,), dtype=str)
    y[:] = ["calm", "stürmisch"]
    zarr.consolidate_metadata(tmp_path / "t.zarr")
    x.append(X[2:3]), y.append(np.array(["calm"]))
    parsed = parse(tmp_path / "t.zarr", label="y")
    assert (parsed.x.tolist(), parsed.labels) == (X[:3].tolist(), ["calm", "stürmisch", "calm"])


def test_a_matrix_stored_by_columns_is_not_taken_for_its_array_of_values(tmp_path):
    matrix, group = csc_array(X), zarr.open_group(tmp_path / "t.zarr", mode="w").create_group("X")
    group.attrs.update({"encoding-type": "csc_matrix", "shape": X.shape})
    for part in ("data", "indices", "indptr"):
        group.create_array(part, data=getattr(matrix, part))
    assert ".tocsr()" in refusal(tmp_path / "t.zarr")
    assert ".tocsr()" in refusal(tmp_path / "t.zarr/X")


def test_a_member_that_cannot_be_read_matters_only_if_it_is_wanted(tmp_path):
    group = zarr.open_group(tmp_path / "t.zarr", mode="w", zarr_format=2)
    group.create_array("x", data=X), group.create_array("notes", data=np.arange(40))
    metadata = tmp_path / "t.zarr/notes/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"dtype": "|O", "filters": [{"id": "pickle"}]}))
    np.testing.assert_array_equal(parse(tmp_path / "t.zarr").x, X)
    assert "pickles" in refusal(tmp_path / "t.zarr", label="notes")


def test_a_local_path_is_not_taken_for_a_chain_of_urls(tmp_path):
    zarr.create_array(tmp_path / "run::1" / "t.zarr", data=X)
    np.testing.assert_array_equal(parse(tmp_path / "run::1" / "t.zarr").x, X)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.15, "_FillValue": -9999},
        {"dtype": "float32", "_FillValue": -9999.0},
        {"dtype": "float32", "_FillValue": None, "missing_value": 1e20},
    ],
)
def test_what_xarray_has_packed_is_unpacked(tmp_path, version, encoding):
    xarray = pytest.importorskip("xarray")
    values = [[280.5, np.nan], [0, 300.25]]
    data = xarray.Dataset({"x": (("row", "column"), values)})
    data.to_zarr(tmp_path / "t.zarr", zarr_format=version, encoding={"x": encoding}, consolidated=False)
    np.testing.assert_allclose(parse(tmp_path / "t.zarr").x, values, atol=1e-6)
