"""Take chunks over from the last version without computing them, where their lineage is what it was there."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import compress, groupby

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values, grouped
from batchloom.core.kernels.randomness import Keys
from batchloom.plans.plan import Plan
from batchloom.storage.arrays import Array
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import Chunk, ids_of_each
from batchloom.tasks.mover.lineage import Lineage, digest_of
from batchloom.tasks.mover.rows import Readable

_CHUNKS_PER_TASK, _READERS = 32, 8


def twin_of(context: Context, folder: Folder) -> Folder | None:
    """The same place in the last version. A version that is forced or mended gets bytes of its own."""
    name, version = None if context.forced else context.store.newest(), context.keys["write"]
    if name is None or name == version:
        return None
    return context.store.folder / (name + folder.location.removeprefix((context.store.folder / version).location))


class Sharing:
    """Writes a version's arrays. The memo gets each chunk's lineage, and tells what it was in the last version."""

    def __init__(self, context: Context, resume: bool) -> None:
        self._context, self._resume = context, resume
        # An earlier attempt's chunks are of unknown lineage, and on object storage one is checked by computing it.
        self._memo = None if resume or not isinstance(context.store.folder, LocalFolder) else context.memo
        self._readers = ThreadPoolExecutor(_READERS, "batchloom sharing")
        self._pending: list[tuple[Readable, list[Future[list[Chunk]]], int]] = []

    def move(self, source: Readable, chunks: list[Chunk]) -> None:
        """Those that are taken over are checked while other work goes on, since that mostly waits for the disk."""
        is_same = self._as_they_were(source, chunks)
        if same := list(compress(chunks, is_same)):
            tasks = [self._readers.submit(_not_shared, some) for some in grouped(same, _CHUNKS_PER_TASK)]
            self._pending.append((source, tasks, len(same)))
        self._context.move(source, list(compress(chunks, ~is_same)), self._resume, 2 * len(same) > len(chunks))

    def write(self, *pairs: tuple[Array, Plan]) -> None:
        """A plan's values are their own lineage, which spares compressing and comparing them."""
        if not self._memo:
            self._context.planner.write(*pairs)
            return
        before = {array.folder.location: self._before(array) for array, _ in pairs}
        for (array, _), now in zip(pairs, self._context.planner.write(*pairs, put=partial(_put, before)), strict=True):
            self._keep(array, np.array(now, np.uint64))

    def finish(self) -> None:
        """Write the chunks that are damaged in the last version."""
        for source, tasks, count in self._pending:
            self._context.move(source, left := [chunk for task in tasks for chunk in task.result()])
            self._context.notes.blocks += count - len(left)
            self._context.notes.blocks_reused += count - len(left)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _as_they_were(self, source: Readable, chunks: list[Chunk]) -> Mask:
        context, is_same, start = self._context, np.zeros(len(chunks), bool), 0
        # A sparse chunk also depends on how many entries come before it, even where it is made of dense rows.
        if not (self._memo and chunks) or chunks[0].place.is_sparse:
            return is_same
        if not (lineage := Lineage.of(source, context.executor, context.sizes.block_bytes)):
            return is_same
        tasks = grouped(chunks, _CHUNKS_PER_TASK)
        found = np.concatenate(context.executor.here.map("recognizing", _lineages, lineage, tasks))
        for array, _ in groupby(chunk.place.arrays[0] for chunk in chunks):
            self._keep(array, now := found[start : start + array.chunk_count])
            before = self._before(array)[: len(now)]
            is_same[start : start + len(before)] = before == now[: len(before)]
            start += len(now)
        return is_same

    def _keep(self, array: Array, lineages: Keys) -> None:
        assert self._memo is not None
        self._memo.keep(_key(array, array.folder), lineages=lineages)

    def _before(self, array: Array) -> Keys:
        found = self._memo.recall(_key(array, array.twin)) if self._memo and array.twin else {}
        return found.get("lineages", np.empty(0, np.uint64))


def _key(array: Array, folder: Folder) -> object:
    return folder.location, array.chunk_rows, array.row_bytes, str(array.dtype), array.codec


def _put(before: dict[str, Keys], array: Array, values: Values, start: int) -> int:
    lineage, number = digest_of(values), start // array.chunk_rows
    if not (before[array.folder.location][number : number + 1].tolist() == [lineage] and array.take_over(start)):
        array.write(values, start)
    return lineage


def _lineages(lineage: Lineage, chunks: Sequence[Chunk]) -> Keys:
    return np.array([lineage.of_rows(ids.min(), ids.max() + 1, ids) for ids in ids_of_each(chunks)], np.uint64)


def _not_shared(chunks: Sequence[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if not chunk.place.arrays[0].take_over(chunk.place.start)]
