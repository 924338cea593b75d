"""Where the mover takes rows from: rows that are stored, and rows that are derived from those.

A source never says how its rows are reached. The mover opens what is stored, by mapping it or by reading a range, and
`opened` derives the rest.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from batchloom.core.kernels.indexing import Index, Values, steps
from batchloom.core.kernels.resident import Take, resident_of
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense
from batchloom.plans.plan import as_plan, counting
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix

BOOKKEEPING_BYTES = 48  # of index arrays, for each row that a task handles

_ROWS_OF_WINDOWS = 1 << 17


class Readable(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def chunk_starts(self) -> Index:
        """For dense rows: a read from one of these to another wastes nothing."""

    def read(self, start: int, stop: int) -> Rows: ...


Opener = Callable[[Readable, int, int], Take]
"""Gives a way to take stored rows by their ids, which lie in this range. What is taken is the taker's to change."""


@dataclass(frozen=True)
class SparseRows:
    """Sparse rows whose entries lie in many blocks."""

    data: Matrix
    indices: Matrix
    indptr: Array
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indptr) - 1, self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def chunk_starts(self) -> Index:
        return self.indptr.chunk_starts

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.indptr.read(start, stop + 1)
        first, last = int(indptr[0]), int(indptr[-1])
        return Csr(self.data.read(first, last), self.indices.read(first, last), indptr - first, self.width)


class Derived:
    """Each row is a function of the same row of each input.

    It is applied only to the rows that are taken, so a row that was left out cannot fail the run.
    """

    def __init__(
        self, function: Callable[..., Rows], *inputs: Readable, dtype: DTypeLike | None = None, width: int | None = None
    ) -> None:
        """Its type and the shape of a row are those of the first input, unless they are given."""
        self.function, self.inputs = function, inputs
        self.shape: tuple[int, ...] = inputs[0].shape if width is None else (inputs[0].shape[0], width)
        self.dtype: np.dtype[Any] = inputs[0].dtype if dtype is None else np.dtype(dtype)

    @property
    def chunk_starts(self) -> Index:
        return max((each.chunk_starts for each in self.inputs), key=len)

    def read(self, start: int, stop: int) -> Rows:
        return self.function(*(each.read(start, stop) for each in self.inputs))

    def open(self, opener: Opener, start: int, stop: int) -> Take:
        takes = [opened(each, start, stop, opener) for each in self.inputs]
        return lambda ids: self.function(*(take(ids) for take in takes))


class Picked(Derived):
    """Row i is made by `pick(take, ids)` of the input's rows from i to i + `reach`."""

    def __init__(
        self, pick: Callable[[Take, Index], Rows], rows: Readable, shape: tuple[int, ...], reach: int = 0
    ) -> None:
        super().__init__(pick, rows)
        self.shape, self._reach = shape, reach

    def read(self, start: int, stop: int) -> Rows:
        return opened(self, start, stop)(np.arange(start, stop))

    def open(self, opener: Opener, start: int, stop: int) -> Take:
        count = self.inputs[0].shape[0]
        take = opened(self.inputs[0], min(start, count - 1), min(stop + self._reach, count), opener)
        return lambda ids: self.function(take, ids)


def windows_of(rows: Readable, length: int, step: int) -> Picked:
    """Row i is the `length` rows from i on, `step` apart."""
    reach, shape = (length - 1) * step, (length, *rows.shape[1:])
    return Picked(partial(_windows, np.arange(length) * step), rows, (rows.shape[0] - reach, *shape), reach)


def _windows(offsets: Index, take: Take, ids: Index) -> Values:
    # A few at a time, since the ids of a window's rows may be larger than the rows.
    tiles = steps(len(ids), max(1, _ROWS_OF_WINDOWS // len(offsets))) or [(0, 0)]
    rows = dense(concatenate([take((ids[start:stop, None] + offsets).ravel()) for start, stop in tiles]))
    return rows.reshape(len(ids), len(offsets), *rows.shape[1:])


def with_zeros(rows: Readable, shape: tuple[int, ...]) -> Picked:
    """The rows, each of this shape, and after them one row of zeros."""
    return Picked(partial(_or_zeros, rows.shape[0], shape, rows.dtype), rows, (rows.shape[0] + 1, *shape))


def _or_zeros(count: int, shape: tuple[int, ...], dtype: np.dtype[Any], take: Take, ids: Index) -> Values:
    rows = np.zeros((len(ids), *shape), dtype)
    if len(real := np.flatnonzero(ids < count)):
        rows[real] = dense(take(ids[real])).reshape(len(real), *shape)
    return rows


def _read_range(stored: Readable, start: int, stop: int) -> Take:
    take = resident_of([stored.read(start, stop)])
    return lambda ids: take(ids - start)


def opened(source: Readable, start: int, stop: int, opener: Opener = _read_range) -> Take:
    """Hands out any of the rows in this range."""
    return source.open(opener, start, stop) if isinstance(source, Derived) else opener(source, start, stop)


def stored_in(source: Readable) -> list[Readable]:
    """The sources that it is derived from in the end, or else itself."""
    return [each for input in source.inputs for each in stored_in(input)] if isinstance(source, Derived) else [source]


def bytes_per_row(rows: Readable) -> int:
    return math.prod(rows.shape[1:]) * rows.dtype.itemsize


def widest_row(source: Readable) -> int:
    """The most bytes that a dense row takes on its way."""
    inputs: Sequence[Readable] = source.inputs if isinstance(source, Derived) else ()
    return max([bytes_per_row(source), *map(widest_row, inputs)])


def pieces_of(source: Readable, limit: int) -> tuple[Index, int]:
    """Bounds of ranges that take about `limit` bytes to open and hand out, and the bytes of all when open."""
    stored = stored_in(source)
    if isinstance(stored[0], SparseRows):
        return sparse_pieces(stored[0].indptr, limit)
    count, row_bytes, chunk_starts = source.shape[0], sum(map(bytes_per_row, stored)), source.chunk_starts
    widest = max(1, widest_row(source))
    bounds = np.arange(0, count, max(1, limit // (widest + BOOKKEEPING_BYTES)))
    # Each bound goes back to the start of its chunk, where that is within reach.
    before = chunk_starts[np.searchsorted(chunk_starts, bounds, side="right") - 1]
    moved = np.where(bounds - before < limit // widest, before, bounds)
    return np.union1d(moved, [count]), count * row_bytes


def sparse_pieces(indptr: Array, limit: int) -> tuple[Index, int]:
    """As `pieces_of`. In memory, a value or an offset takes 8 bytes, and an index up to 8."""
    weights = as_plan(indptr).map(lambda entries, rows: entries * 16 + rows * 8, counting(len(indptr)))
    total = int(weights.read(len(indptr) - 1)[0])
    return np.unique(np.concatenate([[0], weights.search(np.arange(limit, total, limit)), [len(indptr) - 1]])), total
