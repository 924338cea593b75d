"""The tasks of `encode`: `count` chooses one column's vocabulary, and `code` puts all their codes side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns.blocks import Coded
from batchloom.core.columns.vocabulary import MISSING, UNSEEN
from batchloom.core.kernels.indexing import Index, Values, offsets_of, ranges, steps, with_room
from batchloom.core.limits import MAX_CATEGORIES, too_many_categories
from batchloom.core.settings import SUBSETS
from batchloom.core.transforms.column import Column
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.cache.table import Cells
from batchloom.storage.fs.base import Folder
from batchloom.storage.texts import text_arrays, texts_of

UNUSED, ONLY_CODED = -2, -1  # a row's use, where it is not the number of its subset
MOST_NAMED = 1000  # of the commonest values, for warnings

_BYTES_PER_VALUE = 80  # besides its text, while a vocabulary is counted and sorted
_CHUNKS_AT_A_TIME = 4


@dataclass(frozen=True)
class Segment:
    """Consecutive blocks of one column."""

    blocks: list[Cells]
    uses: Parcel

    def read(self) -> Coded:
        """The segment's cells. A value is listed once for each block that has it."""
        import pyarrow as pa

        return Coded(self.cells(), pa.concat_arrays(self._each(Cells.values)))

    def cells(self) -> Index:
        """Each row's place among the values of `read`, or `MISSING`."""
        rows, first = offsets_of([len(block.block) for block in self.blocks]), 0
        cells = np.empty(rows[-1], np.int64)
        for block, codes, (start, stop) in zip(self.blocks, self._each(Cells.codes), ranges(rows), strict=True):
            places = np.add(codes, first, out=cells[start:stop], dtype=np.int64)
            places[np.flatnonzero(codes == MISSING)] = MISSING
            first += block.value_count
        return cells

    def _each(self, read: Callable[[Cells], Any]) -> list[Any]:
        return self.blocks[0].block.part.folder.overlapping(read, self.blocks)


@dataclass(frozen=True)
class CountTask:
    name: str
    rule: Column
    segments: list[Segment]
    scratch: Folder
    known: Parcel | None
    """The vocabulary that `[fit]` takes over."""
    appends: bool


@dataclass(frozen=True)
class FittedColumn:
    codes: list[Parcel]
    """For each segment, the codes of its distinct cells, in the shape (cells, items)."""
    unknown: list[float]
    """By subset, the share of its values that the vocabulary lacks."""
    vocabulary: Parcel
    """The vocabulary's offsets, text and counts."""
    new: list[str]
    """The first few of the values that fitting would add."""
    new_count: int


def count(memory: int, task: CountTask) -> FittedColumn | int:
    """Fit a column in one pass. If its values need more than `memory`, give how many there were until then."""
    from batchloom.core.columns import arrow
    from batchloom.core.transforms.codes import choose

    rule, tally = task.rule, _Counter(task)
    for segment in task.segments:
        stop_if_cancelled()
        tally.add(segment)
        if rule.is_hot and min(len(tally.common()), rule.max_size or np.inf) > MAX_CATEGORIES:
            raise too_many_categories(task.name)
        if 3 * tally.dictionary.values.nbytes + _BYTES_PER_VALUE * len(tally.dictionary) > memory:
            return len(tally.dictionary)

    values, counts, known, candidates = tally.dictionary.values, tally.counts, tally.known, tally.common()
    del tally.dictionary
    room = None if rule.max_size is None else max(0, rule.max_size - known)
    new = choose(values, counts, candidates[candidates >= known], room, rule.is_hot)
    chosen = np.concatenate([np.arange(known), new]) if task.known is None or task.appends else np.arange(known)
    if rule.is_hot and len(chosen) > MAX_CATEGORIES:
        raise too_many_categories(task.name)
    places = np.full(len(values), UNSEEN, np.int32)
    places[chosen] = np.arange(len(chosen), dtype=np.int32)
    vocabulary = [*text_arrays(values.take(arrow.from_numpy(chosen))).values(), counts[chosen]]
    return FittedColumn(
        *tally.finish(places),
        pack(task.scratch, "vocabulary", vocabulary),
        values.take(arrow.from_numpy(new[: MAX_CATEGORIES if rule.is_hot else MOST_NAMED])).to_pylist(),
        len(new),
    )


class _Counter:
    """Counts a column's texts by their numbers. The last two counts are those of `UNSEEN` and `MISSING`."""

    def __init__(self, task: CountTask) -> None:
        from batchloom.core.transforms.dictionary import Dictionary

        self._task, self._segments, self.dictionary = task, list[Parcel](), Dictionary()
        self.known = len(self.dictionary.add(texts_of(*unpack(task.known)))) if task.known else 0
        self.counts = np.zeros(0, np.int64)

    def add(self, segment: Segment) -> None:
        from batchloom.core.columns import arrow
        from batchloom.core.transforms.codes import Items

        task, cells, (uses,) = self._task, segment.read(), unpack(segment.uses)
        items, is_used = Items.of(cells.values, task.rule), uses != UNUSED
        if is_used.all():
            by_item = self.dictionary.add(items.values)
        else:  # such as the rows outside a range of time, which may be most
            wanted = items.used_by(cells.codes[is_used])
            by_item = np.full(len(items.values), UNSEEN, np.int32)
            by_item[wanted] = self.dictionary.add(items.values.filter(arrow.from_numpy(wanted)))
        numbers = items.by_cell(by_item, task.rule)

        self.counts[-2:] = 0
        self.counts = with_room(self.counts, len(self.dictionary) + 2)
        # Counting all the rows and taking the others off is quicker than picking the train rows.
        others = np.flatnonzero(uses != 0)
        other_cells, other_uses, in_train = cells.codes[others], uses[others], np.zeros(len(numbers), np.int64)
        np.add.at(in_train, cells.codes, 1)
        np.add.at(in_train, other_cells, -1)
        np.add.at(self.counts, numbers.ravel(), np.broadcast_to(in_train[:, None], numbers.shape).ravel())
        held_out = [numbers.take(other_cells[other_uses == subset], axis=0) for subset in range(1, len(SUBSETS))]
        self._segments.append(pack(task.scratch, f"numbers{len(self._segments)}", [numbers, *held_out]))

    def common(self) -> Index:
        return np.flatnonzero(self.counts[:-2] >= max(1, self._task.rule.min_count))

    def finish(self, places: Values) -> tuple[list[Parcel], list[float]]:
        """Gives `FittedColumn.codes` and `unknown`. `places` has each text's place in the vocabulary, or `UNSEEN`."""
        from batchloom.core.transforms.codes import as_codes, known_first

        table = as_codes(np.append(places, np.array([UNSEEN, MISSING], np.int32)), self._task.rule)
        is_unknown, counts = np.append(places < 0, [False, False]), self.counts[: len(places)]
        codes, totals = list[Parcel](), np.zeros((len(SUBSETS), 2), np.int64)
        totals[0] = counts[places < 0].sum(), counts.sum()
        for segment in self._segments:
            numbers, *held_out = unpack(segment)
            totals[1:] += [(np.count_nonzero(is_unknown.take(ids)), np.count_nonzero(ids >= 0)) for ids in held_out]
            codes.append(pack(self._task.scratch, f"codes{len(codes)}", [known_first(table.take(numbers))]))
        return codes, (totals[:, 0] / np.maximum(1, totals[:, 1])).tolist()


@dataclass(frozen=True)
class CodeTask:
    columns: list[tuple[Column, slice, Segment, Parcel | None]]
    """Each column's rule, its place in a row, its cells, and unless it is hashed the codes that those were given."""
    codes: Array


def code(_: None, task: CodeTask) -> None:
    import pyarrow as pa

    from batchloom.core.columns import arrow, matrix
    from batchloom.core.transforms.codes import look_up

    array = task.codes
    by_column = np.empty(array.shape[::-1], array.dtype)
    for rule, place, segment, by_cell in task.columns:
        codes = unpack(by_cell)[0].take(segment.cells(), axis=0) if by_cell else look_up(segment.read(), rule, None)
        by_column[place] = codes.T
    table = pa.table({str(number): arrow.from_numpy(column) for number, column in enumerate(by_column)})
    for start, stop in steps(len(array), _CHUNKS_AT_A_TIME * array.chunk_rows):
        array.write(matrix.to_rows(table.slice(start, stop - start)), start)
