"""Reads new rows for `[[history]]`, and adds the columns that it makes."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.coding import lost_zeros
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, column_keys, find_column, find_columns
from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.expressions import parse
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.expressions.serving import lacks_column
from batchloom.core.history.columns import add_history, key_of, refuse_bad_rows
from batchloom.core.history.entries import saved_entries
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, Values
from batchloom.reading.serving.examples import Earlier
from batchloom.reading.serving.files import table_in
from batchloom.reading.serving.given import named_table, with_columns, with_empty
from batchloom.reading.serving.new_rows import place, placing
from batchloom.storage.recipe import Recipe


class Timed(NamedTuple):
    """Rows with their times. A row without a time is not kept."""

    rows: EntryRows
    ticks: Values

    def take(self, places: Index) -> "Timed":
        return Timed(self.rows.take(places), self.ticks[places])

    def followed_by(self, others: Sequence["Timed"]) -> "Timed":
        parts, columns = [self.rows, *(other.rows for other in others)], {}
        for name in self.rows.kinds:
            is_alike = len({rows.columns[name].type for rows in parts}) == 1
            columns[name] = pa.concat_arrays([rows.columns[name] if is_alike else rows.values(name) for rows in parts])
        for rows in parts:
            refuse_bad_rows(rows)
        kept = np.concatenate([rows.kept for rows in parts])
        joined = EntryRows.of("the data", columns, dict(self.rows.kinds), self.rows.source, len(kept))
        return Timed(replace(joined, kept=kept), np.concatenate([self.ticks, *(other.ticks for other in others)]))


class Past:
    """Prepares rows for a transform's `[[history]]`. A record has no answer yet, so those columns may be absent."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.preprocessing is not None
        self.recipe, saved = recipe, recipe.preprocessing.saved
        self.saved = saved["history"]
        self.entries, self.ids = saved_entries(self.saved, self.saved["grid"]["zone"]), tuple(self.saved["id"])
        guarded = saved | {"entries": [self._guarded(entry) for entry in saved["entries"]]}
        self.server = replace(recipe.preprocessing, saved=guarded).server
        self.kinds: dict[str, Kind] = self.saved["kinds"]
        self._keys = column_keys([*self.ids, *(name for entry in self.entries for name in entry.by)])
        self.series = () if recipe.saved["input"].get("series_are_files") else recipe.layout.series_columns
        time = recipe.layout.time
        read = [*time, *(name for step in self.server.needed(time, False) for name in step.reads)]
        self.time_reads = [name for name in self.server.kinds if column_key(name) in map(column_key, read)]
        self.given_answers = [name for name in self.server.kinds if self.is_answer(name)]

    def is_answer(self, name: str) -> bool:
        return column_key(name) in self.saved["answers"]

    def table(self, data: Any) -> ArrowTable:
        """A path is read whole, since its files may overlap and be in any order."""
        is_path = isinstance(data, str | os.PathLike)
        return table_in(data, self.recipe)[0] if is_path else named_table(data, self.recipe)

    def read(self, table: ArrowTable) -> Timed:
        time, inputs = self.recipe.layout.time, [name for name in self.kinds if name not in self.ids]
        table = with_empty(table, self.given_answers)
        table, kept = self.server(table, inputs, placing=[*time, *self.series], answers=self.ids, filters=True)
        rows = self._rows_of(table, self.kinds)
        placed = place(table, placing(self.series, self.recipe), self.recipe, kept)
        assert placed.time is not None
        rows.kept = placed.kept
        return Timed(rows, np.where(rows.kept, ticks_of(placed.time), 0).astype(self.saved["ticks"]))

    def labels(self, table: ArrowTable) -> EntryRows:
        """The ids, and whichever answers the table has or can be made from it."""
        answers = [name for name in self.kinds if self.is_answer(name)]
        table, _ = self.server(table, answers=[*self.ids, *answers])
        return self._rows_of(table, [*self.ids, *(name for name in answers if find_column(name, table.column_names))])

    def _rows_of(self, table: ArrowTable, names: Collection[str]) -> EntryRows:
        """The named columns of a table that has been through `[[preprocess]]`. An absent id is all nulls."""
        columns = {}
        for name, at in zip(names, find_columns(list(names), table.column_names), strict=True):
            if at is None and name not in self.ids:
                raise lacks_column(name, table, "which [[history]] needs")
            columns[name] = pa.nulls(len(table)) if at is None else arrow.whole(table.column(at))
        kinds, as_written = {name: self.kinds[name] for name in columns}, self.saved.get("keys_as_written", {})
        rows = EntryRows.of("the data", columns, kinds, self.server.source, len(table))
        for name in (name for name in names if kinds[name] == "number" and column_key(name) in self._keys):
            if name not in as_written:
                rows.columns[name] = rows.values(name)
            elif as_written[name] and arrow.is_number(columns[name].type) and columns[name].null_count < len(table):
                raise lost_zeros(name)
        return rows

    def ids_of(self, rows: EntryRows) -> ArrowArray:
        """Each row's id as text, or a null."""
        return arrow.whole(key_of(self.ids, rows, "source.id")) if self.ids else pa.nulls(len(rows), pa.string())

    def with_history(self, data: Any, past: Any = None) -> tuple[ArrowTable, Earlier | None]:
        """The data with the columns of `[[history]]`, and likewise the past, if values are filled forward from it.

        A row whose id is in `past` is taken for that row.
        """
        table = named_table(data, self.recipe)
        timed, places = self.read(table), np.arange(len(table))
        if has_past := past is not None and len(past := self.table(past)) > 0:
            earlier = self.read(past)
            twins = pc.index_in(self.ids_of(timed.rows), value_set=self.ids_of(earlier.rows), skip_nulls=True)
            is_new = arrow.is_null(twins)
            places = np.where(is_new, len(earlier.ticks) + np.cumsum(is_new) - 1, arrow.to_numpy(twins))
            timed = earlier.followed_by([timed.take(np.flatnonzero(is_new))])
        add_history(self.entries, *timed)
        table = self.beside(table, timed.take(places).rows)
        if not (has_past and self.recipe.fills_forward):
            return table, None
        return table, Earlier(self.beside(past, timed.take(np.arange(len(past))).rows), places)

    def beside(self, table: ArrowTable, rows: EntryRows) -> ArrowTable:
        """The table, with the columns that `[[history]]` has made for its `rows`."""
        made = {name: arrow.with_nulls(rows.columns[name], ~rows.kept) for name in self.saved["made"]}
        return with_columns(table, pa.table(made))

    def _guarded(self, entry: dict[str, Any]) -> dict[str, Any]:
        """An entry whose `where` keeps a row that it would leave out only for lack of an answer."""
        text = entry.get("where")
        if not (answers := text and list(filter(self.is_answer, parse(text, "").columns))):
            return entry
        for name in map(re.escape, answers):
            text = re.sub(rf'(?i)(\b{name}|"{name}")\s+is\s+not\s+null\b', "true", text)
        unanswered = " or ".join(f"{in_quotes(name)} is null" for name in answers)
        return {"where": f"coalesce({enclosed(text)}::boolean, {unanswered})"}
