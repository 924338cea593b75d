"""From Arrow's columns of numbers to NumPy's rows."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Mask, Values, steps
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowTable, ArrowType

_TILE_BYTES = 256 << 10
_FEWEST_TILE_ROWS = 256


def to_rows(table: ArrowTable) -> Values:
    """Columns of numbers or flags as C-contiguous rows of the one type that holds them all, with NaN for a null."""
    kinds = set(table.schema.types)
    dtype = np.result_type(*map(arrow.dtype_of, kinds))
    if dtype.kind != "f" and any(column.null_count for column in table.columns):
        dtype = np.dtype(np.float64)
    elif dtype == np.float16:
        dtype = np.dtype(np.float32)
    if kinds != {common := pa.from_numpy_dtype(dtype)}:
        table = table.cast(pa.schema([(name, common) for name in table.schema.names]), safe=False)

    rows = np.empty((table.num_rows, table.num_columns), dtype)
    # A tile stays in the CPU's cache while it is turned. Its odd length keeps its columns out of each other's sets.
    tile_rows = max(_FEWEST_TILE_ROWS, _TILE_BYTES // (table.num_columns * dtype.itemsize)) | 17
    start = 0
    for batch in table.to_batches():
        for low, high in steps(batch.num_rows, tile_rows):
            tile = batch.slice(low, high - low).to_tensor(null_to_nan=dtype.kind == "f", row_major=False)
            rows[start + low : start + high] = np.asarray(tile)
        start += batch.num_rows
    return rows


def is_list(kind: ArrowType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.FixedShapeTensorType)


def list_shape(column: ArrowArray) -> tuple[int, ...]:
    """The shape of the first list that is there."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return tuple(column.type.shape)
    shape = []
    while is_list(column.type):
        column = arrow.whole(column).drop_null().slice(0, 1).flatten()
        shape.append(len(column))
    return tuple(shape)


def list_rows(column: ArrowArray, width: int) -> tuple[Values, Mask]:
    """Lists, nested or not, as flat rows, and which of them have not `width` items. Those and null lists are NaN."""
    items = column.storage if isinstance(column.type, pa.FixedShapeTensorType) else column
    sizes = np.ones(len(column), np.int64)
    while is_list(items.type):
        lengths = np.where(arrow.is_null(items), 0, arrow.to_numpy(pc.list_value_length(items)))
        sizes = np.diff(np.append(0, np.cumsum(lengths))[np.append(0, np.cumsum(sizes))])
        items = items.flatten()
    if not arrow.is_number(items.type):
        items = items.cast(pa.uint8() if pa.types.is_boolean(items.type) else pa.float64())
    values = arrow.to_numpy(items)
    if items.null_count:
        values = np.where(arrow.is_null(items), np.nan, values)
    fits = sizes == width
    if fits.all():
        return values.reshape(len(column), width), ~fits
    rows = np.full((len(column), width), np.nan, values.dtype if values.dtype.kind == "f" else np.float64)
    rows[fits] = values[np.repeat(fits, sizes)].reshape(int(fits.sum()), width)
    return rows, ~fits & ~arrow.is_null(column)


def side_by_side(pieces: Sequence[Values], count: int) -> Values:
    return pieces[0] if len(pieces) == 1 else np.hstack(pieces) if pieces else np.empty((count, 0))


def first_nan(rows: Values, among: Mask) -> tuple[int, int] | None:
    """The row and the flat column."""
    if rows.dtype.kind != "f":
        return None
    width = math.prod(rows.shape[1:])
    missing = np.isnan(rows).reshape(len(rows), width) & among[:, None]
    return divmod(int(missing.argmax()), width) if missing.any() else None
