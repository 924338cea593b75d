"""Read any rows of one field into a pool, and keep the chunks that serve blocks of several pools."""

from collections.abc import Callable, Iterator
from functools import partial
from threading import Lock
from typing import TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Values, offsets_of
from batchloom.storage.arrays import Array

Span: TypeAlias = tuple[int, int, int]
"""A worker, and a range of its rows."""
Read: TypeAlias = Callable[[], object]
"""Fills a part of an array. Reads may run in any order, on any threads."""

_LOCKS = 256


class ChunkCache:
    """Of one array of every worker. A chunk has one slot: they come up at random, so no other rule would hit more."""

    def __init__(self, arrays: list[Array], memory: int) -> None:
        self._arrays, first = arrays, arrays[0]
        self._first_chunks = offsets_of([array.chunk_count for array in arrays]).tolist()
        chunk_rows = max(array.chunk_rows for array in arrays)
        count = min(memory // max(1, chunk_rows * first.row_bytes), self._first_chunks[-1])
        self.slots = np.empty((count, chunk_rows, *first.shape[1:]), first.dtype)
        self._chunks, self._locks = [-1] * count, [Lock() for _ in range(min(count, _LOCKS))]

    def layout(self, spans: list[Span]) -> tuple[tuple[int, ...], np.dtype[np.generic]]:
        """The shape and type of the spans, end to end."""
        return (sum(high - low for _, low, high in spans), *self.slots.shape[2:]), self.slots.dtype

    def reads(self, spans: list[Span], out: Values) -> Iterator[Read]:
        count = 0
        for worker, low, high in spans:
            array = self._arrays[worker]
            for number in array.chunks_of(low, high):
                start, stop = max(low, number * array.chunk_rows), min(high, (number + 1) * array.chunk_rows)
                rows = out[count : (count := count + stop - start)]
                if self._chunks and len(rows) < array.chunk_rows:
                    yield partial(self._copy, worker, number, start - number * array.chunk_rows, rows)
                else:
                    yield partial(array.read, start, stop, rows)

    def _copy(self, worker: int, number: int, first: int, out: Values) -> None:
        array, chunk = self._arrays[worker], self._first_chunks[worker] + number
        slot = chunk % len(self._chunks)
        with self._locks[slot % _LOCKS]:
            if self._chunks[slot] != chunk:
                self._chunks[slot] = -1  # the read may fail half way
                start, stop = number * array.chunk_rows, min(len(array), (number + 1) * array.chunk_rows)
                array.read(start, stop, self.slots[slot, : stop - start])
                self._chunks[slot] = chunk
            out[:] = self.slots[slot, first : first + len(out)]


def chunk_caches(arrays: dict[str, list[Array]], cached: list[str], memory: int) -> dict[str, ChunkCache]:
    """The `cached` ones share the memory equally, and what a narrow array leaves goes to the wider ones."""
    caches = {name: ChunkCache(own, 0) for name, own in arrays.items()}
    for done, name in enumerate(sorted(cached, key=lambda name: arrays[name][0].row_bytes)):
        caches[name] = ChunkCache(arrays[name], memory // (len(cached) - done))
        memory -= caches[name].slots.nbytes
    return caches
