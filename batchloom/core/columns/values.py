"""A column in its kind's type, with a null for whatever is missing."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowType
from batchloom.core.columns.kinds import DECIMAL, NUMBERS, TEXTS, TIMES, Kind
from batchloom.core.columns.numbers import (
    FIRST_FEW,
    given_markers,
    is_of_format_2,
    markers_in_any_width,
    number_markers,
    numbers_in,
    parse_numbers,
    present,
)
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Source

TYPES: dict[Kind, ArrowType] = {
    "empty": pa.null(),
    "flag": pa.bool_(),
    "integer": pa.int64(),
    "unsigned": pa.uint64(),
    "float32": pa.float32(),
    "number": pa.float64(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    "zoned": pa.timestamp("us", "UTC"),
    **dict.fromkeys(TEXTS, pa.string()),
}
EXACT_INTEGERS = 2**53

_INT64_DIGITS = 18
_OFFSET = r"[T ].*[-+Z]"
_NOUNS = {"flag": "true or false", "integer": "a whole number", "unsigned": "a whole number from 0 on"}


def type_of(kind: Kind) -> ArrowType | None:
    """The Arrow type of a kind, or None if a column keeps whatever type it has."""
    decimal = DECIMAL.fullmatch(kind)
    return pa.decimal128(int(decimal[1]), int(decimal[2])) if decimal else TYPES.get(kind)


def kind_of(type: ArrowType) -> Kind:
    if pa.types.is_dictionary(type):
        return kind_of(type.value_type)
    if pa.types.is_decimal(type):
        if not type.scale and type.precision <= _INT64_DIGITS:
            return "integer"  # databases export their ids as decimals
        return "number" if pa.types.is_decimal256(type) else f"decimal({type.precision},{type.scale})"
    if pa.types.is_integer(type):
        return "unsigned" if type == pa.uint64() else "integer"
    if pa.types.is_floating(type):
        return "number" if type == pa.float64() else "float32"
    if pa.types.is_timestamp(type):
        return "zoned" if type.tz else "time"
    if pa.types.is_date(type):
        return "date"
    named = {pa.null(): "empty", pa.bool_(): "flag", pa.string(): "text", pa.large_string(): "text"}
    return named.get(type, "other")


def noun_for(kind: Kind) -> str:
    return _NOUNS.get(kind, "text" if kind in TEXTS else "a date such as 2024-06-30" if kind in TIMES else "a number")


def read_as(column: ArrowArray, kind: Kind, source: Source) -> tuple[ArrowArray, Mask]:
    """The column in a kind's type, and a mask of the values that do not fit it, which become nulls."""
    if pa.types.is_dictionary(column.type):
        if len(column.dictionary) > len(column):
            return read_as(arrow.whole(column), kind, source)
        values, unfit = read_as(arrow.whole(column.dictionary), kind, source)
        is_unfit = arrow.is_true(arrow.from_numpy(unfit).take(column.indices)) if unfit.any() else None
        return values.take(column.indices), np.zeros(len(column), bool) if is_unfit is None else is_unfit
    unfit, wanted = np.zeros(len(column), bool), type_of(kind)
    if wanted is None:
        return column, unfit
    if kind == "empty" or column.null_count == len(column):
        return pa.nulls(len(column), wanted), unfit
    if pa.types.is_floating(column.type):
        column = arrow.with_nulls(column, np.isnan(arrow.to_numpy(column)) & ~arrow.is_null(column))
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if kind in TEXTS:
            return _texts(column, kind, source), unfit
        if kind in TIMES:
            return _times(column, kind, source)
        if kind in NUMBERS:
            return _numbers(column, kind, source)
        return present(column.cast(pa.string()), source).cast(wanted), unfit
    return pa.nulls(len(column), wanted), ~arrow.is_null(column)


def to_numpy(column: ArrowArray, dtype: np.dtype[np.generic]) -> Values:
    """Numbers or times, with NaN or NaT for a null, or 0 where the type has neither."""
    if dtype.kind == "M":
        column = column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False).cast(pa.int64())
    elif not arrow.is_number_or_flag(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # by way of text, which rounds a decimal correctly
    values = arrow.to_numpy(column).astype(dtype, copy=False)
    missing = np.array({"f": np.nan, "M": "NaT"}.get(dtype.kind, 0), dtype)
    return np.where(arrow.is_null(column), missing, values) if column.null_count else values


def as_text(values: ArrowArray) -> ArrowArray:
    """Values of any type as trimmed text. A whole number is written without a fraction."""
    text = values.cast(pa.string())
    content, _ = arrow.text_and_offsets(text)
    is_plain = content.view(np.int8).min(initial=127) > ord(" ")  # ASCII without spaces, as most ids are
    text = text if is_plain else pc.utf8_trim_whitespace(text)
    if pa.types.is_floating(values.type):
        # An id is the same as a float and as an integer, and Arrow would write 1e+10.
        numbers = arrow.to_numpy(values).astype(np.float64)
        is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.trunc(numbers)) & ~arrow.is_null(values)
        integers = arrow.from_numpy(np.where(is_whole, numbers, 0).astype(np.int64))
        return pc.if_else(arrow.from_numpy(is_whole), integers.cast(pa.string()), text)
    if is_plain or pc.string_is_ascii(text).false_count == 0:
        return text
    # An accent may be stored with its letter or after it, and nobody can see which.
    return pc.utf8_normalize(text, "NFC")


def with_plain_spaces(text: ArrowArray, source: Source) -> ArrowArray:
    """Replace no-break spaces, which nobody can see, as in text that was copied from a web page."""
    if is_of_format_2(source) or arrow.text_and_offsets(text)[0].max(initial=0) < 128:
        return text
    return pc.replace_substring_regex(text, "[\u00a0\u2007\u202f]", " ")


def cast_if_all_fit(text: ArrowArray, type: ArrowType) -> ArrowArray | None:
    # A cast is slow to fail, since it words a complaint for every value.
    with suppress(pa.ArrowInvalid):
        text[:FIRST_FEW].cast(type)
        return text.cast(type)
    return None


def without_zero_fractions(text: ArrowArray) -> ArrowArray:
    """Turn the text +007.0 into 7, for whole numbers that are too long to pass through a float."""
    return pc.replace_substring_regex(text, r"^\+?(-?)0*(\d+)(?:[.,]0{0,2})?$", r"\1\2")


def exact_integers(text: ArrowArray, numbers: ArrowArray, type: ArrowType) -> ArrowArray | None:
    """Cast whole numbers, and read from their text those that are too long for a float. None unless all fit."""
    is_long = np.abs(arrow.to_numpy(numbers)) >= EXACT_INTEGERS
    long = cast_if_all_fit(without_zero_fractions(arrow.with_nulls(text, ~is_long | arrow.is_null(numbers))), type)
    short = cast_if_all_fit(arrow.with_nulls(numbers, is_long), type)
    return None if long is None or short is None else pc.coalesce(long, short)


def without_given_markers(column: ArrowArray, source: Source) -> ArrowArray:
    """A column with nulls for `source.missing`. This comes before the entries, whose values might equal a marker."""
    if not source.missing:
        return column
    if isinstance(column.type, pa.FixedShapeTensorType):
        return pa.ExtensionArray.from_storage(column.type, without_given_markers(column.storage, source))
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        items = without_given_markers(arrow.whole(column.values), source)
        buffers = column.buffers()[: column.type.num_buffers]
        if items.type != column.type.value_type:
            return column
        return pa.Array.from_buffers(column.type, len(column), buffers, offset=column.offset, children=[items])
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
    unfit, wanted = np.zeros(len(column), bool), TYPES[kind]
    if pa.types.is_decimal(column.type):
        column, source = column.cast(pa.string()), Source()
    if column.type == pa.string():
        text = present(column, source)
        column, unfit = parse_numbers(text, source)
        column = arrow.with_nulls(column, np.isnan(arrow.to_numpy(column)))
        if pa.types.is_integer(wanted) and (np.abs(arrow.to_numpy(column)) >= EXACT_INTEGERS).any():
            exact = exact_integers(text, column, wanted)
            column = column if exact is None else exact
    elif not arrow.is_number_or_flag(column.type):
        return pa.nulls(len(column), wanted), ~arrow.is_null(column)
    if not pa.types.is_floating(wanted) and kind_of(column.type) != kind:
        values = arrow.to_numpy(column).astype(np.float64)
        low, high = {"flag": (0, 2), "integer": (-(2**63), 2**63), "unsigned": (0, 2**64)}[kind]
        fits = (values == np.trunc(values)) & (values >= low) & (values < high)
        unfit = unfit | (~fits & ~arrow.is_null(column))
    return arrow.with_nulls(column, unfit).cast(wanted, safe=False), unfit


def _times(column: ArrowArray, kind: Kind, source: Source) -> tuple[ArrowArray, Mask]:
    unfit = np.zeros(len(column), bool)
    if column.type == pa.string():
        # Arrow refuses a seventh decimal.
        text = pc.replace_substring_regex(present(column, source), r"(\.\d{6})\d+", r"\1")
        has_offset = arrow.is_true(pc.match_substring_regex(text, _OFFSET))
        try:
            zoned = arrow.with_nulls(text, ~has_offset).cast(TYPES["zoned"]).cast(TYPES["time"])
            column = pc.coalesce(zoned, arrow.with_nulls(text, has_offset).cast(TYPES["time"]))
        except pa.ArrowInvalid:
            # Arrow does not say which value it was. A source's times all fit, so naming one is enough.
            unfit[next(row for row in range(len(text)) if not _is_time(text.slice(row, 1)))] = True
            return pa.nulls(len(text), TYPES[kind]), unfit
    if kind_of(column.type) not in TIMES:
        return pa.nulls(len(column), TYPES[kind]), ~arrow.is_null(column)
    return column.cast(TYPES[kind], safe=False), unfit


def _is_time(text: ArrowArray) -> bool:
    return any(cast_if_all_fit(text, TYPES[kind]) is not None for kind in ("time", "zoned"))


def _texts(column: ArrowArray, kind: Kind, source: Source) -> ArrowArray:
    encoded = pc.dictionary_encode(column)
    spelled = with_plain_spaces(as_text(encoded.dictionary), source)
    return arrow.with_nulls(spelled, are_markers(spelled, na_is_a_value=kind == "codes")).take(encoded.indices)
