"""Keep chunks of the arrays beside the features: one of them serves many blocks, which come up in different pools."""

from functools import lru_cache, partial
from typing import TypeAlias

from batchloom.core.kernels.indexing import Values
from batchloom.reading.version import Part
from batchloom.storage.arrays import Array

Span: TypeAlias = tuple[int, int, int]
"""A worker, and a range of its rows."""


class ChunkCache:
    """Of one array of every worker."""

    def __init__(self, arrays: list[Array], memory: int) -> None:
        self._arrays = arrays
        chunk_bytes = max(1, *(array.chunk_rows * array.row_bytes for array in arrays))
        chunks = min(memory // chunk_bytes, sum(array.chunk_count for array in arrays))
        self.most_bytes = chunks * chunk_bytes
        self._chunk = lru_cache(chunks)(partial(_read_chunk, arrays))

    def pieces(self, span: Span) -> list[Values]:
        worker, low, high = span
        array = self._arrays[worker]
        if not self.most_bytes:
            return [array.read(low, high)]
        return [
            self._chunk(worker, number)[max(0, low - number * array.chunk_rows) : high - number * array.chunk_rows]
            for number in array.chunks_of(low, high)
        ]


def chunk_caches(parts: list[Part], names: list[str], memory: int) -> dict[str, ChunkCache]:
    """A cache for each name. They share the memory equally, and what a narrow array leaves goes to the wider ones."""
    caches: dict[str, ChunkCache] = {}
    for name in sorted(names, key=lambda name: parts[0].array(name).row_bytes):
        caches[name] = ChunkCache([part.array(name) for part in parts], memory // (len(names) - len(caches)))
        memory -= caches[name].most_bytes
    return caches


def _read_chunk(arrays: list[Array], worker: int, number: int) -> Values:
    array = arrays[worker]
    return array.read(number * array.chunk_rows, min(len(array), (number + 1) * array.chunk_rows))
