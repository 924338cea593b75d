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
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.errors import InputError
from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.expressions import parse
from batchloom.core.expressions.rows import Rows
from batchloom.core.history.columns import add_history, key_of, refuse_bad_rows
from batchloom.core.history.entries import saved_entries
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.wording import nearest, quoted
from batchloom.reading.serving.files import rows_in
from batchloom.reading.serving.new_rows import named_table, placed
from batchloom.storage.recipe import Recipe


class Timed(NamedTuple):
    rows: Rows
    """One without a time is not kept."""
    ticks: Values

    def take(self, places: Index) -> "Timed":
        columns = {name: own.take(arrow.from_numpy(places)) for name, own in self.rows.columns.items()}
        return Timed(_like(self.rows, columns, self.rows.kept[places]), self.ticks[places])

    @classmethod
    def joined(cls, parts: Sequence["Timed"]) -> "Timed":
        def column(name: str) -> ArrowArray:
            is_alike = len({own.rows.columns[name].type for own in parts}) == 1
            return pa.concat_arrays([own.rows.columns[name] if is_alike else own.rows.values(name) for own in parts])

        columns = {name: column(name) for name in parts[0].rows.kinds}
        for own in parts:
            refuse_bad_rows(own.rows)
        kept = np.concatenate([own.rows.kept for own in parts])
        return cls(_like(parts[0].rows, columns, kept), np.concatenate([own.ticks for own in parts]))


class Past:
    """A record has no answer yet, so the columns that tell of one may be absent, and a `where` passes over that."""

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.preprocessing is not None
        self.recipe, saved = recipe, recipe.preprocessing.saved
        self.saved = saved["history"]
        self.entries, self.ids = saved_entries(self.saved, self.saved["grid"]["zone"]), tuple(self.saved["id"])
        guarded = saved | {"entries": [self._guarded(own) for own in saved["entries"]]}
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
        table, kept = self.server(
            self._with_answers(table), inputs, [*time, *self.series], True, lambda _: None, self.ids
        )
        rows = self.rows_of(table, self.kinds)
        layout = Layout(time=time, series=next(iter(self.series), None), more_series=self.series[1:])
        _, _, times, rows.kept = placed(to_block(table, layout, self.recipe.source), layout, kept, self.recipe)
        assert times is not None
        return Timed(rows, np.where(rows.kept, ticks_of(times), 0).astype(self.saved["ticks"]))

    def rows_of(self, table: ArrowTable, names: Collection[str]) -> Rows:
        """Of a table that the entries of `[[preprocess]]` have been through."""
        columns = {}
        for name, at in zip(names, find_columns(list(names), table.column_names), strict=True):
            if at is None and name not in self.ids:
                fix = nearest(name, table.column_names)
                raise InputError(f"the data has no column {quoted(name)}, which [[history]] needs.\n{fix}")
            columns[name] = pa.nulls(len(table)) if at is None else arrow.whole(table.column(at))
        source, count = self.server.source.model_copy(update={"missing": ()}), len(table)
        kinds = {name: self.kinds[name] for name in columns}
        return Rows(columns, kinds, source, Faults.of_rows("the data", 0, count), np.ones(count, bool))

    def ids_of(self, rows: Rows) -> ArrowArray:
        """As text, with a null where there is none."""
        return arrow.whole(key_of(self.ids, rows, "source.id")) if self.ids else pa.nulls(len(rows), pa.string())

    def with_columns(self, data: Any, past: Any = None) -> ArrowTable:
        """The rows as they are given, and their history. One whose id the past has is that row of the past."""
        table = named_table(data, self.recipe)
        found, places = self.read(table), np.arange(len(table))
        if past is not None and (parts := [self.read(own) for own in self.tables(past)]):
            earlier = Timed.joined(parts)
            twins = pc.index_in(self.ids_of(found.rows), value_set=self.ids_of(earlier.rows), skip_nulls=True)
            is_new = arrow.is_null(twins)
            places = np.where(is_new, len(earlier.ticks) + np.cumsum(is_new) - 1, arrow.to_numpy(twins))
            found = Timed.joined([earlier, found.take(np.flatnonzero(is_new))])
        add_history(self.entries, *found)
        return self.beside(table, found.take(places).rows)

    def beside(self, table: ArrowTable, rows: Rows) -> ArrowTable:
        made = {name: arrow.with_nulls(rows.columns[name], ~rows.kept) for name in self.saved["made"]}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | made)

    def _with_answers(self, table: ArrowTable) -> ArrowTable:
        for name, at in zip(self.given_answers, find_columns(self.given_answers, table.column_names), strict=True):
            table = table.append_column(name, pa.nulls(len(table))) if at is None else table
        return table

    def _guarded(self, entry: dict[str, Any]) -> dict[str, Any]:
        text = entry.get("where")
        if not (answers := text and list(filter(self.is_answer, parse(text, "").columns))):
            return entry
        for name in map(re.escape, answers):
            text = re.sub(rf'(?i)(\b{name}|"{name}")\s+is\s+not\s+null\b', "true", text)
        unanswered = " or ".join(f"{in_quotes(name)} is null" for name in answers)
        return {"where": f"coalesce({enclosed(text)}::boolean, {unanswered})"}


def _like(rows: Rows, columns: dict[str, ArrowArray], kept: Values) -> Rows:
    return Rows(columns, dict(rows.kinds), rows.source, Faults.of_rows("the data", 0, len(kept)), kept)
