"""Features that lie in several arrays: a block's own, and those that it borrows from the block it was made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, ramps
from batchloom.core.kernels.resident import Resident
from batchloom.core.kernels.stretches import Stretch, stretches_of
from batchloom.storage.arrays import Array
from batchloom.storage.cache.scanning import Scanned


class Loan(NamedTuple):
    array: Array
    scanned: Scanned
    stretches: list[Stretch]
    """Its columns that are features."""

    @property
    def width(self) -> int:
        return sum(each.width for each in self.stretches)

    @property
    def largest(self) -> float:
        return float(self.scanned.largest[self._sources].max())

    def lacks_values(self, rows: Mask) -> bool:
        return self.scanned.unknown is not None and bool(self.scanned.unknown[:, self._sources][rows].any())

    @property
    def _sources(self) -> Index:
        _, sources, widths = np.array(self.stretches).T
        return ramps(sources, widths)


def own_places(loans: Sequence[Loan], width: int) -> Index:
    """Of the features that are not borrowed."""
    is_own = np.ones(width, bool)
    for place, _, count in (each for loan in loans for each in loan.stretches):
        is_own[place : place + count] = False
    return np.flatnonzero(is_own)


def own_stretches(loans: Sequence[Loan], own_width: int) -> list[Stretch]:
    width = own_width + sum(loan.width for loan in loans)
    return stretches_of(own_places(loans, width), np.arange(own_width))


@dataclass(frozen=True)
class SideBySide:
    """Reads as one array, in the type that holds all of them."""

    arrays: tuple[Array, ...]
    stretches: tuple[tuple[Stretch, ...], ...]
    """Of each array."""

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), sum(each.width for own in self.stretches for each in own)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(array.dtype for array in self.arrays))

    @property
    def chunk_starts(self) -> Index:
        return max(self.arrays, key=lambda array: array.row_bytes).chunk_starts

    def read(self, start: int = 0, stop: int | None = None, out: Values | None = None) -> Values:
        stop = len(self) if stop is None else stop
        rows = np.empty((stop - start, self.shape[1]), self.dtype) if out is None else out
        for array, stretches in zip(self.arrays, self.stretches, strict=True):
            # A chunk at a time, which stays in the CPU's cache.
            for number in array.chunks_of(start, stop):
                first = number * array.chunk_rows
                chunk = Resident([array.read(first, min(len(array), first + array.chunk_rows))])
                low, high = max(start, first), min(stop, first + array.chunk_rows)
                chunk.place(np.arange(low - first, high - first), stretches, rows[low - start : high - start])
        return rows


Dense: TypeAlias = Array | SideBySide


def by_piece(blocks: Sequence[Dense]) -> list[tuple[list[Array], Sequence[Stretch]]]:
    """Each piece's arrays, end to end. Empty unless all the blocks lie in pieces, and in the same way."""
    pieced = [block for block in blocks if isinstance(block, SideBySide)]
    forms = {(block.stretches, *((array.dtype, array.shape[1]) for array in block.arrays)) for block in pieced}
    if len(pieced) < len(blocks) or len(forms) != 1:
        return []
    return [([block.arrays[at] for block in pieced], own) for at, own in enumerate(pieced[0].stretches)]
