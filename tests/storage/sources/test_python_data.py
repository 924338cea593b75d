"""Queries and readers as `data=`."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import batchloom
from batchloom.core.settings import Source
from batchloom.storage.fs import open_folder
from batchloom.storage.sources.spool import spool
from tests.support import Published

ROWS = 1000
TABLE = pa.table({"a": np.arange(ROWS) / 4, "shop": ["x", "y"] * (ROWS // 2), "kind": np.arange(ROWS) % 3})

FORMS = {
    "table": lambda: TABLE,
    "reader": lambda: TABLE.to_reader(max_chunksize=7),
    "lazy frame": lambda: pl.from_arrow(TABLE).lazy().filter(pl.col("a") >= 0),
    "relation": lambda: duckdb.connect().from_arrow(TABLE).filter("a >= 0"),
}


def run(folder, data):
    tables = {
        "source": {"label": "kind", "categorical": "shop"},
        "output": {"path": folder / "out.zarr"},
        "run": {"cache": folder / "cache"},
    }
    return Published(batchloom.run(tables, data=data, tracked=False))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_a_query_or_a_reader_is_a_source(form, tmp_path):
    made = run(tmp_path, FORMS[form]())
    assert made.x().tolist() == [[row / 4, row % 2 == 0, row % 2] for row in range(ROWS)]
    assert made["train/0/label"].tolist() == [row % 3 for row in range(ROWS)]
    assert run(tmp_path, FORMS[form]()).computed == []


def test_a_reader_is_written_out_before_it_ends(tmp_path):
    batch, written = pa.record_batch({"a": np.zeros(1 << 19)}), []

    def batches():
        for _ in range(4):
            written.append(len(list(tmp_path.rglob("*.parquet"))))
            yield batch

    reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
    spool(reader, Source(), open_folder(tmp_path), file_bytes=batch.nbytes)
    assert written == [0, 1, 2, 3]


def test_how_a_reader_is_cut_does_not_change_the_version(tmp_path):
    table = pa.table({"a": np.arange(600_000.0)})
    first, second = (
        spool(table.to_reader(max_chunksize=rows), Source(), open_folder(tmp_path), file_bytes=1 << 20).source.path
        for rows in (70_001, 250_000)
    )
    assert first == second


@pytest.mark.parametrize(
    "query",
    [
        lambda: pl.LazyFrame({"a": ["x"]}).select(pl.col("a").cast(pl.Int64)),
        lambda: duckdb.connect().from_arrow(TABLE).project("shop::int"),
    ],
)
def test_a_query_that_fails_is_bad_input(query, tmp_path):
    with pytest.raises(batchloom.InputError, match=r"could not be read to its end: .*(?i:conver)"):
        run(tmp_path, query())


def test_a_query_without_rows_is_refused(tmp_path):
    with pytest.raises(batchloom.InputError, match=r"The data has no (rows|batches)"):
        run(tmp_path, duckdb.connect().from_arrow(TABLE).filter("a < 0"))
