"""Rows that lie in memory in many blocks, mapped or not, and are taken in any order."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from batchloom.core.kernels.compiler import COMPILER
from batchloom.core.kernels.indexing import Index, Values, offsets_of, ramps
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.kernels.stretches import Stretch

Take = Callable[[Index], Rows]

_GUESSES_PER_BLOCK = 32
_LEAST_RUN = 64  # bytes; NumPy is quicker with a narrower row
_WIDEST_ITEM = 1 << 14  # bytes; NumPy refuses a view of all memory with wider items, whose size would overflow


class Resident:
    """C-contiguous blocks of one type and one shape of row, end to end.

    One view spans all the memory from the lowest block to the highest, with a row starting at every byte. So a single
    index takes rows from any of the blocks, and what lies between them is never touched.
    """

    def __init__(self, blocks: Sequence[Values]) -> None:
        self.dtype, self.shape = blocks[0].dtype, (sum(map(len, blocks)), *blocks[0].shape[1:])
        assert all(block.dtype == self.dtype and block.shape[1:] == self.shape[1:] for block in blocks)
        assert all(block.flags.c_contiguous for block in blocks)
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._blocks = [block for block in blocks if block.size] or [np.empty(0, np.uint8)]
        offsets = offsets_of([len(block) for block in self._blocks])
        addresses = np.array([block.ctypes.data for block in self._blocks])
        lowest, highest = self._blocks[addresses.argmin()], self._blocks[addresses.argmax()]
        size = int(np.ptp(addresses)) + highest.nbytes
        self._memory = as_strided(lowest.reshape(-1).view(np.uint8), (size,), (1,), writeable=False)
        # Where row 0 would be in that memory, if each block reached back so far.
        self._origins, self._ends = addresses - addresses.min() - offsets[:-1] * self._row_bytes, offsets[1:]
        # A row's top bits nearly always tell its block, which spares a search.
        self._shift = (self.shape[0] // (_GUESSES_PER_BLOCK * len(blocks))).bit_length()
        self._guesses = np.searchsorted(self._ends, np.arange(0, self.shape[0], 1 << self._shift), side="right")

    def __call__(self, ids: Index) -> Values:
        shape, size = (len(ids), *self.shape[1:]), self._row_bytes
        if not (len(ids) and size):
            return np.empty(shape, self.dtype)
        if size >= _LEAST_RUN and COMPILER.loops():
            return self.runs(ids, np.ones(len(ids), np.int64))
        if len(self._blocks) == 1 and ids.min() >= 0:
            return self._blocks[0].take(ids, axis=0)
        if size > _WIDEST_ITEM:
            rows = np.concatenate([self._memory[start : start + size] for start in self._starts(ids).tolist()])
        else:
            every_row: Values = np.ndarray(len(self._memory) - size + 1, f"V{size}", self._memory, strides=(1,))
            rows = every_row[self._starts(ids)]
        return rows.view(self.dtype).reshape(shape)

    def runs(self, firsts: Index, lengths: Index) -> Values:
        """So many rows from each of `firsts` on. A run lies in one block, and is not empty."""
        out = np.empty((int(lengths.sum()), *self.shape[1:]), self.dtype)
        if not out.size or not (loops := COMPILER.loops(out.nbytes)):
            return self(ramps(firsts, lengths))
        loops.copy_runs(self._memory, self._starts(firsts), lengths * self._row_bytes, out.reshape(-1).view(np.uint8))
        return out

    def _starts(self, ids: Index) -> Index:
        if not 0 <= ids.min() <= ids.max() < self.shape[0]:
            raise IndexError(f"Rows {ids.min()} to {ids.max()} are not all among {self.shape[0]}.")
        blocks = self._guesses.take(ids >> self._shift)
        later = np.flatnonzero(self._ends.take(blocks) <= ids)
        blocks[later] = np.searchsorted(self._ends, ids[later], side="right")
        starts: Index = self._origins.take(blocks) + ids * np.int64(self._row_bytes)
        return starts


class Block(NamedTuple):
    start: int
    """Its first row in a matrix."""
    values: Values
    stretches: tuple[Stretch, ...] = ()
    """Where its columns go. Empty where its rows are the matrix's as they stand."""


class ResidentMatrix:
    """Rows whose columns lie in several blocks side by side. Blocks that are alike are taken from together."""

    def __init__(self, blocks: Sequence[Block], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        alike = defaultdict(list)
        for block in (block for block in blocks if block.values.size):
            alike[block.stretches, block.values.dtype, block.values.shape[1:]].append(block)
        self._bounds = np.unique([0, *(row for start, values, _ in blocks for row in (start, start + len(values)))])
        self._lanes = [
            (Resident([each.values for each in lane]), lane[0].stretches, self._shifts(lane)) for lane in alike.values()
        ]

    def __call__(self, ids: Index) -> Values:
        if len(self._lanes) == 1 and not self._lanes[0][1]:
            return self._lanes[0][0](ids).astype(self._dtype, copy=False)
        rows, spans = np.empty((len(ids), *self._shape[1:]), self._dtype), None
        for lane, stretches, shifts in self._lanes:
            which: Index | slice = slice(None)
            places = ids
            if shifts is not None:
                spans = np.searchsorted(self._bounds, ids, side="right") - 1 if spans is None else spans
                which = np.flatnonzero((shift := shifts.take(spans)) >= 0)
                places = ids[which] - shift[which]
            values = lane(places)
            if not stretches:
                rows[which] = values
            for place, source, width in stretches:
                rows[which, place : place + width] = values[:, source : source + width]
        return rows

    def _shifts(self, blocks: Sequence[Block]) -> Index | None:
        """At each bound: how many earlier rows these blocks lack, or -1 if they lack that one. None: they have all."""
        shifts, before = np.full(len(self._bounds), -1), 0
        for start, values, _ in blocks:
            shifts[slice(*np.searchsorted(self._bounds, [start, start + len(values)]))] = start - before
            before += len(values)
        return None if before == self._shape[0] else shifts


@dataclass(frozen=True)
class ResidentCsr:
    data: Resident
    indices: Resident
    indptr: Resident
    """Over all the blocks."""
    width: int

    def __call__(self, ids: Index) -> Csr:
        starts = self.indptr(ids)
        sizes = self.indptr(ids + 1) - starts
        runs = starts[sizes > 0], sizes[sizes > 0]
        return Csr(self.data.runs(*runs), self.indices.runs(*runs), offsets_of(sizes), self.width)


def resident_of(blocks: Sequence[Values | Csr]) -> Resident | ResidentCsr:
    if not (sparse := [block for block in blocks if isinstance(block, Csr)]):
        return Resident([np.ascontiguousarray(block) for block in blocks])
    indptr = offsets_of(np.concatenate([block.row_sizes for block in sparse]))
    data, indices = Resident([block.data for block in sparse]), Resident([block.indices for block in sparse])
    return ResidentCsr(data, indices, Resident([indptr]), sparse[0].width)
