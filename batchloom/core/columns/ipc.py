"""Columns as bytes, in Arrow's own format, which is exact for every type and holds no code."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.kernels.indexing import Values


def to_bytes(columns: ArrowTable | Mapping[str, ArrowArray]) -> Values:
    table = columns if isinstance(columns, pa.Table) else pa.table(columns)  # of a table, that would import pandas
    # Measured first, since a buffer that grows is copied each time.
    counter = pa.MockOutputStream()
    _write(table, counter)
    content = np.empty(counter.size(), np.uint8)
    _write(table, pa.FixedSizeBufferWriter(pa.py_buffer(content)))
    return content


def from_bytes(content: Values | bytes) -> ArrowTable:
    return pa.ipc.open_stream(pa.py_buffer(content), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _write(table: ArrowTable, sink: object) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
