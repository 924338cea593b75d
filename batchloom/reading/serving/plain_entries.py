"""Runs the entries on one record of plain values: a join is a look-up, and an expression a prepared statement."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import find_column
from batchloom.core.columns.values import kind_of
from batchloom.core.expressions import engine
from batchloom.core.expressions.evaluation import dialect_of
from batchloom.core.expressions.expressions import Expression
from batchloom.core.expressions.joining import Lookup, told_key
from batchloom.core.expressions.replay import Step
from batchloom.core.expressions.serving import EntryServer, unmatched_warning
from batchloom.reading.serving.new_rows import warn
from batchloom.reading.serving.plain import NotPlainError, PlainValues
from batchloom.storage.recipe import Recipe

Record = dict[str, Any]

WHERE = "\0where"  # begins the names under which a record has the results of the filters

_SQL_TYPES = {"flag": "BOOLEAN", "integer": "BIGINT", "float32": "FLOAT", "number": "DOUBLE"}
_SQL_TYPES |= {"date": "DATE", "time": "TIMESTAMP", "zoned": "TIMESTAMPTZ", "codes": "VARCHAR", "text": "VARCHAR"}
_KINDS = {sql: kind for kind, sql in _SQL_TYPES.items() if kind != "zoned"}
_KINDS |= dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"), "integer")
_KINDS |= {"UBIGINT": "unsigned"}


class PlainEntries:
    """The entries for one record. It raises `NotPlainError` where they, or the values, need the general way."""

    def __init__(self, recipe: Recipe, server: EntryServer, wanted: Collection[str], filters: bool = False) -> None:
        self._plain, self._source = PlainValues(server.source), server.source
        self._given, self._written, self._kinds = set(server.kinds), set(server.kinds), dict(server.kinds)
        self._joined = {name for lookup in server.lookups.values() for name in lookup.added}
        self._steps = [
            self.derive(step.derives or f"{WHERE}{step.position}", step.expression)
            if step.expression
            else self._join(step, server.lookups.get(step.position), step.position in server.usually_matching)
            for step in server.needed(wanted, filters)
        ]

    def __call__(self, record: Mapping[str, Any]) -> Record:
        values = {name: value for name, value in record.items() if name in self._given}
        has_markers = self._source.missing and any(map(self._plain.may_be_a_marker, values.values()))
        if has_markers or not self._joined.isdisjoint(record):
            raise NotPlainError
        for step in self._steps:
            step(values)
        return values

    def add(self, name: str, kind: Kind) -> None:
        """Declare a column that an entry makes, whose values need no reading."""
        self._kinds[name] = kind
        self._written.discard(name)

    def reader(self, name: str) -> tuple[Kind, Callable[[Record], Any]]:
        """A column's kind, and a function that gives its value in a record as an entry sees it."""
        if (found := find_column(name, self._kinds)) is None or (kind := self._kinds[found]) not in _SQL_TYPES:
            raise NotPlainError
        read = self._plain.reader_of(kind) if found in self._written else lambda value: value

        def value_in(values: Record) -> Any:
            value = values[found]
            return None if value is None or (isinstance(value, float) and math.isnan(value)) else read(value)

        return kind, value_in

    def key_reader(self, names: Sequence[str]) -> Callable[[Record], str | None]:
        """A function that gives a record's key as text, or None where a part is missing."""
        readers = [self.reader(name) for name in names]
        if any(kind not in ("integer", "text", "codes") for kind, _ in readers):
            raise NotPlainError

        def key(values: Record) -> str | None:
            parts = [read(values) for _, read in readers]
            return None if None in parts else ITEM_SEPARATOR.join(map(str, parts))

        return key

    def derive(self, derives: str, expression: Expression) -> Callable[[Record], None]:
        columns = {name: self.reader(name) for name in expression.columns}
        types, readers = {name: _SQL_TYPES[kind] for name, (kind, _) in columns.items()}, list(columns.values())
        try:
            evaluate, type = engine.for_one_row(expression.text, types, dialect_of(self._source))
        except engine.Error:
            raise NotPlainError from None
        if type not in _KINDS:
            raise NotPlainError
        self.add(made := find_column(derives, self._kinds) or derives, _KINDS[type])

        def derive(values: Record) -> None:
            try:
                values[made] = evaluate([read(values) for _, read in readers])
            except engine.Error:
                raise NotPlainError from None

        return derive

    def _join(self, step: Step, lookup: Lookup | None, warns: bool) -> Callable[[Record], None]:
        """A function that joins a record. `lookup` is None for a `call`, which needs the general way."""
        key_of = self.key_reader(step.entry.on)
        if lookup is None or step.entry.as_of or lookup.kinds or lookup.has_dates:
            raise NotPlainError
        rows = {key: row for row, key in enumerate(lookup.table.column(0).to_pylist())}
        columns = {name: lookup.table[name].combine_chunks() for name in lookup.added}
        self._kinds |= {name: kind_of(column.type) for name, column in columns.items()}
        if not all(self._kinds[name] in _SQL_TYPES or self._kinds[name] == "unsigned" for name in columns):
            raise NotPlainError

        def join(values: Record) -> None:
            if (row := rows.get(key := key_of(values))) is None and warns:
                warn(unmatched_warning(step.position, 1, "no key" if key is None else told_key(step.entry.on, key)))
            values.update({name: None if row is None else column[row].as_py() for name, column in columns.items()})

        return join
