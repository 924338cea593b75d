"""Runs the entries on new rows: only those that a model's input depends on, so that no label or target is needed."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow, ipc, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.coding import lost_zeros
from batchloom.core.columns.columns import as_declared
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, column_keys, find_columns, keys_for, list_of
from batchloom.core.columns.values import kind_of, without_given_markers
from batchloom.core.errors import InputError
from batchloom.core.expressions.code import Function
from batchloom.core.expressions.joining import Lookup, lookup_of
from batchloom.core.expressions.replay import Replay, Step, needed_steps, steps_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import SourceToRead
from batchloom.core.settings.columns import Rule
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.settings.types import recorded
from batchloom.core.wording import counted, nearest, quoted


class EntryServer:
    def __init__(
        self,
        saved: Mapping[str, Any],
        joined: Mapping[str, bytes],
        functions: Mapping[str, Function],
        is_of_format_2: bool,
    ):
        """`saved` is the version's attribute `preprocessing`. `joined` has the tables, by their entries' positions."""
        entries = [recorded(Entry, entry | {"derive": dict(entry.get("derive", ()))}) for entry in saved["entries"]]
        time, rules = tuple(saved["source"].get("time", ())), saved["source"].get("columns", {})
        self.steps, self.kinds = steps_of(entries, time), dict(saved["columns"])
        self.made: dict[str, Kind] = saved.get("history", {}).get("made", {})
        reading = {"columns": {key: recorded(Rule, rule) for key, rule in rules.items()}, "time": time}
        self.source = recorded(SourceToRead, saved["source"] | reading | {"is_of_format_2": is_of_format_2})
        self.lookups = {int(position): Lookup(_validated_table(content)) for position, content in joined.items()}
        self.usually_matching: Collection[int] = saved.get("usually_matching", self.lookups)
        """The joins for which a row without a match is worth a warning, as it is not for a list of holidays."""
        self._examples: str = saved["examples"]
        self._unread = [column_keys(entry.get("unread", ())) for entry in saved["entries"]]
        self._functions = {}
        for position, name in ((position, entry.call) for position, entry in enumerate(entries) if entry.call):
            if name not in functions:
                raise InputError(
                    f"{entry_name(position)} calls {name}, and a store or a transform never runs code by itself.\n"
                    f"Pass functions={{{quoted(name)}: {name}}} to batchloom.open or batchloom.load_transform."
                )
            self._functions[position] = functions[name]

    def __call__(
        self,
        table: ArrowTable,
        inputs: Sequence[str] = (),
        *,
        placing: Sequence[str] = (),
        answers: Sequence[str] = (),
        filters: bool = False,
        warn: Callable[[str], None] | None = None,
    ) -> tuple[ArrowTable, Mask]:
        """For every row, the columns `inputs`, and the columns of the series and the time, `placing`.

        The `answers` are added where the table has them, or what they are made from. With `filters`, each `where` runs
        too, and the mask has the rows that are kept. `warn` is told of rows that a join finds no match for.
        """
        rows, wanted = self._rows(table), {*inputs, *map(list_of, inputs), *placing}
        replay = Replay(self.lookups, self._functions)
        lacking: dict[str, str] = {}  # for each column that could not be made, the absent one that it needs
        for step in self.needed({*wanted, *answers}, filters):
            reads, makes = step.reads, step.makes(self.lookups)
            given = self._given(step, table, rows)
            if makes and all(name in given and not given[name].null_count for name in makes):
                rows.columns |= given
                continue
            if absent := next((name for name in reads if rows.find(name) is None), None):
                absent = lacking.get(column_key(absent), absent)
                if step.entry.where:
                    raise _lacks(absent, table)
                lacking |= dict.fromkeys(map(column_key, makes), absent)
                for name in filter(None, map(rows.find, makes)):
                    del rows.columns[name]
                continue
            _refuse_lost_zeros(rows, list(rows.columns) if step.entry.call else reads)
            try:
                replay([step], rows)
            except InputError as error:
                notes = (f"\nThe data has no column {quoted(name)}, if that is why." for name in set(lacking.values()))
                raise InputError(f"{error}{next(notes, '') if step.entry.call else ''}") from None
            rows.columns |= {name: pc.coalesce(given[name], arrow.whole(rows.columns[name])) for name in given}
            rows.faults.settle("error")
        for name in self.made.keys() & wanted:
            if name not in table.column_names:
                raise InputError(
                    "The inputs need each row's past, for [[history]].\nUse `live` for one record at a time, or give "
                    "the rows to `fields`."
                )
            rows.columns[name] = arrow.whole(table[name])
        for name in wanted:
            if rows.find(name) is None and column_key(name) in lacking:
                raise _lacks(lacking[column_key(name)], table)
        for position, (_, count, key) in rows.joins.items():
            if count and warn and position in self.usually_matching:
                warn(unmatched_warning(position, count, str(key)))
        return _table_of(rows, {*wanted, *filter(rows.find, answers)}, placing, inputs), rows.kept

    def refreshed(self, position: int, table: ArrowTable, name: str) -> bytes:
        """Prepare a new table for a join, with the columns and the types of the table that it replaces."""
        entry, old = next(step.entry for step in self.steps if step.position == position), self.lookups[position]
        names = list(dict.fromkeys([*entry.on, *filter(None, [entry.as_of]), *old.added]))
        columns = self._columns(table, names)
        for absent in (column for column in names if column not in columns):
            raise InputError(f"{name} has no column {quoted(absent)}.\n{nearest(absent, table.column_names)}")
        kinds = {column: old.kinds.get(column) or kind_of(old.table[column].type) for column in old.added}
        zoned = compress(entry.on, old.are_zoned)
        kinds |= {key: "zoned" for key in zoned if kind_of(columns[key].type) == "text"}
        parts = pc.split_pattern(old.table.column(0), ITEM_SEPARATOR)
        before = {key: pc.list_element(parts, at) for at, key in enumerate(entry.on)}
        for column, values in (before | {column: old.table[column] for column in old.added}).items():
            is_respelt = values.type == pa.string() and arrow.is_number(columns[column].type)
            if is_respelt and pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py():
                raise lost_zeros(column)
        rows = EntryRows.of(name, columns, kinds, self.source, len(table))
        table = lookup_of(rows, position, entry, old.kinds)
        rows.faults.settle("error")
        return ipc.to_bytes(Lookup(table).with_only(old.added)).tobytes()

    def _given(self, step: Step, table: ArrowTable, rows: EntryRows) -> dict[str, ArrowArray]:
        """The values that the records themselves have for a join's columns. They come before the joined table's."""
        if not step.entry.join or self.source.is_of_format_2:
            return {}
        joined = self.lookups[step.position]
        columns = self._columns(table, joined.added)
        given = replace(rows, columns=columns, kinds={name: kind_of(joined.table[name].type) for name in columns})
        values = {name: given.values(name).cast(joined.table[name].type) for name in columns}
        rows.faults.settle("error")
        return values

    def _columns(self, table: ArrowTable, names: Sequence[str]) -> dict[str, ArrowArray]:
        """The named columns, as far as the table has them, with nulls for `source.missing`."""
        return {
            name: without_given_markers(column, self.source) for name, column in _present_columns(table, names).items()
        }

    def examples(self, table: ArrowTable, shape: Sequence[int], warn: Callable[[str], None]) -> Values:
        """The examples as an array, where the only feature is a column of nested lists, such as images."""
        table, _ = self(table, [self._examples], warn=warn)
        if (column := _present_columns(table, [self._examples]).get(self._examples)) is None:
            raise _lacks(self._examples, table)
        if not matrix.is_list(column.type) or matrix.list_shape(column) != tuple(shape):
            raise InputError(f"Column {quoted(self._examples)} must hold nested lists of shape {tuple(shape)}.")
        values, uneven = matrix.list_rows(column, math.prod(shape))
        if uneven.any():
            raise InputError(f"the data, row {uneven.argmax() + 1:,} has nested lists of another shape.\nPad them.")
        return values.reshape(-1, *shape)

    def _rows(self, table: ArrowTable) -> EntryRows:
        """Only the source's columns, in its order and spelling. Any other might stand in for one an entry makes."""
        columns = _present_columns(table, list(self.kinds))
        rows = EntryRows.of("the data", columns, {name: self.kinds[name] for name in columns}, self.source, len(table))
        for name in keys_for(list(columns), self.source.columns):
            columns[name] = as_declared(name, columns[name], self.source, rows.faults)
        rows.columns = {name: without_given_markers(column, self.source) for name, column in columns.items()}
        return rows

    def needed(self, wanted: Collection[str], filters: bool) -> list[Step]:
        return [step for step, _ in needed_steps(self.steps, self.lookups, self._unread, wanted, filters)]


def _present_columns(table: ArrowTable, names: Sequence[str]) -> dict[str, ArrowArray]:
    places = zip(names, find_columns(names, table.column_names), strict=True)
    return {name: arrow.whole(table.column(place)) for name, place in places if place is not None}


def _refuse_lost_zeros(rows: EntryRows, names: Sequence[str]) -> None:
    for name in filter(None, map(rows.find, names)):
        column = rows.columns[name]
        if rows.kinds.get(name) == "digits" and arrow.is_number(column.type) and column.null_count < len(column):
            raise lost_zeros(name)


def _validated_table(content: bytes) -> ArrowTable:
    """Read a joined table. Arrow trusts the offsets in a stream, and this one may come from anywhere."""
    try:
        table = ipc.from_bytes(content)
        table.validate(full=True)
    except (pa.ArrowException, OSError):
        raise InputError("A joined table of the transform is damaged.\nSave the transform again.") from None
    return table


def _table_of(rows: EntryRows, wanted: Collection[str], placing: Sequence[str], inputs: Sequence[str]) -> ArrowTable:
    """The wanted columns. A row that is left out borrows a kept row's values, but for `placing`, to raise no fault."""
    names = dict.fromkeys(filter(None, map(rows.find, sorted(wanted))))
    is_whole = all(rows.find(name) or rows.find(list_of(name)) for name in inputs)
    columns = {name: arrow.whole(rows.columns[name]) for name in (names if is_whole else rows.columns)}
    if not len(rows):
        return pa.table({name: pa.nulls(0) for name in wanted} | columns)
    if not rows.kept.all():
        stand_ins = arrow.from_numpy(np.where(rows.kept, np.arange(len(rows)), rows.kept.argmax()))
        columns |= {name: columns[name].take(stand_ins) for name in columns.keys() - set(map(rows.find, placing))}
    return pa.table(columns)


def _lacks(name: str, table: ArrowTable) -> InputError:
    return lacks_column(name, table, "which [[preprocess]] needs")


def lacks_column(name: str, table: ArrowTable, purpose: str) -> InputError:
    return InputError(f"the data has no column {quoted(name)}, {purpose}.\n{nearest(name, table.column_names)}")


def unmatched_warning(position: int, count: int, first_key: str) -> str:
    return (
        f"{entry_name(position)} found no match for {counted(count, 'row')}, whose joined columns are missing. "
        f"The first has {first_key}."
    )
