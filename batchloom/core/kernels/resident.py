"""Rows that lie in memory in many blocks, mapped or not, and are taken in any order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.kernels.compiled import FLOATS, LOOPS, Argument, address_of
from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of, ramps, ranges, stable_order
from batchloom.core.kernels.rows import Csr
from batchloom.core.kernels.stretches import Stretch, place_columns

_GUESSES_PER_BLOCK = 32
_WORK_PER_ROW = 32  # NumPy finds a row in the time that it copies so many bytes


class Resident:
    """C-contiguous blocks of one type and one shape of row, end to end."""

    def __init__(self, blocks: Sequence[Values]) -> None:
        self._blocks, self._offsets = blocks, offsets_of([len(block) for block in blocks])
        self.dtype, self.shape = blocks[0].dtype, (int(self._offsets[-1]), *blocks[0].shape[1:])
        assert all(block.dtype == self.dtype and block.shape[1:] == self.shape[1:] for block in blocks)
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._origins = np.array(list(map(address_of, blocks))) - self._offsets[:-1] * self.row_bytes
        # A row's top bits nearly always tell its block, which spares a search.
        self._shift = (self.shape[0] // (_GUESSES_PER_BLOCK * len(blocks))).bit_length()
        self._guesses = np.searchsorted(self._offsets[1:], np.arange(0, self.shape[0], 1 << self._shift), side="right")

    def __call__(self, ids: Index, lengths: Index | None = None) -> Values:
        """The rows. With `lengths`, so many rows from each id on, which must lie in one block."""
        out = np.empty((len(ids) if lengths is None else int(lengths.sum()), *self.shape[1:]), self.dtype)
        if not out.size:
            return out
        work = max(out.nbytes, _WORK_PER_ROW * len(ids))
        if LOOPS.pays("gather", work) and (addresses := self.addresses(ids)) is not None:
            size = 4 if self.row_bytes % 4 == 0 else 1
            counts = (np.ones(1, np.int64) if lengths is None else lengths.astype(np.int64)) * (self.row_bytes // size)
            items = out.reshape(-1).view(f"u{size}")
            if LOOPS.run("gather", addresses, len(ids), counts, lengths is not None, size, items) is not None:
                return out
        ids = ids if lengths is None else ramps(ids, lengths)
        numbers = np.searchsorted(self._offsets[1:], ids, side="right")
        order = stable_order(numbers)
        for start, stop in ranges(np.append(np.flatnonzero(changes(numbers[order])), len(ids))):
            own, number = order[start:stop], numbers[order[start]]
            out[own] = self._blocks[number].take(ids[own] - self._offsets[number], axis=0)
        return out

    def place(self, ids: Index, stretches: Sequence[Stretch], out: Values) -> None:
        """Some columns of the rows, into wider rows of a type that holds them."""
        work = max(len(ids) * self.row_bytes, _WORK_PER_ROW * len(ids))
        found = out.dtype in FLOATS and LOOPS.pays("gather_columns", work) and self.for_a_loop(ids, stretches)
        if not found or LOOPS.run("gather_columns", *found, out.shape[1], out) is None:
            place_columns(self(ids), stretches, out)

    def for_a_loop(self, ids: Index, stretches: Sequence[Stretch]) -> tuple[Argument, ...] | None:
        """The first arguments of one that gathers these columns of these rows."""
        if (addresses := self.addresses(ids)) is None:
            return None
        return addresses, len(ids), np.empty(0, self.dtype), self.row_bytes, np.array(stretches), len(stretches)

    @property
    def pieces(self) -> list[tuple["Resident", Sequence[Stretch]]]:
        return [(self, [Stretch(0, 0, math.prod(self.shape[1:]))])]

    def addresses(self, ids: Index) -> Index | None:
        """For a compiled loop. None where there are none."""
        if len(ids) and not 0 <= ids.min() <= ids.max() < self.shape[0]:
            raise IndexError(f"Rows {ids.min()} to {ids.max()} are not all among {self.shape[0]}.")
        found, table = np.empty(len(ids), np.int64), (self._guesses, self._shift, self._offsets[1:], self._origins)
        ran = LOOPS.run("locate", np.ascontiguousarray(ids, np.int64), len(ids), *table, self.row_bytes, found)
        return None if ran is None else found


@dataclass(frozen=True)
class ResidentPieces:
    """Rows whose columns lie in several matrices."""

    pieces: list[tuple[Resident, Sequence[Stretch]]]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.dtype.itemsize

    def __call__(self, ids: Index) -> Values:
        rows = np.empty((len(ids), self.shape[1]), self.dtype)
        for piece, stretches in self.pieces:
            piece.place(ids, stretches, rows)
        return rows


@dataclass(frozen=True)
class ResidentCsr:
    data: Resident
    indices: Resident
    indptr: Index
    """Over all the blocks."""
    width: int

    def __call__(self, ids: Index) -> Csr:
        starts = self.indptr.take(ids)
        sizes = self.indptr.take(ids + 1) - starts
        runs = starts[sizes > 0], sizes[sizes > 0]
        return Csr(self.data(*runs), self.indices(*runs), offsets_of(sizes), self.width)


def resident_of(blocks: Sequence[Values | Csr]) -> Resident | ResidentCsr:
    if not (sparse := [block for block in blocks if isinstance(block, Csr)]):
        return Resident([block for block in blocks if not isinstance(block, Csr)])
    indptr = offsets_of(np.concatenate([block.row_sizes for block in sparse]))
    data, indices = Resident([block.data for block in sparse]), Resident([block.indices for block in sparse])
    return ResidentCsr(data, indices, indptr, sparse[0].width)
