import os
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import feather

from batchloom.storage.sources import ipc
from batchloom.storage.sources.tables import Converter
from tests.support import run

ROWS = 200_000


def save(path, first):
    table = pa.table({"a": first + np.arange(float(ROWS))})
    feather.write_feather(table, path, compression="uncompressed", chunksize=ROWS)


@pytest.mark.parametrize("held_bytes", [1 << 30, 1 << 10], ids=["small batches", "large batches"])
@pytest.mark.slow
def test_a_file_that_is_saved_again_while_it_is_parsed_spoils_neither_itself_nor_another(
    tmp_path, monkeypatch, held_bytes
):
    monkeypatch.setattr(ipc, "_MOST_HELD_BYTES", held_bytes)
    paths = [tmp_path / "1.arrow", tmp_path / "2.arrow"]
    save(paths[0], 1), save(paths[1], 1 + ROWS)
    convert, faults, mapped = Converter.__call__, [paths[0]], set()

    def convert_during_a_save(*arguments):
        mapped.update(Path(each.path) for each in psutil.Process().memory_maps())
        try:
            os.truncate(path := faults.pop(), 0)
        except IndexError:
            return convert(*arguments)
        try:
            return convert(*arguments)
        finally:
            save(path, -ROWS)

    monkeypatch.setattr(Converter, "__call__", convert_during_a_save)
    published = run(tmp_path, source={"path": paths}, run={"threads": 1})
    np.testing.assert_array_equal(published.x().ravel(), np.r_[-ROWS:0, 1 + ROWS : 1 + 2 * ROWS])
    assert not mapped & set(paths)


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.slow
def test_a_large_batch_is_never_in_memory_whole(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(ipc, "_MOST_HELD_BYTES", 1 << 20)
    values = np.arange(4_000_000.0)
    table = pa.table({"unused": pa.FixedSizeListArray.from_arrays(values, 1000), "a": values[:4000]})
    with writer(tmp_path / "data.arrow", table.schema) as file:
        file.write_table(table)
    source = {"path": tmp_path / "data.arrow", "features": ["a"]}
    run(tmp_path / "so that imports are not counted", source=source)
    tracemalloc.start()
    published = run(tmp_path, source=source)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(published.x().ravel(), values[:4000])
    assert peak < values.nbytes / 2
