"""From Arrow's columns of numbers to NumPy's rows."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable, ArrowType
from batchloom.core.kernels.indexing import Mask, Values, offsets_of, steps

_TILE_BYTES = 1 << 20
_FEWEST_TILE_ROWS = 256


def to_rows(table: ArrowTable) -> Values:
    """Columns of numbers or flags as C-contiguous rows of the one type that holds them all, with NaN for a null."""
    types = set(table.schema.types)
    dtype = np.result_type(*map(arrow.dtype_of, types))
    if dtype.kind != "f" and any(column.null_count for column in table.columns):
        dtype = np.dtype(np.float64)
    elif dtype == np.float16:
        dtype = np.dtype(np.float32)
    if types != {common := pa.from_numpy_dtype(dtype)}:
        table = table.cast(pa.schema([(name, common) for name in table.schema.names]), safe=False)

    rows = np.empty((table.num_rows, table.num_columns), dtype)
    # A tile stays in the CPU's cache while it is transposed. Columns whose length is a multiple of a power of two would
    # compete for the same few cache lines, so 17 sets two low bits of the length.
    tile_rows = max(_FEWEST_TILE_ROWS, _TILE_BYTES // (table.num_columns * dtype.itemsize)) | 17
    start = 0
    for batch in table.to_batches():
        out = rows[start : start + batch.num_rows]
        for low, high in steps(batch.num_rows, tile_rows):
            tile = batch.slice(low, high - low).to_tensor(null_to_nan=dtype.kind == "f", row_major=False)
            out[low:high] = np.asarray(tile)
        start += batch.num_rows
    return rows


def is_list(type: ArrowType) -> bool:
    return isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.FixedShapeTensorType)


def item_type(type: ArrowType) -> ArrowType:
    """What lists hold, however deeply they are nested."""
    while is_list(type):
        type = type.value_type
    return type


def holds_numbers(type: ArrowType) -> bool:
    type = item_type(type)
    return bool(arrow.is_number_or_flag(type) or pa.types.is_null(type) or pa.types.is_decimal(type))


def is_text(type: ArrowType) -> bool:
    type = type.value_type if pa.types.is_dictionary(type) else type
    return type in (pa.string(), pa.large_string(), pa.string_view())


def is_text_list(type: ArrowType) -> bool:
    return is_list(type) and is_text(type.value_type)


def list_shape(column: ArrowArray) -> tuple[int, ...]:
    """The shape of the first list that holds anything."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return tuple(column.type.shape[axis] for axis in _axes(column.type))
    shape = []
    while is_list(type := column.type):
        column = arrow.whole(column)
        column = column.slice(int(np.argmax(list_lengths(column) > 0)) if len(column) else 0, 1).flatten()
        shape.append(getattr(type, "list_size", len(column)))
    return tuple(shape)


def row_shapes(column: ArrowArray) -> Values:
    """For each row of nested lists, their length at each depth, or -1 where they differ among themselves."""
    count, shapes = len(column), []
    rows = np.arange(count)
    while is_list(column.type):
        lengths = list_lengths(column)
        shape = np.zeros(count, np.int64)
        shape[rows] = lengths
        shape[rows[lengths != shape[rows]]] = -1
        shapes.append(shape)
        column = column.flatten()
        rows = np.repeat(rows, lengths) if is_list(column.type) else rows
    return np.stack(shapes, axis=1)


def list_rows(column: ArrowArray, width: int) -> tuple[Values, Mask]:
    """Lists, nested or not, as flat rows, and a mask of those without `width` items. They and nulls are NaN."""
    is_tensor = isinstance(column.type, pa.FixedShapeTensorType)
    items = column.storage if is_tensor else column
    shapes = row_shapes(items)
    sizes = np.ones(len(column), np.int64)
    while is_list(items.type):
        sizes = np.diff(offsets_of(list_lengths(items))[offsets_of(sizes)])
        items = items.flatten()
    if not arrow.is_number(items.type):
        items = items.cast(pa.uint8() if pa.types.is_boolean(items.type) else pa.float64())
    values = arrow.to_numpy(items)
    if items.null_count:
        values = np.where(arrow.is_null(items), np.nan, values)
    if is_tensor:
        values = values.reshape(-1, *column.type.shape).transpose(0, *np.add(_axes(column.type), 1)).ravel()
    fits = (sizes == width) & (shapes >= 0).all(axis=1)
    if fits.all():
        return values.reshape(len(column), width), ~fits
    rows = np.full((len(column), width), np.nan, values.dtype if values.dtype.kind == "f" else np.float64)
    rows[fits] = values[np.repeat(fits, sizes)].reshape(int(fits.sum()), width)
    return rows, ~fits & ~arrow.is_null(column)


def list_lengths(lists: ArrowArray) -> Values:
    """The length of each list, with 0 for a null."""
    return np.where(arrow.is_null(lists), 0, arrow.to_numpy(pc.list_value_length(lists)))


def _axes(tensor: ArrowType) -> list[int]:
    """The order in which a tensor's stored axes are meant."""
    return list(tensor.permutation or range(len(tensor.shape)))


def side_by_side(pieces: Sequence[Values], count: int) -> Values:
    return pieces[0] if len(pieces) == 1 else np.hstack(pieces) if pieces else np.empty((count, 0))


def first_nan(rows: Values, among: Mask) -> tuple[int, int] | None:
    """The row and the flat column of the first NaN in the rows `among`, if there is one."""
    if rows.dtype.kind != "f":
        return None
    width = math.prod(rows.shape[1:])
    missing = np.isnan(rows).reshape(len(rows), width) & among[:, None]
    return divmod(int(missing.argmax()), width) if missing.any() else None
