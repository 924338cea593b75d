"""Between Arrow and NumPy by their buffers.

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


def without_views(kind: ArrowType) -> ArrowType:
    """Polars keeps text as views, which many of Arrow's functions do not take."""
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(kind.value_field.with_type(without_views(kind.value_type)), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items = kind.value_field.with_type(without_views(kind.value_type))
        return pa.list_(items) if pa.types.is_list(kind) else pa.large_list(items)
    if pa.types.is_struct(kind):
        return pa.struct([each.with_type(without_views(each.type)) for each in kind])
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, without_views(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _uuid_text(column: ArrowArray) -> ArrowArray:
    """Writes UUIDs as in 123e4567-e89b-12d3-a456-426614174000."""
    content = memoryview(column.storage.buffers()[1] or b"")[16 * column.offset :][: 16 * len(column)]
    digits = np.frombuffer(content.hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(slices(text.ravel(), 36 * np.arange(len(column) + 1)), is_null(column))


def is_number(kind: ArrowType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_number_or_flag(kind: ArrowType) -> bool:
    return bool(is_number(kind) or pa.types.is_boolean(kind))


def dtype_of(kind: ArrowType) -> np.dtype[Any]:
    """As a feature, a flag is 0 or 1."""
    if pa.types.is_boolean(kind):
        return np.dtype(np.uint8)
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.dtype(f"{letter}{kind.byte_width}")


def to_numpy(array: ArrowArray) -> Values:
    """Numbers or booleans, without a copy where possible. A null has any value."""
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
    """Only numbers and booleans can be given `nulls`."""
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
    """The inverse of `slices`."""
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
