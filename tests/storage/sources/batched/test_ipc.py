import os

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

import batchloom
from batchloom.storage.sources.tables import Converter


def test_a_file_that_is_cut_short_while_it_is_mapped_ends_in_a_message(tmp_path, monkeypatch):
    table = pa.table({"a": np.arange(50_000.0), "kind": ["ab", "cde"] * 25_000})
    feather.write_feather(table, path := tmp_path / "data.arrow", compression="uncompressed")
    convert = Converter.__call__

    def cut_and_convert(*arguments):
        os.truncate(path, 1000)
        return convert(*arguments)

    monkeypatch.setattr(Converter, "__call__", cut_and_convert)
    places = {"output": {"path": tmp_path / "out.zarr"}, "run": {"cache": tmp_path / "cache"}}
    with pytest.raises(batchloom.InputError, match=r"data\.arrow is cut short"):
        batchloom.run({"source": {"path": path, "label": "kind"}} | places, tracked=False)
