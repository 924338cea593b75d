"""One set of checks for every way that the same labelled rows can be saved."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import struct
import subprocess
import sys

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import zarr
from sklearn.datasets import dump_svmlight_file

from batchloom import InputError
from batchloom.core.kernels.rows import Csr
from batchloom.storage import sources
from batchloom.storage.sources.formats import FORMATS
from tests import support
from tests.storage.sources.parsing import as_workbook, parse, refusal, saved, source_of, zipped

X = np.random.default_rng(0).integers(1, 800, (90, 3)) / 8
Y = np.arange(90) % 4


def as_text(x, y, separator):
    rows = [["a", "b", "c", "kind"], *([*row, label] for row, label in zip(x.tolist(), y.tolist(), strict=True))]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def as_npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def as_idx(values):
    return struct.pack(f">HBB{values.ndim}I", 0, 0x0E, values.ndim, *values.shape) + values.astype(">f8").tobytes()


def as_libsvm(x, y):
    file = io.BytesIO()
    if len(x):
        dump_svmlight_file(x, y, file)
    return file.getvalue()


def as_records(x, y):
    return [dict(zip("abc", row, strict=True), kind=label) for row, label in zip(x.tolist(), y.tolist(), strict=True)]


def as_json_lines(x, y):
    return "".join(json.dumps(record) + "\n" for record in as_records(x, y))


def as_arff(x, y):
    header = "@relation t\n" + "".join(f"@attribute {name} numeric\n" for name in "abc") + "@attribute kind {0,1,2,3}\n"
    return header + "@data\n" + as_text(x, y, ",").partition("\n")[2]


def as_arrow(new, **options):
    def encode(x, y):
        rows, file = pa.table([*x.T, y], names=["a", "b", "c", "kind"]), io.BytesIO()
        with new(file, rows.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(rows, max_chunksize=20)
        return file.getvalue()

    return encode


def packed_csv(suffix, pack):
    return table(f"t.csv.{suffix}", lambda x, y: pack(as_text(x, y, ",").encode()))


def table(name, encode):
    return lambda folder, x, y: {"path": saved(folder, encode(x, y), name), "label": "kind"}


def pair(suffix, encode):
    return lambda folder, x, y: {
        "path": saved(folder, encode(x), f"x{suffix}"),
        "label": str(saved(folder, encode(y), f"y{suffix}")),
    }


def parquet(folder, x, y):
    pq.write_table(pa.table([*x.T, y], names=["a", "b", "c", "kind"]), folder / "t.parquet", row_group_size=20)
    return {"path": folder / "t.parquet", "label": "kind"}


def npz(save):
    def write(folder, x, y):
        save(folder / "t.npz", x=x, y=y)
        return {"path": folder / "t.npz", "label": "y"}

    return write


def sparse_npz(folder, x, y):
    scipy.sparse.save_npz(folder / "t.npz", scipy.sparse.csr_array(x))
    return {"path": folder / "t.npz", "label": str(saved(folder, as_npy(y), "y.npy"))}


def zarr_group(version):
    def write(folder, x, y):
        group = zarr.open_group(folder / "t.zarr", mode="w", zarr_format=version)
        group.create_array("x", data=x, chunks=(16, 2))
        group.create_array("y", data=y, chunks=(25,))
        return {"path": folder / "t.zarr", "label": "y"}

    return write


WRITERS = {
    "csv": table("t.csv", lambda x, y: as_text(x, y, ",")),
    "tsv": lambda *given: {**table("t.txt", lambda x, y: as_text(x, y, "\t"))(*given), "format": "tsv"},
    "whitespace": lambda *given: {**table("t", lambda x, y: as_text(x, y, "  "))(*given), "format": "whitespace"},
    "parquet": parquet,
    "arrow": table("t.feather", as_arrow(pa.ipc.new_file, compression="lz4")),
    "jsonl": table("t.jsonl", as_json_lines),
    "arff": table("t.arff", as_arff),
    "libsvm": lambda folder, x, y: {"path": saved(folder, as_libsvm(x, y), "t.txt")},
    "npy": pair(".npy", as_npy),
    "npy by columns": pair(".npy", lambda values: as_npy(np.asfortranarray(values))),
    "npz": npz(np.savez),
    "idx": pair("-idx-ubyte", as_idx),
    "zarr": zarr_group(3),
    "zarr 2": zarr_group(2),
}
FROM_THE_START = {
    "csv.gz": packed_csv("gz", gzip.compress),
    "csv.bz2": packed_csv("bz2", bz2.compress),
    "csv.xz": packed_csv("xz", lzma.compress),
    "csv.zst": packed_csv("zst", lambda text: pa.compress(text, "zstd", asbytes=True)),
    "csv.zip": packed_csv("zip", lambda text: zipped({"t.csv": text})),
    "npy.xz": pair(".npy.xz", lambda values: lzma.compress(as_npy(values))),
    "arrow stream": table("t.arrow", as_arrow(pa.ipc.new_stream)),
    "json": table("t.json", lambda x, y: json.dumps(as_records(x, y), indent=1)),
    "jsonl.gz": table("t.jsonl.gz", lambda x, y: gzip.compress(as_json_lines(x, y).encode())),
    "excel": table(
        "t.xlsx", lambda x, y: as_workbook(Data=[[*"abc", "kind"], *(r.values() for r in as_records(x, y))])
    ),
    "utf-16": table("t.csv", lambda x, y: as_text(x, y, ",").encode("utf-16")),
    "libsvm.gz": lambda folder, x, y: {"path": saved(folder, gzip.compress(as_libsvm(x, y)), "t.gz")},
    "idx.gz": pair("-idx-ubyte.gz", lambda values: gzip.compress(as_idx(values))),
    "packed npz": npz(np.savez_compressed),
    "packed npz by columns": lambda folder, x, y: npz(np.savez_compressed)(folder, np.asfortranarray(x), y),
    "sparse npz": sparse_npz,
}
WITH_AN_END_MARK = ["parquet", "arrow", "arrow stream", "json", "excel", "npy", "npz", "idx", "packed npz"]
ALL = WRITERS | FROM_THE_START
every_reader = pytest.mark.parametrize("write", ALL.values(), ids=ALL)


def test_every_format_is_checked_here():
    assert set(FORMATS) - set(ALL) == {"images"}  # which hold no table of numbers: see test_images.py


@every_reader
@pytest.mark.parametrize("block_bytes", [1, 200, 1 << 20])
def test_the_rows_are_read_whatever_the_block_size(tmp_path, write, block_bytes):
    parsed = parse(**write(tmp_path, X[:40], Y[:40]), block_bytes=block_bytes)
    np.testing.assert_array_equal(parsed.x, X[:40], strict=True)
    assert parsed.labels == [str(label) for label in Y[:40]]


@every_reader
def test_blocks_are_small_and_contiguous(tmp_path, write):
    for block in parse(**write(tmp_path, X, Y), block_bytes=200).blocks:
        values = block.x.data if isinstance(block.x, Csr) else block.numbers[0].rows if block.numbers else block.x
        assert 0 < values.nbytes <= 400
        assert values.flags.c_contiguous


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_one_file_is_work_for_several_tasks(tmp_path, write):
    settings = write(tmp_path, np.tile(X, (20, 1)), np.tile(Y, 20))
    if write is parquet:
        pq.write_table(pq.read_table(settings["path"]), settings["path"], row_group_size=900)
    source = source_of(**settings)
    parts = sources.scan(*sources.find_inputs(source), source, 10_000).parts
    assert len(parts) > 1
    assert max(len(pickle.dumps(part)) for part in parts) < 5000


@every_reader
def test_a_file_without_rows_has_no_blocks(tmp_path, write):
    assert parse(**write(tmp_path, X[:0], Y[:0])).blocks == []


@every_reader
def test_a_marker_becomes_nan(tmp_path, write):
    x = X.copy()
    x[50, 1] = -9999
    np.testing.assert_array_equal(parse(**write(tmp_path, x, Y), missing=[-9999]).x, np.where(x < 0, np.nan, x))


@every_reader
def test_a_missing_value_is_placed_where_it_is_an_error(tmp_path, write):
    x = X.copy()
    x[50, 1] = -9999
    settings = write(tmp_path, x, Y)
    message = refusal(**settings, missing=[-9999], on_missing="error")
    assert settings["path"].name in message
    rows = {".jsonl": "line 51", ".json": "record 51", ".arff": "line 57"}.get(
        settings["path"].suffixes[0] if settings["path"].suffixes else ""
    )
    places = [f'{rows}, column "b"'] if rows else ['line 52, column "b"', 'row 51, column "b"', '51, column "1"']
    assert any(place in message for place in places)


@every_reader
def test_a_key_for_another_format_is_refused(tmp_path, write):
    settings = write(tmp_path, X, Y)
    key = "header" if "label" not in settings else "index_base"
    assert f"source.{key}" in refusal(**settings, **{key: True if key == "header" else 1})


@every_reader
def test_the_cache_key_holds_no_location(tmp_path, write):
    (input,) = sources.find_inputs(source_of(**write(tmp_path, X, Y)))
    assert tmp_path.name not in str(input.settings)


@every_reader
def test_a_url_is_read_as_a_path_is(tmp_path, write):
    settings = write(tmp_path, X, Y)
    memory = fsspec.filesystem("memory")
    memory.put(str(tmp_path), str(tmp_path), recursive=True)
    at_url = {key: f"memory://{value}" if str(value).startswith("/") else value for key, value in settings.items()}
    try:
        np.testing.assert_array_equal(parse(**at_url, block_bytes=1000).x, X)
    finally:
        memory.rm(str(tmp_path), recursive=True)


@every_reader
def test_the_rows_reach_the_store(tmp_path, write):
    published = support.run(tmp_path, source=write(tmp_path, X, Y))
    np.testing.assert_array_equal(published.x(), X)
    np.testing.assert_array_equal(published["train/0/label"], Y)


@pytest.mark.parametrize("name", [*WITH_AN_END_MARK, *(name for name in ALL if "." in name)])
@pytest.mark.parametrize("kept", [0.02, 0.5, 0.999])
def test_a_file_that_is_cut_short_is_an_error_not_fewer_rows(tmp_path, name, kept):
    settings = ALL[name](tmp_path, X, Y)
    content = settings["path"].read_bytes()
    settings["path"].write_bytes(content[: int(len(content) * kept)])
    assert f"{settings['path']} is cut short or damaged" in refusal(**settings)


@pytest.mark.parametrize("name", [name for name in ALL if "zarr" not in name])
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(tmp_path, name):
    settings = ALL[name](tmp_path, X[:8], Y[:8])
    content, random = settings["path"].read_bytes(), np.random.default_rng(1)
    refusals = []
    for place in random.integers(0, len(content), 25):
        settings["path"].write_bytes(content[:place] + random.bytes(1) + content[place + 1 :])
        try:
            parse(**settings, block_bytes=10_000)
        except InputError as error:
            refusals.append(str(error))
    assert all(tmp_path.name in message for message in refusals)


def test_finding_inputs_imports_no_parser_and_parsing_imports_no_pandas(tmp_path):
    script = """
import sys
from batchloom.core.settings import Source
from batchloom.storage import sources
source = Source(path=sys.argv[1:], label="kind")
inputs = sources.find_inputs(source)
assert "pyarrow" not in sys.modules
rows = sum(len(block) for input in inputs for part in sources.scan(input, source).parts for block in part())
assert (rows, "pandas" in sys.modules) == (90 * len(inputs), False)
"""
    names = ("csv", "parquet", "arrow", "jsonl", "json", "arff", "excel", "csv.zst", "csv.zip")
    paths = [ALL[name](tmp_path, X, Y)["path"] for name in names]
    subprocess.run([sys.executable, "-c", script, *paths], check=True)
