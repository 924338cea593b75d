"""A column as an entry sees it: of its kind's type, with a null for whatever is missing."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Mask
from batchloom.core.preprocess.kinds import NUMBERS, TEXTS, TIMES, Kind
from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray, ArrowType
from batchloom.core.tables.coding import as_text
from batchloom.core.tables.columns import markers_in_any_width
from batchloom.core.tables.numbers import given_markers, number_markers, parse_numbers, present
from batchloom.core.tables.vocabulary import MARKERS, SURE_MARKERS

TYPES: dict[Kind, ArrowType] = {
    "flag": pa.bool_(),
    "integer": pa.int64(),
    "float32": pa.float32(),
    "number": pa.float64(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "zoned": pa.timestamp("us", "UTC"),
    **dict.fromkeys(TEXTS, pa.string()),
}

_PROBED_VALUES = 20
_INT64_DIGITS = 18
_OFFSET = r"[T ].*[-+Z]"
# All that `parse_numbers` may take for a number.
_LIKE_A_NUMBER = (
    "(?i)^(?:[-+\u2212]?(?:[\\d.,' \u00a0\u202f\u2019]+(?:e[-+\u2212]?\\d+)?|inf|infinity|nan)|true|false)$"
)


def kind_of(type: ArrowType) -> Kind:
    if pa.types.is_decimal(type):
        return "number" if type.scale else "integer" if type.precision <= _INT64_DIGITS else "other"
    if pa.types.is_integer(type):
        return "other" if type == pa.uint64() else "integer"
    if pa.types.is_floating(type):
        return "number" if type == pa.float64() else "float32"
    if pa.types.is_timestamp(type):
        return "zoned" if type.tz else "time"
    if pa.types.is_date(type):
        return "date"
    named: dict[ArrowType, Kind] = {pa.null(): "empty", pa.bool_(): "flag", pa.string(): "text"}
    return named.get(type, "other")


def read_as(column: ArrowArray, kind: Kind, source: Source) -> tuple[ArrowArray, Mask]:
    """Also the values that are not of that kind, which become nulls."""
    unfit = np.zeros(len(column), bool)
    if kind == "other":
        return column, unfit
    if kind == "empty" or column.null_count == len(column):
        return pa.nulls(len(column), TYPES.get(kind, pa.null())), unfit
    if pa.types.is_floating(column.type):
        column = arrow.with_nulls(column, np.isnan(arrow.to_numpy(column)) & ~arrow.is_null(column))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if kind in TEXTS:
            return _texts(column, kind), unfit
        return _numbers(column, kind, source) if kind in NUMBERS else _times(column, kind, source)
    return pa.nulls(len(column), TYPES[kind]), ~arrow.is_null(column)


def cast_if_all_fit(text: ArrowArray, type: ArrowType) -> ArrowArray | None:
    # A cast is slow to fail, since it words a complaint for every value.
    with suppress(pa.ArrowInvalid):
        text[:_PROBED_VALUES].cast(type)
        return text.cast(type)
    return None


def numbers_in(text: ArrowArray, source: Source) -> tuple[ArrowArray, Mask]:
    """As `parse_numbers`, for trimmed text that may be all words."""
    words = arrow.is_true(pc.invert(pc.match_substring_regex(text, _LIKE_A_NUMBER)))
    numbers, unfit = parse_numbers(arrow.with_nulls(text, words), source)
    return numbers, unfit | words


def without_given_markers(column: ArrowArray, source: Source) -> ArrowArray:
    """Nulls for `source.missing`. It is applied here and not later, where a derived value might equal a marker."""
    if not source.missing:
        return column
    if isinstance(column.type, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(column.type, without_given_markers(column.storage, source))
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        items = without_given_markers(arrow.whole(column.values), source)
        own_buffers = column.buffers()[: column.type.num_buffers]
        if items.type != column.type.value_type:
            return column
        return pa.Array.from_buffers(column.type, len(column), own_buffers, offset=column.offset, children=[items])
    marked, numbers = np.zeros(len(column), bool), column
    if pa.types.is_decimal(column.type):
        numbers = column.cast(pa.string()).cast(pa.float64())
    elif column.type == pa.string():
        text = pc.utf8_trim_whitespace(column)
        marked = arrow.is_true(pc.is_in(text, value_set=arrow.strings(given_markers(source))))
        if number_markers(source):
            quick = None if source.decimal == "," else cast_if_all_fit(text, pa.float64())
            numbers = numbers_in(text, source)[0] if quick is None else quick
    if arrow.is_number(numbers.type):
        with np.errstate(over="ignore"):
            for marker in markers_in_any_width(source):
                marked = marked | ((arrow.to_numpy(numbers) == marker) & ~arrow.is_null(numbers))
    return arrow.with_nulls(column, marked)


def _numbers(column: ArrowArray, kind: Kind, source: Source) -> tuple[ArrowArray, Mask]:
    unfit = np.zeros(len(column), bool)
    if pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(TYPES[kind]), unfit  # by way of text, which rounds correctly
    if column.type == pa.string():
        if kind == "integer" and (integers := cast_if_all_fit(present(column, source), pa.int64())) is not None:
            return integers, unfit
        column, unfit = parse_numbers(column, source)
        column = arrow.with_nulls(column, np.isnan(arrow.to_numpy(column)))
    elif not arrow.is_number_or_flag(column.type):
        return pa.nulls(len(column), TYPES[kind]), ~arrow.is_null(column)
    if kind in ("flag", "integer") and kind_of(column.type) != kind:
        values = arrow.to_numpy(column).astype(np.float64)
        fits = np.isin(values, (0, 1)) if kind == "flag" else (values == np.trunc(values)) & (np.abs(values) < 2**63)
        unfit = unfit | (~fits & ~arrow.is_null(column))
    return arrow.with_nulls(column, unfit).cast(TYPES[kind], safe=False), unfit


def _times(column: ArrowArray, kind: Kind, source: Source) -> tuple[ArrowArray, Mask]:
    unfit = np.zeros(len(column), bool)
    if column.type == pa.string():
        text = present(column, source)
        has_offset = arrow.is_true(pc.match_substring_regex(text, _OFFSET))
        try:
            zoned = arrow.with_nulls(text, ~has_offset).cast(TYPES["zoned"]).cast(TYPES["time"])
            column = pc.coalesce(zoned, arrow.with_nulls(text, has_offset).cast(TYPES["time"]))
        except pa.ArrowInvalid:
            # Arrow does not say which value it was. A source's times all fit, so one to tell of is enough.
            unfit[next(row for row in range(len(text)) if not _is_time(text.slice(row, 1)))] = True
            return pa.nulls(len(text), TYPES[kind]), unfit
    if kind_of(column.type) not in TIMES:
        return pa.nulls(len(column), TYPES[kind]), ~arrow.is_null(column)
    return column.cast(TYPES[kind], safe=False), unfit


def _is_time(text: ArrowArray) -> bool:
    return any(cast_if_all_fit(text, TYPES[kind]) is not None for kind in ("time", "zoned"))


def _texts(column: ArrowArray, kind: Kind) -> ArrowArray:
    encoded = pc.dictionary_encode(column)
    spelled = as_text(encoded.dictionary)
    markers = arrow.strings(SURE_MARKERS if kind == "codes" else MARKERS)
    return arrow.with_nulls(spelled, arrow.is_true(pc.is_in(spelled, value_set=markers))).take(encoded.indices)
