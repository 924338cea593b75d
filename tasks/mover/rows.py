"""Where the mover takes rows from. A source is opened a range at a time, and then hands out any of its rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, cut_by_weight, offsets_of
from batchloom.core.kernels.resident import Resident, ResidentPieces
from batchloom.core.kernels.rows import Rows, dense, from_arrays, take
from batchloom.core.kernels.timeline import calendar_features, cut_windows
from batchloom.core.transforms.transform import Transform
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix
from batchloom.storage.cache.parcels import Parcel, unpack
from batchloom.tasks.plans.plan import as_plan, counting

Take = Callable[[Index], Rows]

BOOKKEEPING_BYTES = 48  # of index arrays, for each row that a task handles


class Readable(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def chunk_starts(self) -> Index:
        """For dense rows: a read from one of these to another wastes nothing."""

    def read(self, start: int, stop: int) -> Rows: ...


def bytes_per_row(rows: Readable) -> int:
    return math.prod(rows.shape[1:]) * rows.dtype.itemsize


def sparse_pieces(indptr: Array, limit: int) -> tuple[Index, int]:
    """As `RowSource.pieces`. In memory, a value or an offset takes 8 bytes, and an index up to 8."""
    weights = as_plan(indptr).map(lambda entries, rows: entries * 16 + rows * 8, counting(len(indptr)))
    total = int(weights.read(len(indptr) - 1)[0])
    return np.unique(np.concatenate([[0], weights.search(np.arange(limit, total, limit)), [len(indptr) - 1]])), total


class RowSource(Protocol):
    def pieces(self, limit: int) -> tuple[Index, int]:
        """Bounds of ranges that take about `limit` bytes to open and hand out, and the bytes of all when open."""

    def open(self, start: int, stop: int) -> Take: ...


@dataclass(frozen=True)
class Mapping:
    """How to take any of a source's rows, once the arrays that it is made of lie in memory."""

    columns: Sequence[Sequence[Array]]
    """Each is some arrays, end to end."""
    take_from: Callable[..., Take]
    """Is given each column as a list of blocks."""

    def then(self, function: Callable[[Take], Take]) -> "Mapping":
        return Mapping(self.columns, lambda *columns: function(self.take_from(*columns)))


def mapping_of(source: RowSource | Readable) -> Mapping | None:
    """A source that has one offers it as its method `mapping`."""
    if isinstance(source, Array | Matrix):
        return matrix_mapping(source if isinstance(source, Matrix) else Matrix.joined([source]), source.dtype)
    found: Mapping | None = getattr(source, "mapping", lambda: None)()
    return found


def matrix_mapping(rows: Matrix, dtype: np.dtype[Any]) -> Mapping | None:
    """For rows that are stored in the same way in every block."""
    if not (lanes := rows.lanes()):
        return None

    def take_from(*columns: list[Values]) -> Take:
        pieces = [(Resident(own), stretches) for own, (_, stretches) in zip(columns, lanes, strict=True)]
        if (whole := pieces[0][0]) and pieces[0][1]:
            return ResidentPieces(pieces, rows.shape, dtype)
        return whole if whole.dtype == dtype else lambda ids: whole(ids).astype(dtype)

    return Mapping([arrays for arrays, _ in lanes], take_from)


@dataclass(frozen=True)
class RowsOf:
    """Only the rows that are taken are transformed, so a row that was left out cannot fail the run."""

    rows: Readable
    transform: Transform | None = None
    indptr: Array | None = None
    series: Array | None = None
    """Of each row, for a transform that scales by series."""

    def pieces(self, limit: int) -> tuple[Index, int]:
        if self.indptr is not None:
            return sparse_pieces(self.indptr, limit)
        count, row_bytes = self.rows.shape[0], bytes_per_row(self.rows)
        values, transform = row_bytes // self.rows.dtype.itemsize, self.transform
        widened = transform.most_values(values) * transform.most_bytes_per_value if transform else 0
        bounds = _even_bounds(count, max(row_bytes, widened), limit)
        return _moved_to(self.rows.chunk_starts, bounds, limit // max(1, row_bytes)), count * row_bytes

    def open(self, start: int, stop: int) -> Take:
        rows, transform = self.rows.read(start, stop), self.transform or (lambda taken, series: taken)
        series = None if self.series is None else self.series.read(start, stop)
        return lambda ids: transform(take(rows, ids - start), None if series is None else series[ids - start])

    def mapping(self) -> Mapping | None:
        mapping, transform = mapping_of(self.rows), self.transform
        if mapping is None or transform is None:
            return mapping
        if self.series is None:
            return mapping.then(lambda rows: lambda ids: transform(rows(ids)))

        def take_from(series: list[Values], *columns: list[Values]) -> Take:
            rows, of_rows = mapping.take_from(*columns), Resident(series)
            return lambda ids: transform(rows(ids), of_rows(ids))

        return Mapping([[self.series], *mapping.columns], take_from)


@dataclass(frozen=True)
class Converted:
    source: RowSource
    function: Callable[[Values], Values]

    def pieces(self, limit: int) -> tuple[Index, int]:
        return self.source.pieces(limit)

    def open(self, start: int, stop: int) -> Take:
        take_rows = self.source.open(start, stop)
        return lambda ids: self.function(dense(take_rows(ids)))

    def mapping(self) -> Mapping | None:
        mapping = mapping_of(self.source)
        return mapping and mapping.then(lambda rows: lambda ids: self.function(dense(rows(ids))))


@dataclass(frozen=True)
class WithZeros:
    """After the source's `count` rows, one more of zeros."""

    source: RowSource
    count: int
    shape: tuple[int, ...]
    dtype: str

    def pieces(self, limit: int) -> tuple[Index, int]:
        bounds, size = self.source.pieces(limit)
        return np.append(bounds, self.count + 1), size

    def open(self, start: int, stop: int) -> Take:
        if start < self.count:
            return self.source.open(start, stop)
        return lambda ids: np.zeros((len(ids), *self.shape), self.dtype)


@dataclass(frozen=True)
class WindowsOf:
    """Item i is the `length` rows from i on, `step` apart."""

    rows: Array
    length: int
    step: int

    def pieces(self, limit: int) -> tuple[Index, int]:
        bounds = _even_bounds(len(self.rows) - self._reach, self.rows.row_bytes * (self.length + 1), limit)
        return bounds, (len(self.rows) + self._reach * (len(bounds) - 2)) * self.rows.row_bytes

    def open(self, start: int, stop: int) -> Take:
        rows = self.rows.read(start, stop + self._reach)
        return lambda ids: cut_windows(rows, ids - start, self.length, self.step)

    def mapping(self) -> Mapping | None:
        def cut(rows: Take, ids: Index) -> Values:
            places = ids[:, None] + np.arange(self.length) * self.step
            return dense(rows(places.ravel())).reshape(*places.shape, *self.rows.shape[1:])

        mapping = mapping_of(self.rows)
        return mapping and mapping.then(lambda rows: partial(cut, rows))

    @property
    def _reach(self) -> int:
        return (self.length - 1) * self.step


@dataclass(frozen=True)
class WithCalendar:
    rows: Readable
    time: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], self.rows.shape[1] + 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def chunk_starts(self) -> Index:
        return self.rows.chunk_starts

    def read(self, start: int, stop: int) -> Values:
        return np.hstack([dense(self.rows.read(start, stop)), calendar_features(self.time.read(start, stop))])


@dataclass(frozen=True)
class Fragment:
    """Some rows of one piece, after their ids, which rise from `first` to `last`."""

    parcel: Parcel
    first: int
    last: int
    like: Rows


@dataclass(frozen=True)
class Scattered:
    """The rows that one group of buckets needs, each once, as a pass of the mover left them."""

    fragments: list[Fragment]

    def pieces(self, limit: int) -> tuple[Index, int]:
        weights = offsets_of([fragment.parcel.size for fragment in self.fragments])
        edges = np.array([*(fragment.first for fragment in self.fragments), self.fragments[-1].last + 1])
        return edges[cut_by_weight(weights, limit)], int(weights[-1])

    def open(self, start: int, stop: int) -> Take:
        parcels = [each.parcel for each in self.fragments if each.first < stop and each.last >= start]
        held, *arrays = unpack(*parcels)
        rows = from_arrays(arrays, like=self.fragments[0].like)
        return lambda ids: rows if np.array_equal(ids, held) else take(rows, np.searchsorted(held, ids))

    def discard(self) -> None:
        """The fragments have a folder to themselves, which object storage removes in two requests."""
        self.fragments[0].parcel.folder.remove()


def _even_bounds(count: int, row_bytes: int, limit: int) -> Index:
    return np.append(np.arange(0, count, max(1, limit // (row_bytes + BOOKKEEPING_BYTES))), count)


def _moved_to(chunk_starts: Index, bounds: Index, reach: int) -> Index:
    """Each bound goes back to the start of its chunk, where that is within reach."""
    before = chunk_starts[np.searchsorted(chunk_starts, bounds[:-1], side="right") - 1]
    return np.union1d(np.where(bounds[:-1] - before < reach, before, bounds[:-1]), bounds[-1:])
