"""What a caller gives, as an Arrow table or as examples without names."""

import datetime
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.matrix import is_list
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.numbers import with_missing, without_mask
from batchloom.core.columns.unpivoting import unpivoted
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr, Rows, index_dtype
from batchloom.core.settings import BY_FILE, Source
from batchloom.core.wording import listed, quoted
from batchloom.storage.groups import Facts
from batchloom.storage.recipe import Recipe

_LINE_BREAK = "\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]"


def with_names(data: Any, recipe: Recipe) -> Any | None:
    """The data as something that has named columns, or None for an array. A path is read whole."""
    if isinstance(data, str | os.PathLike):
        return read_path(data, recipe)[0]
    if isinstance(data, Mapping) and any(isinstance(v, str) or not hasattr(v, "__len__") for v in data.values()):
        data = [data]
    if isinstance(data, list | tuple) and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(chain.from_iterable(data)) if data else recipe.columns
        return {str(name): _column_of([record.get(name) for record in data]) for name in names}
    if isinstance(data, Mapping):
        return {name: _column_of(column) if isinstance(column, list) else column for name, column in data.items()}
    return data if hasattr(data, "columns") else None


def named_table(data: Any, recipe: Recipe) -> ArrowTable:
    """The data as a table. A nested record gives columns such as `shop.size`, unless an entry reads it whole."""
    if (data := with_names(data, recipe)) is None:
        raise InputError("The columns are found by name, and an array has none.\nGive a frame or dicts.")
    table, whole = to_table(data), recipe.preprocessing.server.kinds if recipe.preprocessing else {}
    # A key that an object lacks is missing, as in the source, also where the object is null.
    objects = tuple(f"{f.name}." for f in table.schema if pa.types.is_struct(f.type) or pa.types.is_null(f.type))
    while nested := [
        field.name for field in table.schema if pa.types.is_struct(field.type) and field.name not in whole
    ]:
        table = with_columns(table.drop_columns(nested), table.select(nested).flatten())
    table = with_empty(table, [name for name in whole or recipe.columns if name.startswith(objects)])
    if recipe.saved.get("reads_breaks_as_spaces"):
        table = pa.table(list(map(_on_one_line, table.columns)), names=table.column_names)
    wide = recipe.source.unpivot
    is_wide = wide and find_columns([wide.name, wide.value], table.column_names) == [None, None]
    return unpivoted(table, recipe.source, "the data") if is_wide else table


def with_columns(table: ArrowTable, more: ArrowTable) -> ArrowTable:
    """The table with the columns of `more`, which replace any of the same name."""
    return pa.table({name: part[name] for part in (table, more) for name in part.column_names})


def with_empty(table: ArrowTable, names: Sequence[str]) -> ArrowTable:
    """The table with a column of nulls for each of `names` that it lacks."""
    for name, at in zip(names, find_columns(names, table.column_names), strict=True):
        table = table.append_column(name, pa.nulls(len(table))) if at is None else table
    return table


def time_column(times: Values, zone: str | None) -> ArrowArray:
    column = arrow.from_numpy(ticks_of(times), np.isnan(times))
    return column.view(pa.timestamp("us", zone)) if times.dtype.kind == "M" else column


def table_of_array(data: Any, columns: tuple[str, ...]) -> ArrowTable:
    values = _as_array(data)
    if values.ndim == 1 and len(columns) == 1:
        values = values[:, None]
    if values.shape[1:] != (len(columns),):
        raise InputError(
            f"The data has shape {values.shape}, and the store needs (rows, {len(columns)}).\n"
            f"Give a frame, or an array of these columns in this order: {listed([quoted(name) for name in columns])}."
        )
    if values.dtype.kind == "O":
        values = np.where(np.equal(values, np.array(None)), "", values).astype(str)
    return to_table({name: arrow.from_numpy(values[:, position]) for position, name in enumerate(columns)})


def unnamed_rows(data: Any, stored: Facts, source: Source) -> Rows:
    shape, is_sparse = tuple(stored["shape"]), stored["sparse"] and hasattr(data, "tocsr")
    values = data if is_sparse else _as_array(data)
    # A LibSVM file is only as wide as its highest index.
    narrower = is_sparse and values.ndim == 2 and values.shape[1] < shape[0]
    if (values.shape[1:] != shape and not narrower) or values.dtype.kind not in "biuf":
        raise InputError(
            f"The data is {values.dtype} of shape {values.shape}, and the store's examples have shape {shape}.\n"
            f"Give numbers of shape (rows, {', '.join(map(str, shape))})."
        )
    if not stored["sparse"]:
        return with_missing(values.copy(), source)
    from scipy import sparse

    rows = sparse.csr_array(values, copy=True)
    rows.sum_duplicates()
    indices = rows.indices.astype(index_dtype(shape[0]), copy=False)
    return Csr(with_missing(rows.data, source), indices, rows.indptr.astype(np.int64), shape[0])


def _on_one_line(column: Any) -> Any:
    """Text with spaces for its line breaks, as a workbook's cells are read."""
    if getattr(column.type, "value_type", column.type) not in (pa.string(), pa.large_string()) or is_list(column.type):
        return column
    text = column.cast(pa.string())
    has_breaks = pc.any(pc.match_substring_regex(text, _LINE_BREAK)).as_py()
    return pc.replace_substring_regex(text, _LINE_BREAK, " ") if has_breaks else column


def _column_of(values: list[Any]) -> ArrowArray:
    """A column from the values that several records have for one key. Each means what it would mean alone."""
    types = set(map(type, values)) - {type(None)}
    # Arrow would cut a text among lists into its letters, and a time among dates down to its day.
    if len(types) < 2 or not types & {str, datetime.date}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str:
    """A value as the parser spells one of its type. Empty text is a missing value."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | np.ndarray):
        return ITEM_SEPARATOR.join(map(_as_text, value))
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if (text := str(value)) in ("None", "nan", "NaT", "<NA>") else text


def _as_array(data: Any) -> Values:
    try:
        return without_mask(data.toarray() if hasattr(data, "toarray") else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not an array: {error}\nGive a frame, or rows of one length.") from None


def read_path(path: str | os.PathLike[str], recipe: Recipe) -> tuple[ArrowTable, bool]:
    # Imported here since it brings in the readers, which rows in memory do without.
    from batchloom.reading.serving.files import table_in

    if recipe.saved["input"].get("series_are_files"):
        raise InputError(f"Each file is a series here.\nGive the rows as a frame, with a column {quoted(BY_FILE)}.")
    return table_in(path, recipe)
