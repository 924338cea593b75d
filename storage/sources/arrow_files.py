"""What the readers of Parquet and of Arrow's format share: first rows, blocks, and Hugging Face's conventions."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.kernels.indexing import Values, offsets_of
from batchloom.core.urls import without_secrets
from batchloom.storage.sources.files import damaged, is_about_content

_MOST_SAMPLE_BYTES = 32 << 20
_SHORT_TEXT_BYTES = 16


def first_rows(stream: Callable[[], Iterator[ArrowTable]], cells: int) -> ArrowTable | None:
    head = head_of(stream(), cells)
    return None if head is None else with_lists_shown(head, stream)


def head_of(tables: Iterable[ArrowTable], cells: int, share: float = 1) -> ArrowTable | None:
    """The first rows, up to about so many cells. `share` is the part of the sample's columns that the tables have."""
    taken: list[ArrowTable] = []
    size, cells = 0, round(cells * share)
    for table in filter(len, tables):
        taken.append(table)
        cells, size = cells - table.num_rows * table.num_columns, size + table.nbytes
        if cells <= 0 or size > _MOST_SAMPLE_BYTES * share:
            break
    return pa.concat_tables(taken) if taken else None


def with_lists_shown(head: ArrowTable, stream: Callable[[], Iterator[ArrowTable]]) -> ArrowTable:
    """The first rows. Where a column has only empty lists there, a later list takes their place, to show the length."""
    for position, field in enumerate(head.schema):
        if matrix.is_list(field.type) and not len(_filled(head.column(position))):
            later = (_filled(table.column(position)) for table in stream())
            if (lists := next(filter(len, later), None)) is not None:
                first = arrow.from_numpy(np.zeros(len(head), np.int64))
                head = head.set_column(position, field.name, lists.take(first))
    return head


def _filled(column: ArrowArray) -> ArrowArray:
    lists = arrow.whole(column)
    return lists.filter(arrow.from_numpy(matrix.list_lengths(getattr(lists, "storage", lists)) > 0))


def in_blocks(tables: Iterable[ArrowTable], block_bytes: int) -> Iterator[ArrowTable]:
    """The same rows, joined and cut so that each table holds about `block_bytes` once it is decoded."""
    held: list[ArrowTable] = []
    room = block_bytes
    for table in tables:
        sizes = sorted(map(_decoded_bytes, table.columns), key=np.ndim)  # plain numbers are added up before arrays
        ends = offsets_of(np.broadcast_to(sum(sizes, 1), len(table)))
        start = 0
        while (stop := int(np.searchsorted(ends, ends[start] + room))) < len(ends):
            yield pa.concat_tables([*held, table.slice(start, stop - start)])
            held, room, start = [], block_bytes, stop
        if start < len(table):
            held.append(table.slice(start))
            room -= int(ends[-1] - ends[start])
    if held:
        yield pa.concat_tables(held)


def _decoded_bytes(column: ArrowArray) -> Values | int:
    """The size of each row's value. A dictionary stores a long text once, however many rows have it."""
    if pa.types.is_primitive(column.type):
        return 4 if column.type == pa.float32() else 8
    if pa.types.is_dictionary(column.type) and matrix.is_text(column.type) and len(column):
        lengths = [pc.binary_length(arrow.whole(chunk.dictionary)) for chunk in column.chunks]
        if (longest := max(int(arrow.to_numpy(each).max(initial=0)) for each in lengths)) <= _SHORT_TEXT_BYTES:
            return 4 + longest
        joined = pa.concat_arrays([at.take(chunk.indices) for at, chunk in zip(lengths, column.chunks, strict=True)])
        return 8 + np.where(arrow.is_null(joined), 0, arrow.to_numpy(joined))
    return max(8, int(column.nbytes) // max(1, len(column)))


@contextmanager
def as_damage(location: str) -> Iterator[None]:
    """Turn what Arrow raises for bad content into an error that names the file."""
    try:
        yield
    except (pa.ArrowException, KeyError, UnicodeDecodeError, OSError) as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and not is_about_content(error)):
            raise
        raise damaged(without_secrets(location), error) from None


def class_columns(schema: Any) -> set[str]:
    """The columns that Hugging Face Datasets has saved as a `ClassLabel`, in which -1 stands for no label."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name for name, kind in features.items() if "_type" in kind and kind["_type"] == "ClassLabel"}
    except (KeyError, TypeError, ValueError, AttributeError):
        return set()


def stored_type(type: ArrowType) -> ArrowType:
    """The type that is stored. An extension such as Array2D exists only once its library is imported."""
    return type.storage_type if isinstance(type, pa.ExtensionType) else type


def as_meant(batch: Any, classes: set[str]) -> Any:
    """Give a batch of Hugging Face Datasets its stored types, and nulls for the labels that are -1."""
    if not classes and not any(isinstance(type, pa.ExtensionType) for type in batch.schema.types):
        return batch
    columns = [column.storage if isinstance(column.type, pa.ExtensionType) else column for column in batch.columns]
    for position, (name, codes) in enumerate(zip(batch.schema.names, columns, strict=True)):
        if name in classes and pa.types.is_integer(codes.type):
            columns[position] = arrow.with_nulls(codes, arrow.to_numpy(codes) < 0)
    return pa.record_batch(columns, names=batch.schema.names)
