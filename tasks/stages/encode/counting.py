"""One pass over a column: number its texts, count them in the train rows, and choose its vocabulary."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.indexing import Index, Values, offsets_of, with_room
from batchloom.core.limits import MAX_CATEGORIES, too_many_categories
from batchloom.core.tables.blocks import Coded
from batchloom.core.tables.vocabulary import UNSEEN
from batchloom.core.transforms.column import Column
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.fs.base import Folder
from batchloom.storage.texts import text_arrays, texts_of
from batchloom.tasks.views.text import TextBlock

UNUSED, ONLY_LISTED = -2, -1  # a row's use, where it is not the number of its subset
MOST_NAMED = 1000  # of the commonest values, for warnings

_BYTES_PER_VALUE = 80  # besides its text, while a vocabulary is counted and sorted


@dataclass(frozen=True)
class Piece:
    """Consecutive blocks of one column."""

    blocks: list[TextBlock]
    uses: Parcel

    def read(self) -> Coded:
        """A value comes once for each block that has it."""
        import pyarrow as pa

        blocks = self.blocks[0].block.part.folder.overlapping(TextBlock.read, self.blocks)
        firsts = offsets_of([len(block.values) for block in blocks]).astype(np.int32)
        # The sign of MISSING, shifted over all the bits, keeps it as it is.
        codes = [(own.codes + first) | (own.codes >> 31) for own, first in zip(blocks, firsts, strict=False)]
        return Coded(np.concatenate(codes), pa.concat_arrays([block.values for block in blocks]))


@dataclass(frozen=True)
class Counting:
    name: str
    rule: Column
    pieces: list[Piece]
    scratch: Folder
    source_rows: int
    """Under `min_count = 0`, the values of these first rows are kept also where train lacks them."""
    known: Parcel | None
    """The vocabulary that `[fit]` takes over."""
    appends: bool


@dataclass(frozen=True)
class Counted:
    numbers: list[Parcel]
    """For each piece, (rows, items): the numbers of the texts, `UNSEEN` or `MISSING`."""
    places: Parcel
    """By number: the place in the vocabulary, or `UNSEEN`."""
    vocabulary: Parcel
    """Its offsets, text and counts."""
    new: list[str]
    """The first few of the values that fitting would add."""
    new_count: int
    unseen: list[str]
    """Under `min_count = 0`: the values that only held-out files have."""


def count(memory: int, task: Counting) -> Counted | int:
    """Gives the number of distinct values so far, as soon as they need more than `memory`."""
    from batchloom.core.tables import arrow
    from batchloom.core.transforms.codes import Items, choose
    from batchloom.core.transforms.dictionary import Dictionary

    rule, dictionary = task.rule, Dictionary()
    numbers: list[Parcel] = []
    known = len(dictionary.add(texts_of(*unpack(task.known)))) if task.known else 0
    counts, is_listed = np.zeros(0, np.int64), np.zeros(0, bool)
    for piece in task.pieces:
        stop_if_cancelled()
        cells, (uses,) = piece.read(), unpack(piece.uses)
        items, is_unused = Items.of(cells.values, rule), uses == UNUSED
        if is_unused.any():  # such as the rows outside a range of time, which may be most
            wanted = items.used_by(cells.codes[~is_unused])
            by_item = np.full(len(items.values), UNSEEN, np.int32)
            by_item[wanted] = dictionary.add(items.values.filter(arrow.from_numpy(wanted)))
        else:
            by_item = dictionary.add(items.values)
        found = items.by_row(by_item, cells.codes, rule)
        # The last two places take what is counted for UNSEEN and MISSING.
        counts[-2:], is_listed[-2:] = 0, False
        counts, is_listed = (with_room(own, len(dictionary) + 2) for own in (counts, is_listed))
        np.add.at(counts, found[uses == 0].ravel(), 1)
        if rule.min_count == 0:
            is_listed[found[~is_unused & (np.arange(len(uses)) < task.source_rows - piece.blocks[0].start)]] = True
        if rule.is_hot and min(len(_common(rule, counts, is_listed)), rule.max_size or np.inf) > MAX_CATEGORIES:
            raise too_many_categories(task.name)
        if 3 * dictionary.values.nbytes + _BYTES_PER_VALUE * len(dictionary) > memory:
            return len(dictionary)
        narrow = found.astype(np.min_scalar_type(-len(dictionary) - 1), copy=False)
        numbers.append(pack(task.scratch, str(len(numbers)), [narrow]))

    values = dictionary.values
    del dictionary
    candidates = _common(rule, counts, is_listed)
    room = None if rule.max_size is None else max(0, rule.max_size - known)
    new = choose(values, counts, candidates[candidates >= known], room, rule.is_hot)
    chosen = np.concatenate([np.arange(known), new]) if task.known is None or task.appends else np.arange(known)
    if rule.is_hot and len(chosen) > MAX_CATEGORIES:
        raise too_many_categories(task.name)
    places = np.full(len(values), UNSEEN, np.int32)
    places[chosen] = np.arange(len(chosen), dtype=np.int32)
    vocabulary = [*text_arrays(values.take(arrow.from_numpy(chosen))).values(), counts[chosen]]
    unseen = _unseen(task, numbers, places) if rule.min_count == 0 else new[:0]
    return Counted(
        numbers,
        pack(task.scratch, "places", [places]),
        pack(task.scratch, "vocabulary", vocabulary),
        values.take(arrow.from_numpy(new[: MAX_CATEGORIES if rule.is_hot else MOST_NAMED])).to_pylist(),
        len(new),
        values.take(arrow.from_numpy(unseen[:MAX_CATEGORIES])).to_pylist(),
    )


def _common(rule: Column, counts: Index, is_listed: Values) -> Index:
    return np.flatnonzero(counts[:-2] >= rule.min_count if rule.min_count else is_listed[:-2] | (counts[:-2] > 0))


def _unseen(task: Counting, numbers: list[Parcel], places: Values) -> Index:
    is_used = np.zeros(len(places) + 2, bool)
    for piece, own in zip(task.pieces, numbers, strict=True):
        is_used[unpack(own)[0][unpack(piece.uses)[0] != UNUSED]] = True
    return np.flatnonzero(is_used[:-2] & (places < 0))
