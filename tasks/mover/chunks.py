"""The output of the mover: its chunks, the source rows that each is made of, and the writing of a few at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import groupby, islice

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.indexing import Index, offsets_of, ranges, steps
from batchloom.core.kernels.rows import Csr, Rows, between
from batchloom.plans.plan import STRETCH, Plan, as_plan
from batchloom.storage.arrays import Array
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import DIRECT_BYTES
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.runtime.resources import mappable_bytes

AT_A_TIME = 4  # Python is slow after each take, which has emptied the CPU's cache
_WRITERS = 3  # they mostly wait, for the disk or the server

CHUNKS_IN_FLIGHT = (_WRITERS + 2) * AT_A_TIME  # each writer's, and those that are being taken and joined


@dataclass(frozen=True)
class Means:
    """All that the mover works with."""

    executor: Executor
    scratch: Folder
    chunk_bytes: int
    fan_out: int
    """The most groups of buckets that one pass scatters to."""
    mappable_bytes: int = field(default_factory=mappable_bytes)


@dataclass(frozen=True)
class Place:
    """One chunk of a dense array, or the same chunk of the data and the indices of sparse rows."""

    arrays: tuple[Array, ...]
    start: int
    stop: int
    skip: int = 0
    """How many entries of the first sparse row lie in earlier chunks."""

    @property
    def is_sparse(self) -> bool:
        return len(self.arrays) > 1

    def write(self, rows: Rows) -> bool:
        """True if the last version had it, so that nothing was written."""
        if isinstance(rows, Csr):
            parts = [values[self.skip : self.skip + self.stop - self.start] for values in (rows.data, rows.indices)]
        else:
            parts = [rows.reshape(len(rows), *self.arrays[0].shape[1:])]
        shared = sum(array.write(values, self.start) for array, values in zip(self.arrays, parts, strict=True))
        return shared == len(self.arrays)

    def remove(self) -> None:
        for array in self.arrays:
            for number in array.chunks_of(self.start, self.stop):
                array.folder.remove(array.chunk_name(number))

    def is_written(self) -> bool:
        return all(array.holds(self.start, self.stop) for array in self.arrays)


@dataclass(frozen=True)
class Chunk:
    place: Place
    plan: Plan
    first: int
    count: int
    """Its rows' ids are so many items of the plan, from the `first` on."""
    size: int
    """In bytes."""


def ids_of_each(chunks: Iterable[Chunk]) -> Iterator[Index]:
    """Neighbours are read together, since a plan is stored in longer stretches. All at once may not fit in memory."""
    for (plan, _), group in groupby(chunks, lambda chunk: (chunk.plan, chunk.first // STRETCH)):
        near = list(group)
        start = near[0].first
        ids = plan.read(start, near[-1].first + near[-1].count)
        yield from (ids[chunk.first - start :][: chunk.count] for chunk in near)


def dense_chunks(array: Array, ids: Plan | Index) -> list[Chunk]:
    plan = as_plan(ids)
    return [
        Chunk(Place((array,), start, stop), plan, start, stop - start, (stop - start) * array.row_bytes)
        for start, stop in steps(len(array) if array.row_bytes else 0, array.chunk_rows)
    ]


def sparse_chunks(data: Array, indices: Array, indptr: Plan | Index, ids: Plan | Index) -> list[Chunk]:
    """A chunk is a range of entries, so a row on an edge is needed by the chunks on both sides."""
    offsets, plan, starts = as_plan(indptr), as_plan(ids), data.chunk_starts
    stops = np.minimum(starts + data.chunk_rows, len(data))
    firsts, lasts = offsets.search(starts + 1) - 1, offsets.search(stops)
    edges = np.column_stack([starts, stops, firsts, lasts, offsets.look_up(firsts), offsets.look_up(lasts)])
    entry_bytes = data.row_bytes + indices.row_bytes
    return [
        Chunk(Place((data, indices), start, stop, start - low), plan, first, last - first, (high - low) * entry_bytes)
        for start, stop, first, last, low, high in edges.tolist()
    ]


_Filled = list[tuple[Place, Rows]]


def write_chunks(places: Sequence[Place], ids: Iterable[Index], take: Callable[[Index], Rows]) -> int:
    """`ids`: of each place's rows. Gives how many chunks are shared with the last version."""
    batches, array = _filled(places, iter(ids), take), places[0].arrays[0]
    if len(places) <= AT_A_TIME or array.purpose != "store" or array.chunk_rows * array.row_bytes < DIRECT_BYTES:
        return sum(map(_write, batches))
    shared, pending = 0, deque[Future[int]]()
    with ThreadPoolExecutor(_WRITERS, "batchloom writer") as writers:
        for batch in batches:
            if len(pending) == _WRITERS:
                shared += pending.popleft().result()
            pending.append(writers.submit(copy_context().run, _write, batch))
        return shared + sum(each.result() for each in pending)


def _filled(places: Sequence[Place], ids: Iterator[Index], take: Callable[[Index], Rows]) -> Iterator[_Filled]:
    for first, last in steps(len(places), AT_A_TIME):
        stop_if_cancelled()
        wanted = list(islice(ids, last - first))
        rows, bounds = take(np.concatenate(wanted)), ranges(offsets_of(list(map(len, wanted))))
        yield [(place, between(rows, *span)) for place, span in zip(places[first:last], bounds, strict=True)]


def _write(batch: _Filled) -> int:
    return sum(place.write(rows) for place, rows in batch)
