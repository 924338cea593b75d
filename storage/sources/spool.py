"""Data from Python, in any of its forms, as files that are named for their content: a source like any other."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.names import column_key
from batchloom.core.columns.numbers import without_mask
from batchloom.core.columns.roles import ROLES, columns_in
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import steps
from batchloom.core.settings import Source
from batchloom.core.wording import counted, quoted
from batchloom.storage.fs.base import Folder

FILE_BYTES = 32 << 20
_FORMS = "Give an array, a data frame, a query, a pair (x, labels), or an iterable of such pairs."

_Batch = tuple[Any, Any]  # examples, and their labels or None
_BATCH_CELLS = 1 << 19


@dataclass(frozen=True)
class Spooled:
    source: Source
    first_batch_size: int | None
    """The rows of the first batch, where the data came as an iterable of batches."""


def spool(data: Any, source: Source, cache: Folder, file_bytes: int = FILE_BYTES) -> Spooled:
    """Write `data` below the cache, a piece at a time, and give the source that reads it.

    The second of a pair holds the labels, or the targets where `source.target` is a name that the first has not.
    """
    if source.path:
        raise InputError("The pipeline has source.path, and data is given too.\nRemove one of them.")
    batches, first_batch_size = _batches_of(data, source)
    first = next(batches, None)
    if first is None:
        raise InputError("The data has no batches.\nAn iterator can be read only once: make a new one.")
    role, name = _second_role(first, source)

    pieces = _regrouped(chain([first], batches), file_bytes)
    paths, repeats = [], dict[str, int]()
    for x, second in pieces:
        if role == "label":
            _refuse_fractions(second)
        suffix, content = _as_parquet(x, name, second) if _is_frame(x) else _as_npz(x, name, second)
        digest = xxhash.xxh3_128_hexdigest(content)
        # Equal pieces need names of their own, since a file that is listed twice is read once.
        repeats[digest] = repeats.get(digest, -1) + 1
        paths.append(_write_once(cache / "data", f"{digest}-{repeats[digest]}{suffix}", content))
    if not paths:
        raise InputError(f"The data has no rows.\n{_FORMS}")
    named = {"label": name} if role == "label" else {"target": (name,)} if role else {}
    return Spooled(source.model_copy(update={"path": tuple(paths), **named}), first_batch_size)


def _second_role(first: _Batch, source: Source) -> tuple[str | None, str]:
    """What the second of a pair holds, and its name as an array or a column."""
    x, second = first
    if second is None:
        return None, ""
    taken = set(x.column_names if _is_frame(x) else ())
    for role, columns in (("label", [source.label]), ("target", source.target)):
        if len(columns) == 1 and isinstance(name := columns[0], str) and name not in taken:
            return role, name if _is_frame(x) else role
    if source.label is not None:
        raise InputError("source.label names a column, and the data has labels of its own.\nRemove one of them.")
    return "label", next(name for name in ("label" + "_" * n for n in range(len(taken) + 1)) if name not in taken)


def _regrouped(batches: Iterator[_Batch], file_bytes: int) -> Iterator[_Batch]:
    """The same rows in pieces of about `file_bytes`: small batches are joined, and large ones cut."""
    held: list[_Batch] = []
    size, form = 0, None
    for number, (x, second) in enumerate(batches, 1):
        form = form or _form(x, second)
        if x.shape[0] and _form(x, second) != form:
            raise InputError(f"Batch {number:,} has {_form(x, second)}, and the first has {form}.\nMake them alike.")
        row_bytes = max(1, (_size(x) + _size(second)) // max(1, x.shape[0]))
        for start, stop in _slices(x, max(1, file_bytes // row_bytes)):
            held.append((_rows(x, start, stop), None if second is None else _rows(second, start, stop)))
            size += (stop - start) * row_bytes
            if size > file_bytes // 2:
                yield _joined(held)
                held, size = [], 0
    if held:
        yield _joined(held)


def _form(x: Any, second: Any) -> str:
    kind = "sparse examples" if _is_sparse(x) else "examples"
    examples = f"the columns {sorted(x.column_names)}" if _is_frame(x) else f"{kind} of shape {tuple(x.shape[1:])}"
    return f"{examples} and " + ("no labels" if second is None else f"labels of shape {tuple(second.shape[1:])}")


def _size(values: Any) -> int:
    if _is_sparse(values):
        return int(values.data.nbytes + values.indices.nbytes + values.indptr.nbytes)
    return int(getattr(values, "nbytes", 0))


def _slices(x: Any, rows: int) -> list[tuple[int, int]]:
    """Where to cut the examples. No cut goes through a chunk of a Dask array, which would then be computed twice."""
    if not hasattr(x, "compute"):
        return steps(x.shape[0], rows)
    bounds = [0]
    for edge in np.cumsum(x.chunks[0]).tolist():
        if edge > bounds[-1] and (edge - bounds[-1] >= rows or edge == x.shape[0]):
            bounds.append(edge)
    return list(pairwise(bounds))


def _rows(values: Any, start: int, stop: int) -> Any:
    """A copy of some rows, since a generator may fill the same buffer again."""
    if _is_frame(values):
        return values.take(np.arange(start, stop))
    rows = values[start:stop]
    if _is_sparse(rows):
        return rows.copy()
    return np.array(without_mask(rows.compute() if hasattr(rows, "compute") else rows), order="C")


def _joined(batches: list[_Batch]) -> _Batch:
    x, second = (_stacked(pieces) for pieces in zip(*batches, strict=True))
    return x, second.toarray() if _is_sparse(second) else second


def _stacked(pieces: tuple[Any, ...]) -> Any:
    if len(pieces) == 1 or pieces[0] is None:
        return pieces[0]
    if _is_frame(pieces[0]):
        try:
            return pa.concat_tables(pieces, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The batches differ in a column's type: {error}.\nMake them alike.") from None
    if _is_sparse(pieces[0]):
        from scipy.sparse import vstack

        return vstack(pieces, format="csr")
    return np.concatenate(pieces)


def _refuse_fractions(labels: Any) -> None:
    if labels.dtype.kind == "f" and labels.size == len(labels) and (count := np.count_nonzero(labels % 1 > 0)):
        raise InputError(
            f"The labels hold {counted(int(count), 'fraction')}, so they are not classes.\n"
            'For numbers to predict, set source.target = "y". For classes, give the labels as text.'
        )


def _without_objects(values: Any) -> Any:
    """Python objects as text, since they would be saved as a pickle. What is missing becomes an empty text."""
    if values.dtype.kind not in "OT":
        return values
    text = values.astype(object).astype(str)
    is_text = np.vectorize(lambda value: isinstance(value, str), [bool])(values)
    return np.where(~is_text & np.isin(text, ("None", "nan", "<NA>", "NaT")), "", text)


def _as_npz(x: Any, name: str, second: Any) -> tuple[str, memoryview]:
    if _is_sparse(x):
        arrays = {"format": "csr", "shape": x.shape, "data": x.data, "indices": x.indices, "indptr": x.indptr}
    else:
        arrays = {"x": _without_objects(x)}
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays, **({} if second is None else {name: _without_objects(second)}))
    return ".npz", file.getbuffer()


def _as_parquet(table: Any, name: str, second: Any) -> tuple[str, memoryview]:
    if second is not None:
        rows = _without_objects(second).reshape(len(second), -1)
        table = table.append_column(name, arrow.from_numpy(rows[:, 0]) if rows.shape[1] == 1 else arrow.lists_of(rows))
    file = io.BytesIO()
    try:
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)
    except pa.ArrowException as error:
        raise InputError(f"A column of the data cannot be saved: {error}.\nDrop it from the frame.") from None
    return ".parquet", file.getbuffer()


def _write_once(folder: Folder, name: str, content: memoryview) -> str:
    """Write a file unless it is there and sound, so that the next stage knows it by its stamp."""
    with suppress(FileNotFoundError):
        if folder.read(name) == content.tobytes():
            return (folder / name).location
    folder.write(name, content)
    return (folder / name).location


def _batches_of(data: Any, source: Source) -> tuple[Iterator[_Batch], int | None]:
    """The batches, and the size of the first where the data came as an iterable of them."""
    if _is_stream(data):
        return (_batch(table, source) for table in _tables_of(data)), None
    if hasattr(data, "to_delayed") and _is_frame(data):
        return (_batch(part, source) for part in data.partitions), None  # a Dask frame may be larger than memory
    if _is_one_pair(data) or _is_examples(data):
        return iter([_batch(data, source)]), None
    if isinstance(data, str | bytes | os.PathLike | Mapping) or not isinstance(data, Iterable):
        raise InputError(f"data cannot be of type {type(data).__name__}.\n{_FORMS} A file goes in source.path.")
    batches = (_batch(item, source) for item in data)
    first = next((batch for batch in batches if batch[0].shape[0]), None)
    return (iter(()), None) if first is None else (chain([first], batches), int(first[0].shape[0]))


def _is_one_pair(data: Any) -> bool:
    """Whether data is one pair (x, labels). A list of two may also be two batches, which then have as many axes."""
    if not isinstance(data, tuple | list) or len(data) != 2 or any(isinstance(half, tuple) for half in data):
        return False
    x_axes, label_axes = (len(getattr(half, "shape", ())) for half in data)
    return isinstance(data, tuple) or x_axes > label_axes > 0


def _batch(item: Any, source: Source) -> _Batch:
    if isinstance(item, tuple | list) and len(item) == 1:
        item = item[0]  # as from a PyTorch DataLoader without labels
    is_pair = isinstance(item, tuple | list) and len(item) == 2 and (_is_frame(item[0]) or np.ndim(item[0]) > 0)
    if not is_pair and not _is_examples(item):
        raise InputError(f"A batch of the data is of type {type(item).__name__}.\n{_FORMS}")
    x, second = item if is_pair else (item, None)
    if hasattr(x, "to_frame") and _has_role(x.name, source):
        x = x.to_frame()
    if _is_frame(x):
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
    return hasattr(data, "shape") or _is_frame(data)


def _is_frame(data: Any) -> bool:
    return hasattr(data, "columns") and (hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__"))


def _is_sparse(data: Any) -> bool:
    return hasattr(data, "tocsr")


def _sliceable(values: Any) -> Any:
    """The values as an array that can be sliced. One that is computed or read on demand, as Dask's is, stays so."""
    if _is_sparse(values):
        return values.tocsr()
    if hasattr(values, "compute_chunk_sizes") and np.isnan(values.shape).any():
        return values.copy().compute_chunk_sizes()
    if hasattr(values, "chunks") and isinstance(getattr(values, "dtype", None), np.dtype):
        return values
    try:
        return without_mask(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"The data is not an array: {error}\n{_FORMS}") from None


def _is_stream(data: Any) -> bool:
    """Whether data is computed as it is read: a Polars `LazyFrame`, a DuckDB relation, an Arrow reader."""
    # The class is asked, since a relation takes an attribute for a column and a LazyFrame plans its query to answer.
    kind = type(data)
    if hasattr(kind, "collect_batches") or hasattr(kind, "to_arrow_reader"):
        return True
    return hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__len__")


def _tables_of(stream: Any) -> Iterator[ArrowTable]:
    """A stream as tables of one length, however it is cut, so that the same rows make the same version."""
    held = None
    for table in _streamed(stream):
        held = table if held is None else pa.concat_tables([held, table])
        rows = _batch_rows(table.num_columns)
        while len(held) >= rows:
            yield held[:rows]
            held = held[rows:]
    if held is not None:
        yield held


def _streamed(stream: Any) -> Iterator[ArrowTable]:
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
