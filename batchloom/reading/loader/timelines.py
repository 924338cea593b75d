"""Give each pool its windows, with no more of the timeline in memory than its share of the loader's."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.reading.loader.chunk_cache import Read
from batchloom.reading.loader.held import Column, Gather
from batchloom.reading.loader.shared_copy import shared_copy
from batchloom.reading.windows import Windows

Chunks = dict[str, Index]
"""For each field, chunks of its timeline."""

_FIRSTS = "\0firsts of "  # no field has such a name


class Timelines:
    """For one pass. A pool has the chunks under its windows in its own buffer, until one needs too many."""

    def __init__(
        self, windows: dict[str, Windows], memory: int, pools: int, run: Callable[[Iterable[Read]], None]
    ) -> None:
        self._windows, self._memory, self._pools, self._run = windows, memory, pools, run
        self._all = {name: np.arange(own.chunk_count) for name, own in windows.items()}
        self._whole: dict[str, Values] = {}
        self._lock = Lock()
        self.is_on_disk = False
        """Whether there was no room for a copy, so that windows are read from the store as they are cut."""

    def chunks_for(self, starts: Index) -> Chunks:
        """Those that the pool is to hold itself."""
        if self._whole or self.is_on_disk:
            return {}
        chunks = {name: own.chunks_under(starts) for name, own in self._windows.items()}
        by_the_pool = self._pools * self._bytes_of(chunks)
        if by_the_pool <= min(self._memory, self._bytes_of(self._all)):
            return chunks
        # Windows that the pipeline has scattered need most of the timeline in every pool, so one copy serves them all.
        with self._lock:
            if not (self._whole or self.is_on_disk):
                self._hold_all()
        return {}

    def layout(self, chunks: Chunks, count: int) -> dict[str, tuple[tuple[int, ...], np.dtype[Any]]]:
        firsts = {_FIRSTS + name: ((count,), np.dtype(np.int64)) for name in self._windows}
        return firsts | {name: self._windows[name].layout(own) for name, own in chunks.items()}

    def reads(self, chunks: Chunks, arrays: dict[str, Values]) -> Iterator[Read]:
        return (read for name, own in chunks.items() for read in self._windows[name].reads(own, arrays[name]))

    def columns(self, chunks: Chunks, arrays: dict[str, Values], starts: Index, order: Index) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for name, windows in self._windows.items():
            if not (chunks or self._whole):
                columns[name] = partial(_from_the_store, windows, starts[order])
                continue
            firsts = arrays[_FIRSTS + name][: len(order)]
            windows.firsts((chunks or self._all)[name], starts).take(order, out=firsts, mode="clip")
            gather = Gather((arrays if chunks else self._whole)[name], firsts, windows.shape)
            # A device is sent the rows of a Gather, and a mapped timeline is too large for that.
            columns[name] = gather if chunks or self._bytes_of(self._all) <= self._memory else gather.__call__
        return columns

    def _hold_all(self) -> None:
        whole, size = {}, self._bytes_of(self._all)
        for name, windows in self._windows.items():
            shape, dtype = windows.layout(self._all[name])
            fill = partial(self._fill, name)
            if size <= self._memory or not windows.window_bytes:
                fill(rows := np.empty(shape, dtype))
            # The store's chunks may be compressed or remote, and a window may lie in two. So a copy is mapped.
            elif (copy := shared_copy(f"{windows.timeline.folder} {windows.step}", shape, dtype, fill)) is not None:
                rows = copy
            else:
                self.is_on_disk = True
                warnings.warn(
                    "The windows lie over more of the timeline than the loader may hold, and the temporary folder has "
                    "no room for it. So the same chunks are read again and again, which is slow. Set TMPDIR to a "
                    f'larger disk, or give the loader memory="{-(-2 * size // 10**6)}MB".',
                    stacklevel=1,
                )
                return
            whole[name] = rows
        self._whole = whole

    def _fill(self, name: str, rows: Values) -> None:
        self._run(self._windows[name].reads(self._all[name], rows))

    def _bytes_of(self, chunks: Chunks) -> int:
        return sum(len(own) * self._windows[name].chunk_bytes for name, own in chunks.items())


def _from_the_store(windows: Windows, starts: Index, edges: list[int]) -> list[Values]:
    together = windows.cut(starts[edges[0] : edges[-1]])
    return [batch.copy() for batch in np.split(together, np.subtract(edges[1:-1], edges[0]).astype(np.int64))]
