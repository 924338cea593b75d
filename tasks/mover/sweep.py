"""Gathering with all threads together: one sweep of the source keeps what a large stretch of the output needs."""

from collections.abc import Sequence

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, grouped, ranges
from batchloom.core.kernels.rows import Csr, Rows, concatenate, take
from batchloom.tasks.mover.chunks import Chunk
from batchloom.tasks.mover.rows import RowSource
from batchloom.tasks.runtime.executor import Executor

MOST_SWEEPS = 4  # a sweep costs less than a bucket's own read: all threads share it, and it takes no fresh memory
_KEPT_SHARE = 0.8  # of the budget; the rest is for the pieces in flight and the allocator
_ID_BYTES = 8
_PIECES_PER_TASK = 16
_CHUNKS_PER_TASK = 16


def sweeps_needed(rows: float, size: float, is_sparse: bool, memory: int) -> float:
    """To keep so many distinct rows, of so many bytes in all."""
    # Sparse rows have no size until they are read, so they are held twice while their pieces are joined.
    return (size * (2 if is_sparse else 1) + rows * _ID_BYTES) / (_KEPT_SHARE * memory)


def cut_stretches(chunks: list[Chunk], source_rows: int, memory: int) -> list[list[Chunk]]:
    """As long as the budget allows. A row that a stretch repeats is kept once."""
    stretches: list[list[Chunk]] = [[]]
    is_kept, filled = np.zeros(source_rows, bool), 0.0
    for chunk in chunks:
        whole = sweeps_needed(len(chunk.ids), chunk.size, chunk.place.is_sparse, memory)
        # Sparse rows differ in size, so the new ones may be all of a chunk's weight.
        added = whole if chunk.place.is_sparse else whole * (1 - is_kept.take(chunk.ids).mean())
        if filled + added > 1 and stretches[-1]:
            for earlier in stretches[-1]:
                is_kept[earlier.ids] = False
            stretches.append([])
            filled, added = 0, whole
        stretches[-1].append(chunk)
        is_kept[chunk.ids] = True
        filled += added
    return stretches


def sweep(executor: Executor, source: RowSource, bounds: Index, stretches: Sequence[list[Chunk]]) -> int:
    """Write each stretch of chunks in turn. Gives how many are shared with the last version.

    `bounds` cut the source into the pieces that are read at a time.
    """
    first_id = stretches[0][0].ids[:1]
    like = source.open(int(first_id[0]), int(first_id[0]) + 1)(first_id)
    buffer: Values = np.empty(0)
    shared = 0
    for chunks in stretches:
        needed, places, first = _rows_of(chunks)
        cuts = np.searchsorted(needed, bounds)
        pieces = [piece for piece in zip(ranges(bounds), ranges(cuts), strict=True) if piece[1][0] < piece[1][1]]
        if isinstance(like, Csr):
            rows = concatenate(
                executor.map("reading", _read_joined, (source, needed), grouped(pieces, _PIECES_PER_TASK))
            )
        else:
            # One buffer serves every stretch, since fresh memory costs as much as the copy into it.
            if len(buffer) < len(needed):
                rows = buffer = np.empty(0)
                buffer = np.empty((len(needed), *like.shape[1:]), like.dtype)
            rows = buffer
            executor.map("reading", _read_into, (source, needed, buffer), grouped(pieces, _PIECES_PER_TASK))
        shared += sum(executor.map("writing", _write, (rows, places, first), grouped(chunks, _CHUNKS_PER_TASK)))
        del rows, needed, places
    return shared


_Piece = tuple[tuple[int, int], tuple[int, int]]
"""A range of the source, and the range of the needed ids that lie in it."""


def _rows_of(chunks: list[Chunk]) -> tuple[Index, Values, int]:
    """The distinct ids in rising order, the place among them of each id from the first on, and that first."""
    first = min(int(chunk.ids.min()) for chunk in chunks)
    is_needed = np.zeros(max(int(chunk.ids.max()) for chunk in chunks) + 1 - first, bool)
    for chunk in chunks:
        is_needed[chunk.ids - first] = True
    needed = np.flatnonzero(is_needed)
    places = np.empty(len(is_needed), np.int32 if len(needed) < 2**31 else np.int64)
    places[needed] = np.arange(len(needed), dtype=places.dtype)
    needed += first
    return needed, places, first


def _read(source: RowSource, needed: Index, piece: _Piece) -> Rows:
    whole, share = piece
    return source.open(*whole)(needed[slice(*share)])


def _read_joined(shared: tuple[RowSource, Index], pieces: Sequence[_Piece]) -> Rows:
    return concatenate([_read(*shared, piece) for piece in pieces])


def _read_into(shared: tuple[RowSource, Index, Values], pieces: Sequence[_Piece]) -> None:
    source, needed, buffer = shared
    for piece in pieces:
        buffer[slice(*piece[1])] = _read(source, needed, piece)


def _write(shared: tuple[Rows, Values, int], chunks: Sequence[Chunk]) -> int:
    rows, places, first = shared
    return sum(chunk.place.write(take(rows, places.take(chunk.ids - first))) for chunk in chunks)
