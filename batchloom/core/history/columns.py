"""Turns a table's columns into the plain arrays that are aggregated, and the results back into columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import BadRowError
from batchloom.core.columns.kinds import TEXTS, TIMES, Kind
from batchloom.core.columns.values import TYPES, as_text, kind_of, to_numpy
from batchloom.core.errors import InputError
from batchloom.core.expressions.evaluation import evaluate
from batchloom.core.expressions.joining import key_text
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.entries import Argument, HistoryEntry
from batchloom.core.history.frames import TimeSearch
from batchloom.core.kernels.aggregates import DISTINCT, NO_INTEGER, PICKING, aggregate, known, missing_like
from batchloom.core.kernels.indexing import Index, Values

WHOLE = ("flag", "integer", *TIMES)  # the kinds that are aggregated as int64

_TIMESTAMP = TYPES["time"]


class Operand(NamedTuple):
    """The values of an argument, in the form in which they are aggregated."""

    values: Any
    """An array of float64 or int64, or Arrow strings for text."""
    kind: Kind

    @property
    def array(self) -> Values:
        """The values in NumPy, with Python's strings for text."""
        return np.array(self.values.to_pylist(), object) if self.kind == "text" else self.values


def key_of(names: Sequence[str], rows: EntryRows, place: str) -> ArrowArray:
    """Each row's key as a dictionary of texts. It is null where a part is missing, or the row is not kept."""
    if not names:
        codes = arrow.from_numpy(np.zeros(len(rows), np.int32), ~rows.kept)
        return pa.DictionaryArray.from_arrays(codes, arrow.strings([""]))
    keys = key_text([rows.key(rows.require(name, place)) for name in names], place)
    keys = keys if pa.types.is_dictionary(keys.type) else keys.dictionary_encode()
    names_once = keys.dictionary.dictionary_encode()  # 7 and 7.0 are one key
    codes = arrow.with_nulls(names_once.indices.take(keys.indices), ~rows.kept)
    return pa.DictionaryArray.from_arrays(codes, names_once.dictionary)


def arguments_of(arguments: Sequence[Argument], rows: EntryRows, place: str) -> list[Operand]:
    queried = [each.expression for each in arguments if each.expression and not each.column]
    results, operands = iter(evaluate(queried, rows) if queried else ()), []
    for argument in arguments:
        if argument.column:
            kind = rows.kind(name := rows.require(argument.column, place))
            is_numeric = kind in {"sum": ("digits", "mixed"), "last": ("mixed",)}.get(argument.function, ())
            column = rows.values(name, "number" if is_numeric else None)
        else:
            column = next(results) if argument.expression else arrow.from_numpy(np.ones(len(rows)))
        operands.append(_operand(argument, column))
    refuse_bad_rows(rows)
    return operands


def _aggregated_kind(argument: Argument, kind: Kind) -> Kind:
    """The kind that an argument is aggregated as, where its values are of `kind`."""
    if argument.expression and argument.function != "count":
        if kind == "other" or (argument.function == "sum" and kind in (*TEXTS, *TIMES)):
            gives = "times" if kind in TIMES else "text" if kind in TEXTS else "neither numbers, times nor text"
            raise argument.expression.mistake(f"it gives {gives}.\nMake it a number, as in a::double or epoch(a).")
        if argument.function != "sum" and kind in WHOLE:
            return kind
        if kind in TEXTS or (argument.function, kind) == (DISTINCT, "unsigned"):
            return "text"
    return "number"


def result_kinds(entry: HistoryEntry, kinds: Sequence[Kind]) -> list[Kind]:
    """The kind of each column of `entry.aggregated`, from the kinds of the arguments."""
    counts = dict.fromkeys(("count", DISTINCT), "integer")
    return [
        kinds[each.argument] if each.function in PICKING else counts.get(each.function, "number")
        for each in entry.aggregates
        for _ in each.names
    ]


def dtype_of(kind: Kind) -> np.dtype[Any]:
    return np.dtype(object if kind == "text" else np.int64 if kind in WHOLE else np.float64)


def to_column(values: Values, kind: Kind) -> ArrowArray:
    if kind == "text":
        return pa.array(values, pa.string())
    column = arrow.from_numpy(values, None if (is_known := known(values)).all() else ~is_known)
    return (column.cast(_TIMESTAMP) if kind in TIMES else column).cast(TYPES[kind])


def put_results(
    entry: HistoryEntry, rows: EntryRows, results: Sequence[ArrowArray], given: Mapping[str, ArrowArray] = {}
) -> None:
    """Add the aggregates and the derived columns to the rows. A `given` value overrides the computed one."""

    def put(name: str, values: ArrowArray) -> None:
        values, zoned = with_given(values, given.get(name)), pa.timestamp("us", rows.source.timezone or "UTC")
        rows.put(name, values.cast(zoned) if kind_of(values.type) == "zoned" else values)

    for name, values in zip(entry.aggregated, results, strict=True):
        put(name, values)
    for name, expression in entry.derived.items():
        put(name, evaluate([expression], rows)[0])
    refuse_bad_rows(rows)


def with_given(values: ArrowArray, given: ArrowArray | None) -> ArrowArray:
    return values if given is None else pc.coalesce(given, values.cast(given.type, safe=False))


def add_history(
    entries: Sequence[HistoryEntry], rows: EntryRows, times: Values, given: Mapping[str, ArrowArray] = {}
) -> None:
    """Add the entries' columns to rows that are all in memory. `times` are ticks, and only those of kept rows count."""
    for entry in entries:
        keys, arguments = key_of(entry.by, rows, entry.place), arguments_of(entry.arguments, rows, entry.place)
        order, codes = in_order(keys, times)
        low = high = np.zeros((len(entry.frames), 0), np.int64)
        if len(order):
            search, places = TimeSearch(codes, times[order], entry.zone), np.arange(len(order))
            low, high = np.stack([frame.bounds(search.find, places, search.firsts) for frame in entry.frames], axis=1)
        values = [each.array[order] for each in arguments]
        results = [
            row for each in entry.aggregates for row in aggregate(each.function, values[each.argument], low, high)
        ]
        kinds = result_kinds(entry, [each.kind for each in arguments])
        columns = [to_column(scattered(row, order, len(rows)), kind) for row, kind in zip(results, kinds, strict=True)]
        put_results(entry, rows, columns, given)


def in_order(keys: ArrowArray, times: Values) -> tuple[Index, Values]:
    """The rows that have a key, sorted by key and time, and the code of each one's key."""
    codes, chosen = arrow.to_numpy(keys.indices), np.flatnonzero(~arrow.is_null(keys))
    order = chosen[np.lexsort((times[chosen], codes[chosen]))]
    return order, codes[order]


def scattered(values: Values, places: Index, length: int) -> Values:
    """An array of `length` with the values at their places, and missing values between them."""
    result = np.empty(length, values.dtype)
    if len(places) < length:
        result[:] = missing_like(values)
    result[places] = values
    return result


def refuse_bad_rows(rows: EntryRows) -> None:
    """Raise for a bad row. It cannot be skipped any more, since other rows' windows may have seen it."""
    try:
        rows.faults.settle("error")
    except BadRowError as error:
        raise InputError(str(error).replace(', or set source.on_bad_row = "skip"', "")) from None


def _operand(argument: Argument, column: ArrowArray) -> Operand:
    kind = _aggregated_kind(argument, kind_of(column.type))
    if kind == "text":
        return Operand(as_text(column), kind)
    if kind in TIMES:
        return Operand(to_numpy(column, np.dtype("M8[us]")).view(np.int64), kind)
    if kind in WHOLE:
        return Operand(np.where(arrow.is_null(column), NO_INTEGER, to_numpy(column, np.dtype(np.int64))), kind)
    if argument.function == "count" and not pa.types.is_floating(column.type):
        return Operand(np.where(arrow.is_null(column), np.nan, 1), kind)
    return Operand(to_numpy(column, np.dtype(np.float64)), kind)
