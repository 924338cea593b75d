"""Consecutive rows of the source, with the columns that the entries read and those that they have made so far."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key
from batchloom.core.columns.values import TYPES, read_as
from batchloom.core.expressions.rows import Rows
from batchloom.core.history.columns import put_results, spread, unpacked
from batchloom.core.history.entries import Entry
from batchloom.core.kernels.aggregates import NO_INTEGER
from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps
from batchloom.core.settings import Source
from batchloom.storage.cache.table import Cells
from batchloom.tasks.plans.plan import Plan


@dataclass(frozen=True)
class Swept:
    """An entry's aggregates, as `Sweep` has left them."""

    entry: Entry
    pieces: Sequence[Sequence[Plan]]
    """The places, the counts and the other results, each from every task."""
    starts: Index
    """By task and tile."""
    kinds: list[Kind]
    texts: list[ArrowArray]
    """For a column of text, what its numbers stand for."""

    def columns(self, tile: int, rows: int) -> list[ArrowArray]:
        if not self.pieces:
            return [pa.nulls(rows, TYPES[kind]) for kind in self.kinds]
        bounds = self.starts[:, tile : tile + 2].tolist()
        places, *found = (
            np.concatenate([piece.read(*own) for piece, own in zip(pieces, bounds, strict=True)])
            for pieces in self.pieces
        )
        order = spread(np.arange(len(places)), places, rows)
        lacks = None if len(places) == rows else order == NO_INTEGER
        counts, others = (iter(_taken(own, order).T) for own in found)
        columns = []
        for is_count, kind, texts in zip(self.entry.are_counts, self.kinds, self.texts, strict=True):
            if is_count:
                columns.append(arrow.from_numpy(next(counts).astype(np.int64), lacks))
                continue
            values = np.ascontiguousarray(next(others)).view(np.float64 if kind == "number" else np.int64)
            column = unpacked(values, "integer" if kind == "text" else kind)
            column = column if lacks is None else arrow.with_nulls(column, lacks)
            columns.append(texts.take(column) if kind == "text" else column)
        return columns


def _taken(values: Values, order: Index) -> Values:
    """A row without a place gets any values."""
    return (
        values.take(order, axis=0, mode="clip")
        if len(values)
        else np.zeros((len(order), values.shape[1]), values.dtype)
    )


@dataclass(frozen=True)
class Tiles:
    size: int
    cells: dict[str, list[Cells] | Plan]
    kinds: dict[str, Kind]
    source: Source
    kept: Plan
    """The rows that have a time, and are neither bad nor left out by a `where`."""
    swept: tuple[Swept, ...] = ()

    def __len__(self) -> int:
        return -(-len(self.kept) // self.size)

    def rows(self, tile: int, wanted: Collection[str]) -> Rows:
        """Only what the wanted columns need is read, or derived."""
        start, stop = tile * self.size, min((tile + 1) * self.size, len(self.kept))
        needed, used = set(map(column_key, wanted)), []
        for each in reversed(self.swept):
            if needed & set(map(column_key, each.entry.makes)):
                needed |= {column_key(name) for own in each.entry.derived.values() for name in own.columns}
                used.append(each)
        columns = {name: self._column(name, start, stop) for name in self.cells if column_key(name) in needed}
        faults = Faults.of_rows("the source", start, stop - start)
        rows = Rows(
            columns, {name: self.kinds[name] for name in columns}, self.source, faults, self.kept.read(start, stop)
        )
        for each in reversed(used):
            put_results(each.entry, rows, each.columns(tile, stop - start))
        return rows

    def _column(self, name: str, start: int, stop: int) -> ArrowArray:
        if isinstance(cells := self.cells[name], Plan):
            times: Values = cells.read(start, stop)
            return unpacked(times.view(np.int64), "time") if times.dtype.kind == "M" else arrow.from_numpy(times)
        found = overlaps(offsets_of(list(map(len, cells))), start, stop)
        pieces = [(cells[at].exact()[low:high], cells[at].block.facts["decimal"]) for at, low, high in found]
        if len({own.type for own, _ in pieces}) > 1 or any(mark == "," for _, mark in pieces):
            pieces = [(read_as(own, self.kinds[name], Source(decimal=mark))[0], mark) for own, mark in pieces]
        return pa.concat_arrays([own for own, _ in pieces]) if pieces[1:] else pieces[0][0]
