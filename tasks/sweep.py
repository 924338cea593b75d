"""Gathering with all threads together: one sweep of the source keeps what a large stretch of the output needs."""

from collections.abc import Sequence

import numpy as np

from batchloom.core.indexing import Index, Values, ranges
from batchloom.core.rows import Csr, Rows, concatenate, take
from batchloom.tasks.chunks import Chunk
from batchloom.tasks.parallel import Pool
from batchloom.tasks.row_sources import Source

_CHUNKS_PER_TASK = 8


def held_copies(chunk: Chunk) -> int:
    """Sparse rows have no size until they are read, so they are held twice while their pieces are joined."""
    return len(chunk.place.arrays)


def sweep(pool: Pool, source: Source, bounds: Index, stretches: Sequence[list[Chunk]]) -> None:
    """Write each stretch of chunks in turn. `bounds` cut the source into the pieces that tasks read."""
    buffer: Values | None = None
    for chunks in stretches:
        first = min(int(chunk.ids.min()) for chunk in chunks)
        is_needed = np.zeros(max(int(chunk.ids.max()) for chunk in chunks) + 1 - first, bool)
        for chunk in chunks:
            is_needed[chunk.ids - first] = True
        needed = np.flatnonzero(is_needed)
        places = np.empty(len(is_needed), np.int32 if len(needed) < 2**31 else np.int64)
        places[needed] = np.arange(len(needed))
        needed += first

        shares = [(start, stop) for start, stop in ranges(np.searchsorted(needed, bounds)) if start < stop]
        like = _read((source, needed), (0, 1))
        if isinstance(like, Csr):
            rows = concatenate(pool.map("reading", _read, (source, needed), shares))
        else:
            # One buffer serves every stretch: fresh memory costs as much as the copy into it.
            if buffer is None:
                most = min(int(bounds[-1]), max(sum(len(chunk.ids) for chunk in own) for own in stretches))
                buffer = np.empty((most, *like.shape[1:]), like.dtype)
            rows = buffer
            pool.map("reading", _read_into, (source, needed, buffer), shares)
        tasks = [chunks[start : start + _CHUNKS_PER_TASK] for start in range(0, len(chunks), _CHUNKS_PER_TASK)]
        pool.map("writing", _write, (rows, places, first), tasks)
        del rows


def _read(shared: tuple[Source, Index], share: tuple[int, int]) -> Rows:
    source, needed = shared
    ids = needed[slice(*share)]
    return source.open(int(ids[0]), int(ids[-1]) + 1)(ids)


def _read_into(shared: tuple[Source, Index, Values], share: tuple[int, int]) -> None:
    source, needed, buffer = shared
    buffer[slice(*share)] = _read((source, needed), share)


def _write(shared: tuple[Rows, Values, int], chunks: list[Chunk]) -> None:
    rows, places, first = shared
    for chunk in chunks:
        chunk.place.write(take(rows, places.take(chunk.ids - first)))
