"""Consecutive rows of the source, with the columns that the entries read and those that they have made so far."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key
from batchloom.core.columns.values import read_as
from batchloom.core.expressions.rows import Rows
from batchloom.core.history.columns import put_results, to_column
from batchloom.core.kernels.indexing import Values, offsets_of, overlaps
from batchloom.core.settings import Source
from batchloom.plans.plan import Plan
from batchloom.storage.cache.table import Cells
from batchloom.tasks.stages.history.sweep import Swept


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
                needed |= {column_key(name) for derived in each.entry.derived.values() for name in derived.columns}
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
            return to_column(times.view(np.int64), "time") if times.dtype.kind == "M" else arrow.from_numpy(times)
        found = overlaps(offsets_of(list(map(len, cells))), start, stop)
        pieces = [(cells[at].exact()[low:high], cells[at].block.facts["decimal"]) for at, low, high in found]
        if len({piece.type for piece, _ in pieces}) > 1 or any(mark == "," for _, mark in pieces):
            pieces = [(read_as(piece, self.kinds[name], Source(decimal=mark))[0], mark) for piece, mark in pieces]
        return pa.concat_arrays([piece for piece, _ in pieces]) if pieces[1:] else pieces[0][0]
