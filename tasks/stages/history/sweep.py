"""The aggregates of rows that are in the order of their key and their time, a range at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.values import TYPES
from batchloom.core.history.columns import scattered, to_column
from batchloom.core.history.entries import Aggregate, HistoryEntry
from batchloom.core.history.frames import Side, TimeSearch, before
from batchloom.core.kernels.aggregates import NO_INTEGER, Summary, aggregate, merged, summary_of
from batchloom.core.kernels.indexing import Index, Values, numbers_between, stable_order, steps
from batchloom.plans.plan import Plan
from batchloom.plans.planner import Range

_MOST_STEPS_READ = 4


@dataclass(frozen=True)
class Sweep:
    """Computes an entry's aggregates for ranges of the sorted rows.

    A long window is read only at its two ends, and a summary stands for each whole step between them.
    """

    entry: HistoryEntry
    offsets: Index
    """Where the rows of each key begin."""
    rows: Plan
    times: Plan
    arguments: list[Plan]
    step: int
    tile_rows: int
    tiles: int
    _summaries: dict[tuple[Aggregate, int], Summary] = field(default_factory=dict)

    def __call__(self, task: Range) -> list[Values]:
        """For the task's rows, sorted by tile: each one's place in its tile, its counts, and its other results as
        bits.

        A fourth array has the number of rows in each tile.
        """
        tiles, places = np.divmod(self.rows.read(*task), self.tile_rows)
        is_count = np.array(self.entry.are_counts)
        counts, others = np.empty((len(tiles), is_count.sum()), np.int64), np.empty((len(tiles), (~is_count).sum()))
        for start, stop in steps(len(tiles), self.step):
            stop_if_cancelled()
            results = self._aggregates(*self._bounds(task[0] + start, task[0] + stop)).reshape(-1, stop - start)
            counts[start:stop], others[start:stop] = results[is_count].view(np.int64).T, results[~is_count].T
        order, counts = stable_order(tiles), counts.astype(np.min_scalar_type(counts.max(initial=0)))
        found = (values.take(order, axis=0) for values in (places.astype(np.int32), counts, others))
        return [*found, np.bincount(tiles, minlength=self.tiles)]

    def _bounds(self, start: int, stop: int) -> tuple[Index, Index]:
        keys = numbers_between(self.offsets, start, stop)
        search, begins = TimeSearch(keys, self.times.read(start, stop), self.entry.zone), int(self.offsets[keys[0]])
        firsts = np.where(search.firsts, search.firsts + start, begins)
        find = partial(self._find, search, begins, start)
        low, high = np.stack([frame.bounds(find, np.arange(start, stop), firsts) for frame in self.entry.frames], 1)
        return low, high

    def _find(self, search: TimeSearch, begins: int, start: int, back: float, side: Side) -> Index:
        """Search `back` in time from each row.

        The range's first key `begins` before its `start`, maybe long before.
        """
        found = search.find(back, side)
        if early := int(found.searchsorted(1)) * (begins < start):
            early = min(early, int(search.firsts.searchsorted(1)))
            times = before(search.times[:early], back, self.entry.zone)
            if side == "right":
                times = times + 1 if times.dtype.kind == "i" else np.nextafter(times, np.inf)
            found[:early] = self.times[begins:start].search(times) + begins - start
        return found + start

    def _aggregates(self, low: Index, high: Index) -> Values:
        """The aggregates of the rows from `low` to `high`, in the shape (aggregates, windows, rows)."""
        first, last, step = int(low.min()), int(high.max()), self.step
        inner = range(-(-int(low.max()) // step), int(high.min()) // step)
        if last - first - len(inner) * step > _MOST_STEPS_READ * step:
            axis = int(len(low) == 1)
            halves = zip(np.array_split(low, 2, axis), np.array_split(high, 2, axis), strict=True)
            return np.concatenate([self._aggregates(*half) for half in halves], axis + 1)
        ends = [(first, inner.start * step), (inner.stop * step, last)] if inner else [(first, last)]
        values = [np.concatenate([plan.read(*end) for end in ends]) for plan in self.arguments]
        low, high, at = low - first, high - (first + len(inner) * step), ends[0][1] - first
        found = np.empty((len(self.entry.aggregates), *low.shape))
        for each, out in zip(self.entry.aggregates, found, strict=True):
            inside = merged(each.function, [self._summary(each, number) for number in inner]) if inner else None
            out[:] = aggregate(each.function, values[each.argument], low, high, inside, at).view(np.float64)
        return found

    def _summary(self, of: Aggregate, number: int) -> Summary:
        if (of, number) not in self._summaries:
            values = self.arguments[of.argument].read(number * self.step, (number + 1) * self.step)
            self._summaries[of, number] = summary_of(of.function, values)
        return self._summaries[of, number]


@dataclass(frozen=True)
class Swept:
    """An entry's aggregates, as `Sweep` has left them."""

    entry: HistoryEntry
    pieces: Sequence[Sequence[Plan]]
    """The places, the counts and the other results, each from every task."""
    starts: Index
    """By task and tile, where that tile's rows start in the task's pieces."""
    kinds: list[Kind]
    texts: list[ArrowArray]
    """For a column of text, what its numbers stand for."""

    def columns(self, tile: int, rows: int) -> list[ArrowArray]:
        bounds = self.starts[:, tile : tile + 2].tolist() if self.pieces else []
        if all(start == stop for start, stop in bounds):
            return [pa.nulls(rows, TYPES[kind]) for kind in self.kinds]
        places, *results = (
            np.concatenate([piece.read(*part) for piece, part in zip(pieces, bounds, strict=True)])
            for pieces in self.pieces
        )
        order = scattered(np.arange(len(places)), places, rows)
        has_no_key = order == NO_INTEGER
        counts, others = (iter(values.take(order, axis=0, mode="clip").T) for values in results)
        columns = []
        for is_count, kind, texts in zip(self.entry.are_counts, self.kinds, self.texts, strict=True):
            bits = next(counts).astype(np.int64) if is_count else np.ascontiguousarray(next(others))
            column = to_column(
                bits.view(float if kind == "number" else np.int64), "integer" if kind == "text" else kind
            )
            column = arrow.with_nulls(column, has_no_key)
            columns.append(texts.take(column) if kind == "text" else column)
        return columns
