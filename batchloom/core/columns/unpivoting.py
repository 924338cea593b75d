"""`source.unpivot`: a row for each cell of a wide table, beside the other columns of the row that it came from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.names import find_columns, keys_for
from batchloom.core.columns.numbers import present
from batchloom.core.columns.roles import ROLES, columns_in
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, positions_within
from batchloom.core.settings import Source
from batchloom.core.wording import nearest, quoted


def cell_columns(names: Sequence[str], source: Source, file: str) -> list[str]:
    """The columns to unpivot. One that a role names is left alone, so that "V*" passes over the id `V1`."""
    wanted = source.unpivot
    assert wanted is not None
    roles = [each for role in ROLES for each in columns_in(source, role) if isinstance(each, str) and "*" not in each]
    keys, taken = keys_for(names, wanted.columns), keys_for(names, roles)
    cells = [name for name in names if name in keys and not ("*" in keys[name] and name in taken)]
    for key in set(wanted.columns) - {keys[name] for name in cells}:
        raise InputError(f"source.unpivot.columns: {file} has no column like {quoted(key)}.\n{nearest(key, names)}")
    others = [name for name in names if name not in set(cells)]
    for key, place in zip(("name", "value"), find_columns([wanted.name, wanted.value], others), strict=True):
        if place is not None:
            raise InputError(f"{file} has a column {quoted(others[place])} already.\nChoose another unpivot.{key}.")
    return cells


def long_rows(is_filled: Mask) -> tuple[Index, Index]:
    """The row and the column of each cell, but for the empty ones at a row's end."""
    lengths = (is_filled.shape[1] - is_filled[:, ::-1].argmax(axis=1)) * is_filled.any(axis=1)
    return np.repeat(np.arange(len(lengths)), lengths), positions_within(lengths)


def stacked(columns: Sequence[ArrowArray], source: Source) -> ArrowArray:
    """All the cells, row after row, in one type and with a null for each empty one."""
    types = {column.type for column in columns} - {pa.null()}
    common = pa.float64() if all(map(arrow.is_number, types)) else pa.string()
    values = pa.concat_arrays([arrow.whole(column).cast(common, safe=False) for column in columns])
    values = values.take(arrow.from_numpy(np.arange(len(values)).reshape(len(columns), -1).T.ravel()))
    if common == pa.string():
        return present(values, source)
    return arrow.with_nulls(values, np.isnan(arrow.to_numpy(values)))


def long_table(
    others: ArrowTable, cells: Sequence[str], values: ArrowArray, rows: Index, places: Index, source: Source
) -> ArrowTable:
    """The long table of the cells at `rows` and `places`. `values` has all the cells, row after row."""
    assert source.unpivot is not None
    columns = {name: others[name].take(arrow.from_numpy(rows)) for name in others.column_names}
    names = pa.DictionaryArray.from_arrays(arrow.from_numpy(places.astype(np.int32)), arrow.strings(cells))
    given = values.take(arrow.from_numpy(rows * len(cells) + places))
    return pa.table(columns | {source.unpivot.name: names, source.unpivot.value: given})


def unpivoted(table: ArrowTable, source: Source, file: str) -> ArrowTable:
    """Unpivot a whole table at once, for a sample or for serving."""
    cells = cell_columns(table.column_names, source, file)
    values = stacked(table.select(cells).columns, source)
    rows, places = long_rows(~arrow.is_null(values).reshape(-1, len(cells)))
    long = long_table(table.drop_columns(cells), cells, values, rows, places, source)
    return pa.table({name: arrow.whole(long[name]) for name in long.column_names})
