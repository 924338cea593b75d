"""Write a task's chunks while it gathers the next ones."""

from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.rows import Rows
from batchloom.storage.fs.writeback import DIRECT_BYTES
from batchloom.tasks.mover.chunks import Place

_WRITERS = 3  # they mostly wait, for the disk or the server

CHUNKS_IN_FLIGHT = 2 * _WRITERS + 2  # each writer's with its copy, and the one that is gathered with its raw rows


def write_chunks(places: Sequence[Place], contents: Iterable[Rows]) -> int:
    """Gives how many are shared with the last version."""
    chunks, array = zip(places, contents, strict=True), places[0].arrays[0]
    if len(places) == 1 or array.purpose != "store" or array.chunk_rows * array.row_bytes < DIRECT_BYTES:
        return sum(place.write(rows) for place, rows in chunks)
    shared, pending = 0, deque[Future[bool]]()
    with ThreadPoolExecutor(_WRITERS, "batchloom writer") as writers:
        for place, rows in chunks:
            stop_if_cancelled()
            if len(pending) == _WRITERS:
                shared += pending.popleft().result()
            pending.append(writers.submit(copy_context().run, place.write, rows))
        return shared + sum(each.result() for each in pending)
