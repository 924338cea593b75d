"""The forms that data from Python comes in, each as batches of examples and their labels."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.names import column_key
from batchloom.core.columns.numbers import without_mask
from batchloom.core.columns.roles import ROLES, columns_in
from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.wording import quoted

FORMS = "Give an array, a data frame, a query, a pair (x, labels), or an iterable of such pairs."

Batch = tuple[Any, Any]  # examples, and their labels or None
_BATCH_CELLS = 1 << 19


def batches_of(data: Any, source: Source) -> tuple[Iterator[Batch], int | None]:
    """Also the size of the first, where the data came as an iterable of batches."""
    if is_stream(data):
        return (_batch(table, source) for table in tables_of(data)), None
    if hasattr(data, "to_delayed") and is_frame(data):
        return (_batch(part, source) for part in data.partitions), None  # a Dask frame may be larger than memory
    if _is_one_pair(data) or _is_examples(data):
        return iter([_batch(data, source)]), None
    if isinstance(data, str | bytes | os.PathLike | Mapping) or not isinstance(data, Iterable):
        raise InputError(f"data cannot be of type {type(data).__name__}.\n{FORMS} A file goes in source.path.")
    batches = (_batch(item, source) for item in data)
    first = next((batch for batch in batches if batch[0].shape[0]), None)
    return (iter(()), None) if first is None else (chain([first], batches), int(first[0].shape[0]))


def _is_one_pair(data: Any) -> bool:
    """A list of two may also be two batches, whose examples then have as many axes."""
    if not isinstance(data, tuple | list) or len(data) != 2 or any(isinstance(half, tuple) for half in data):
        return False
    x_axes, label_axes = (len(getattr(half, "shape", ())) for half in data)
    return isinstance(data, tuple) or x_axes > label_axes > 0


def _batch(item: Any, source: Source) -> Batch:
    if isinstance(item, tuple | list) and len(item) == 1:
        item = item[0]  # as from a PyTorch DataLoader without labels
    is_pair = isinstance(item, tuple | list) and len(item) == 2 and (is_frame(item[0]) or np.ndim(item[0]) > 0)
    if not is_pair and not _is_examples(item):
        raise InputError(f"A batch of the data is of type {type(item).__name__}.\n{FORMS}")
    x, second = item if is_pair else (item, None)
    if hasattr(x, "to_frame") and _has_role(x.name, source):
        x = x.to_frame()
    if is_frame(x):
        x = to_table(x, wants_index=lambda name: _has_role(name, source))
        _refuse_answer_among_features(x.column_names, getattr(second, "name", None), source)
    else:
        x = _sliceable(x)
    second = None if second is None else _sliceable(second)
    if not x.shape or (second is not None and second.shape[:1] != x.shape[:1]):
        shapes = f"The examples have shape {x.shape}" + ("" if second is None else f", and their labels {second.shape}")
        raise InputError(f"{shapes}.\nThe first axis of each must count the same examples.")
    return x, second


def _has_role(name: object, source: Source) -> bool:
    return any(column_key(str(name)) == column_key(str(each)) for role in ROLES for each in columns_in(source, role))


def _refuse_answer_among_features(columns: list[str], name: object, source: Source) -> None:
    if isinstance(name, str) and name in columns and source.features is None and not _has_role(name, source):
        raise InputError(
            f"Column {quoted(name)} is the second of the pair and also a feature, which would leak it.\n"
            "Drop it from the frame, or give the frame alone and name the column as source.label or source.target."
        )


def _is_examples(data: Any) -> bool:
    return hasattr(data, "shape") or is_frame(data)


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and (hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__"))


def is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def _sliceable(values: Any) -> Any:
    """Arrays that are computed or read on demand, such as Dask's, stay so."""
    if is_sparse(values):
        return values.tocsr()
    if hasattr(values, "compute_chunk_sizes") and np.isnan(values.shape).any():
        return values.copy().compute_chunk_sizes()
    if hasattr(values, "chunks") and isinstance(getattr(values, "dtype", None), np.dtype):
        return values
    try:
        return without_mask(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The data is not an array: {error}\n{FORMS}") from None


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
