"""Consecutive rows of the source, with the columns that the entries read and those that they have made so far."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchloom.core.history.columns import put_results, spread, unpacked
from batchloom.core.history.entries import Entry
from batchloom.core.kernels.aggregates import NO_INTEGER
from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps
from batchloom.core.preprocess.rows import Rows
from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.kinds import Kind
from batchloom.core.tables.names import column_key
from batchloom.core.tables.values import read_as
from batchloom.storage.cache.table import Cells
from batchloom.tasks.plans.plan import Plan


@dataclass(frozen=True)
class Swept:
    """An entry's aggregates, as `Sweep` has left them."""

    entry: Entry
    pieces: Sequence[Plan]
    starts: Index
    """By piece and tile."""
    kinds: list[Kind]
    texts: list[ArrowArray]
    """For a column of text, what its numbers stand for."""

    def columns(self, tile: int, start: int, stop: int) -> list[ArrowArray]:
        parts = [
            piece.read(*own[tile : tile + 2].tolist()) for piece, own in zip(self.pieces, self.starts, strict=True)
        ]
        numbers, *results = np.concatenate(parts or [np.empty((0, 1 + len(self.kinds)))]).T
        places, columns = numbers.astype(np.int64) - start, []
        for bits, kind, texts in zip(results, self.kinds, self.texts, strict=True):
            values = spread(bits if kind == "number" else bits.view(np.int64), places, stop - start)
            is_text = texts is not None and kind == "text"
            columns.append(
                texts.take(arrow.from_numpy(values, values == NO_INTEGER)) if is_text else unpacked(values, kind)
            )
        return columns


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
            put_results(each.entry, rows, each.columns(tile, start, stop))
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
