"""Converts between Arrow and NumPy by their buffers.

`pa.array`, `pa.scalar` and `Array.to_numpy` all import pandas where it is installed, which takes longer than a small
run. `np.from_dlpack` does not, but takes neither nulls nor booleans.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from batchloom.core.kernels.indexing import Mask, Values, offsets_of

ArrowArray: TypeAlias = Any
ArrowTable: TypeAlias = Any
ArrowType: TypeAlias = Any


def whole(column: ArrowArray) -> ArrowArray:
    """A column in one piece, as the plain values that it stands for."""
    if isinstance(column, pa.ChunkedArray):
        chunks = column.chunks or [pa.nulls(0, column.type)]
        column = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if pa.types.is_dictionary(column.type):
        return whole(column.dictionary).take(column.indices)
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if pa.types.is_large_binary(column.type) or pa.types.is_binary_view(column.type):
        return column.cast(pa.binary())
    if pa.types.is_nested(column.type) and (plain := without_views(column.type)) != column.type:
        return column.cast(plain)
    return _uuid_text(column) if isinstance(column.type, pa.UuidType) else column


def without_views(type: ArrowType) -> ArrowType:
    """A type with plain strings in place of views. Polars keeps text so, and many of Arrow's functions refuse it."""
    if pa.types.is_fixed_size_list(type):
        return pa.list_(type.value_field.with_type(without_views(type.value_type)), type.list_size)
    if pa.types.is_list(type) or pa.types.is_large_list(type):
        items = type.value_field.with_type(without_views(type.value_type))
        return pa.list_(items) if pa.types.is_list(type) else pa.large_list(items)
    if pa.types.is_struct(type):
        return pa.struct([each.with_type(without_views(each.type)) for each in type])
    if pa.types.is_dictionary(type):
        return pa.dictionary(type.index_type, without_views(type.value_type), type.ordered)
    if pa.types.is_string_view(type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(type) else type


def _uuid_text(column: ArrowArray) -> ArrowArray:
    """Write UUIDs as in 123e4567-e89b-12d3-a456-426614174000."""
    content = memoryview(column.storage.buffers()[1] or b"")[16 * column.offset :][: 16 * len(column)]
    digits = np.frombuffer(content.hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(slices(text.ravel(), 36 * np.arange(len(column) + 1)), is_null(column))


def is_number(type: ArrowType) -> bool:
    return bool(pa.types.is_integer(type) or pa.types.is_floating(type))


def is_number_or_flag(type: ArrowType) -> bool:
    return bool(is_number(type) or pa.types.is_boolean(type))


def dtype_of(type: ArrowType) -> np.dtype[Any]:
    """NumPy's dtype for Arrow's numbers or flags. As a feature, a flag is 0 or 1."""
    if pa.types.is_boolean(type):
        return np.dtype(np.uint8)
    letter = "f" if pa.types.is_floating(type) else "u" if pa.types.is_unsigned_integer(type) else "i"
    return np.dtype(f"{letter}{type.byte_width}")


def to_numpy(array: ArrowArray) -> Values:
    """Numbers or booleans in NumPy, without a copy where possible. A null has an arbitrary value."""
    content = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        bits = np.unpackbits(np.frombuffer(content, np.uint8), count=array.offset + len(array), bitorder="little")
        return bits[array.offset :].view(bool)
    return np.frombuffer(content, dtype_of(array.type), array.offset + len(array))[array.offset :]


def is_null(array: ArrowArray) -> Mask:
    return to_numpy(array.is_null()) if array.null_count else np.zeros(len(array), bool)


def is_true(flags: ArrowArray) -> Mask:
    return to_numpy(flags) & ~is_null(flags)


def from_numpy(values: Values, nulls: Mask | None = None) -> ArrowArray:
    """A NumPy array in Arrow. Only numbers and booleans can be given `nulls`."""
    if values.dtype.kind not in "biuf":
        is_text = values.dtype.kind in "SUT"
        return pa.array(values.tolist() if is_text else values.astype("M8[us]") if values.dtype.kind == "M" else values)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    content = np.packbits(values, bitorder="little") if values.dtype.kind == "b" else values
    valid = pa.py_buffer(np.packbits(~nulls, bitorder="little")) if nulls is not None and nulls.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(content)])


def lists_of(rows: Values) -> ArrowArray:
    return pa.FixedSizeListArray.from_arrays(from_numpy(rows.ravel()), rows.shape[1])


def strings(texts: Sequence[str]) -> ArrowArray:
    encoded = [text.encode() for text in texts]
    return slices(b"".join(encoded), offsets_of([len(text) for text in encoded]))


def slices(text: bytes | Values, offsets: Values) -> ArrowArray:
    """The strings text[offsets[i]:offsets[i + 1]]."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def text_and_offsets(array: ArrowArray) -> tuple[Values, Values]:
    """The bytes of some strings and the offsets into them, as `slices` takes them."""
    _, offsets, text = array.buffers()
    width = np.int64 if pa.types.is_large_string(array.type) else np.int32
    ends = (
        np.frombuffer(offsets, width, array.offset + len(array) + 1)[array.offset :] if offsets else np.zeros(1, width)
    )
    return np.frombuffer(text or b"", np.uint8), ends


def with_nulls(array: ArrowArray, where: Mask) -> ArrowArray:
    if not where.any():
        return array
    return array.take(from_numpy(np.arange(len(array)), where))
