"""Data from Python, written to files that are named for their content, so that it is a source like any other."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from batchloom.core.columns import arrow
from batchloom.core.columns.numbers import without_mask
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import steps
from batchloom.core.settings import Source
from batchloom.core.wording import counted
from batchloom.storage.fs.base import Folder
from batchloom.storage.sources.python_data import FORMS, Batch, batches_of, is_frame, is_sparse

FILE_BYTES = 32 << 20


@dataclass(frozen=True)
class Spooled:
    source: Source
    first_batch_size: int | None
    """Where the data came as an iterable of batches."""


def spool(data: Any, source: Source, cache: Folder, file_bytes: int = FILE_BYTES) -> Spooled:
    """Write `data` below the cache, a piece at a time, and give the source that reads it.

    The second of a pair holds the labels, or the targets where `source.target` is a name that the first has not.
    """
    if source.path:
        raise InputError("The pipeline has source.path, and data is given too.\nRemove one of them.")
    batches, first_batch_size = batches_of(data, source)
    first = next(batches, None)
    if first is None:
        raise InputError("The data has no batches.\nAn iterator can be read only once: make a new one.")
    role, name = _second_role(first, source)

    pieces = _regrouped(chain([first], batches), file_bytes)
    paths, repeats = [], dict[str, int]()
    for x, second in pieces:
        if role == "label":
            _refuse_fractions(second)
        suffix, content = _as_parquet(x, name, second) if is_frame(x) else _as_npz(x, name, second)
        digest = xxhash.xxh3_128_hexdigest(content)
        # Equal pieces need names of their own, since a file that is listed twice is read once.
        repeats[digest] = repeats.get(digest, -1) + 1
        paths.append(_write_once(cache / "data", f"{digest}-{repeats[digest]}{suffix}", content))
    if not paths:
        raise InputError(f"The data has no rows.\n{FORMS}")
    named = {"label": name} if role == "label" else {"target": (name,)} if role else {}
    return Spooled(source.model_copy(update={"path": tuple(paths), **named}), first_batch_size)


def _second_role(first: Batch, source: Source) -> tuple[str | None, str]:
    """What the second of a pair holds, and its name as an array or a column."""
    x, second = first
    if second is None:
        return None, ""
    own = set(x.column_names if is_frame(x) else ())
    for role, columns in (("label", [source.label]), ("target", source.target)):
        if len(columns) == 1 and isinstance(name := columns[0], str) and name not in own:
            return role, name if is_frame(x) else role
    if source.label is not None:
        raise InputError("source.label names a column, and the data has labels of its own.\nRemove one of them.")
    return "label", next(name for name in ("label" + "_" * count for count in range(len(own) + 1)) if name not in own)


def _regrouped(batches: Iterator[Batch], file_bytes: int) -> Iterator[Batch]:
    """The same rows in pieces of about `file_bytes`: small batches are joined, and large ones cut."""
    held: list[Batch] = []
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
    kind = "sparse examples" if is_sparse(x) else "examples"
    examples = f"the columns {sorted(x.column_names)}" if is_frame(x) else f"{kind} of shape {tuple(x.shape[1:])}"
    return f"{examples} and " + ("no labels" if second is None else f"labels of shape {tuple(second.shape[1:])}")


def _size(values: Any) -> int:
    if is_sparse(values):
        return int(values.data.nbytes + values.indices.nbytes + values.indptr.nbytes)
    return int(getattr(values, "nbytes", 0))


def _slices(x: Any, rows: int) -> list[tuple[int, int]]:
    """Never through a chunk of a Dask array, which would then be computed twice."""
    if not hasattr(x, "compute"):
        return steps(x.shape[0], rows)
    bounds = [0]
    for edge in np.cumsum(x.chunks[0]).tolist():
        if edge > bounds[-1] and (edge - bounds[-1] >= rows or edge == x.shape[0]):
            bounds.append(edge)
    return list(pairwise(bounds))


def _rows(values: Any, start: int, stop: int) -> Any:
    """A copy, since a generator may fill the same buffer again."""
    if is_frame(values):
        return values.take(np.arange(start, stop))
    rows = values[start:stop]
    if is_sparse(rows):
        return rows.copy()
    return np.array(without_mask(rows.compute() if hasattr(rows, "compute") else rows), order="C")


def _joined(batches: list[Batch]) -> Batch:
    x, second = (_stacked(pieces) for pieces in zip(*batches, strict=True))
    return x, second.toarray() if is_sparse(second) else second


def _stacked(pieces: tuple[Any, ...]) -> Any:
    if len(pieces) == 1 or pieces[0] is None:
        return pieces[0]
    if is_frame(pieces[0]):
        try:
            return pa.concat_tables(pieces, promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The batches differ in a column's type: {error}.\nMake them alike.") from None
    if is_sparse(pieces[0]):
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
    """Python objects would be saved as a pickle. Their text reads the same, with an empty one for what is missing."""
    if values.dtype.kind not in "OT":
        return values
    text = values.astype(object).astype(str)
    is_text = np.vectorize(lambda value: isinstance(value, str), [bool])(values)
    return np.where(~is_text & np.isin(text, ("None", "nan", "<NA>", "NaT")), "", text)


def _as_npz(x: Any, name: str, second: Any) -> tuple[str, memoryview]:
    if is_sparse(x):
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
    """A sound file is left untouched, so that the next stage knows it by its stamp."""
    with suppress(FileNotFoundError):
        if folder.read(name) == content.tobytes():
            return (folder / name).location
    folder.write(name, content)
    return (folder / name).location
