"""Columns of numbers that lie in many arrays, read as the rows of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.stretches import Stretch, place_columns
from batchloom.storage.arrays import Array


class MatrixPiece(NamedTuple):
    start: int
    """Its first row."""
    array: Array
    stretches: tuple[Stretch, ...] = ()
    """Empty where the array's rows are taken whole."""
    missing: Sequence[Sequence[int]] = ()
    """The array's columns that have a NaN, each with their number."""


@dataclass(frozen=True)
class Matrix:
    pieces: Sequence[MatrixPiece]
    shape: tuple[int, ...]
    wider: np.dtype[Any] | None = None
    """The type that it is read in, unless that is the one that holds all its arrays."""

    @classmethod
    def joined(cls, arrays: Sequence[Array], wider: np.dtype[Any] | None = None) -> "Matrix":
        """Arrays of any shape, end to end."""
        starts = np.cumsum([0, *map(len, arrays)]).tolist()
        return cls(list(map(MatrixPiece, starts, arrays)), (starts[-1], *arrays[0].shape[1:]), wider)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return self.wider or np.result_type(*{piece.array.dtype for piece in self.pieces} or [np.float32])

    @property
    def chunk_starts(self) -> Index:
        widest = max((piece.array.row_bytes for piece in self.pieces), default=0)
        starts = (each.array.chunk_starts + each.start for each in self.pieces if 2 * each.array.row_bytes > widest)
        return np.unique(np.concatenate([np.zeros(1, np.int64), *starts]))

    def read(self, start: int, stop: int, out: Values | None = None) -> Values:
        """`out` may have a wider type. Places that no column goes to keep what they had."""
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype) if out is None else out
        starts, stops = self._bounds
        for at in np.flatnonzero((starts < stop) & (stops > start)).tolist():
            first, array, stretches, _ = piece = self.pieces[at]
            low, high = max(start, first), min(stop, first + len(array))
            target = rows[low - start : high - start]
            if not self.is_whole(piece):
                place_columns(array.read(low - first, high - first), stretches, target)
            elif array.dtype == rows.dtype:
                array.read(low - first, high - first, target)
            else:
                target[:] = array.read(low - first, high - first)
        return rows

    def missing(self) -> Index:
        """By column, the number of NaNs."""
        counts = np.zeros(self.shape[1], np.int64)
        for piece in self.pieces:
            for column, count in piece.missing:
                for place, source, width in piece.stretches:
                    if source <= column < source + width:
                        counts[place + column - source] += count
        return counts

    def is_whole(self, piece: MatrixPiece) -> bool:
        is_as_wide = piece.array.shape[1:] == self.shape[1:]
        return not piece.stretches or (is_as_wide and piece.stretches == (Stretch(0, 0, self.shape[1]),))

    @cached_property
    def _bounds(self) -> tuple[Index, Index]:
        starts = np.array([piece.start for piece in self.pieces], np.int64)
        return starts, starts + np.array([len(piece.array) for piece in self.pieces], np.int64)
