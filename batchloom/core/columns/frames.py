"""From a caller's data frame to a table of Arrow columns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.numbers import without_mask
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError


def to_table(frame: Any, wants_index: Callable[[str], bool] = lambda name: True) -> ArrowTable:
    """Convert a pandas, Polars or Dask frame, or whatever Arrow takes. A named pandas index may become a column."""
    if hasattr(frame, "to_delayed"):
        frame = frame.compute()
    try:
        if hasattr(frame, "iloc"):
            named = [name for name in frame.index.names if name is not None and name not in frame.columns]
            named = [name for name in named if wants_index(str(name))]
            columns = [frame.iloc[:, position] for position in range(frame.shape[1])]
            columns += [frame.index.get_level_values(name) for name in named]
            table = pa.table(list(map(_from_pandas, columns)), names=[str(name) for name in (*frame.columns, *named)])
        else:
            table = pa.table({k: _with_lists(v) for k, v in frame.items()} if isinstance(frame, Mapping) else frame)
            table = table.cast(pa.schema([field.with_type(arrow.without_views(field.type)) for field in table.schema]))
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The data is not a table: {error}.\nGive a pandas or Polars frame, or a dict with a list for each column."
        ) from None
    return table.rename_columns(distinct_names(table.column_names))


def _with_lists(column: Any) -> Any:
    is_matrix = isinstance(column, np.ndarray) and column.ndim == 2
    return arrow.lists_of(without_mask(column)) if is_matrix else column


def _from_pandas(column: Any) -> ArrowArray:
    dtype = str(getattr(column.dtype, "categories", column).dtype)
    if dtype.startswith("period"):
        return pa.array(column.astype(dtype).array.to_timestamp())
    if dtype.startswith("interval"):
        column = column.astype("category").array.rename_categories(str)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Mixed types, as from a spreadsheet, and very long integers are read as a text file would be.
        return pa.array(np.asarray(column, object).astype(str), mask=np.asarray(column.isna()))
