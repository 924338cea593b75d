"""Calls a user's function on the rows that are kept, and checks what it returns."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.expressions.code import Function, user_traceback
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.secrets import values_of_variables, with_variables
from batchloom.core.settings.preprocess import Entry, entry_name, split_call
from batchloom.core.wording import counted, listed, quoted

_COMPARED_ROWS = 100
_ROUNDING = 1e-4


@dataclass
class FunctionCall:
    position: int
    entry: Entry
    is_checked: bool = False
    """Whether the first result is compared with the result for fewer rows."""
    zones: Mapping[str, str] = field(default_factory=dict)
    """The zones of the source's columns of times. The function is given those in UTC."""
    schema: Any = None
    """The schema of the first result. It gives the columns where no row is left to call the function with."""
    unread: tuple[str, ...] = ()
    """The columns of earlier entries that the function does not need: its result is the same without them."""
    added: tuple[str, ...] = ()

    def apply(self, function: Function, rows: EntryRows) -> bool:
        """Replace the columns by the function's result. Returns False if no row or earlier call shows its columns."""
        given = {name: rows.values(name) for name in rows.columns}
        if not rows.kept.any() and self.schema is None:
            return False
        if rows.kept.any():
            table = pa.table(given) if rows.kept.all() else pa.table(given).filter(arrow.from_numpy(rows.kept))
            result = self._result(function, table, rows)
            if any(not result[name].equals(table[name]) for name in given.keys() & result.column_names):
                rows.overwriting.append(self.position)
            if self.is_checked and self.schema is None:
                self._refuse_looking_around(function, table, result, rows)
                self.unread = self._unread(function, table[:_COMPARED_ROWS], result[:_COMPARED_ROWS], rows)
                self.added = tuple(name for name in result.column_names if name not in given)
        else:
            result = pa.table({each.name: pa.nulls(0, each.type) for each in self.schema})
        self.schema = result.schema if self.schema is None else self.schema
        if differing := sorted(set(result.column_names) ^ set(self.schema.names)):
            cause = f"gave other columns than before: {listed([quoted(name) for name in differing])}"
            raise self._error(rows, cause, "Return the same columns, whichever rows are given.")
        rows.kinds, rows.made = {}, set(self.schema.names)
        rows.columns = {name: _extended(arrow.whole(result[name]), given.get(name), rows) for name in self.schema.names}
        for name in given.keys() & rows.columns.keys():
            if rows.columns[name].type == pa.timestamp("us", "UTC"):
                zone = self.zones.get(name) or rows.source.timezone or "UTC"  # whose days are meant
                rows.columns[name] = rows.columns[name].cast(pa.timestamp("us", zone))
                rows.faults.offsets.pop(name, None)  # a join as of the time has noted UTC
        return True

    def _refuse_looking_around(
        self, function: Function, table: ArrowTable, result: ArrowTable, rows: EntryRows
    ) -> None:
        """A mean or a sort inside the function would make the result depend on the size of a block."""
        middle = slice(len(table) // 2, len(table) // 2 + _COMPARED_ROWS)
        if len(table) > 1 and (names := _differing(result[middle], self._result(function, table[middle], rows))):
            cause = f"gave column {quoted(names[0])} other values when it got a row among other rows"
            raise self._error(rows, cause, "A row's result must depend on that row alone. Join what it needs.")

    def _unread(self, function: Function, table: ArrowTable, result: ArrowTable, rows: EntryRows) -> tuple[str, ...]:
        unread: list[str] = []
        for name in (name for name in table.column_names if name in rows.made):
            with suppress(InputError):
                again = self._result(function, table.drop_columns([*unread, name]), rows)
                names, wanted = set(again.column_names), set(result.column_names)
                if wanted - {*unread, name} <= names <= wanted and not _differing(result, again):
                    unread.append(name)
        return tuple(unread)

    def _result(self, function: Function, table: ArrowTable, rows: EntryRows) -> ArrowTable:
        place = entry_name(self.position)
        args = with_variables(self.entry.args, place)
        try:
            result = function(table, **args)
        except (Exception, SystemExit) as error:
            trace = user_traceback(error)
            for secret in filter(None, values_of_variables(self.entry.args, place)):
                trace = trace.replace(secret, "…")
            raise self._error(rows, "failed", trace) from None
        if isinstance(result, pa.RecordBatch):
            result = pa.Table.from_batches([result])
        if not isinstance(result, pa.Table):
            fix = "Return a pyarrow.Table, as pyarrow.table(frame) makes one."
            raise self._error(rows, f"returned a {type(result).__name__}", fix)
        if len(result) != len(table):
            cause = f"was given {counted(len(table), 'row')} and returned {len(result):,}"
            raise self._error(rows, cause, "Return each row in its place, and leave rows out with `where`.")
        if len(set(result.column_names)) < result.num_columns:
            twice = next(name for name in result.column_names if result.column_names.count(name) > 1)
            raise self._error(rows, f"returned two columns {quoted(twice)}", "To replace one, use set_column.")
        return result.rename_columns(distinct_names(result.column_names))

    def _error(self, rows: EntryRows, cause: str, rest: str) -> InputError:
        name = split_call(str(self.entry.call))[1]
        unit, numbers = rows.faults.unit, rows.faults.find_numbers()[rows.kept]
        span = f"{unit}s {numbers[0]:,} to {numbers[-1]:,}" if len(numbers) > 1 else f"{unit} {numbers[0]:,}"
        return InputError(f"{entry_name(self.position)}: {name} {cause}, on {rows.faults.file}, {span}.\n{rest}")


def _differing(one: ArrowTable, other: ArrowTable) -> list[str]:
    shared = (name for name in one.column_names if name in other.column_names)
    return [name for name in shared if not _agree(arrow.whole(one[name]), arrow.whole(other[name]))]


def _agree(one: ArrowArray, other: ArrowArray) -> bool:
    """Whether two columns are equal up to rounding, which a matrix product may vary with the number of rows."""
    if arrow.is_number(one.type) and arrow.is_number(other.type):
        first, second = (np.where(arrow.is_null(each), np.nan, arrow.to_numpy(each)) for each in (one, other))
        scale = np.abs(first[np.isfinite(first)]).max(initial=0)
        return bool(np.allclose(first, second, _ROUNDING, _ROUNDING * scale, equal_nan=True))
    return bool(one.type != other.type or pa.types.is_nested(one.type) or one.equals(other))


def _extended(result: ArrowArray, given: ArrowArray | None, rows: EntryRows) -> ArrowArray:
    """Extend a result to the rows that were left out. They keep their values, which say which run they end."""
    if rows.kept.all():
        return result
    places = np.cumsum(rows.kept) - 1
    if given is None or given.type != result.type:
        return result.take(arrow.from_numpy(places, ~rows.kept))
    places = np.where(rows.kept, places, len(result) + np.arange(len(rows)))
    return pa.concat_arrays([result, given]).take(arrow.from_numpy(places))
