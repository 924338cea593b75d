"""Tables that are computed as they are read: a Polars `LazyFrame`, a DuckDB relation, an Arrow reader."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.errors import InputError

_BATCH_CELLS = 1 << 19


def is_stream(data: Any) -> bool:
    # The class is asked, since a relation takes an attribute for a column and a LazyFrame plans its query to answer.
    kind = type(data)
    if hasattr(kind, "collect_batches") or hasattr(kind, "to_arrow_reader"):
        return True
    return hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__len__")


def tables_of(stream: Any) -> Iterator[ArrowTable]:
    """Each has as many rows, however the stream is cut, so that the same rows make the same version."""
    held = None
    for table in _batches(stream):
        held = table if held is None else pa.concat_tables([held, table])
        rows = _batch_rows(table.num_columns)
        while len(held) >= rows:
            yield held[:rows]
            held = held[rows:]
    if held is not None:
        yield held


def _batches(stream: Any) -> Iterator[ArrowTable]:
    try:
        if hasattr(type(stream), "collect_batches"):
            frames = stream.collect_batches(chunk_size=_batch_rows(len(stream.collect_schema())))
            yield from (frame.to_arrow() for frame in frames)
            return
        if hasattr(type(stream), "to_arrow_reader"):
            stream = stream.to_arrow_reader(_batch_rows(len(stream.columns)))
        reader = stream if isinstance(stream, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(stream)
        yield from (pa.Table.from_batches([batch]) for batch in reader)
    except Exception as error:
        raise InputError(f"The data could not be read to its end: {error}") from error


def _batch_rows(columns: int) -> int:
    return max(1, _BATCH_CELLS // max(1, columns))
