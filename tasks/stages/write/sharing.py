"""Take chunks over from the last version without computing them, where their lineage is what it was there."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import compress, groupby

import numpy as np

from batchloom.core.kernels.indexing import Mask, grouped
from batchloom.core.kernels.randomness import Keys
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import Chunk, ids_of_each
from batchloom.tasks.mover.lineage import Lineage
from batchloom.tasks.mover.rows import Readable

_CHUNKS_PER_TASK, _READERS = 64, 4


def twin_of(context: Context, folder: Folder) -> Folder | None:
    """The same place in the last version. A version that is forced or mended gets bytes of its own."""
    name, version = None if context.forced else context.store.newest(), context.keys["write"]
    if name is None or name == version:
        return None
    return context.store.folder / (name + folder.location.removeprefix((context.store.folder / version).location))


class Sharing:
    """Writes chunks, but takes over those that it can. They are checked while other work goes on, since that waits."""

    def __init__(self, context: Context, resume: bool) -> None:
        self._context, self._resume = context, resume
        self._readers = ThreadPoolExecutor(_READERS, "batchloom sharing")
        self._pending: list[tuple[Readable, list[Future[list[Chunk]]], int]] = []

    def move(self, source: Readable, chunks: list[Chunk]) -> None:
        # A chunk that an earlier attempt has left is of unknown lineage.
        is_same = np.zeros(len(chunks), bool) if self._resume else _as_they_were(self._context, source, chunks)
        if same := list(compress(chunks, is_same)):
            tasks = [self._readers.submit(_not_shared, some) for some in grouped(same, _CHUNKS_PER_TASK)]
            self._pending.append((source, tasks, len(same)))
        self._context.move(source, list(compress(chunks, ~is_same)), self._resume, 2 * len(same) > len(chunks))

    def finish(self) -> None:
        """Write those that are damaged in the last version."""
        for source, tasks, count in self._pending:
            self._context.move(source, left := [chunk for task in tasks for chunk in task.result()])
            self._context.notes.blocks += count - len(left)
            self._context.notes.blocks_reused += count - len(left)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)


def _as_they_were(context: Context, source: Readable, chunks: list[Chunk]) -> Mask:
    """Which chunks have the lineage that they had. The memo gets that of all of them, for the next run.

    On object storage a chunk is known to be sound only by computing it, so there none counts.
    """
    memo, is_same, start = context.memo, np.zeros(len(chunks), bool), 0
    if not (memo and chunks and isinstance(context.store.folder, LocalFolder)):
        return is_same
    if not (lineage := Lineage.of(source, context.executor, context.sizes.block_bytes)):
        return is_same
    tasks = grouped(chunks, _CHUNKS_PER_TASK)
    found = np.concatenate(context.executor.here.map("recognizing", _lineages, lineage, tasks))
    for array, _ in groupby(chunk.place.arrays[0] for chunk in chunks):
        now, form = found[start : start + array.chunk_count], [array.chunk_rows, str(array.dtype), array.codec]
        memo.keep([array.folder.location, form], lineages=now)
        before = memo.recall([array.twin and array.twin.location, form]).get("lineages", now[:0])[: len(now)]
        is_same[start : start + len(before)] = before == now[: len(before)]
        start += len(now)
    return is_same


def _lineages(lineage: Lineage, chunks: Sequence[Chunk]) -> Keys:
    return np.array([lineage.of_rows(ids.min(), ids.max() + 1, ids) for ids in ids_of_each(chunks)], np.uint64)


def _not_shared(chunks: Sequence[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if not chunk.place.arrays[0].take_over(chunk.place.start)]
