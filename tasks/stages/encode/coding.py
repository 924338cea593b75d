"""A piece of the rows at a time: the codes of all the text columns, side by side."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, steps
from batchloom.core.settings import SUBSETS
from batchloom.core.tables.vocabulary import MISSING, UNSEEN
from batchloom.core.transforms.column import Column
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, unpack
from batchloom.tasks.stages.encode.counting import Piece


@dataclass(frozen=True)
class Numbered:
    """A piece of a column, as counting has left it."""

    numbers: Parcel
    places: Parcel


@dataclass(frozen=True)
class Coding:
    columns: list[tuple[Column, slice, Numbered | Piece]]
    """Each one's rule, its place in a row, and its values. A hashed column's are still text."""
    uses: Parcel
    codes: Array


def code(_: None, task: Coding) -> Index:
    """Gives (columns, 2, subsets): how many values each subset has, and how many of them are unknown."""
    from batchloom.core.transforms.codes import as_codes, known_first, look_up

    (uses,), array = unpack(task.uses), task.codes
    in_subsets = [(uses == number)[:, None] for number in range(len(SUBSETS))]
    by_column, counts = np.empty(array.shape[::-1], array.dtype), np.zeros((len(task.columns), 2, len(SUBSETS)), int)
    for at, (rule, place, source) in enumerate(task.columns):
        if isinstance(source, Piece):
            by_column[place] = look_up(source.read(), rule, None).T
            continue
        (numbers,), (places,) = unpack(source.numbers), unpack(source.places)
        table = as_codes(np.append(places, np.array([UNSEEN, MISSING], np.int32)), rule).astype(array.dtype)
        codes: Values = table.take(numbers)
        is_value = numbers >= 0
        for row, which in zip(counts[at], (is_value, is_value & (codes == table[UNSEEN])), strict=True):
            row[:] = [np.count_nonzero(which & own) for own in in_subsets]
        by_column[place] = known_first(codes).T
    for start, stop in steps(len(array), array.chunk_rows):
        array.write(by_column[:, start:stop].T, start)
    return counts
