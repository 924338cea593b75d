"""Take the rows of a few chunks at a time, and write them while the next ones are taken."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from itertools import islice

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.indexing import Index, offsets_of, ranges, steps
from batchloom.core.kernels.rows import Rows, between
from batchloom.storage.fs.writeback import DIRECT_BYTES
from batchloom.tasks.mover.chunks import Place

AT_A_TIME = 4  # Python is slow after each take, which has emptied the CPU's cache
_WRITERS = 3  # they mostly wait, for the disk or the server

CHUNKS_IN_FLIGHT = (_WRITERS + 2) * AT_A_TIME  # each writer's, and those that are being taken and joined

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
        yield [(place, between(rows, *own)) for place, own in zip(places[first:last], bounds, strict=True)]


def _write(batch: _Filled) -> int:
    return sum(place.write(rows) for place, rows in batch)
