"""A block of rows, dense or sparse, and the few things that are done to both kinds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, rises


@dataclass(frozen=True)
class Csr:
    """Sparse rows. Indices rise within a row, and `indptr` is 64-bit and starts at 0."""

    data: Values
    indices: Values
    indptr: Index
    width: int

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def row_sizes(self) -> Index:
        return np.diff(self.indptr)

    def slice(self, start: int, stop: int) -> "Csr":
        first, last = self.indptr[start], self.indptr[stop]
        return Csr(self.data[first:last], self.indices[first:last], self.indptr[start : stop + 1] - first, self.width)

    def take(self, rows: Index) -> "Csr":
        taken = self._matrix[rows]
        indices = taken.indices.astype(self.indices.dtype, copy=False)
        return Csr(taken.data, indices, taken.indptr.astype(np.int64), self.width)

    @cached_property
    def _matrix(self) -> Any:
        """SciPy copies a row at a time."""
        return self.to_scipy()

    def keep(self, kept: Mask) -> "Csr":
        """Only the entries that are marked."""
        if kept.all():
            return self
        return Csr(self.data[kept], self.indices[kept], offsets_of(kept)[self.indptr], self.width)

    def to_scipy(self) -> Any:
        """SciPy would widen the indices to the type of a 64-bit `indptr`, and scikit-learn refuses those."""
        from scipy.sparse import csr_array

        is_narrow = self.indices.dtype == np.int32 and max(len(self.data), self.width) < 2**31
        indptr = self.indptr.astype(np.int32) if is_narrow else self.indptr
        return csr_array((self.data, self.indices, indptr), shape=self.shape)


Rows: TypeAlias = Values | Csr


def index_dtype(width: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if width <= 2**31 else np.int64)


def between(rows: Rows, start: int, stop: int) -> Rows:
    return rows.slice(start, stop) if isinstance(rows, Csr) else rows[start:stop]


def take(rows: Rows, which: Index) -> Rows:
    """Consecutive rows come as a view."""
    if len(which) and which[-1] - which[0] == len(which) - 1 and rises(which):
        return between(rows, int(which[0]), int(which[-1]) + 1)
    return rows.take(which) if isinstance(rows, Csr) else rows.take(which, axis=0)


def concatenate(parts: Sequence[Rows]) -> Rows:
    """One or more blocks of the same kind as one."""
    if len(parts) == 1:
        return parts[0]
    columns = zip(*map(to_arrays, parts), strict=True)
    return from_arrays([np.concatenate(column) for column in columns], like=parts[0])


def to_arrays(rows: Rows) -> list[Values]:
    """Arrays that can each be joined end to end with those of other blocks."""
    return [rows.data, rows.indices, rows.row_sizes] if isinstance(rows, Csr) else [rows]


def from_arrays(arrays: Sequence[Values], like: Rows) -> Rows:
    if isinstance(like, Csr):
        data, indices, row_sizes = arrays
        return Csr(data, indices, offsets_of(row_sizes), like.width)
    return arrays[0]


def dense(rows: Rows) -> Values:
    """Rows that the caller knows to be dense."""
    return cast(Values, rows)
