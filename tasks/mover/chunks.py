"""The output, chunk by chunk, with the source rows that each chunk is made of."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import Index, steps
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.storage.arrays import Array
from batchloom.tasks.plans.plan import Plan, as_plan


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
    size: int
    """In bytes."""

    @property
    def count(self) -> int:
        return len(self.plan)

    @property
    def ids(self) -> Index:
        """Read anew each time, since the ids of all the chunks together may not fit in memory."""
        return self.plan.read()


def dense_chunks(array: Array, ids: Plan | Index) -> list[Chunk]:
    plan = as_plan(ids)
    return [
        Chunk(Place((array,), start, stop), plan[start:stop], (stop - start) * array.row_bytes)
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
        Chunk(Place((data, indices), start, stop, skip=start - low), plan[first:last], (high - low) * entry_bytes)
        for start, stop, first, last, low, high in edges.tolist()
    ]
