"""New rows as `[[history]]` reads them, and with the columns that it makes."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.errors import InputError
from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.expressions import parse
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.columns import add_history, key_of, refuse_bad_rows
from batchloom.core.history.entries import saved_entries
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.wording import nearest, quoted
from batchloom.reading.serving.files import rows_in
from batchloom.reading.serving.given import named_table, with_columns, with_empty
from batchloom.reading.serving.new_rows import place, placing
from batchloom.storage.recipe import Recipe


class Timed(NamedTuple):
    rows: EntryRows
    """A row without a time is not kept."""
    ticks: Values

    def take(self, places: Index) -> "Timed":
        columns = {name: column.take(arrow.from_numpy(places)) for name, column in self.rows.columns.items()}
        return self._with(columns, self.rows.kept[places], self.ticks[places])

    def followed_by(self, others: Sequence["Timed"]) -> "Timed":
        parts, columns = [self.rows, *(other.rows for other in others)], {}
        for name in self.rows.kinds:
            is_alike = len({rows.columns[name].type for rows in parts}) == 1
            columns[name] = pa.concat_arrays([rows.columns[name] if is_alike else rows.values(name) for rows in parts])
        for rows in parts:
            refuse_bad_rows(rows)
        ticks = np.concatenate([self.ticks, *(other.ticks for other in others)])
        return self._with(columns, np.concatenate([rows.kept for rows in parts]), ticks)

    def _with(self, columns: dict[str, ArrowArray], kept: Mask, ticks: Values) -> "Timed":
        faults = Faults.of_rows("the data", 0, len(kept))
        return Timed(EntryRows(columns, dict(self.rows.kinds), self.rows.source, faults, kept), ticks)


class Past:
    """A record has no answer yet, so the columns that tell of one may be absent, and a `where` passes over that."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.preprocessing is not None
        self.recipe, saved = recipe, recipe.preprocessing.saved
        self.saved = saved["history"]
        self.entries, self.ids = saved_entries(self.saved, self.saved["grid"]["zone"]), tuple(self.saved["id"])
        guarded = saved | {"entries": [self._guarded(entry) for entry in saved["entries"]]}
        self.server = replace(recipe.preprocessing, saved=guarded).server
        self.kinds: dict[str, Kind] = self.saved["kinds"]
        self.series = () if recipe.saved["input"].get("series_are_files") else recipe.layout.series_columns
        time = recipe.layout.time
        read = [*time, *(name for step in self.server.needed(time, False) for name in step.reads)]
        self.time_reads = [name for name in self.server.kinds if column_key(name) in map(column_key, read)]
        self.given_answers = [name for name in self.server.kinds if self.is_answer(name)]

    def is_answer(self, name: str) -> bool:
        return column_key(name) in self.saved["answers"]

    def tables(self, data: Any) -> Iterator[ArrowTable]:
        if isinstance(data, str | os.PathLike):
            yield from (block.table for block in rows_in(data, self.recipe, "error"))
        else:
            yield named_table(data, self.recipe)

    def read(self, table: ArrowTable) -> Timed:
        time, inputs = self.recipe.layout.time, [name for name in self.kinds if name not in self.ids]
        table = with_empty(table, self.given_answers)
        table, kept = self.server(table, inputs, [*time, *self.series], True, lambda _: None, self.ids)
        rows, placed = (
            self._rows_of(table, self.kinds),
            place(table, placing(self.series, self.recipe), self.recipe, kept),
        )
        assert placed.time is not None
        rows.kept = placed.kept
        return Timed(rows, np.where(rows.kept, ticks_of(placed.time), 0).astype(self.saved["ticks"]))

    def labels(self, table: ArrowTable) -> EntryRows:
        """The ids, and whichever answers the table has or can be made from it."""
        answers = [name for name in self.kinds if self.is_answer(name)]
        table, _ = self.server(table, (), (), False, lambda _: None, [*self.ids, *answers])
        found = zip(answers, find_columns(answers, table.column_names), strict=True)
        return self._rows_of(table, [*self.ids, *(name for name, at in found if at is not None)])

    def as_rows(self, columns: dict[str, ArrowArray], kinds: dict[str, Kind], count: int, name: str) -> EntryRows:
        source = self.server.source.model_copy(update={"missing": ()})
        return EntryRows(columns, kinds, source, Faults.of_rows(name, 0, count), np.ones(count, bool))

    def _rows_of(self, table: ArrowTable, names: Collection[str]) -> EntryRows:
        """These columns of a table that has been through `[[preprocess]]`."""
        columns = {}
        for name, at in zip(names, find_columns(list(names), table.column_names), strict=True):
            if at is None and name not in self.ids:
                fix = nearest(name, table.column_names)
                raise InputError(f"the data has no column {quoted(name)}, which [[history]] needs.\n{fix}")
            columns[name] = pa.nulls(len(table)) if at is None else arrow.whole(table.column(at))
        return self.as_rows(columns, {name: self.kinds[name] for name in columns}, len(table), "the data")

    def ids_of(self, rows: EntryRows) -> ArrowArray:
        """Each row's id as text, or a null."""
        return arrow.whole(key_of(self.ids, rows, "source.id")) if self.ids else pa.nulls(len(rows), pa.string())

    def with_columns(self, data: Any, past: Any = None) -> ArrowTable:
        """The rows as they are given, and their history. One whose id the past has is that row of the past."""
        table = named_table(data, self.recipe)
        found, places = self.read(table), np.arange(len(table))
        if past is not None and (parts := list(map(self.read, self.tables(past)))):
            earlier = parts[0].followed_by(parts[1:])
            twins = pc.index_in(self.ids_of(found.rows), value_set=self.ids_of(earlier.rows), skip_nulls=True)
            is_new = arrow.is_null(twins)
            places = np.where(is_new, len(earlier.ticks) + np.cumsum(is_new) - 1, arrow.to_numpy(twins))
            found = earlier.followed_by([found.take(np.flatnonzero(is_new))])
        add_history(self.entries, *found)
        return self.beside(table, found.take(places).rows)

    def beside(self, table: ArrowTable, rows: EntryRows) -> ArrowTable:
        made = {name: arrow.with_nulls(rows.columns[name], ~rows.kept) for name in self.saved["made"]}
        return with_columns(table, pa.table(made))

    def _guarded(self, entry: dict[str, Any]) -> dict[str, Any]:
        text = entry.get("where")
        if not (answers := text and list(filter(self.is_answer, parse(text, "").columns))):
            return entry
        for name in map(re.escape, answers):
            text = re.sub(rf'(?i)(\b{name}|"{name}")\s+is\s+not\s+null\b', "true", text)
        unanswered = " or ".join(f"{in_quotes(name)} is null" for name in answers)
        return {"where": f"coalesce({enclosed(text)}::boolean, {unanswered})"}
