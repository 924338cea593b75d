"""Gathering from rows that all lie in memory: in the cache's mapped files, or in a copy of those that are needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, grouped, ranges, steps
from batchloom.core.kernels.resident import resident_of
from batchloom.core.kernels.rows import Rows, concatenate, from_arrays, to_arrays
from batchloom.storage.arrays import Array
from batchloom.storage.cache.mapped import MOST_FILES, MappedFile, Watch, can_map, map_object
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.packs import write_pack
from batchloom.tasks.mover.buckets import COPIES_PER_TASK, Means
from batchloom.tasks.mover.chunks import Chunk
from batchloom.tasks.mover.rows import RowSource, Take, mapping_of
from batchloom.tasks.mover.scatter import check_scratch
from batchloom.tasks.mover.writing import CHUNKS_IN_FLIGHT, RAW_CHUNKS, write_chunks

KEPT_SHARE = 0.7  # of the budget, for a copy; the rest is for the pieces in flight and the allocator

_BYTES_PER_ROW = 5  # of the source, for a copy: whether the row is needed, and its place among those that are
_BYTES_PER_SPARSE_ROW = 24  # and where its entries are
_COPIED_CHUNKS = 2  # in a piece that is read for a copy: it stays in the CPU's cache
_PIECES_PER_BLOCK = 8
_CHUNKS_PER_TASK = 128  # at its end a task only waits, for its last writes
_FEWEST_MAPPED_CHUNKS = 32  # fewer are copied as quickly


@dataclass(frozen=True)
class InMemory:
    take: Take
    watch: Watch

    def write(self, means: Means, chunks: list[Chunk]) -> int:
        """Gives how many chunks are shared with the last version."""
        task_bytes = CHUNKS_IN_FLIGHT * max(chunk.size for chunk in chunks) + RAW_CHUNKS * means.chunk_bytes
        in_a_task = min(_CHUNKS_PER_TASK, -(-len(chunks) // means.executor.threads))
        return sum(means.executor.map("writing", InMemory._write, self, grouped(chunks, in_a_task), task_bytes))

    def _write(self, chunks: Sequence[Chunk]) -> int:
        return write_chunks([chunk.place for chunk in chunks], [chunk.ids for chunk in chunks], self._checked)

    def _checked(self, ids: Index) -> Rows:
        try:
            return self.take(ids)
        finally:
            self.watch.check()


def mapped(means: Means, source: RowSource, source_bytes: int, count: int) -> InMemory | None:
    """None unless the source's rows are stored as they are taken, and the page cache can hold all `count`."""
    is_small = source_bytes <= min(_FEWEST_MAPPED_CHUNKS * means.chunk_bytes, KEPT_SHARE * means.executor.memory)
    if is_small or (mapping := mapping_of(source)) is None:
        return None
    arrays = [array for column in mapping.columns for array in column]
    size = sum(len(array) * array.row_bytes for array in arrays)
    if size > means.mappable_bytes or not can_map(arrays):
        return None
    objects = [[(array, number) for array in own for number in range(len(array.objects()))] for own in mapping.columns]
    tasks = grouped([each for own in objects for each in own], _PIECES_PER_BLOCK)
    found = [each for own in means.executor.map("mapping", _map_objects, None, tasks) for each in own]
    blocks = (rows for rows, _ in found)
    take = mapping.take_from(*(list(islice(blocks, len(own))) for own in objects))
    most_rows = max(1, RAW_CHUNKS * means.chunk_bytes * count // max(1, size))
    return InMemory(partial(_in_steps, take, most_rows), Watch([file for _, file in found]))


def _in_steps(take: Take, most_rows: int, ids: Index) -> Rows:
    """A stored row may be far wider than what is kept of it, such as one column, or a few values above a threshold."""
    return concatenate([take(ids[start:stop]) for start, stop in steps(len(ids), most_rows) or [(0, 0)]])


def _map_objects(_: None, objects: Sequence[tuple[Array, int]]) -> list[tuple[Values, MappedFile]]:
    return [map_object(*each) for each in objects]


def copied(means: Means, source: RowSource, chunks: list[Chunk], scratch: Folder) -> InMemory | None:
    """Each row that is needed, once: within the budget, or else mapped from scratch. None where neither has room."""
    executor, is_sparse = means.executor, chunks[0].place.is_sparse
    piece_bytes = min(_COPIED_CHUNKS * means.chunk_bytes, executor.memory // (8 * COPIES_PER_TASK * executor.threads))
    bounds, _ = source.pieces(piece_bytes + 1)
    count = int(bounds[-1])
    room = KEPT_SHARE * executor.memory - count * (_BYTES_PER_ROW + _BYTES_PER_SPARSE_ROW * is_sparse)
    if room < 0 or count >= 2**31:
        return None
    is_needed, size = np.zeros(count, bool), 0.0
    for chunk in chunks:
        ids = chunk.ids
        # Sparse rows differ in size, so the new ones may be all of a chunk's weight.
        size += chunk.size * (1 if is_sparse else 1 - is_needed.take(ids).mean())
        is_needed[ids] = True
    if spills := size > room:
        if size > means.mappable_bytes or not isinstance(scratch, LocalFolder):
            return None
        check_scratch(scratch, int(size))

    pieces = [piece for piece in ranges(bounds) if is_needed[slice(*piece)].any()]
    in_a_block = max(_PIECES_PER_BLOCK, -(-len(pieces) * (3 if is_sparse else 1) // MOST_FILES))
    copy = _Copy(source, is_needed, scratch if spills else None, means.chunk_bytes)
    blocks = executor.map("reading", _Copy.block, copy, grouped(pieces, in_a_block), 2 * in_a_block * piece_bytes)
    rows, watch = resident_of([own for own, _ in blocks]), Watch([file for _, files in blocks for file in files])
    if is_needed.all():
        return InMemory(rows, watch)
    places = np.cumsum(is_needed, dtype=np.int32)
    return InMemory(lambda ids: rows(places.take(ids) - np.int64(1)), watch)


@dataclass(frozen=True)
class _Copy:
    source: RowSource
    is_needed: Mask
    scratch: Folder | None
    chunk_bytes: int

    def block(self, pieces: Sequence[tuple[int, int]]) -> tuple[Rows, list[MappedFile]]:
        rows = concatenate([self.source.open(*piece)(self._needed(*piece)) for piece in pieces])
        if self.scratch is None:
            # A view would keep the rows that are not needed too.
            return rows if len(pieces) > 1 else from_arrays([each.copy() for each in to_arrays(rows)], rows), []
        arrays = {str(number): values for number, values in enumerate(to_arrays(rows))}
        packed = write_pack(self.scratch, str(pieces[0][0]), arrays, self.chunk_bytes, purpose="scratch")
        found = [map_object(array, 0) for array in packed.values()]
        return from_arrays([values for values, _ in found], rows), [file for _, file in found]

    def _needed(self, start: int, stop: int) -> Index:
        return start + np.flatnonzero(self.is_needed[start:stop])
