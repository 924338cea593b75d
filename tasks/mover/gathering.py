"""Gather each chunk straight from the stored rows: mapped where they can be, and else read into memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, Values, grouped, ranges, steps
from batchloom.core.kernels.resident import Block, Resident, ResidentCsr, ResidentMatrix, Take, resident_of
from batchloom.core.kernels.rows import Rows, concatenate
from batchloom.storage.arrays import Array
from batchloom.storage.cache.mapped import MappedFile, Watch, can_map, map_object
from batchloom.storage.cache.matrix import Matrix
from batchloom.tasks.mover.chunks import AT_A_TIME, CHUNKS_IN_FLIGHT, Chunk, Means, ids_of_each, write_chunks
from batchloom.tasks.mover.rows import BOOKKEEPING_BYTES, Readable, SparseRows, opened, pieces_of, stored_in, widest_row

KEPT_SHARE = 0.7  # of the budget, for rows that are read into memory; the rest is for the chunks in flight

_RAW_CHUNKS = 2 * AT_A_TIME  # the most that are taken at once, by their size before they are transformed
_OBJECTS_PER_TASK = 8
_CHUNKS_PER_READ = 16
_CHUNKS_PER_TASK = 128  # at its end a task only waits, for its last writes


@dataclass(frozen=True)
class Gathering:
    take: Take
    watch: Watch
    most_rows: int
    """How many rows are taken at once. A stored row may be far wider than what is kept of it, such as one column."""

    @classmethod
    def of(cls, means: Means, source: Readable) -> "Gathering | None":
        """None unless all its stored rows can be at hand at once, in the page cache or within the budget."""
        stored = {id(each): each for each in stored_in(source)}
        mapped = {key: matrices for key, each in stored.items() if (matrices := _mappable(each))}
        arrays = [piece.array for matrices in mapped.values() for matrix in matrices for piece in matrix.pieces]
        if (size := sum(len(array) * array.row_bytes for array in arrays)) > means.mappable_bytes:
            mapped, arrays, size = {}, [], 0
        limit = min(_CHUNKS_PER_READ * means.chunk_bytes, means.executor.memory // (8 * means.executor.threads))
        held = {key: pieces_of(each, limit + 1) for key, each in stored.items() if key not in mapped}
        if sum(held_bytes for _, held_bytes in held.values()) > KEPT_SHARE * means.executor.memory:
            return None

        objects = [(array, number) for array in arrays for number in range(len(array.objects()))]
        tasks = grouped(objects, _OBJECTS_PER_TASK)
        found = [each for done in means.executor.map("mapping", _map_objects, None, tasks) for each in done]
        contents = (rows for rows, _ in found)
        takes = {key: _from_mapped(stored[key], matrices, contents) for key, matrices in mapped.items()}
        for key, (bounds, _) in held.items():
            takes[key] = resident_of(means.executor.map("reading", _read, stored[key], ranges(bounds), 2 * limit))

        count = source.shape[0]
        is_sparse = any(isinstance(each, SparseRows) for each in stored.values())
        row_bytes = max(1, size // count, 0 if is_sparse else widest_row(source))
        take = opened(source, 0, count, lambda rows, start, stop: takes[id(rows)])
        return cls(take, Watch([file for _, file in found]), max(1, _RAW_CHUNKS * means.chunk_bytes // row_bytes))

    def write(self, means: Means, chunks: list[Chunk]) -> int:
        """Gives how many chunks are shared with the last version."""
        task_bytes = CHUNKS_IN_FLIGHT * max(chunk.size for chunk in chunks) + _RAW_CHUNKS * means.chunk_bytes
        task_bytes += AT_A_TIME * BOOKKEEPING_BYTES * max(chunk.count for chunk in chunks)
        tasks = grouped(chunks, min(_CHUNKS_PER_TASK, -(-len(chunks) // means.executor.threads)))
        try:
            return sum(means.executor.map("writing", Gathering._write, self, tasks, task_bytes))
        finally:
            if path := self.watch.changed():
                # Any chunk may hold the changed rows under a sound checksum, and the next attempt would keep it.
                for chunk in chunks:
                    chunk.place.remove()
                raise DamagedError(path, "is damaged: it was changed while it was being read")

    def _write(self, chunks: Sequence[Chunk]) -> int:
        return write_chunks([chunk.place for chunk in chunks], ids_of_each(chunks), self._checked)

    def _checked(self, ids: Index) -> Rows:
        try:
            return concatenate([self.take(ids[start:stop]) for start, stop in steps(len(ids), self.most_rows)])
        finally:
            self.watch.check()


def _mappable(rows: Readable) -> list[Matrix]:
    """The matrices that hold the rows, or none if they cannot all be mapped."""
    if isinstance(rows, SparseRows):
        # A row's entries are taken as one run, so they must lie in one object.
        entries = [[piece.array for piece in matrix.pieces] for matrix in (rows.data, rows.indices)]
        if any(len(array.objects()) > 1 or array.dtype != arrays[0].dtype for arrays in entries for array in arrays):
            return []
        matrices = [rows.data, rows.indices, Matrix.joined([rows.indptr])]
    else:
        matrices = [Matrix.joined([rows])] if isinstance(rows, Array) else [rows] if isinstance(rows, Matrix) else []
    return matrices if can_map([piece.array for matrix in matrices for piece in matrix.pieces]) else []


def _from_mapped(rows: Readable, matrices: list[Matrix], contents: Iterator[Values]) -> Take:
    """`contents` has the rows of the matrices' objects next, in order."""
    found: list[list[Block]] = [[] for _ in matrices]
    for matrix, blocks in zip(matrices, found, strict=True):
        for piece in matrix.pieces:
            start, stretches = piece.start, () if matrix.is_whole(piece) else piece.stretches
            for values in islice(contents, len(piece.array.objects())):
                blocks.append(Block(start, values, stretches))
                start += len(values)
    if isinstance(rows, SparseRows):
        data, indices, indptr = (Resident([block.values for block in blocks]) for blocks in found)
        return ResidentCsr(data, indices, indptr, rows.width)
    return ResidentMatrix(found[0], rows.shape, rows.dtype)


def _map_objects(_: None, objects: Sequence[tuple[Array, int]]) -> list[tuple[Values, MappedFile]]:
    return [map_object(*each) for each in objects]


def _read(rows: Readable, piece: tuple[int, int]) -> Rows:
    return rows.read(*piece)
